// Builds the requests of the approvals API.

import type { ExecutionResult, JsonInput } from "./envelope.js";
import { SaysoError } from "./errors.js";
import type { ApiRequest } from "./transport.js";

// OpenTelemetry's API keeps its state under these symbols, so reading it needs no dependency.
function getActiveSpan(): { traceId?: string; spanId?: string } {
  const api = (globalThis as any)[Symbol.for("opentelemetry.js.api.1")];
  const span = api?.context?.active().getValue(Symbol.for("OpenTelemetry Context Key SPAN"))?.spanContext();
  return span && /[^0]/.test(span.traceId) ? span : {};
}

// A JSON.stringify replacer. Without it, NaN and Infinity would reach the reviewer as null.
function rejectNonFiniteNumber(key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new SaysoError(`${key} must be a finite number, but is ${value}.`, "invalid_input");
  }
  return value;
}

function buildApprovalPath(id: string, suffix: string): string {
  return `/approvals/${encodeURIComponent(id.trim())}${suffix}`;
}

export function buildCreateRequest(fields: JsonInput, idempotencyKey: string): ApiRequest {
  const span = fields.traceId ? fields : getActiveSpan();
  const body = JSON.stringify({ ...fields, traceId: span.traceId, spanId: span.spanId }, rejectNonFiniteNumber);
  return { method: "POST", path: "/approvals", body, headers: { "Idempotency-Key": encodeURI(idempotencyKey) } };
}

export function buildPollRequest(id: string, waitSeconds: number): ApiRequest {
  return { method: "GET", path: buildApprovalPath(id, `?wait=${waitSeconds}&args=true`) };
}

export function buildConsumeRequest(id: string, consumeKey: string, reportsResult: boolean): ApiRequest {
  const path = buildApprovalPath(id, reportsResult ? "/consume?report=true" : "/consume");
  return { method: "POST", path, headers: { "Idempotency-Key": consumeKey } };
}

export function buildCancelRequest(id: string, reason?: string): ApiRequest {
  return { method: "POST", path: buildApprovalPath(id, "/cancel"), body: JSON.stringify({ reason }) };
}

export function buildResultRequest(id: string, { status, summary, url }: ExecutionResult): ApiRequest {
  return { method: "POST", path: buildApprovalPath(id, "/result"), body: JSON.stringify({ status, summary, url }) };
}
