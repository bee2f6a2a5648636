// Acts as the reviewer on the server that pytest started. Its project has a rule that accepts any args with `auto`.

import { randomUUID } from "node:crypto";
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { flushResults } from "sayso-client";

async function callApi(path, token, body) {
  const init = {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: { Authorization: `Bearer ${token}` },
  };
  const response = await fetch(`${process.env.SAYSO_URL}/api/v1${path}`, init);
  assert.ok(response.ok, await response.clone().text());
  return response.json();
}

export const createToolName = () => `tool_${randomUUID().slice(0, 8)}`;

export async function listApprovals(name) {
  const { items } = await callApi("/inbox?limit=200", process.env.SAYSO_API_KEY);
  return items.filter((approval) => approval.actionName === name);
}

/** Resolves to the detail of an undecided approval of the action `name`. */
export async function waitForRequest(name) {
  for (const deadline = Date.now() + 30_000; Date.now() < deadline; await sleep(30)) {
    const approval = (await listApprovals(name)).find(({ status }) => status === "pending");
    if (approval) return callApi(`/approvals/${approval.id}`, process.env.SAYSO_TOKEN);
  }
  assert.fail(`No approval was requested for ${name}.`);
}

/** Decides the next request of the action `name`, and resolves to its detail. */
export async function decide(name, decision, fields = {}) {
  const approval = await waitForRequest(name);
  await callApi(`/approvals/${approval.id}/decide`, process.env.SAYSO_TOKEN, { decision, ...fields });
  return approval;
}

export async function pollApproval({ id }) {
  await flushResults(20);
  return callApi(`/approvals/${id}`, process.env.SAYSO_API_KEY);
}
