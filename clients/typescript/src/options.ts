// The options of `requireApproval`.

import type { Envelope } from "./envelope.js";
import type { Connection } from "./transport.js";

/** A parameter name, or a dotted path that starts with one. */
type ArgumentPath<Args> = unknown extends Args ? string : (keyof Args & string) | `${keyof Args & string}.${string}`;

/** Each callback receives a copy of the validated args. */
export interface GateOptions<Args = any> extends Connection, Omit<Envelope, "action"> {
  /** The action's name. Default: the name of the function or tool. */
  name?: string;
  /** What a reviewer may change. The types and limits come from the schema. */
  editable?: readonly ArgumentPath<Args>[];
  /** What is not sent to the server, and reaches the tool unchanged. */
  hide?: readonly ArgumentPath<Args>[];
  /** Approval is skipped only if this returns exactly false. */
  when?: (args: Args) => boolean | PromiseLike<boolean>;
  /** Markdown for the reviewer. Hidden values are masked in `args`. Default: the tool's description. */
  context?: string | ((args: Args) => string | PromiseLike<string>);
  /** Replaces the call's identity. A request with this key is never withdrawn, so that a later process finds it. */
  idempotencyKey?: (args: Args) => string | number;
  /** Identifies the run, so that a repeated call finds its approval. `context` is the framework's context value. */
  runId?: string | ((context: any) => string | undefined | PromiseLike<string | undefined>);
  /** Distinguishes tools that have the same name. */
  namespace?: string;
}

// `satisfies` makes the compiler check that no field is missing.
export const ENVELOPE_FIELDS = {
  allowedActions: true,
  editableFields: true,
  editReason: true,
  contextMarkdown: true,
  display: true,
  metadata: true,
  externalUrls: true,
  attachments: true,
  resumeSchema: true,
  expiresAt: true,
  requestedBy: true,
  traceId: true,
  spanId: true,
  agentId: true,
  systemId: true,
  inventoryId: true,
  policyId: true,
  policyRationale: true,
  riskTier: true,
  toolName: true,
  toolDefinition: true,
  sensitivity: true,
  dataCategories: true,
} satisfies Record<keyof Omit<Envelope, "action">, true>;
const CALLBACK_OPTIONS = ["when", "idempotencyKey"] as const;
const OTHER_OPTIONS = ["apiUrl", "apiKey", "retrySeconds", "name", "editable", "hide", "context", "runId", "namespace"];

/** Returns the envelope's fields in `options`. Throws a TypeError for an invalid or unknown option. */
export function extractEnvelope(options: GateOptions): Partial<Envelope> {
  const knownNames = [...Object.keys(ENVELOPE_FIELDS), ...CALLBACK_OPTIONS, ...OTHER_OPTIONS];
  const unknownName = Object.keys(options).find((name) => !knownNames.includes(name));
  if (unknownName) throw new TypeError(`${unknownName} is not an option of requireApproval for this type of tool.`);
  const invalidName = CALLBACK_OPTIONS.find(
    (name) => options[name] !== undefined && typeof options[name] !== "function",
  );
  if (invalidName) throw new TypeError(`${invalidName} must be a function of the call's arguments.`);
  const entries = Object.entries(options).filter(([name, value]) => name in ENVELOPE_FIELDS && value !== undefined);
  return Object.fromEntries(entries);
}
