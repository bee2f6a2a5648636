// Requests approval for a Mastra step or tool that is about to suspend.

import { createHash } from "node:crypto";
import { requestApproval } from "./approvals.js";
import type { Approval, Envelope, JsonInput } from "./envelope.js";
import type { Connection } from "./transport.js";

interface RunLocation {
  workflowId?: string;
  stepId?: string;
  agentId?: string;
  toolCallId?: string;
  threadId?: string;
  resourceId?: string;
}

export interface MastraConfig extends Connection, RunLocation, Partial<Envelope> {
  projectId?: string;
  /** Default: the project's baseUrl. */
  mastraBaseUrl?: string;
  kind?: "workflow" | "agent";
  workflowName?: string;
  agentName?: string;
  stepName?: string;
}

export interface MastraPause extends RunLocation {
  runId: string;
  suspendPayload?: JsonInput;
  /** A tool's `context.agent`. */
  agent?: RunLocation;
  /** Distinguishes the suspensions of a step that sends an identical request more than once. */
  round?: string | number;
}

const LOCATION_FIELDS = ["workflowId", "stepId", "agentId", "toolCallId", "threadId", "resourceId"] as const;

export function notifyHitlyApproval(config: MastraConfig, pause: MastraPause): Promise<Approval> {
  const { apiUrl, apiKey, retrySeconds, ...fields } = config;
  const location: RunLocation = {};
  for (const name of LOCATION_FIELDS) location[name] = pause[name] ?? config[name] ?? pause.agent?.[name];
  const { runId, suspendPayload, round } = pause;
  // Without a stepId or toolCallId, the action and the suspend payload identify the suspension.
  const pauseIdentity = (location.stepId ?? location.toolCallId) ? location : [location, config.action, suspendPayload];
  const key = createHash("sha256")
    .update(JSON.stringify([runId, pauseIdentity, round]))
    .digest("hex");
  const request = { ...fields, ...location, plugin: "mastra", runId, suspendPayload };
  return requestApproval({ apiUrl, apiKey, retrySeconds }, request, key);
}
