// This file is only compiled. Each `@ts-expect-error` also proves that a type has not become `any`.

import { Agent, tool as createAgentsTool } from "@openai/agents";
import { type InferToolOutput, tool as createAiSdkTool, type ToolSet } from "ai";
import { ask, type Envelope, notifyHitlyApproval, requestApproval, requireApproval, waitForDecision } from "sayso-client";
import { Reviewer } from "sayso-client/testing";
import { z } from "zod";

interface Refund {
  orderId: string;
  amount: number;
}
declare const args: Refund;
const schema = z.object({ orderId: z.string(), amount: z.number().default(1) });
const sendRefund = async ({ amount }: Refund) => ({ refunded: amount });

const envelope: Envelope = { action: { name: "refund", args }, metadata: args };
await requestApproval({}, envelope);
await notifyHitlyApproval(envelope, { runId: "run", suspendPayload: args });
const { id } = await requestApproval({}, { action: { name: "refund", args }, resumeUrl: "https://example.com" });
(await waitForDecision({}, id)).decidedBy?.display satisfies string | undefined;

const guarded = requireApproval(sendRefund, { hide: ["orderId"], when: ({ amount }) => amount > 50, riskTier: "high" });
(await new Reviewer().edit(args).run(() => guarded(args))).refunded satisfies number;
// @ts-expect-error
await guarded({ orderId: "A" });
// @ts-expect-error
requireApproval(sendRefund, { hide: ["order"] });
(await requireApproval(sendRefund, { schema, editable: ["amount"] })({ orderId: "A" })).refunded satisfies number;
await requireApproval(({ amount }) => amount.toFixed(), { name: "format", schema })({ orderId: "A" });
// @ts-expect-error
(await requireApproval(sendRefund, { tellModel: true })(args)).refunded;
async function* streamRefund({ amount }: Refund) {
  yield amount;
}
for await (const amount of requireApproval(streamRefund)(args)) amount satisfies number;

const aiSdkTool = requireApproval(createAiSdkTool({ inputSchema: schema, execute: sendRefund }), {
  name: "refund",
  when: ({ amount }) => amount > 50,
});
({ refund: aiSdkTool }) satisfies ToolSet;
({ refunded: 1 }) satisfies InferToolOutput<typeof aiSdkTool>;
// @ts-expect-error
({ refunded: "1" }) satisfies InferToolOutput<typeof aiSdkTool>;
// @ts-expect-error
requireApproval(aiSdkTool, { name: "refund", editable: ["total"] });

const agentsTool = createAgentsTool({ name: "refund", description: "", parameters: schema, execute: sendRefund });
const guardedAgentsTool: typeof agentsTool = requireApproval(agentsTool, { when: ({ amount }) => amount > 50 });
new Agent({ name: "Support", tools: [guardedAgentsTool] });
// @ts-expect-error
requireApproval(agentsTool, { editable: ["total"] });

const carrier: "DHL" | "UPS" = await ask("Which carrier?", { options: ["DHL", "UPS"] });
// @ts-expect-error
const boxes: string = (await ask(carrier, { schema: z.object({ boxes: z.number() }) })).boxes;
