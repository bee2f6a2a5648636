// Requests, waits for and consumes one approval, and withdraws it if the caller stops waiting.

import { randomUUID } from "node:crypto";
import { UNUSABLE_CODES, waitForDecision } from "./approvals.js";
import { sendInBackground } from "./background.js";
import type { JsonInput, PollResult } from "./envelope.js";
import { isApproved, NotApprovedError, SaysoError } from "./errors.js";
import { buildCancelRequest, buildConsumeRequest, buildCreateRequest, buildPollRequest } from "./requests.js";
import { type ExitTask, ID_PLACEHOLDER, registerExitTask, unregisterExitTask } from "./shutdown.js";
import { buildFetchArguments, type Connection, requestHandlerStorage, sendRequest, waitFor } from "./transport.js";

export interface ApprovalRequest {
  body: JsonInput;
  idempotencyKey: string;
  /** True if the user chose the key, in order that a later process finds the approval. It is then never withdrawn. */
  isDurable: boolean;
}

type CreateResponse = PollResult & { mayExecute?: boolean; warnings?: string[] };

const HELD_CODES = ["paused", "confirmation_required"];
const WITHDRAWAL_REASON = "The caller stopped waiting.";
const HELD_RETRY_DELAY_MS = 1000;

/** Resolves only if this call consumed the approval. Rejects with a SaysoError, or with the reason of `callerSignal`. */
export async function acquireApproval(
  connection: Connection,
  request: ApprovalRequest,
  callerSignal?: AbortSignal,
): Promise<PollResult> {
  // Random, so that a retry after a lost response holds the approval and a restarted process does not.
  const consumeKey = randomUUID();
  // Do not wait in this request: if the process were killed, the server could consume the approval for it.
  const overrides = {
    path: "/approvals?wait=0&consume=true&report=true&args=true",
    headers: { "Consume-Key": consumeKey },
  };
  return submitWithWithdrawal(connection, request, overrides, callerSignal, async (response, signal) =>
    response.mayExecute
      ? { ...response, consumed: false }
      : consumeWhenReleased(connection, response, consumeKey, signal),
  );
}

/** Creates the approval and runs `waitForOutcome`. Withdraws the approval if the caller or the process stops first. */
export async function submitWithWithdrawal(
  connection: Connection,
  { body, idempotencyKey, isDurable }: ApprovalRequest,
  overrides: { path?: string; headers?: Record<string, string> },
  callerSignal: AbortSignal | undefined,
  waitForOutcome: (response: CreateResponse, signal: AbortSignal) => Promise<PollResult>,
): Promise<PollResult> {
  callerSignal?.throwIfAborted();
  const createRequest = buildCreateRequest(body, idempotencyKey);
  createRequest.headers = { ...createRequest.headers, "Idempotency-Match": isDurable ? "action" : "key" };
  const shutdownController = new AbortController();
  const signal = AbortSignal.any([shutdownController.signal, ...(callerSignal ? [callerSignal] : [])]);
  let id: string | undefined;
  const withdrawal: ExitTask = {
    connection,
    // Without an id, repeating the create request finds the approval.
    getRequests: () => [...(id ? [] : [createRequest]), buildCancelRequest(id ?? ID_PLACEHOLDER, WITHDRAWAL_REASON)],
    onHandledSignal: () =>
      shutdownController.abort(new NotApprovedError({ id: id ?? "", status: "cancelled", reason: WITHDRAWAL_REASON })),
  };
  const isWithdrawable = !isDurable && !requestHandlerStorage.getStore();
  if (isWithdrawable) {
    buildFetchArguments(connection, createRequest); // Throws now if unconfigured, and not in the exit listener.
    registerExitTask(withdrawal);
  }
  try {
    const request = { ...createRequest, ...overrides, headers: { ...createRequest.headers, ...overrides.headers } };
    const response = await sendRequest<CreateResponse>(connection, request, { signal, finishesAttempt: true });
    id = response.id;
    return await waitForOutcome(response, signal);
  } catch (error) {
    const isAbandoned = signal.aborted || (id !== undefined && !(error instanceof NotApprovedError));
    if (isWithdrawable && isAbandoned) sendInBackground(connection, withdrawal.getRequests());
    throw error;
  } finally {
    await unregisterExitTask(withdrawal);
  }
}

async function consumeWhenReleased(
  connection: Connection,
  outcome: PollResult,
  consumeKey: string,
  signal: AbortSignal,
): Promise<PollResult> {
  const { id } = outcome;
  for (;;) {
    if (outcome.status === "pending") outcome = await waitForDecision(connection, id, signal);
    if (!isApproved(outcome) || outcome.consumed) throw new NotApprovedError(outcome);
    try {
      await sendRequest(connection, buildConsumeRequest(id, consumeKey, true), { signal, finishesAttempt: true });
      return outcome;
    } catch (error) {
      if (!(error instanceof SaysoError)) throw error;
      if (error.code === "already_consumed") {
        const latestOutcome = await sendRequest<PollResult>(connection, buildPollRequest(id, 0), { signal });
        throw new NotApprovedError({ ...latestOutcome, consumed: true });
      }
      if (UNUSABLE_CODES.includes(error.code)) {
        const status = error.code === "approval_expired" ? "expired" : "cancelled";
        throw new NotApprovedError({ id, status, reason: error.message });
      }
      if (!HELD_CODES.includes(error.code)) throw error;
    }
    await waitFor(HELD_RETRY_DELAY_MS, signal);
    outcome = { id, status: "pending" };
  }
}
