// Requests, waits for, consumes and cancels approvals, and reports their results.

import { randomUUID } from "node:crypto";
import type { Approval, Envelope, ExecutionResult, Json, PollResult } from "./envelope.js";
import { isApproved, SaysoError } from "./errors.js";
import * as requests from "./requests.js";
import { type Connection, sendRequest } from "./transport.js";

const OUTAGE_SECONDS = 600;
const POLL_SECONDS = 25;
export const UNUSABLE_CODES = ["already_consumed", "not_approved", "approval_expired"];

/** Creates an approval. `request` holds the envelope and the origin's fields. Retries reuse `idempotencyKey`. */
export async function requestApproval(
  connection: Connection,
  request: Partial<Envelope> | (Partial<Envelope> & Json),
  idempotencyKey: string = randomUUID(),
): Promise<Approval> {
  return sendRequest(connection, requests.buildCreateRequest(request, idempotencyKey));
}

/** Resolves when the approval closes, even across a server restart. Aborting `signal` leaves the approval open. */
export async function waitForDecision(
  connection: Connection,
  id: string,
  signal?: AbortSignal,
): Promise<PollResult & { approved: boolean }> {
  const request = requests.buildPollRequest(id, POLL_SECONDS);
  for (;;) {
    const result = await sendRequest<PollResult>(connection, request, { signal, retrySeconds: OUTAGE_SECONDS });
    if (result.status !== "pending") return { ...result, approved: isApproved(result) };
  }
}

/**
 * Marks the approval as used. Resolves to true only for the first use; run the action only in that case.
 * With `report`, the outcome reads "unknown" until `reportResult` is called.
 */
export async function consumeApproval(connection: Connection, id: string, { report = false } = {}): Promise<boolean> {
  try {
    await sendRequest(connection, requests.buildConsumeRequest(id, randomUUID(), report));
    return true;
  } catch (error) {
    if (error instanceof SaysoError && UNUSABLE_CODES.includes(error.code)) return false;
    throw error;
  }
}

/** Closes an undecided approval, or revokes an unused one. */
export async function cancel(connection: Connection, id: string, reason?: string): Promise<PollResult> {
  try {
    await sendRequest(connection, requests.buildCancelRequest(id, reason));
  } catch (error) {
    // An earlier attempt of this request may have succeeded.
    if (!(error instanceof SaysoError && error.code === "cancelled")) throw error;
  }
  return sendRequest(connection, requests.buildPollRequest(id, 0));
}

/** Records the result of an approved action. The first result is final. */
export async function reportResult(connection: Connection, id: string, result: ExecutionResult): Promise<void> {
  await sendRequest(connection, requests.buildResultRequest(id, result));
}
