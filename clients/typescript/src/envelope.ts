// The wire types. The server validates them.

export type Json = Record<string, unknown>;
/** Unlike `Json`, this accepts a value whose type is an interface. */
export type JsonInput = Record<string, any>;
export type Verdict = "accept" | "reject" | "edit" | "respond" | "ignore" | "cancel";
export type Option = string | { value: string; text?: string };

export interface FieldSpec {
  type: "string" | "int" | "float" | "bool" | "enum" | "array" | "object";
  label?: string;
  required?: boolean;
  multiline?: boolean;
  format?: "date" | "date-time" | "time" | "uuid";
  minLength?: number;
  maxLength?: number;
  min?: number;
  max?: number;
  step?: number;
  options?: Option[];
  items?: "string" | "int" | "float" | "object";
  /** For an object, or an array of objects: the members that are editable. */
  fields?: Record<string, FieldSpec>;
  minItems?: number;
  maxItems?: number;
}

export type DisplayHint =
  | { type: "code"; language?: string }
  | { type: "diff"; original: string }
  | { type: "markdown" };

export interface Envelope {
  action: { name: string; args?: JsonInput };
  allowedActions?: Partial<Record<Verdict, boolean>>;
  editableFields?: Record<string, FieldSpec>;
  editReason?: {
    dropdown?: false | { required?: boolean; options?: Option[]; label?: string };
    text?: false | { required?: boolean; maxLength?: number; label?: string };
  };
  contextMarkdown?: string;
  /** How the page presents each string arg. A hint never hides any part of one. */
  display?: Record<string, DisplayHint>;
  metadata?: JsonInput;
  externalUrls?: (string | { url: string; label?: string })[];
  attachments?: { name: string; url?: string; contentType?: string }[];
  resumeSchema?: JsonInput;
  expiresAt?: string;
  requestedBy?: string;
  traceId?: string;
  spanId?: string;
  agentId?: string;
  systemId?: string;
  inventoryId?: string;
  policyId?: string;
  policyRationale?: string;
  riskTier?: string;
  toolName?: string;
  /** The tool that the action calls. `definition` is an MCP tool object, and `server` must contain no secrets. */
  toolDefinition?: { server: string; definition: Record<string, unknown> };
  sensitivity?: string[];
  dataCategories?: string[];
}

export interface ExecutionResult {
  status: "succeeded" | "failed";
  summary?: string;
  url?: string;
}

export interface PollResult {
  id: string;
  status: "pending" | "decided" | "failed_resume" | "expired" | "cancelled";
  decision?: Verdict;
  response?: string;
  /** The answer to a typed question, which can be null. `response` is then its JSON text. */
  responseData?: unknown;
  reason?: string;
  /** After an edit, the merged args. */
  editedArgs?: Json;
  /** The approved args, edited or not. */
  args?: Json;
  final_sha256?: string;
  decidedBy?: { kind: string; id: string; display: string };
  consumed?: boolean;
  /** `unknown` means that the approval was consumed, and that its result has not been reported. */
  execution?: Omit<ExecutionResult, "status"> & { status: ExecutionResult["status"] | "unknown" };
}

export interface Approval extends PollResult {
  replayed: boolean;
  reviewUrl: string;
  warnings?: string[];
}

export interface Callback {
  id: string;
  decision: "accept" | "edit" | "reject" | "respond";
  metadata: Json;
  editedArgs?: Json;
  response?: string;
  responseData?: unknown;
  reason?: string;
  outcome?: "expired" | "ignored" | "cancelled";
}
