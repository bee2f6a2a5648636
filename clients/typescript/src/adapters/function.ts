// Guards a plain function or an async generator function.

import type { JsonInput } from "../envelope.js";
import { explainRefusal, SaysoError } from "../errors.js";
import { Gate } from "../gate.js";
import type { GateOptions } from "../options.js";
import { readParameters, type StandardSchema } from "../schema.js";
import { isPlainObject } from "../visible-args.js";

export interface CallOptions {
  /** Aborting it withdraws the request. It is also passed to the function. */
  signal?: AbortSignal;
}

export interface FunctionOptions<Args = any> extends GateOptions<Args> {
  /** A Standard Schema, which validates the args, or a JSON Schema, which only describes them. */
  schema?: StandardSchema | JsonInput;
  /** Return the reason for not running instead of throwing, and prefix a string result with any edit. */
  tellModel?: boolean;
}

type Action = (args: any, options: CallOptions) => any;

export function isAsyncGeneratorFunction(value: unknown): boolean {
  return Object.prototype.toString.call(value) === "[object AsyncGeneratorFunction]";
}

export function guardFunction(action: Action, { schema, tellModel, ...options }: FunctionOptions): Action {
  const gate = new Gate({ name: action.name }, readParameters(schema), options);

  /** Resolves to the authorized call, or with `tellModel` to the reason for the refusal. */
  async function authorize(input: unknown = {}, callOptions: unknown = {}, ...otherArguments: unknown[]) {
    if (
      !isPlainObject(callOptions) ||
      Object.keys(callOptions).some((name) => name !== "signal") ||
      otherArguments.length
    ) {
      throw new TypeError("A guarded function takes (args, { signal }). A reviewer would not see any other argument.");
    }
    const { signal } = callOptions as CallOptions;
    try {
      return { call: await gate.authorize({ input, signal }), signal };
    } catch (error) {
      if (tellModel && error instanceof SaysoError) return explainRefusal(error);
      throw error;
    }
  }

  async function guardCall(this: unknown, ...callArguments: unknown[]) {
    const authorization = await authorize(...callArguments);
    if (typeof authorization === "string") return authorization;
    const { call, signal } = authorization;
    const result = await call.recordResult(() => action.call(this, call.values, { signal }), signal);
    return tellModel && call.editNotice && typeof result === "string" ? `${call.editNotice}\n\n${result}` : result;
  }

  async function* guardStream(this: unknown, ...callArguments: unknown[]): AsyncGenerator<unknown> {
    const authorization = await authorize(...callArguments);
    if (typeof authorization === "string") return yield authorization;
    const { call, signal } = authorization;
    if (tellModel && call.editNotice) yield call.editNotice;
    return yield* call.recordStream(() => action.call(this, call.values, { signal }), signal);
  }

  if (Object.prototype.toString.call(action) === "[object GeneratorFunction]") {
    throw new TypeError("A synchronous generator cannot wait for approval. Make it an async generator.");
  }
  return Object.defineProperty(isAsyncGeneratorFunction(action) ? guardStream : guardCall, "name", {
    value: action.name,
  });
}
