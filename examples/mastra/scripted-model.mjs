// A stub language model. It makes the tool calls that the user's message lists, then returns the tool results.

const usage = { inputTokens: 0, outputTokens: 0, totalTokens: 0 };

function buildStreamParts(prompt) {
  const results = prompt.filter(({ role }) => role === "tool").flatMap(({ content }) => content);
  if (results.length) {
    const delta = JSON.stringify(results.map(({ output }) => output.value));
    const text = [{ type: "text-start" }, { type: "text-delta", delta }, { type: "text-end" }];
    return [...text.map((part) => ({ ...part, id: "text" })), { type: "finish", finishReason: "stop", usage }];
  }
  const userText = prompt.find(({ role }) => role === "user").content[0].text;
  const calls = JSON.parse(userText).map(({ tool, ...input }, index) => ({
    type: "tool-call",
    toolCallId: `call-${index}`,
    toolName: tool ?? "send_refund",
    input: JSON.stringify(input),
  }));
  return [...calls, { type: "finish", finishReason: "tool-calls", usage }];
}

export const scriptedModel = {
  specificationVersion: "v2",
  provider: "scripted",
  modelId: "scripted",
  supportedUrls: {},
  doStream: async ({ prompt }) => ({ stream: ReadableStream.from(buildStreamParts(prompt)) }),
};
