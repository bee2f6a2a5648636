// Runs the contract suite's tool calls through the TypeScript surfaces. Each line of stdin is a JSON job, or
// `{id, cancel: true}`. Jobs run concurrently, and each ends with one JSON line on stdout.

import { createInterface } from "node:readline";
import "../typescript/resolve-packages.mjs";

const { tool: createOpenAiAgentsTool } = await import("@openai/agents");
const { tool: createAiSdkTool } = await import("ai");
const { flushResults, requireApproval } = await import("sayso-client");
const { z } = await import("zod");
const { runAiSdk, runOpenAiAgents } = await import("../typescript/scripted-runs.mjs");

class RuntimeError extends Error {
  name = "RuntimeError";
}

const orderItem = z.object({ sku: z.string(), quantity: z.int() });
const TOOLS = {
  delete_branch: { fields: { name: z.string(), force: z.boolean().default(true) }, execute: () => "Deleted" },
  charge: {
    // OpenAI Agents cannot convert `transform` to JSON Schema. `overwrite` is a transform that keeps the type.
    fields: { amount: z.int().overwrite((amount) => amount * 100), note: z.string().default("") },
    execute: () => "Charged",
  },
  send_refund: {
    fields: {
      amount: z
        .int()
        .min(1)
        .max(500)
        .refine((amount) => amount !== 13, "13 is not allowed"),
    },
    execute: ({ amount }) => `Refunded ${amount}`,
  },
  pay_order: {
    fields: { order: z.object({ card_token: z.string(), items: z.array(orderItem) }) },
    execute: () => "Paid",
  },
  migrate: {
    fields: { name: z.string() },
    execute() {
      throw new RuntimeError("secret detail");
    },
  },
};

/** Each resolves to what the model was told. */
const SURFACES = {
  function: ({ args }, schema, execute, options, signal) =>
    requireApproval(execute, { ...options, schema, tellModel: true })(args, { signal }),
  async ai({ tool: name, args, callId }, inputSchema, execute, options, signal) {
    const tool = requireApproval(createAiSdkTool({ description: name, inputSchema, execute }), options);
    return (await runAiSdk(name, tool, args, { callId, signal })).output?.value;
  },
  async "openai-agents"({ tool: name, args, callId }, parameters, execute, options, signal) {
    const tool = requireApproval(createOpenAiAgentsTool({ name, description: name, parameters, execute }), options);
    return (await runOpenAiAgents(name, tool, args, { callId, signal })).output?.text;
  },
};

async function runJob(job, signal) {
  const { id, tool: name, url: apiUrl, apiKey, runId, retrySeconds } = job;
  const report = { id, executions: [], modelMessage: "", error: null };
  try {
    const { skipBelow, editable, hide } = job.options ?? {};
    const when = skipBelow == null ? undefined : ({ amount }) => amount >= skipBelow;
    const options = { name, apiUrl, apiKey, runId, retrySeconds, when, editable: editable ?? [], hide: hide ?? [] };
    const execute = async (args) => {
      report.executions.push(structuredClone(args));
      return TOOLS[name].execute(args);
    };
    report.modelMessage =
      (await SURFACES[job.surface](job, z.object(TOOLS[name].fields), execute, options, signal)) ?? "";
  } catch (error) {
    Object.assign(report, { modelMessage: error.message, error: error.name });
  }
  await flushResults(20);
  console.log(JSON.stringify(report));
}

const controllers = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  if (job.cancel) {
    controllers.get(job.id)?.abort();
  } else {
    controllers.set(job.id, new AbortController());
    runJob(job, controllers.get(job.id).signal).finally(() => controllers.delete(job.id));
  }
}
for (const controller of controllers.values()) controller.abort();
