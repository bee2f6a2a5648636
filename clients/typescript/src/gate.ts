// The gate, through which every guarded call passes. The adapters only translate to and from it.

import { createHash, randomUUID } from "node:crypto";
import { acquireApproval, type ApprovalRequest } from "./acquisition.js";
import { applyApprovedArgs, type Arguments, snapshotArguments } from "./approved-args.js";
import { sendInBackground } from "./background.js";
import { encodeCanonical } from "./canonical.js";
import type { Envelope, ExecutionResult, Json, PollResult } from "./envelope.js";
import { describeOutcome, getErrorMessage, NotApprovedError, SaysoError } from "./errors.js";
import { addFormats, buildFieldSpecs, type FieldSpecs } from "./field-specs.js";
import { extractEnvelope, type GateOptions } from "./options.js";
import { buildResultRequest } from "./requests.js";
import { buildPathTree, type PathTree, SchemaNode, type ToolParameters } from "./schema.js";
import type { Connection } from "./transport.js";
import { buildVisibleArgs, copyValue, maskHiddenValues } from "./visible-args.js";

export interface ToolCall {
  input: unknown;
  /** The validated `input`, if the framework has validated it. */
  values?: unknown;
  agent?: string;
  namespace?: string;
  callId?: string;
  /** The argument of the `runId` callback. */
  context?: unknown;
  signal?: AbortSignal;
  /** Runs the tool's other checks on input that the approval changed. It throws to refuse. */
  checkChangedInput?(input: Json): Promise<void>;
}

// The server's limit for runId, agentId and toolName.
const MAX_NAME_LENGTH = 500;

/** The gate of one tool. The constructor throws a TypeError for invalid options. */
export class Gate {
  readonly #name: string;
  readonly #parameters: ToolParameters;
  readonly #options: GateOptions;
  readonly #envelope: Partial<Envelope>;
  readonly #hidden: PathTree;
  readonly #specs: FieldSpecs;

  constructor(tool: { name?: string; description?: unknown }, parameters: ToolParameters, options: GateOptions) {
    const contextMarkdown = typeof tool.description === "string" ? tool.description : undefined;
    this.#envelope = { contextMarkdown, ...extractEnvelope(options) };
    this.#name = (options.name ?? tool.name ?? "").trim();
    if (!this.#name) throw new TypeError("The option name is required, because the tool has no name of its own.");
    this.#parameters = parameters;
    this.#options = options;
    const schema = new SchemaNode(parameters.jsonSchema);
    this.#hidden = buildPathTree(options.hide, schema);
    const editable = buildPathTree(options.editable, schema);
    for (const name of Object.keys(options.editableFields ?? {})) editable.delete(name);
    this.#specs = { ...buildFieldSpecs(schema, editable, this.#hidden), ...addFormats(options.editableFields, schema) };
  }

  /** Resolves only if the tool may run. A refusal is a SaysoError, and an abort is the signal's reason. */
  async authorize(call: ToolCall): Promise<AuthorizedCall> {
    let proposed: Arguments;
    try {
      // Copies before the first await, after which the caller can change its object.
      const input = copyValue(call.input, this.#hidden);
      const { validate = (value) => value } = this.#parameters;
      const values =
        "values" in call ? copyValue(call.values, this.#hidden) : await validate(copyValue(input, this.#hidden));
      if (await this.#isExempt(values)) return new AuthorizedCall(this.#options, { input, values } as Arguments);
      proposed = snapshotArguments(input, values, this.#hidden);
    } catch (error) {
      throw new SaysoError(getErrorMessage(error), "invalid_arguments", { cause: error });
    }
    const outcome = await acquireApproval(this.#options, await this.#buildRequest(proposed, call), call.signal);
    const reportNotExecuted = (reason: string) =>
      new AuthorizedCall(this.#options, proposed, outcome).report({
        status: "failed",
        summary: `Not executed: ${reason}`,
      });
    let approved: Arguments;
    try {
      if (!outcome.args) throw new TypeError("The server's response has no approved args.");
      approved = await applyApprovedArgs(this.#parameters, proposed, outcome.args, this.#hidden, this.#specs);
      if (approved !== proposed) await call.checkChangedInput?.(approved.input);
    } catch (error) {
      reportNotExecuted("the approved args failed the tool's validation.");
      const reason = `The tool did not run, because they are not valid for it: ${getErrorMessage(error)}`;
      throw new NotApprovedError({ ...outcome, consumed: true }, `${describeOutcome(outcome)} ${reason}`);
    }
    if (call.signal?.aborted) {
      reportNotExecuted("the caller stopped waiting.");
      throw call.signal.reason;
    }
    return new AuthorizedCall(this.#options, approved, outcome);
  }

  async #isExempt(values: unknown): Promise<boolean> {
    try {
      return (await this.#options.when?.(copyValue(values, this.#hidden))) === false;
    } catch (error) {
      process.emitWarning(
        `The when callback of ${this.#name} threw ${getErrorName(error)}. Requesting approval.`,
        "SaysoWarning",
      );
      return false;
    }
  }

  async #buildRequest({ input, values, visibleArgs }: Arguments, call: ToolCall): Promise<ApprovalRequest> {
    const { context, idempotencyKey, runId: runIdOption, namespace = call.namespace } = this.#options;
    const runId = typeof runIdOption === "function" ? await runIdOption(call.context) : runIdOption;
    // Objects such as a URL or a Map have equal hashes, so one run could use the approval of another.
    if (runId != null && !["string", "number"].includes(typeof runId)) {
      throw new TypeError(`runId must be a string or a number, but its type is ${typeof runId}.`);
    }
    const editableFields = Object.entries(this.#specs).filter(([name]) => Object.hasOwn(visibleArgs, name));
    const body = {
      runId: truncateName(runId),
      agentId: truncateName(call.agent),
      toolName: truncateName(namespace && `${namespace}.${this.#name}`),
      ...this.#envelope,
      action: { name: this.#name, args: visibleArgs },
      editableFields: Object.fromEntries(editableFields),
    };
    if (editableFields.length > 0) body.allowedActions = { edit: true, ...body.allowedActions };
    if (context) {
      body.contextMarkdown =
        typeof context === "function" ? await context(maskHiddenValues(values, this.#hidden)) : context;
    }
    if (idempotencyKey) {
      const key = idempotencyKey(copyValue(values, this.#hidden));
      if (!["string", "number"].includes(typeof key) || !String(key).trim()) {
        throw new TypeError("The idempotencyKey callback must return a number or a string that is not blank.");
      }
      return { body, idempotencyKey: `${body.toolName ?? this.#name} ${key}`, isDurable: true };
    }
    // Models reuse call ids across runs, so without a run id every call is a new request.
    if (!runId) return { body, idempotencyKey: randomUUID(), isDurable: false };
    // Hashes the caller's input and not the validated values, whose defaults can differ between processes.
    const identity = [runId, body.agentId, namespace, this.#name, call.callId].map((part) => part ?? "");
    const hash = createHash("sha256").update(encodeCanonical([identity, buildVisibleArgs(input, this.#hidden)]));
    return { body, idempotencyKey: hash.digest("hex"), isDurable: false };
  }
}

/** A call that may run: execute the tool with `values` or `input`, inside `recordResult` or `recordStream`. */
export class AuthorizedCall {
  readonly input: Json;
  readonly values: Json;
  /** Text for the model, if a reviewer edited the args. */
  readonly editNotice?: string;
  readonly #connection: Connection;
  #unreportedId?: string;

  /** An exempt call has no `outcome`. */
  constructor(connection: Connection, { input, values }: Arguments, outcome?: PollResult) {
    [this.#connection, this.input, this.values, this.#unreportedId] = [connection, input, values, outcome?.id];
    if (outcome?.decision === "edit") this.editNotice = describeOutcome(outcome);
  }

  /** Sends the first result in the background, and ignores later ones. */
  report(result: ExecutionResult): void {
    const id = this.#unreportedId;
    this.#unreportedId = undefined;
    if (id)
      sendInBackground(this.#connection, [buildResultRequest(id, result)], `The result of ${id} was not recorded.`);
  }

  /** The error's message can contain secrets. After an abort the outcome stays unknown, as after a kill. */
  reportError(error: unknown, signal?: AbortSignal): void {
    if (!signal?.aborted) this.report({ status: "failed", summary: getErrorName(error) });
  }

  async recordResult<Result>(execute: () => Result, signal?: AbortSignal): Promise<Awaited<Result>> {
    try {
      const result = await execute();
      this.report(isMcpError(result) ? { status: "failed", summary: "MCP tool error" } : { status: "succeeded" });
      return result;
    } catch (error) {
      this.reportError(error, signal);
      throw error;
    }
  }

  /** If the consumer stops early, the outcome stays unknown. */
  async *recordStream<Item>(execute: () => AsyncIterable<Item>, signal?: AbortSignal): AsyncGenerator<Item> {
    try {
      const result = yield* execute();
      this.report({ status: "succeeded" });
      return result;
    } catch (error) {
      this.reportError(error, signal);
      throw error;
    }
  }
}

/** An MCP tool returns its failure instead of throwing it. */
function isMcpError(result: any): boolean {
  return result?.isError === true && Array.isArray(result.content);
}

function truncateName(name?: string): string | undefined {
  return name ? String(name).slice(0, MAX_NAME_LENGTH).toWellFormed() : undefined;
}

function getErrorName(error: unknown): string {
  if (!(error instanceof Error)) return "Error";
  // A subclass inherits the name "Error" unless it sets its own.
  return truncateName(error.name === "Error" ? error.constructor.name : error.name) ?? "Error";
}
