// Exercises the "everything" server with both official TypeScript clients. COMMANDS and CALLS are JSON lists.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as StdioClientTransportV1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

async function exerciseServer(isV1, [command, ...args]) {
  const options = { capabilities: { sampling: {}, elicitation: { form: {} } } };
  const client = new (isV1 ? ClientV1 : Client)({ name: "test", version: "1" }, options);
  client.setRequestHandler(isV1 ? CreateMessageRequestSchema : "sampling/createMessage", ({ params }) => ({
    model: "scripted",
    role: "assistant",
    content: { type: "text", text: `Sampled ${params.messages[0].content.text}` },
  }));
  client.setRequestHandler(isV1 ? ElicitRequestSchema : "elicitation/create", () => ({
    action: "accept",
    content: { name: "Ada" },
  }));
  const Transport = isV1 ? StdioClientTransportV1 : StdioClientTransport;
  await client.connect(new Transport({ command, args, env: process.env }));
  const results = [await client.listPrompts(), await client.listResources(), await client.listTools()];
  results.push(await client.getPrompt({ name: "args-prompt", arguments: { city: "Zürich" } }));
  results.push(await client.readResource({ uri: results[1].resources[0].uri }));
  for (const [name, toolArgs] of JSON.parse(process.env.CALLS)) {
    results.push(await client.callTool({ name, arguments: toolArgs }));
  }
  if (isV1) {
    const call = { name: "simulate-research-query", arguments: { topic: "gates" } };
    for await (const event of client.experimental.tasks.callToolStream(call)) {
      if (event.type === "error") throw event.error;
      if (event.type === "result") results.push(event.result.content);
    }
  }
  await client.close();
  return results;
}

const commands = JSON.parse(process.env.COMMANDS);
const runs = [true, false].map((isV1) => Promise.all(commands.map((command) => exerciseServer(isV1, command))));
console.log(JSON.stringify(await Promise.all(runs)));
