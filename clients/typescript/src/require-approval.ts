// Chooses the adapter for a function or tool, and declares the type of the guarded one.

import { type AiSdkOptions, type AiSdkTool, guardAiSdkTool } from "./adapters/ai-sdk.js";
import { type CallOptions, type FunctionOptions, guardFunction } from "./adapters/function.js";
import { guardOpenAiAgentsTool, type OpenAiAgentsOptions, type OpenAiAgentsTool } from "./adapters/openai-agents.js";
import type { JsonInput } from "./envelope.js";
import type { GateOptions } from "./options.js";
import type { StandardSchema } from "./schema.js";

export type { AiSdkOptions, CallOptions, FunctionOptions, OpenAiAgentsOptions, StandardSchema };

type AiSdkArgs<Tool extends AiSdkTool> = Parameters<NonNullable<Tool["execute"]>>[0];
type OpenAiAgentsArgs<Tool> = Tool extends { needsApproval: (context: any, args: infer Args) => any }
  ? unknown extends Args
    ? any
    : Args extends object
      ? Args
      : any
  : any;
// A Standard Schema must not match this type, or the compiler prefers the overload that ignores its input type.
type JsonSchema = JsonInput & { "~standard"?: never };
type Refusal<TellModel> = TellModel extends true ? string : never;
type GuardedResult<Result, TellModel> = 0 extends 1 & Result
  ? Promise<any>
  : [Result] extends [AsyncGenerator<infer Item, infer Return>]
    ? AsyncGenerator<Item | Refusal<TellModel>, Return>
    : Promise<Awaited<Result> | Refusal<TellModel>>;
type GuardedFunction<Input, Result> = {} extends Input
  ? (args?: Input, options?: CallOptions) => Result
  : (args: Input, options?: CallOptions) => Result;

/** Returns a tool of the OpenAI Agents SDK that runs at most once per approval, with the approved args. */
export function requireApproval<Tool extends OpenAiAgentsTool>(
  tool: Tool,
  options?: OpenAiAgentsOptions<OpenAiAgentsArgs<Tool>>,
): Tool;
/** Returns a tool of the Vercel AI SDK that runs at most once per approval, with the approved args. */
export function requireApproval<Tool extends AiSdkTool>(tool: Tool, options: AiSdkOptions<AiSdkArgs<Tool>>): Tool;
/** Returns a function that validates its args with `schema`, and runs at most once per approval. */
export function requireApproval<Input, Args extends object, Result, TellModel extends boolean = false>(
  action: (args: NoInfer<Args>, options: CallOptions) => Result,
  options: GateOptions<NoInfer<Args>> & { schema: StandardSchema<Input, Args>; tellModel?: TellModel },
): GuardedFunction<Input, GuardedResult<Result, TellModel>>;
/** Returns a function that runs at most once per approval, with the approved args. It rejects with a SaysoError otherwise. */
export function requireApproval<Args extends object, Result, TellModel extends boolean = false>(
  action: (args: Args, options: CallOptions) => Result,
  options?: GateOptions<NoInfer<Args>> & { schema?: JsonSchema; tellModel?: TellModel },
): GuardedFunction<Args, GuardedResult<Result, TellModel>>;
export function requireApproval(tool: any, options: any = {}): unknown {
  if (typeof tool === "function") return guardFunction(tool, options);
  if (tool?.type === "function" && typeof tool.invoke === "function") return guardOpenAiAgentsTool(tool, options);
  if (tool?.inputSchema) return guardAiSdkTool(tool, options);
  throw new TypeError(
    "tool must be a function, a tool of the Vercel AI SDK or a function tool of the OpenAI Agents SDK.",
  );
}
