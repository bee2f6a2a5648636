// Guards a tool of the Vercel AI SDK. A refusal is a tool error, so the tool's output keeps its type.

import { explainRefusal, SaysoError } from "../errors.js";
import { type AuthorizedCall, Gate } from "../gate.js";
import type { GateOptions } from "../options.js";
import { formatIssues, isStandardSchema, readParameters, type ToolParameters } from "../schema.js";
import { isAsyncGeneratorFunction } from "./function.js";

export interface AiSdkTool {
  inputSchema: any;
  execute?: ((input: any, options: any) => any) | undefined;
}

export interface AiSdkOptions<Args = any> extends GateOptions<Args> {
  /** Required, because a tool of the AI SDK does not know its own name. */
  name: string;
  /** Whether `execute` returns an async iterable. Default: true for an async generator function. */
  streaming?: boolean;
}

export function guardAiSdkTool(tool: AiSdkTool & Record<string, any>, options: AiSdkOptions): AiSdkTool {
  const { streaming = isAsyncGeneratorFunction(tool.execute), ...gateOptions } = options;
  const execute = tool.execute?.bind(tool);
  if (!execute) throw new TypeError("The tool has no execute function to guard.");
  // Both are keyed by the validated values, which the SDK passes to `execute` and `toModelOutput`.
  const inputs = new WeakMap<object, unknown>();
  const editedCalls = new WeakMap<object, AuthorizedCall>();
  const schema =
    typeof tool.inputSchema === "function" && !isStandardSchema(tool.inputSchema)
      ? tool.inputSchema()
      : tool.inputSchema;
  const gate = new Gate({ description: tool.description }, readAiSdkParameters(schema), gateOptions);

  async function authorize(values: object, { toolCallId, abortSignal, context }: any = {}): Promise<AuthorizedCall> {
    try {
      const input = inputs.get(values) ?? values;
      const call = await gate.authorize({ input, values, callId: toolCallId, signal: abortSignal, context });
      if (call.editNotice) editedCalls.set(values, call);
      return call;
    } catch (error) {
      if (error instanceof SaysoError) error.message = explainRefusal(error);
      throw error;
    }
  }

  async function guardCall(values: object, executionOptions: any) {
    const call = await authorize(values, executionOptions);
    return call.recordResult(async () => {
      const result = await execute!(call.values, executionOptions);
      // The SDK treats the last item of a stream as the result.
      return result?.[Symbol.asyncIterator] ? (await Array.fromAsync(result)).at(-1) : result;
    }, executionOptions?.abortSignal);
  }

  async function* guardStream(values: object, executionOptions: any) {
    const call = await authorize(values, executionOptions);
    yield* call.recordStream(() => execute!(call.values, executionOptions), executionOptions?.abortSignal);
  }

  async function toModelOutput(result: { input: object; output: unknown }) {
    const call = editedCalls.get(result.input);
    const modelOutput = tool.toModelOutput
      ? await tool.toModelOutput({ ...result, input: call?.values ?? result.input })
      : convertToModelOutput(result.output);
    return call?.editNotice ? prependNotice(modelOutput, call.editNotice) : modelOutput;
  }

  const inputSchema = recordInputs(schema, inputs);
  return { ...tool, inputSchema, execute: streaming ? guardStream : guardCall, toModelOutput } as AiSdkTool;
}

/** `schema` is a Standard Schema, or the result of the SDK's `jsonSchema` or `zodSchema`. */
function readAiSdkParameters(schema: any): ToolParameters {
  if (!schema || isStandardSchema(schema)) return readParameters(schema);
  return {
    jsonSchema: schema.jsonSchema?.then ? undefined : schema.jsonSchema,
    async validate(input) {
      const result = (await schema.validate?.(input)) ?? { success: true, value: input };
      if (result.success) return result.value;
      throw result.error?.issues ? new TypeError(formatIssues(result.error.issues)) : result.error;
    },
  };
}

/** Returns an equivalent schema that records its input, which an edit needs and `execute` does not receive. */
function recordInputs(schema: any, inputs: WeakMap<object, unknown>): unknown {
  const wrapValidator = (validator: any) => async (input: unknown) => {
    const result = await validator.validate(input);
    if (typeof result.value === "object" && result.value !== null) inputs.set(result.value, input);
    return result;
  };
  if (!isStandardSchema(schema)) {
    return schema?.validate ? Object.create(schema, { validate: { value: wrapValidator(schema) } }) : schema;
  }
  const standard = schema["~standard"];
  // Only the SDK can convert a Zod 3 schema. Its values serve as the input, so an edit beside a transform is refused.
  if (!standard.jsonSchema) return schema;
  // For the vendor "zod", the SDK would bypass `validate`.
  return {
    "~standard": { version: 1, vendor: "sayso", jsonSchema: standard.jsonSchema, validate: wrapValidator(standard) },
  };
}

/** The SDK's default for a tool without `toModelOutput`. */
function convertToModelOutput(output: unknown) {
  if (typeof output === "string") return { type: "text", value: output };
  return { type: "json", value: JSON.parse(JSON.stringify(output) ?? "null") };
}

function prependNotice(modelOutput: any, notice: string) {
  const { type, value } = modelOutput;
  if (type === "content") return { ...modelOutput, value: [{ type: "text", text: notice }, ...value] };
  if (type === "text" || type === "error-text") return { ...modelOutput, value: `${notice}\n\n${value}` };
  if (type === "json" || type === "error-json") return { ...modelOutput, value: { notice, result: value } };
  return modelOutput;
}
