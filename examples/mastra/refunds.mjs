// A workflow step and an agent's tool, each of which requests approval before a refund.

import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { createStep, createWorkflow } from "@mastra/core/workflows";
import { notifyHitlyApproval, verifyClaim } from "sayso-client";
import { z } from "zod";
import { scriptedModel } from "./scripted-model.mjs";

const refund = z.object({ orderId: z.string(), amount: z.number() });
// A plain z.object would drop the claim and the edited args.
const resumeSchema = z.looseObject({ approved: z.boolean() });

function buildEnvelope(args) {
  return {
    action: { name: "send_refund", args },
    allowedActions: { edit: true, respond: true },
    editableFields: { amount: { type: "int", min: 1, max: 1000 } },
  };
}

function payIfApproved(proposedArgs, resumeData, runId) {
  verifyClaim(process.env.SAYSO_RESUME_SECRET, resumeData, { runId });
  if (!resumeData.approved) return { paid: false, why: resumeData.response ?? resumeData.reason };
  const amount = resumeData.amount ?? proposedArgs.amount;
  console.log(`Refunded ${amount} for ${proposedArgs.orderId}`);
  return { paid: true, amount };
}

const pay = createStep({
  id: "pay",
  inputSchema: refund,
  outputSchema: z.any(),
  resumeSchema,
  execute: async ({ inputData, resumeData, suspend, runId }) => {
    if (resumeData) return payIfApproved(inputData, resumeData, runId);
    await notifyHitlyApproval(buildEnvelope(inputData), { runId, workflowId: "refund", stepId: "pay" });
    return suspend({});
  },
});

export const workflow = createWorkflow({ id: "refund", inputSchema: refund, outputSchema: z.any() }).then(pay).commit();

const sendRefund = createTool({
  id: "send_refund",
  description: "Refunds an order.",
  inputSchema: refund,
  suspendSchema: z.object({}),
  resumeSchema,
  execute: async (input, { agent, runId }) => {
    if (agent.resumeData) return payIfApproved(input, agent.resumeData, runId);
    await notifyHitlyApproval(buildEnvelope(input), { runId, agent });
    return agent.suspend({});
  },
});

export const agent = new Agent({
  id: "clerk",
  name: "Clerk",
  instructions: "Handle refunds.",
  model: scriptedModel,
  tools: { send_refund: sendRefund },
});
