// Verifies claims and callbacks. Both exported functions throw a SaysoError unless Sayso signed the input.

import { createHmac, timingSafeEqual } from "node:crypto";
import { encodeCanonical } from "./canonical.js";
import type { Callback, Json } from "./envelope.js";
import { SaysoError } from "./errors.js";

export interface Claim {
  v: 1;
  runId: string;
  stepId?: string;
  approvalId: string;
  nonce: string;
  iat: number;
  exp: number;
}

const TOLERANCE_SECONDS = 300;

function assertVerified(condition: unknown, reason: string): asserts condition {
  if (!condition) throw new SaysoError(`Verification failed: ${reason}.`, "bad_signature");
}

function assertSignature(secret: string, signature: unknown, ...parts: (string | Uint8Array)[]): void {
  assertVerified(secret?.trim(), "no resume secret is configured");
  const mac = createHmac("sha256", secret.trim());
  for (const part of parts) mac.update(part);
  const [expected, actual] = [Buffer.from(mac.digest("hex")), Buffer.from(String(signature))];
  assertVerified(
    actual.length === expected.length && timingSafeEqual(actual, expected),
    "the signature does not match",
  );
}

/** `data` is Mastra's `resumeData`, with no key dropped. `now` is in seconds. */
export function verifyClaim(
  secret: string,
  data: Json,
  expected: { runId: string; stepId?: string; now?: number },
): Claim {
  const { hitly, ...signedData } = data;
  assertVerified(hitly && typeof hitly === "object", "the data has no claim");
  const { sig, ...claim } = hitly as Claim & { sig: unknown };
  assertSignature(secret, sig, `${encodeCanonical(claim)}.${encodeCanonical(signedData)}`);
  assertVerified(claim.v === 1 && (expected.now ?? Date.now() / 1000) <= claim.exp, "the claim has expired");
  assertVerified(claim.runId === expected.runId, "the claim does not match runId");
  assertVerified(expected.stepId === undefined || claim.stepId === expected.stepId, "the claim does not match stepId");
  return claim;
}

/** `body` is the raw request body. Delivery is at least once, so deduplicate callbacks by `id`. */
export function verifyCallback(
  secret: string,
  body: string | Uint8Array,
  headers: Headers | Record<string, string | string[] | undefined>,
): Callback {
  const parsedHeaders = new Headers(headers as Record<string, string>);
  const timestamp = parsedHeaders.get("x-hitly-timestamp");
  assertSignature(secret, parsedHeaders.get("x-hitly-signature"), `${timestamp}.`, body);
  assertVerified(Math.abs(Date.now() / 1000 - Number(timestamp)) <= TOLERANCE_SECONDS, "the timestamp is out of range");
  return JSON.parse(Buffer.from(body).toString());
}
