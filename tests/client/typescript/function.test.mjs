import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import * as sayso from "sayso-client";
import { Reviewer } from "sayso-client/testing";
import { z } from "zod";
import { createToolName, decide, listApprovals, pollApproval, waitForRequest } from "./reviewer-api.mjs";

const { requireApproval } = sayso;
const returnArgs = (args) => args;

/** Starts a server that answers with `respond`, or else forwards to Sayso. It records each request's path. */
async function startProxy(context, respond) {
  const paths = [];
  const server = createServer(async (request, response) => {
    paths.push(request.url);
    const body = Buffer.concat(await request.toArray());
    const forward = () =>
      fetch(process.env.SAYSO_URL + request.url, { method: "POST", headers: request.headers, body });
    const result = await respond(request.url, forward);
    response.writeHead(result.status).end(await result.text());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close());
  return { apiUrl: `http://127.0.0.1:${server.address().port}`, paths };
}

test("a call that a rule accepts sends one request before it runs", async (context) => {
  const { apiUrl, paths } = await startProxy(context, (path, forward) => forward());
  const pathsAtExecution = await requireApproval(() => [...paths], { name: createToolName(), apiUrl })({ auto: 1 });
  assert.deepEqual(pathsAtExecution, ["/api/v1/approvals?wait=0&consume=true&report=true&args=true"]);
  await sayso.flushResults();
});

test("a lost response is retried, and a refused result does not fail the call", async (context) => {
  const { apiUrl, paths } = await startProxy(context, async (path, forward) => {
    if (path.endsWith("/result")) return new Response("", { status: 403 });
    const response = await forward();
    return paths.length === 1 ? new Response("", { status: 502 }) : response;
  });
  const [name, warning] = [createToolName(), once(process, "warning")];
  assert.deepEqual(await requireApproval(returnArgs, { name, apiUrl })({ auto: 1 }), { auto: 1 });
  assert.match((await warning)[0].message, /was not recorded/);
  const approvals = await listApprovals(name);
  assert.deepEqual([approvals.length, (await pollApproval(approvals[0])).execution], [1, { status: "unknown" }]);
});

test("a proxy's 413 in HTML is not retried, and its status is named", async (context) => {
  const { apiUrl, paths } = await startProxy(context, () => new Response("<h1>Too large</h1>", { status: 413 }));
  await assert.rejects(sayso.requestApproval({ apiUrl }, { action: { name: "pay" } }), /status 413/);
  assert.equal(paths.length, 1);
});

test("changing the args during the wait does not change what runs", async () => {
  const [name, args] = [createToolName(), { order: { amount: 5 }, date: new Date(0) }];
  const call = requireApproval(returnArgs, { name })(args);
  args.order.amount = 5000;
  args.date.setTime(1);
  await decide(name, "accept");
  assert.deepEqual(await call, { order: { amount: 5 }, date: new Date(0) });
});

test("an edit keeps a random default and a transformed value, and a date keeps its instant", async () => {
  const name = createToolName();
  const schema = z.object({
    id: z.string().default(randomUUID),
    cents: z.number().transform((amount) => amount * 100),
    at: z.iso.datetime({ offset: true }).transform((text) => new Date(text)),
  });
  const call = requireApproval(returnArgs, { name, schema, editable: ["at"] })({
    cents: 5,
    at: "2031-03-01T00:00:00Z",
  });
  await assert.rejects(decide(name, "edit", { editedArgs: { at: "2031-03-02 00:00" } }), /editedArgs.at/);
  const { envelope } = await decide(name, "edit", { editedArgs: { at: "2031-03-02T02:00:00+02:00" } });
  assert.deepEqual(await call, { id: envelope.action.args.id, cents: 500, at: new Date("2031-03-02T00:00:00Z") });
});

test("a hidden value stays with its row, and is masked in the context", async () => {
  const name = createToolName();
  const schema = z.object({ rows: z.array(z.object({ user: z.string(), pin: z.string(), amount: z.int() })) });
  const pay = requireApproval(returnArgs, {
    name,
    schema,
    editable: ["rows.amount"],
    hide: ["rows.pin"],
    context: JSON.stringify,
  });
  const buildRows = (...users) => users.map((user, index) => ({ user, pin: `sesame${index}`, amount: 1 }));
  const call = pay({ rows: buildRows("ada", "bob") });
  const approval = await decide(name, "edit", { editedArgs: { rows: [{ user: "bob", amount: 7 }] } });
  assert.doesNotMatch(JSON.stringify(approval), /sesame/);
  assert.deepEqual(await call, { rows: [{ user: "bob", pin: "sesame1", amount: 7 }] });

  const refusal = assert.rejects(pay({ rows: buildRows("ada", "ada") }), /cannot be told apart/);
  await decide(name, "edit", { editedArgs: { rows: [{ user: "ada", amount: 7 }] } });
  await refusal;
});

test("values that a reviewer could not see are refused without a request", async () => {
  const name = createToolName();
  const cycle = {};
  cycle.self = cycle;
  for (const value of [NaN, new Map([[1, 2]]), new Set([1]), () => 1, [undefined], cycle, new Date(NaN)]) {
    await assert.rejects(requireApproval(returnArgs, { name })({ auto: 1, value }), { code: "invalid_arguments" });
  }
  const schema = z.object({ pin: z.string() }).transform(({ pin }) => ({ code: pin }));
  await assert.rejects(requireApproval(returnArgs, { name, schema, hide: ["pin"] })({ pin: "1" }), /hidden field/);
  await assert.rejects(requireApproval(returnArgs, { name })({ auto: 1 }, { force: true }), TypeError);
  assert.deepEqual(await listApprovals(name), []);
});

test("hide covers a key that contains dots, and refuses a field of a URL", async () => {
  const [name, reviewer] = [createToolName(), new Reviewer().accept()];
  const connect = requireApproval(returnArgs, { name, hide: ["settings.db.pin", "url.password"] });
  const args = { settings: { "db.pin": "sesame", "db.user": "ada" } };
  assert.deepEqual(await reviewer.run(() => connect(args)), args);
  assert.deepEqual(reviewer.requests[0].action.args, { settings: { "db.user": "ada" } });
  const call = reviewer.run(() => connect({ url: new URL("https://ada:sesame@example.com") }));
  await assert.rejects(call, /url is not a plain object/);
});

test("an edited integer that a number would round is refused", async () => {
  const name = createToolName();
  const ban = requireApproval(returnArgs, { name, editableFields: { userId: { type: "int" } } });
  assert.deepEqual(await ban({ auto: 1, userId: 2 ** 60, size: 1e21 }), { auto: 1, userId: 2 ** 60, size: 1e21 });
  const refusal = assert.rejects(ban({ userId: 2 ** 60 }), /cannot hold 1152921504606847001 exactly/);
  const approval = await decide(name, "edit", { editedArgs: { userId: JSON.rawJSON("1152921504606847001") } });
  await refusal;
  assert.equal((await pollApproval(approval)).execution.status, "failed");
});

test("an async runId distinguishes runs, and an object is refused", async () => {
  const name = createToolName();
  const pay = requireApproval(returnArgs, { name, runId: async () => randomUUID() });
  assert.deepEqual([await pay({ auto: 1 }), await pay({ auto: 1 })], [{ auto: 1 }, { auto: 1 }]);
  await assert.rejects(requireApproval(returnArgs, { name, runId: () => new Map() })({ auto: 1 }), /runId must be/);
});

test("an MCP error result is reported as a failure", async () => {
  const [reviewer, result] = [new Reviewer().accept(), { isError: true, content: [] }];
  assert.equal(await reviewer.run(requireApproval(() => result, { name: "pay" })), result);
  assert.equal(reviewer.results[0].status, "failed");
});

test("the server accepts the field specs of every editable type", async () => {
  const name = createToolName();
  const fields = {
    count: z.int().positive(),
    price: z.number().min(0.07).lt(9).multipleOf(0.05),
    method: z.enum(["card", "cash"]).nullable(),
    tags: z.array(z.string().max(5)).max(3),
    address: z.object({ day: z.iso.date(), isGift: z.boolean(), pin: z.string(), extra: z.unknown().optional() }),
  };
  const options = { name, schema: z.object(fields), editable: Object.keys(fields), hide: ["address.pin"] };
  const address = { day: "2031-03-02", isGift: false, pin: "1" };
  const call = requireApproval(returnArgs, options)({ count: 1, price: 1, method: "card", tags: [], address });
  const editedArgs = {
    count: 2,
    price: 0.15,
    method: "cash",
    tags: ["a"],
    address: { day: "2031-03-03", isGift: true },
  };
  const { envelope } = await decide(name, "edit", { editedArgs });
  assert.deepEqual(envelope.editableFields, {
    count: { type: "int", min: 1 },
    price: { type: "float", min: 0.1, max: 9, step: 0.05 },
    method: { type: "enum", options: ["card", "cash"] },
    tags: { type: "array", items: "string", maxLength: 5, maxItems: 3 },
    address: { type: "object", fields: { day: { type: "string", format: "date" }, isGift: { type: "bool" } } },
  });
  assert.deepEqual(await call, { ...editedArgs, address: { ...editedArgs.address, pin: "1" } });
});

test("invalid options are refused when the function is wrapped", () => {
  const schema = z.object({ pin: z.string(), tags: z.record(z.string(), z.string()) });
  for (const [options, expected] of [
    [{ hide: ["pni"] }, /no field pni/],
    [{ hidden: ["pin"] }, /hidden is not an option/],
    [{ hide: ["pin"], editable: ["pin"] }, /it is hidden/],
    [{ editable: ["tags"] }, /tags cannot be editable/],
    [{ when: false }, /when must be a function/],
  ]) {
    assert.throws(() => requireApproval(returnArgs, { schema, ...options }), expected);
  }
});

test("a used idempotency key returns the recorded result, and its request survives an abort", async () => {
  const [name, controller] = [createToolName(), new AbortController()];
  const refund = requireApproval(returnArgs, { name, idempotencyKey: ({ order }) => order });
  const abortedCall = assert.rejects(refund({ order: 1 }, { signal: controller.signal }), { name: "AbortError" });
  await waitForRequest(name);
  controller.abort();
  await abortedCall;
  await decide(name, "accept");
  assert.deepEqual(await refund({ order: 1 }), { order: 1 });
  await sayso.flushResults();
  await assert.rejects(refund({ order: 1 }), /already approved and used.* That execution succeeded/);
});

test("an async generator streams, and its failure is reported by name", async () => {
  const [name, items] = [createToolName(), []];
  async function* migrate() {
    yield "started";
    throw new (class LockError extends Error {})("secret detail");
  }
  await assert.rejects(async () => {
    for await (const item of requireApproval(migrate, { name })({ auto: 1 })) items.push(item);
  }, /secret detail/);
  const { execution } = await pollApproval((await listApprovals(name))[0]);
  assert.deepEqual([items, execution], [["started"], { status: "failed", summary: "LockError" }]);
});

test("cancel and reportResult change the approval", async () => {
  const name = createToolName();
  const pending = await sayso.requestApproval({}, { action: { name } });
  assert.equal((await sayso.cancel({}, pending.id, "Obsolete")).status, "cancelled");
  assert.equal((await sayso.cancel({}, pending.id)).status, "cancelled");
  const accepted = await sayso.requestApproval({}, { action: { name, args: { auto: 1 } } });
  assert.ok(await sayso.consumeApproval({}, accepted.id, { report: true }));
  assert.deepEqual((await pollApproval(accepted)).execution, { status: "unknown" });
  await sayso.reportResult({}, accepted.id, { status: "succeeded", summary: "3 rows" });
  assert.deepEqual((await pollApproval(accepted)).execution, { status: "succeeded", summary: "3 rows" });
});

test("the test double runs the gate without a server", async () => {
  const schema = z.object({ amount: z.int().max(500), order: z.string() });
  const refund = requireApproval(returnArgs, { schema, editable: ["amount"], apiUrl: "" });
  const reviewer = new Reviewer().edit({ amount: 60 }).reject("No").expire().edit({ order: "B" }).edit({ amount: 501 });
  const call = () => reviewer.run(() => refund({ amount: 120, order: "A" }));
  assert.deepEqual(await call(), { amount: 60, order: "A" });
  assert.deepEqual(reviewer.results, [{ id: "apr_test1", status: "succeeded" }]);
  assert.deepEqual(reviewer.requests[0].action, { name: "returnArgs", args: { amount: 120, order: "A" } });
  for (const expected of [
    /Reason: No/,
    /in time/,
    /order is not editable/,
    /amount does not match/,
    /No decision is scripted/,
  ]) {
    await assert.rejects(call(), expected);
  }
});

test("the display option is sent in the envelope", async () => {
  const [name, display] = [createToolName(), { migration: { type: "code", language: "sql" } }];
  const result = requireApproval(returnArgs, { name, display })({ migration: "DROP TABLE t" });
  assert.deepEqual((await decide(name, "accept")).envelope.display, display);
  await result;
});
