// Asks a question, and converts the response to the caller's type.

import { randomUUID } from "node:crypto";
import { submitWithWithdrawal } from "./acquisition.js";
import { waitForDecision } from "./approvals.js";
import type { Envelope, JsonInput, PollResult } from "./envelope.js";
import { getErrorMessage, NotApprovedError } from "./errors.js";
import { ENVELOPE_FIELDS } from "./options.js";
import { isStandardSchema, readParameters, type StandardSchema } from "./schema.js";
import type { Connection } from "./transport.js";

export type Choice = string | number | boolean | null;

export interface AskOptions extends Connection, Omit<Envelope, "action" | "resumeSchema" | "editableFields"> {
  /** A question with this key is never withdrawn, so that a later process finds its answer. */
  idempotencyKey?: string;
  /** Aborting it withdraws the question, and rejects with its reason. */
  signal?: AbortSignal;
}

interface AnswerType {
  resumeSchema?: JsonInput;
  parse(outcome: PollResult): unknown;
}

const LOOKAROUND = /\(\?<?[=!]/;
const RESERVED_FIELDS = ["resumeSchema", "editableFields"];

/** Resolves to the answer. Rejects with NotApprovedError if the question closes without a valid one. */
export function ask<const Answer extends Choice>(
  question: string,
  settings: AskOptions & { options: readonly Answer[] },
): Promise<Answer>;
export function ask<Answer>(
  question: string,
  settings: AskOptions & { schema: StandardSchema<any, Answer> },
): Promise<Answer>;
export function ask(question: string, settings: AskOptions & { schema: JsonInput }): Promise<unknown>;
export function ask(question: string, settings?: AskOptions): Promise<string>;
export async function ask(
  question: string,
  settings: AskOptions & { options?: readonly Choice[]; schema?: StandardSchema | JsonInput } = {},
): Promise<unknown> {
  const { options, schema, idempotencyKey, signal, apiUrl, apiKey, retrySeconds, ...envelope } = settings;
  if (typeof question !== "string" || !question.trim()) throw new TypeError("question must be a non-blank string.");
  if (idempotencyKey?.trim() === "") throw new TypeError("idempotencyKey is blank.");
  const unknownName = Object.keys(envelope).find((name) => !(name in ENVELOPE_FIELDS) || RESERVED_FIELDS.includes(name));
  if (unknownName) throw new TypeError(`${unknownName} is not an option of ask.`);
  const { resumeSchema, parse } = describeAnswer(options, schema);
  // Without accept, neither a rule nor a grant can close the question in place of an answer.
  const allowedActions = { ...envelope.allowedActions, accept: false, edit: false, respond: true };
  const body = { ...envelope, action: { name: "ask_user", args: { question } }, allowedActions, resumeSchema };
  const request = { body, idempotencyKey: idempotencyKey ?? randomUUID(), isDurable: idempotencyKey !== undefined };
  const connection = { apiUrl, apiKey, retrySeconds };
  const outcome = await submitWithWithdrawal(connection, request, {}, signal, async (response, waitSignal) => {
    for (const warning of response.warnings ?? []) console.warn(`Sayso: ${warning}`);
    return response.status === "pending" ? waitForDecision(connection, response.id, waitSignal) : response;
  });
  if (outcome.decision !== "respond" || outcome.response === undefined) {
    const reason = outcome.reason ? ` Reason: ${outcome.reason}` : "";
    throw new NotApprovedError(outcome, `The question was not answered (${outcome.decision ?? outcome.status}).${reason}`);
  }
  try {
    return await parse(outcome);
  } catch (error) {
    const message = `The reply is not a valid answer: ${getErrorMessage(error)} Reply: ${outcome.response}`;
    throw new NotApprovedError(outcome, message);
  }
}

function describeAnswer(options?: readonly Choice[], schema?: StandardSchema | JsonInput): AnswerType {
  if (options !== undefined && schema !== undefined) throw new TypeError("Pass either options or schema, not both.");
  if (options !== undefined) {
    const isChoice = (value: unknown) => value === null || ["string", "number", "boolean"].includes(typeof value);
    if (!Array.isArray(options) || !options.length || !options.every(isChoice)) {
      throw new TypeError("options must be a non-empty array of strings, numbers, booleans or null.");
    }
    if (new Set(options).size < options.length) throw new TypeError("options must not have duplicates.");
    return { resumeSchema: { enum: options }, parse: (outcome) => selectOption(options, getAnswer(outcome)) };
  }
  if (schema === undefined) return { parse: ({ response }) => response };
  if (!isStandardSchema(schema)) return { resumeSchema: schema, parse: getResponseData };
  const { jsonSchema, validate } = readParameters(schema);
  if (!jsonSchema) throw new TypeError("schema cannot be converted to a JSON Schema. Pass a JSON Schema instead.");
  return { resumeSchema: removeLookarounds(jsonSchema), parse: (outcome) => validate!(getAnswer(outcome)) };
}

/** A text response counts as a string. */
function getAnswer(outcome: PollResult): unknown {
  return "responseData" in outcome ? outcome.responseData : outcome.response;
}

function selectOption(options: readonly unknown[], answer: unknown): unknown {
  if (!options.includes(answer)) throw new TypeError("It is not one of the options.");
  return answer;
}

function getResponseData(outcome: PollResult): unknown {
  if (!("responseData" in outcome)) throw new TypeError("It is text that was not validated against the schema.");
  return outcome.responseData;
}

/** The server does not support them, and Zod emits them for an email. The Standard Schema still validates the answer. */
function removeLookarounds(jsonSchema: JsonInput): JsonInput {
  return JSON.parse(JSON.stringify(jsonSchema), (name, value) =>
    name === "pattern" && typeof value === "string" && LOOKAROUND.test(value) ? undefined : value,
  );
}
