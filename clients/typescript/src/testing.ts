// A test double for the server and its reviewer. The real gate runs, without a network.

import type { Envelope, ExecutionResult, FieldSpec, Json, JsonInput, PollResult } from "./envelope.js";
import { isApproved, SaysoError } from "./errors.js";
import { type ApiRequest, requestHandlerStorage } from "./transport.js";

type ScriptedDecision = Omit<PollResult, "id">;

/** Answers each new request with the next scripted decision. A request without one throws an Error. */
export class Reviewer {
  /** The body of each request that created an approval. */
  readonly requests: Envelope[] = [];
  /** Each reported result, in order. */
  readonly results: (ExecutionResult & { id: string })[] = [];
  readonly #decisions: ScriptedDecision[] = [];
  readonly #approvals = new Map<string, PollResult>();
  readonly #approvalsByKey = new Map<string, PollResult>();

  accept(reason?: string): this {
    return this.#addDecision({ status: "decided", decision: "accept", reason });
  }

  /** `changes` holds whole top-level args, each of which must be editable. */
  edit(changes: JsonInput): this {
    return this.#addDecision({ status: "decided", decision: "edit", editedArgs: structuredClone(changes) });
  }

  reject(reason?: string): this {
    return this.#addDecision({ status: "decided", decision: "reject", reason });
  }

  respond(response: string): this {
    return this.#addDecision({ status: "decided", decision: "respond", response });
  }

  /** Answers a typed question. `ask` checks it against its options or Standard Schema, but not a JSON Schema. */
  answer(responseData: unknown): this {
    const response = JSON.stringify(responseData);
    return this.#addDecision({ status: "decided", decision: "respond", response, responseData: JSON.parse(response) });
  }

  expire(): this {
    return this.#addDecision({ status: "expired" });
  }

  /** Calls `callback`, and answers every request that it makes. Concurrent tests do not affect each other. */
  run<Result>(callback: () => Result): Result {
    return requestHandlerStorage.run((request) => structuredClone(this.#handleRequest(request)), callback);
  }

  #addDecision(decision: ScriptedDecision): this {
    this.#decisions.push(decision);
    return this;
  }

  #handleRequest({ path, headers = {}, body = "{}" }: ApiRequest): unknown {
    const [, , id, operation] = path.split("?")[0].split("/");
    if (!id) {
      const key = headers["Idempotency-Key"];
      const replayed = this.#approvalsByKey.has(key);
      const approval = this.#approvalsByKey.get(key) ?? this.#createApproval(JSON.parse(body));
      this.#approvalsByKey.set(key, approval);
      return { ...approval, replayed, reviewUrl: `https://sayso.invalid/approvals/${approval.id}` };
    }
    const approval = this.#approvals.get(id);
    if (!approval) throw new SaysoError(`There is no approval ${id}.`, "not_found");
    if (operation === "consume" || operation === "cancel") {
      if (approval.consumed) throw new SaysoError(`${id} is already consumed.`, "already_consumed");
    }
    if (operation && !isApproved(approval)) {
      throw new SaysoError(
        `${id} is not approved.`,
        operation === "cancel" && approval.status === "cancelled" ? "cancelled" : "not_approved",
      );
    }
    if (operation === "consume") {
      approval.consumed = true;
      if (path.includes("report=true")) approval.execution = { status: "unknown" };
    } else if (operation === "cancel") {
      Object.assign(approval, { status: "cancelled", decision: undefined, args: undefined, editedArgs: undefined });
    } else if (operation === "result") {
      approval.execution = JSON.parse(body);
      this.results.push({ id, ...JSON.parse(body) });
    }
    return approval;
  }

  #createApproval(envelope: Envelope): PollResult {
    const { action, allowedActions, editableFields = {} } = envelope;
    const id = `apr_test${this.requests.push(envelope)}`;
    const decision = this.#decisions.shift();
    if (!decision) throw new Error(`No decision is scripted for the request for ${action.name}.`);
    const verdict = decision.decision;
    if (verdict && !(allowedActions?.[verdict] ?? ["accept", "reject"].includes(verdict))) {
      throw new Error(`The request for ${action.name} does not allow the decision ${verdict}.`);
    }
    const args = { ...action.args, ...decision.editedArgs };
    checkMembers(args, action.args ?? {}, editableFields, "");
    const approval: PollResult = { ...decision, id, editedArgs: decision.editedArgs && args };
    if (isApproved(approval)) approval.args = args;
    this.#approvals.set(id, approval);
    return approval;
  }
}

/** Throws for an edit that a reviewer could not make. Unlike the server, it does not check formats, steps or rows. */
function checkMembers(edited: Json, proposed: Json, specs: Record<string, FieldSpec>, prefix: string): void {
  for (const name of Object.keys({ ...proposed, ...edited })) {
    if (JSON.stringify(edited[name]) === JSON.stringify(proposed[name])) continue;
    const spec = specs[name];
    if (!spec) throw new Error(`${prefix}${name} is not editable.`);
    if (!matchesSpec(edited[name], spec)) throw new Error(`${prefix}${name} does not match ${JSON.stringify(spec)}.`);
    if (spec.type === "object")
      checkMembers(edited[name] as Json, proposed[name] as Json, spec.fields!, `${prefix}${name}.`);
  }
}

function matchesSpec(value: any, spec: FieldSpec): boolean {
  const isInRange = (number: number, min = -Infinity, max = Infinity) => number >= min && number <= max;
  switch (spec.type) {
    case "int":
    case "float":
      return (spec.type === "int" ? Number.isInteger : Number.isFinite)(value) && isInRange(value, spec.min, spec.max);
    case "string":
      return typeof value === "string" && isInRange([...value].length, spec.minLength, spec.maxLength);
    case "bool":
      return typeof value === "boolean";
    case "enum":
      return spec.options!.some((option) => (typeof option === "string" ? option : option.value) === value);
    case "object":
      return typeof value === "object" && value !== null && !Array.isArray(value);
    case "array":
      if (!Array.isArray(value) || !isInRange(value.length, spec.minItems, spec.maxItems)) return false;
      return value.every((element) => matchesSpec(element, { ...spec, type: spec.items! }));
  }
}
