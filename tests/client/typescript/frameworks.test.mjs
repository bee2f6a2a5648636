import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as agents from "@openai/agents";
import { assistantMessage, ScriptedModel } from "@openai/agents/testing";
import * as ai from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { requireApproval } from "sayso-client";
import { z } from "zod";
import { createToolName, decide, listApprovals, pollApproval, waitForRequest } from "./reviewer-api.mjs";
import { buildAiSdkResponse, runAiSdk, runOpenAiAgents } from "./scripted-runs.mjs";

const schema = z.object({ amount: z.int(), force: z.boolean().default(true) });
const returnArgs = async (args) => args;
const MALFORMED_ARGUMENTS = ['{"amount": 12', "[12]", '{"amount": NaN}', '{"amount": "many"}'];
const editAmount = (name, amount) => decide(name, "edit", { editedArgs: { amount } });

function createAgentsTool(options = {}) {
  return agents.tool({
    name: createToolName(),
    description: "Refund",
    parameters: schema,
    execute: returnArgs,
    ...options,
  });
}

test("OpenAI Agents: malformed arguments get the same response as without Sayso", async () => {
  const tool = createAgentsTool();
  for (const args of MALFORMED_ARGUMENTS) {
    const { output } = await runOpenAiAgents(tool.name, requireApproval(tool), args);
    const expected = (await runOpenAiAgents(tool.name, tool, args)).output;
    // The runner words the error differently when it cannot reach the tool's parser.
    if (args.includes("NaN") || !args.match(/[}\]]$/)) assert.match(output.text, /try again with valid JSON/);
    else assert.deepEqual(output, expected);
  }
  assert.deepEqual(await listApprovals(tool.name), []);
});

test("OpenAI Agents: an edit must pass the input guardrails", async () => {
  const limit = {
    name: "limit",
    run: async ({ toolCall }) => ({
      behavior:
        JSON.parse(toolCall.arguments).amount > 500
          ? { type: "rejectContent", message: "At most 500" }
          : { type: "allow" },
    }),
  };
  const tool = requireApproval(createAgentsTool({ inputGuardrails: [limit], execute: assert.fail }), {
    editable: ["amount"],
  });
  assert.equal((await runOpenAiAgents(tool.name, tool, { amount: 501 })).output.text, "At most 500");
  const [{ output }, approval] = await Promise.all([
    runOpenAiAgents(tool.name, tool, { amount: 120 }),
    editAmount(tool.name, 9000),
  ]);
  assert.match(output.text, /did not run.*At most 500/);
  assert.equal((await pollApproval(approval)).execution.status, "failed");
});

test("OpenAI Agents: an edited call keeps a typed or image result, and a random default", async () => {
  const parameters = schema.extend({ id: z.string().default(randomUUID) });
  const typedTool = requireApproval(createAgentsTool({ parameters, outputSchema: parameters }), {
    editable: ["amount"],
  });
  const [typed, approval] = await Promise.all([
    runOpenAiAgents(typedTool.name, typedTool, { amount: 120 }),
    editAmount(typedTool.name, 60),
  ]);
  assert.deepEqual(JSON.parse(typed.output.text), { amount: 60, force: true, id: approval.envelope.action.args.id });
  assert.deepEqual((await pollApproval(approval)).execution, { status: "succeeded" });
  const [accepted, acceptedApproval] = await Promise.all([
    runOpenAiAgents(typedTool.name, typedTool, { amount: 1 }),
    decide(typedTool.name, "accept"),
  ]);
  assert.deepEqual(JSON.parse(accepted.output.text), acceptedApproval.envelope.action.args);
  const [rejected] = await Promise.all([
    runOpenAiAgents(typedTool.name, typedTool, { amount: 1 }),
    decide(typedTool.name, "reject"),
  ]);
  assert.match(rejected.output.text, /A reviewer rejected this/);

  const execute = () => ({ type: "image", image: "data:image/png;base64,AAAA" });
  const imageTool = requireApproval(createAgentsTool({ execute }), { editable: ["amount"] });
  const [image] = await Promise.all([
    runOpenAiAgents(imageTool.name, imageTool, { amount: 120 }),
    editAmount(imageTool.name, 60),
  ]);
  assert.match(image.output[0].text, /changed the arguments/);
  assert.deepEqual(image.output.slice(1), [{ type: "input_image", image: "data:image/png;base64,AAAA" }]);
});

test("OpenAI Agents: the edit notice accompanies an object, and output guardrails get the tool's result", async () => {
  const checkedOutputs = [];
  async function run({ output }) {
    checkedOutputs.push(output);
    return { behavior: { type: "allow" } };
  }
  const tool = requireApproval(createAgentsTool({ outputGuardrails: [{ name: "check", run }] }), {
    editable: ["amount"],
  });
  const [{ output }] = await Promise.all([runOpenAiAgents(tool.name, tool, { amount: 1 }), editAmount(tool.name, 60)]);
  const { notice, result } = JSON.parse(output.text);
  assert.match(notice, /changed the arguments/);
  assert.deepEqual([result, checkedOutputs], [{ amount: 60, force: true }, [result]]);
});

test("OpenAI Agents: an MCP tool receives the edited args", async () => {
  const name = createToolName();
  const inputSchema = { type: "object", properties: { amount: { type: "integer" } }, required: ["amount"] };
  const server = { name: "shop", callTool: async (toolName, args) => [{ type: "text", text: JSON.stringify(args) }] };
  const tool = requireApproval(agents.mcpToFunctionTool({ name, inputSchema }, server, false), { editable: ["amount"] });
  const [{ output }] = await Promise.all([runOpenAiAgents(name, tool, { amount: 1 }), editAmount(name, 60)]);
  assert.match(output[0].text, /changed the arguments/);
  assert.equal(output[1].text, '{"amount":60}');
  const [approval] = await listApprovals(name);
  assert.deepEqual((await pollApproval(approval)).execution, { status: "unknown" });
});

for (const timeoutMs of [undefined, 60_000]) {
  test(`OpenAI Agents: with timeoutMs ${timeoutMs}, a validator's promise is not reported as the result`, async () => {
    const parameters = z.object({ auto: z.int().refine(() => Boolean(Promise.resolve().then(() => {}))) });
    const execute = () => Promise.reject(new RangeError());
    const tool = requireApproval(createAgentsTool({ parameters, execute, timeoutMs }));
    await runOpenAiAgents(tool.name, tool, { auto: 1 });
    const { execution } = await pollApproval((await listApprovals(tool.name))[0]);
    assert.deepEqual(execution, { status: "failed", summary: "RangeError" });
  });
}

test("OpenAI Agents: needsApproval still decides on the validated args", async () => {
  const tool = requireApproval(createAgentsTool({ needsApproval: async (context, { force }) => force }), {
    when: () => false,
  });
  assert.equal((await runOpenAiAgents(tool.name, tool, { amount: 1 })).result.interruptions.length, 1);
  assert.equal(
    (await runOpenAiAgents(tool.name, tool, { amount: 1, force: false })).output.text,
    '{"amount":1,"force":false}',
  );
});

test("OpenAI Agents: the agent and the namespace are part of a call's identity", async () => {
  const tool = createAgentsTool({ parameters: z.object({ auto: z.int() }) });
  const tools = ["live", "sandbox"].flatMap((name) =>
    agents.toolNamespace({ name, description: name, tools: [requireApproval(tool, { runId: "run-1" })] }),
  );
  const runCall = async (namespace, agentName) =>
    (await runOpenAiAgents(tool.name, tools, { auto: 1 }, { namespace, agentName })).output.text;
  for (const identity of [
    ["live", "Support"],
    ["sandbox", "Support"],
    ["live", "Billing"],
  ]) {
    assert.equal(await runCall(...identity), '{"auto":1}');
  }
  assert.match(await runCall("live", "Support"), /already approved and used/);
});

test("OpenAI Agents: the timeout covers the execution and not the wait", async () => {
  const execute = (args, context, { signal }) => (args.amount > 1 ? sleep(60_000, "", { signal }) : "Done");
  const tool = requireApproval(createAgentsTool({ execute, timeoutMs: 50 }));
  const call = runOpenAiAgents(tool.name, tool, { amount: 1 });
  await waitForRequest(tool.name);
  await sleep(100);
  await decide(tool.name, "accept");
  assert.equal((await call).output.text, "Done");
  const [{ output }] = await Promise.all([
    runOpenAiAgents(tool.name, tool, { amount: 2 }),
    decide(tool.name, "accept"),
  ]);
  assert.match(output.text, /timed out/);
});

test("OpenAI Agents: an exception that errorFunction turns into text is reported as a failure", async () => {
  const execute = () => {
    throw new RangeError("secret detail");
  };
  const tool = requireApproval(createAgentsTool({ execute, errorFunction: () => "Try later" }));
  const [{ output }, approval] = await Promise.all([
    runOpenAiAgents(tool.name, tool, { amount: 1 }),
    decide(tool.name, "accept"),
  ]);
  assert.deepEqual(
    [output.text, (await pollApproval(approval)).execution],
    ["Try later", { status: "failed", summary: "RangeError" }],
  );
});

test("OpenAI Agents: a sub-agent receives the edited input", async () => {
  const [toolName, model] = [createToolName(), new ScriptedModel([[assistantMessage("Drafted")]])];
  const subAgent = new agents.Agent({ name: "Writer", model });
  const tool = requireApproval(subAgent.asTool({ toolName, toolDescription: "Write" }), { editable: ["input"] });
  const call = runOpenAiAgents(toolName, tool, { input: "Long letter" });
  const approval = await decide(toolName, "edit", { editedArgs: { input: "Short letter" } });
  assert.match((await call).output.text, /Drafted$/);
  assert.equal(model.firstCall.request.input[0].content, "Short letter");
  assert.deepEqual((await pollApproval(approval)).execution, { status: "succeeded" });
});

test("OpenAI Agents: a tool with its own invoke needs a schema", async () => {
  const tool = { ...createAgentsTool(), invoke: async (context, input) => input };
  assert.throws(() => requireApproval(tool), /option schema/);
  const call = runOpenAiAgents(tool.name, requireApproval(tool, { schema }), { amount: 1 });
  const approval = await decide(tool.name, "accept");
  assert.deepEqual(
    [approval.envelope.action.args, (await call).output.text],
    [{ amount: 1, force: true }, '{"amount":1,"force":true}'],
  );
});

test("OpenAI Agents: an unobserved execution gets the approved default, and its outcome is unknown", async () => {
  const parameters = schema.extend({ id: z.string().default(randomUUID) });
  const innerTool = createAgentsTool({ parameters });
  const invoke = (context, input) => innerTool.invoke(context, input);
  const tool = requireApproval({ ...innerTool, invoke }, { schema: parameters });
  const [{ output }, approval] = await Promise.all([
    runOpenAiAgents(tool.name, tool, { amount: 1 }),
    decide(tool.name, "accept"),
  ]);
  assert.deepEqual(JSON.parse(output.text), approval.envelope.action.args);
  assert.deepEqual((await pollApproval(approval)).execution, { status: "unknown" });
});

test("AI SDK: the model gets the same definition and the same response to malformed arguments", async () => {
  const name = createToolName();
  const tool = ai.tool({ description: "Refund", inputSchema: schema, execute: returnArgs });
  for (const args of MALFORMED_ARGUMENTS) {
    const [actual, expected] = [
      await runAiSdk(name, requireApproval(tool, { name }), args),
      await runAiSdk(name, tool, args),
    ];
    assert.deepEqual(actual.definitions, expected.definitions);
    assert.equal(actual.output.type, "error-text");
    assert.equal(actual.output.value.split("Error message")[0], expected.output.value.split("Error message")[0]);
  }
  assert.deepEqual(await listApprovals(name), []);
});

for (const [schemaType, wrapSchema] of [
  ["Zod", (value) => value],
  ["zodSchema", ai.zodSchema],
]) {
  test(`AI SDK: with ${schemaType}, an edit keeps the result's type and a transform applies once`, async () => {
    const name = createToolName();
    const inputSchema = wrapSchema(schema.extend({ fee: z.int().transform((fee) => fee * 100) }));
    const tool = requireApproval(ai.tool({ inputSchema, execute: returnArgs }), { name, editable: ["amount"] });
    const [{ result, output }] = await Promise.all([
      runAiSdk(name, tool, { amount: 120, fee: 5 }),
      editAmount(name, 60),
    ]);
    const expected = { amount: 60, force: true, fee: 500 };
    assert.deepEqual([result.steps[0].toolResults[0].output, output.value.result], [expected, expected]);
    assert.match(output.value.notice, /changed the arguments/);
  });
}

test("AI SDK: toModelOutput gets the edited args, and never a refusal", async () => {
  const name = createToolName();
  const buildImage = (amount) => ({
    type: "file",
    data: { type: "data", data: `${amount}AA` },
    mediaType: "image/png",
  });
  const toModelOutput = ({ input }) => ({ type: "content", value: [buildImage(input.amount)] });
  const tool = requireApproval(ai.tool({ inputSchema: schema, execute: returnArgs, toModelOutput }), {
    name,
    editable: ["amount"],
  });
  const [edited] = await Promise.all([runAiSdk(name, tool, { amount: 120 }), editAmount(name, 60)]);
  assert.deepEqual([edited.output.value[0].type, edited.output.value[1].data], ["text", buildImage(60).data]);
  const [rejected] = await Promise.all([
    runAiSdk(name, tool, { amount: 120 }),
    decide(name, "reject", { reason: "No" }),
  ]);
  assert.equal(rejected.output.type, "error-text");
  assert.match(rejected.output.value, /A reviewer rejected this, so it did not run. Reason: No$/);
});

test("AI SDK: needsApproval still decides on the validated args", async () => {
  const options = { name: "refund", when: () => false };
  const tool = requireApproval(
    ai.tool({ inputSchema: schema, execute: returnArgs, needsApproval: ({ force }) => force }),
    options,
  );
  assert.equal((await runAiSdk("refund", tool, { amount: 1 })).result.content.at(-1).type, "tool-approval-request");
  assert.deepEqual((await runAiSdk("refund", tool, { amount: 1, force: false })).output.value, {
    amount: 1,
    force: false,
  });
});

test("AI SDK: a streaming tool yields preliminary results", async () => {
  const name = createToolName();
  async function* execute({ amount }) {
    yield "started";
    yield `Refunded ${amount}`;
  }
  const tool = requireApproval(ai.tool({ inputSchema: schema, execute }), { name, editable: ["amount"] });
  const toolCall = { type: "tool-call", toolCallId: "call_0", toolName: name, input: '{"amount": 120}' };
  const chunks = [toolCall, { type: "finish", ...buildAiSdkResponse([], "tool-calls") }];
  const model = new MockLanguageModelV4({ doStream: async () => ({ stream: ReadableStream.from(chunks) }) });
  const { fullStream } = ai.streamText({ model, tools: { [name]: tool }, prompt: "Go" });
  const [parts, approval] = await Promise.all([Array.fromAsync(fullStream), editAmount(name, 60)]);
  const results = parts
    .filter(({ type }) => type === "tool-result")
    .map(({ output, preliminary }) => [output, Boolean(preliminary)]);
  assert.deepEqual(results, [
    ["started", true],
    ["Refunded 60", true],
    ["Refunded 60", false],
  ]);
  assert.deepEqual((await pollApproval(approval)).execution, { status: "succeeded" });
});
