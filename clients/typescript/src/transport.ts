// Sends requests to the API, with retries.

import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { SaysoError } from "./errors.js";

export interface Connection {
  /** Default: SAYSO_URL. */
  apiUrl?: string;
  /** A project key. Default: SAYSO_API_KEY. */
  apiKey?: string;
  /** How long a failed request is retried. Default: 10. */
  retrySeconds?: number;
}

export interface ApiRequest {
  method: "GET" | "POST";
  path: string;
  headers?: Record<string, string>;
  body?: string;
}

interface SendOptions {
  signal?: AbortSignal;
  /** Lets an attempt in progress finish after `signal` aborts, so that the caller knows its effect. */
  finishesAttempt?: boolean;
  retrySeconds?: number;
  /** Uses a short response timeout, and does not keep the process alive between attempts. */
  isBackground?: boolean;
}

/** Holds the request handler of the active test double, which replaces the network. */
export const requestHandlerStorage = new AsyncLocalStorage<(request: ApiRequest) => unknown>();

export const BACKGROUND_TIMEOUT_MS = 3000;
const LONG_INTEGER = /\d{16}/;
const RESPONSE_TIMEOUT_MS = 45_000;
const RETRYABLE_CLIENT_STATUSES = [408, 429];

export function buildFetchArguments(connection: Connection, request: ApiRequest): [string, RequestInit] {
  const url = (connection.apiUrl ?? process.env.SAYSO_URL)?.trim().replace(/(\/+api\/v1)?\/*$/, "");
  const key = (connection.apiKey ?? process.env.SAYSO_API_KEY)?.trim();
  if (!url || !key)
    throw new SaysoError("Pass apiUrl and apiKey, or set SAYSO_URL and SAYSO_API_KEY.", "not_configured");
  if (!/^https?:\/\/[^@/]+(\/|$)/i.test(url) || !URL.canParse(url)) {
    throw new SaysoError("apiUrl (SAYSO_URL) must be an HTTP(S) URL without credentials.", "not_configured");
  }
  const headers = { ...request.headers, Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
  return [`${url}/api/v1${request.path}`, { method: request.method, body: request.body, headers, redirect: "manual" }];
}

/** Retries after a connection error, 408, 429 or 5xx, until `retrySeconds` have passed since the first failure. */
export async function sendRequest<T>(
  connection: Connection,
  request: ApiRequest,
  options: SendOptions = {},
): Promise<T> {
  const { signal, finishesAttempt, isBackground, retrySeconds = connection.retrySeconds ?? 10 } = options;
  signal?.throwIfAborted();
  const handleRequest = requestHandlerStorage.getStore();
  if (handleRequest) return handleRequest(request) as T;
  const [url, init] = buildFetchArguments(connection, request);
  let deadline: number | undefined;
  for (let backoffMs = 100; ; backoffMs = Math.min(2 * backoffMs, 2000)) {
    let cause: unknown;
    let detail = "There was no response.";
    let retryAfterMs = 0;
    try {
      const timeout = AbortSignal.timeout(isBackground ? BACKGROUND_TIMEOUT_MS : RESPONSE_TIMEOUT_MS);
      const attemptSignal = signal && !finishesAttempt ? AbortSignal.any([timeout, signal]) : timeout;
      const response = await fetch(url, { ...init, signal: attemptSignal });
      const body = parseObject(await response.text());
      if (response.ok && typeof body?.id === "string") return body as T;
      const isApiError = typeof body?.error === "string";
      detail = isApiError ? body.error : `The response has status ${response.status}, and is not from Sayso's API.`;
      if (response.status < 500 && !RETRYABLE_CLIENT_STATUSES.includes(response.status)) {
        throw new SaysoError(detail, (isApiError && body.code) || "unexpected_response");
      }
      retryAfterMs = 1000 * Number(response.headers.get("Retry-After")) || 0;
    } catch (error) {
      if (error instanceof SaysoError) throw error;
      cause = error;
    }
    signal?.throwIfAborted();
    deadline ??= performance.now() + 1000 * retrySeconds;
    const remainingMs = deadline - performance.now();
    if (!(remainingMs > 0)) {
      throw new SaysoError(`Sayso is unavailable at ${new URL(url).origin}. ${detail}`, "unreachable", { cause });
    }
    await waitFor(Math.min(Math.max(backoffMs, retryAfterMs), remainingMs), signal, !isBackground);
  }
}

/** Unlike `setTimeout` of node:timers/promises, this rejects with the signal's own reason. */
export async function waitFor(delayMs: number, signal?: AbortSignal, keepsProcessAlive = true): Promise<void> {
  await sleep(delayMs, undefined, { signal, ref: keepsProcessAlive }).catch(() => signal?.throwIfAborted());
}

/** A JSON.parse reviver. It returns a bigint for an integer that a number would round, such as an edited 64-bit id. */
function preserveLongInteger(_key: string, value: unknown, { source = "" }: { source?: string } = {}): unknown {
  if (Number.isSafeInteger(value) || !/^-?\d+$/.test(source)) return value;
  return source === String(value) ? value : BigInt(source);
}

function parseObject(text: string): any {
  try {
    return JSON.parse(text, LONG_INTEGER.test(text) ? preserveLongInteger : undefined);
  } catch {
    return undefined;
  }
}
