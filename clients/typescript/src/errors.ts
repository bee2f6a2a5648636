// The client's errors, and their text for a model. Each error means that the action must not run.

import type { PollResult } from "./envelope.js";

/** `code` is the server's error code, or one that the client sets, such as `unreachable`. */
export class SaysoError extends Error {
  override name = "SaysoError";
  constructor(
    message: string,
    readonly code: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The decision is not accept or edit, or the approval cannot be used. The message is written for a model. */
export class NotApprovedError extends SaysoError {
  override name = "NotApprovedError";
  constructor(
    readonly outcome: PollResult,
    message = describeOutcome(outcome),
  ) {
    super(message, "not_approved");
  }
}

export function isApproved({ decision }: PollResult): boolean {
  return decision === "accept" || decision === "edit";
}

/** Returns why the gate did not run a tool, as text for a model. */
export function explainRefusal(error: SaysoError): string {
  if (error instanceof NotApprovedError) return error.message;
  const cause = error.code === "invalid_arguments" ? "its arguments are invalid" : "approval could not be obtained";
  return `This did not run, because ${cause}: ${error.message}`;
}

/** The texts are those of the Python SDK, so that a prompt works with both. */
export function describeOutcome(outcome: PollResult): string {
  if (isApproved(outcome) && outcome.consumed) {
    return `This was already approved and used, so it did not run again.${describeExecution(outcome)}`;
  }
  const { response, reason } = outcome;
  const sentences = [summarizeOutcome(outcome), response && `Reply: ${response}`, reason && `Reason: ${reason}`];
  return sentences.filter(Boolean).join(" ");
}

function summarizeOutcome({ decision, status, args, reason }: PollResult): string {
  switch (decision ?? status) {
    case "accept":
      return "This was approved.";
    case "edit":
      return `A person changed the arguments and approved these: ${JSON.stringify(args, encodeBigInt)}`;
    case "reject":
      return "A reviewer rejected this, so it did not run.";
    case "respond":
      return "A person replied instead of approving, so this did not run.";
    case "ignore":
      return "A reviewer dismissed this, so it did not run.";
    case "cancel":
    case "cancelled":
      return "The request for approval was cancelled, so this did not run.";
    default:
      // Only an approval that expired unused has a reason.
      if (reason) return "The approval has expired, so this did not run.";
      return "Nobody approved this in time, so it did not run.";
  }
}

function encodeBigInt(_key: string, value: unknown): unknown {
  return typeof value === "bigint" ? String(value) : value;
}

function describeExecution({ execution }: PollResult): string {
  if (!execution) return "";
  if (execution.status === "unknown") return " The outcome of that execution is unknown.";
  const details = [execution.summary, execution.url].filter(Boolean).join(", ");
  return ` That execution ${execution.status}${details ? `: ${details}` : "."}`;
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
