// Runs each framework with a scripted model that calls one tool, and returns the tool output that the model received.

import { Agent, run, setTracingDisabled } from "@openai/agents";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV4 } from "ai/test";

setTracingDisabled(true);

const encodeArguments = (args) => (typeof args === "string" ? args : JSON.stringify(args));

export function buildAiSdkResponse(content, finishReason) {
  const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
  return { content, finishReason: { unified: finishReason }, usage, warnings: [] };
}

export async function runAiSdk(toolName, tool, args, { callId = "call_0", signal } = {}) {
  const toolCall = { type: "tool-call", toolCallId: callId, toolName, input: encodeArguments(args) };
  const responses = [
    buildAiSdkResponse([toolCall], "tool-calls"),
    buildAiSdkResponse([{ type: "text", text: "Done" }], "stop"),
  ];
  const model = new MockLanguageModelV4({ doGenerate: async () => responses.shift() });
  const settings = { prompt: "Go", stopWhen: stepCountIs(2), abortSignal: signal };
  const result = await generateText({ model, tools: { [toolName]: tool }, ...settings });
  const [firstCall, secondCall] = model.doGenerateCalls;
  return { result, definitions: firstCall.tools, output: secondCall?.prompt.at(-1).content[0].output };
}

export async function runOpenAiAgents(
  toolName,
  tools,
  args,
  { callId = "call_0", signal, namespace, agentName = "Support" } = {},
) {
  const model = new ScriptedModel([
    [functionCall(toolName, encodeArguments(args), { callId, namespace })],
    [assistantMessage("Done")],
  ]);
  const result = await run(new Agent({ name: agentName, model, tools: [tools].flat() }), "Go", { signal });
  return { result, output: model.calls[1]?.request.input.at(-1).output };
}
