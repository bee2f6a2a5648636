// Guards a function tool of the OpenAI Agents SDK.

import { isDeepStrictEqual } from "node:util";
import { pinDefaults } from "../approved-args.js";
import type { Json, JsonInput } from "../envelope.js";
import { explainRefusal, SaysoError } from "../errors.js";
import { type AuthorizedCall, Gate } from "../gate.js";
import type { GateOptions } from "../options.js";
import { readParameters, type StandardSchema } from "../schema.js";
import { canObserveExecution, findInternals, invokeAndObserve } from "./openai-agents-internals.js";

export interface OpenAiAgentsTool {
  type: "function";
  name: string;
  parameters: any;
  invoke: (runContext: any, input: string, details?: any) => Promise<any>;
}

export interface OpenAiAgentsOptions<Args = any> extends GateOptions<Args> {
  /** The tool's `parameters`. Required if the SDK is bundled, or if `tool()` did not create the tool. */
  schema?: StandardSchema | JsonInput;
}

const CONTENT_TYPES = ["text", "image", "file"];

export function guardOpenAiAgentsTool(
  tool: OpenAiAgentsTool & Record<string, any>,
  { schema, ...options }: OpenAiAgentsOptions,
): OpenAiAgentsTool {
  const internals = findInternals(tool);
  const ownValidator = internals?.validate;
  if (!ownValidator && !schema) {
    throw new TypeError(
      `The validator of ${tool.name} is not accessible. Pass the tool's parameters as the option schema.`,
    );
  }
  const validate = ownValidator ?? readParameters(schema).validate ?? ((input: unknown) => input);
  const gate = new Gate(tool, { jsonSchema: tool.parameters, validate }, options);
  const guardrails: any[] = tool.inputGuardrails ?? [];

  // `invoke` is not told its agent, but a guardrail is.
  const agentsByToolCall = new WeakMap<object, any>();
  const agentRecorder = {
    type: "tool_input",
    name: "sayso",
    async run({ toolCall, agent }: any) {
      agentsByToolCall.set(toolCall, agent);
      return { behavior: { type: "allow" } };
    },
  };

  // Output guardrails check the tool's own result, whose shape the edit notice would change.
  const resultsByToolCall = new WeakMap<object, { output: unknown }>();
  const outputGuardrails = tool.outputGuardrails?.map((guardrail: any) => ({
    ...guardrail,
    run: (data: any) => guardrail.run({ ...data, ...resultsByToolCall.get(data.toolCall) }),
  }));

  async function invoke(runContext: any, inputText: string, details: any = {}) {
    const { toolCall, signal } = details;
    const agent = agentsByToolCall.get(toolCall);
    let input: unknown, values: unknown;
    try {
      input = JSON.parse(inputText);
      values = await validate(input);
    } catch (error) {
      if (!ownValidator || !canObserveExecution(details))
        return explainRefusal(new SaysoError(String(error), "invalid_arguments"));
      // The tool's own error handling answers the model. A second validation could pass, and must not run the tool.
      const preventExecution = () => {
        throw error;
      };
      return invokeAndObserve((copy) => tool.invoke(runContext, inputText, copy), details, preventExecution).result;
    }

    async function checkChangedInput(changedInput: Json) {
      const changedCall = { ...toolCall, arguments: JSON.stringify(changedInput) };
      for (const guardrail of guardrails) {
        const { behavior } = await guardrail.run({ context: runContext, agent, toolCall: changedCall });
        if (behavior && behavior.type !== "allow")
          throw new Error(behavior.message ?? `The guardrail ${guardrail.name} refused them.`);
      }
    }

    let call: AuthorizedCall;
    try {
      const identity = { agent: agent?.name, namespace: toolCall?.namespace, callId: toolCall?.callId };
      call = await gate.authorize({
        ...identity,
        input,
        values,
        context: runContext?.context,
        signal,
        checkChangedInput,
      });
    } catch (error) {
      if (error instanceof SaysoError) return explainRefusal(error);
      throw error;
    }
    const result = await execute(call, runContext, details);
    if (!call.editNotice || tool.outputSchema) return result;
    if (toolCall) resultsByToolCall.set(toolCall, { output: result });
    return prependNotice(result, call.editNotice);
  }

  /** Returns input that the tool's next validation converts to the approved values, or undefined if there is none. */
  async function findRepeatableInput({ input, values }: AuthorizedCall): Promise<unknown> {
    // Explicit defaults come first, because a custom `invoke` may not apply the schema.
    for (const isPinned of [true, false]) {
      try {
        const candidate = isPinned ? pinDefaults(input, input, values) : input;
        if (isDeepStrictEqual(await validate(JSON.parse(JSON.stringify(candidate))), values)) return candidate;
      } catch {
        // A transformed default need not be valid input, or have a JSON form.
      }
    }
  }

  async function execute(call: AuthorizedCall, runContext: any, details: any) {
    const input = ownValidator && canObserveExecution(details) ? call.input : await findRepeatableInput(call);
    if (!input) {
      call.report({ status: "failed", summary: "Not executed: the tool's validation is not repeatable." });
      return "This did not run, because validating its arguments again gives values that were not approved.";
    }
    const inputText = JSON.stringify(input);
    const toolCall = call.editNotice ? { ...details.toolCall, arguments: inputText } : details.toolCall;
    function onExecute(parsedArgs: Json) {
      // The SDK has validated the input once more, and a default such as randomUUID() would differ.
      if (!isDeepStrictEqual(parsedArgs, call.values)) {
        for (const name of Object.keys(parsedArgs)) delete parsedArgs[name];
        Object.defineProperties(parsedArgs, Object.getOwnPropertyDescriptors(call.values));
      }
    }
    try {
      const { result, execution } = invokeAndObserve(
        (copy) => tool.invoke(runContext, inputText, Object.assign(copy, { toolCall })),
        details,
        onExecute,
      );
      // `result` can be the text of an exception, so it is no evidence of success.
      execution?.then(
        // The SDK drops an MCP result's `isError`, so its outcome stays unknown.
        () => internals?.isMcpTool || call.report({ status: "succeeded" }),
        (error) => call.reportError(error, details.signal),
      );
      return await result;
    } catch (error) {
      call.reportError(error, details.signal);
      throw error;
    }
  }

  /** The runner cannot validate for a guarded tool, so this gives the condition the values that it would have had. */
  async function needsApproval(runContext: any, input: unknown, callId?: string) {
    let values: unknown;
    try {
      values = await validate(input);
    } catch {
      return false; // `invoke` refuses the call.
    }
    return tool.needsApproval(runContext, values, callId);
  }

  return {
    ...tool,
    invoke,
    needsApproval: (internals?.hasConditionalApproval ?? tool.needsApproval) ? needsApproval : tool.needsApproval,
    inputGuardrails: [...guardrails, agentRecorder],
    outputGuardrails,
    timeoutMs: undefined,
  } as OpenAiAgentsTool;
}

function prependNotice(result: unknown, notice: string): unknown {
  if (typeof result !== "object" || result === null) return `${notice}\n\n${result}`;
  const items: any[] = [result].flat();
  const isContent = items.length > 0 && items.every((item) => CONTENT_TYPES.includes(item?.type));
  return isContent ? [{ type: "text", text: notice }, ...items] : { notice, result };
}
