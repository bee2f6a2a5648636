// Calls a guarded function with each payload of the JSON list on stdin, and prints the durations in ms.

import { json } from "node:stream/consumers";
import { requireApproval } from "sayso-client";

const store = requireApproval(async () => {}, { name: "store" });
const durationsMs = [];
for (const payload of await json(process.stdin)) {
  const started = performance.now();
  await store({ payload });
  durationsMs.push(performance.now() - started);
}
console.log(JSON.stringify(durationsMs));
