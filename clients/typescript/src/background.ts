// Sends results and withdrawals off the caller's critical path. A failure is a warning, never an exception.

import type { PollResult } from "./envelope.js";
import { getErrorMessage } from "./errors.js";
import { ID_PLACEHOLDER, registerExitTask, unregisterExitTask } from "./shutdown.js";
import { type ApiRequest, type Connection, requestHandlerStorage, sendRequest } from "./transport.js";

const pendingSends = new Set<Promise<void>>();

/** Sends `requests` as an ExitTask does. A failure is reported with `warning`, if there is one. */
export function sendInBackground(connection: Connection, requests: ApiRequest[], warning?: string): void {
  const task = { connection, getRequests: () => requests };
  if (!requestHandlerStorage.getStore()) registerExitTask(task);
  const pendingSend = sendInOrder(connection, requests)
    .catch((error) => {
      if (warning) process.emitWarning(`${warning} ${getErrorMessage(error)}`, "SaysoWarning");
    })
    .finally(() => {
      pendingSends.delete(pendingSend);
      void unregisterExitTask(task);
    });
  pendingSends.add(pendingSend);
}

async function sendInOrder(connection: Connection, requests: ApiRequest[]): Promise<void> {
  let id = "";
  for (const request of requests) {
    const path = request.path.replace(ID_PLACEHOLDER, id);
    ({ id } = await sendRequest<PollResult>(connection, { ...request, path }, { isBackground: true }));
  }
}

/** Waits until pending results and withdrawals are sent or have failed. Resolves to false on timeout. */
export async function flushResults(timeoutSeconds = 5): Promise<boolean> {
  const timeout = Promise.withResolvers<boolean>();
  const timer = setTimeout(timeout.resolve, 1000 * timeoutSeconds, false);
  const isFlushed = await Promise.race([Promise.all(pendingSends).then(() => true), timeout.promise]);
  clearTimeout(timer);
  return isFlushed;
}
