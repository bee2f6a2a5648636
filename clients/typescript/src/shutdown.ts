// Sends withdrawals and results when the process ends, without changing how it ends.

import { setImmediate as waitForCheckPhase } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { type ApiRequest, BACKGROUND_TIMEOUT_MS, buildFetchArguments, type Connection } from "./transport.js";

export interface ExitTask {
  connection: Connection;
  /** Requests to send in order. ID_PLACEHOLDER in a path stands for the `id` in the previous response. */
  getRequests(): ApiRequest[];
  /** Called on a signal that the application handles, after which the process can keep running. */
  onHandledSignal?(): void;
}

export const ID_PLACEHOLDER = "APPROVAL_ID";
const SIGNALS = ["SIGTERM", "SIGINT"] as const;
const MAX_EXIT_DELAY_MS = 5000;
const SENDER_SCRIPT = `
  const { sequences, completionFlag } = require("node:worker_threads").workerData;
  const sends = sequences.map(async (requests) => {
    let id;
    for (const [url, init] of requests) {
      const signal = AbortSignal.timeout(${BACKGROUND_TIMEOUT_MS});
      ({ id } = await (await fetch(url.replace("${ID_PLACEHOLDER}", id), { ...init, signal })).json());
      if (!id) return;
    }
  });
  Promise.allSettled(sends).then(() => {
    Atomics.store(completionFlag, 0, 1);
    Atomics.notify(completionFlag, 0);
  });
`;

const tasks = new Set<ExitTask>();
let isListening = false;

/** The listeners exist only while there are tasks, because a signal listener cannot interrupt synchronous code. */
export function registerExitTask(task: ExitTask): void {
  tasks.add(task);
  if (isListening) return;
  isListening = true;
  process.on("exit", runExitTasks);
  // First, so that the application's `once` listeners are still counted, and its listeners do not count this one.
  for (const signal of SIGNALS) process.prependListener(signal, handleSignal);
}

export async function unregisterExitTask(task: ExitTask): Promise<void> {
  tasks.delete(task);
  // A signal that has arrived is dispatched at the end of the poll phase, and is lost if its listener is removed first.
  await waitForCheckPhase();
  if (tasks.size > 0) return;
  isListening = false;
  process.off("exit", runExitTasks);
  for (const signal of SIGNALS) process.off(signal, handleSignal);
}

function handleSignal(signal: NodeJS.Signals): void {
  process.off(signal, handleSignal);
  const isHandledByApplication = process.listenerCount(signal) > 0;
  // Also if the application handles the signal: its listener may raise it again, which skips the exit event.
  runExitTasks();
  if (!isHandledByApplication) return void process.kill(process.pid, signal);
  for (const task of tasks) task.onHandledSignal?.();
  setImmediate(() => {
    if (isListening && !process.listeners(signal).includes(handleSignal)) process.prependListener(signal, handleSignal);
  });
}

/** The event loop does not run during `process.exit()`, so a worker thread sends the requests. All are idempotent. */
function runExitTasks(): void {
  if (tasks.size === 0) return;
  const sequences = [...tasks].map((task) =>
    task.getRequests().map((request) => buildFetchArguments(task.connection, request)),
  );
  const completionFlag = new Int32Array(new SharedArrayBuffer(4));
  // Inherited options, or NODE_OPTIONS, could preload the application's own code.
  const options = { eval: true, execArgv: [], env: { ...process.env, NODE_OPTIONS: "" } };
  try {
    const worker = new Worker(SENDER_SCRIPT, { ...options, workerData: { sequences, completionFlag } });
    worker.on("error", () => {}).unref();
    Atomics.wait(completionFlag, 0, 0, MAX_EXIT_DELAY_MS);
  } catch {
    // The permission model can forbid workers. An exception here would change the exit code.
  }
}
