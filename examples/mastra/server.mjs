// Mastra's own server, without its bundler. Usage: node server.mjs [port] [more modules with workflows and agents]

import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createNodeServer } from "@mastra/deployer/server";
import { LibSQLStore } from "@mastra/libsql";

process.env.MASTRA_TELEMETRY_DISABLED ??= "1";

const [port = 4111, ...extraPaths] = process.argv.slice(2);
const modules = await Promise.all(["./refunds.mjs", ...extraPaths].map((path) => import(path)));
const exported = modules.flatMap((module) => Object.values(module));
const indexById = (components) => Object.fromEntries(components.map((component) => [component.id, component]));

const mastra = new Mastra({
  server: { host: "127.0.0.1", port: Number(port) },
  storage: new LibSQLStore({ id: "runs", url: "file:mastra.db" }),
  agents: indexById(exported.filter((component) => component instanceof Agent)),
  workflows: indexById(exported.filter((component) => !(component instanceof Agent))),
});
await createNodeServer(mastra, { tools: {} });
