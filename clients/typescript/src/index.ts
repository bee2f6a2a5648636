export { cancel, consumeApproval, reportResult, requestApproval, waitForDecision } from "./approvals.js";
export { flushResults } from "./background.js";
export type * from "./envelope.js";
export { explainRefusal, NotApprovedError, SaysoError } from "./errors.js";
export * from "./mastra.js";
export type { GateOptions } from "./options.js";
export * from "./require-approval.js";
export * from "./signatures.js";
export type { Connection } from "./transport.js";
