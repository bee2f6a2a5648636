// Workflows and an agent that follow a plan: an `order` and its `amounts`.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { createStep, createWorkflow } from "@mastra/core/workflows";
import { notifyHitlyApproval } from "sayso-client";
import { z } from "zod";
import { scriptedModel } from "./scripted-model.mjs";

const any = { inputSchema: z.any(), outputSchema: z.any() };
const buildRefund = (amount) => ({ action: { name: "send_refund", args: { amount } } });

async function pay(order, amount) {
  console.log(`Paying ${order}`);
  while (existsSync(`hold-${order}`)) await sleep(20);
  if (order.startsWith("boom")) throw new Error("the card was declined");
  console.log(`Refunded ${amount} for ${order}`);
}

const resumeCounts = new Map();
const again = createStep({
  id: "again",
  ...any,
  execute: async ({ inputData: { order, amounts }, resumeData, suspend, runId }) => {
    const round = resumeData ? (resumeCounts.get(runId) ?? 0) + 1 : 0;
    resumeCounts.set(runId, round);
    if (resumeData?.approved) await pay(order, amounts[round - 1]);
    if (round === amounts.length) return {};
    await notifyHitlyApproval(buildRefund(amounts[round]), { runId, workflowId: "in-turn", stepId: "again", round });
    return suspend({});
  },
});
export const inTurn = createWorkflow({ id: "in-turn", ...any }).then(again).commit();

// The step repeats its request on resume, and its schema drops the claim.
function createRepeatingStep(workflowId, index, stepId = `step${index}`) {
  return createStep({
    id: stepId,
    ...any,
    resumeSchema: z.object({ approved: z.boolean() }),
    execute: async ({ inputData: { order, amounts }, resumeData, suspend, runId }) => {
      if (amounts[index] === undefined) return {};
      await notifyHitlyApproval(buildRefund(amounts[index]), { runId, workflowId, stepId });
      if (!resumeData) return suspend({});
      if (resumeData.approved) await pay(order, amounts[index]);
      return {};
    },
  });
}
export const parallel = createWorkflow({ id: "parallel", ...any })
  .parallel([0, 1, 2].map((index) => createRepeatingStep("parallel", index)))
  .commit();
export const nested = createWorkflow({ id: "nested", ...any })
  .then(createWorkflow({ id: "inner", ...any }).then(createRepeatingStep("nested", 0)).commit())
  .commit();
export const forEach = createWorkflow({ id: "each", ...any }).foreach(createRepeatingStep("each", 0), { concurrency: 2 }).commit();

const sendRefund = createTool({
  id: "send_refund",
  description: "Refunds an order.",
  inputSchema: z.looseObject({}),
  suspendSchema: z.any(),
  resumeSchema: z.any(),
  execute: async ({ order, amount, silent }, { agent, runId }) => {
    if (agent.resumeData) return agent.resumeData.approved ? pay(order, amount) : {};
    if (!silent) await notifyHitlyApproval(buildRefund(amount), { runId, agent });
    return agent.suspend({});
  },
});

// The config and the payload are those that HITLy documents for evidence fields and for links.
const documented = createTool({
  id: "documented",
  description: "Refunds an order.",
  inputSchema: z.looseObject({}),
  suspendSchema: z.any(),
  resumeSchema: z.any(),
  execute: async ({ config, suspendPayload }, { agent, runId }) => {
    if (agent.resumeData) return agent.resumeData.approved ? pay(runId, 1) : {};
    await notifyHitlyApproval(config, { runId: String(runId), suspendPayload });
    return agent.suspend({});
  },
});

const tools = { send_refund: sendRefund, documented };
export const agent = new Agent({ id: "planner", name: "Planner", instructions: "Refund.", model: scriptedModel, tools });
