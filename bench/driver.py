"""One aiohttp driver for every server. It acts as the agents, the reviewer, the callback's receiver and a sink."""

import asyncio
import json
import random
import secrets
import statistics
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from aiohttp import web

from sayso.client.operations import MAX_RESULTS_PER_REQUEST

CONNECTIONS = 32
RESULT_BATCH_INTERVAL_SECONDS = 0.05  # As in the SDK's background queue.

WORDS = ["parcel", "arrived", "late", "damaged", "customer", "asks", "for", "a", "refund", "Zürich", "東京", "twice"]


class Call(NamedTuple):
    method: str
    url: str
    token: str | None
    body: dict | bytes | None = None  # Bytes are JSON that is already encoded.
    headers: dict | None = None


class Refund(NamedTuple):
    run_id: str
    args: dict
    reason: str
    approve: bool


def generate_refunds(count):
    """Yield random refunds of about 350 bytes per request. One in five is to be rejected."""
    for _ in range(count):
        args = {
            "orderId": f"OR-{random.randrange(10**6)}",
            "amount": random.randrange(100, 50_000) / 100,
            "currency": random.choice(["EUR", "USD", "JPY"]),
            "items": [f"SKU-{random.randrange(10**4)}" for _ in range(random.randint(1, 3))],
        }
        reason = " ".join(random.choices(WORDS, k=random.randint(8, 24)))
        yield Refund(f"run-{random.getrandbits(64):x}", args, reason, random.random() < 0.8)


def encode_json(value):
    return json.dumps(value, ensure_ascii=False).encode()


class Driver:
    def __init__(self, session):
        self.url = None
        self._session = session
        self._server = None
        self._callbacks = {}

    async def receive(self, request):
        content = await request.read()
        if request.path == "/callback":
            callback = json.loads(content)
            arrival = self._callbacks.pop(self._server.get_approval_id(callback), None)
            if arrival:
                arrival.set_result((self._server.is_approved(callback), time.perf_counter()))
        return web.Response(body=b"{}")

    async def fetch_content(self, call, expected_statuses=(200, 201, 202)):
        body = encode_json(call.body) if isinstance(call.body, dict) else call.body
        headers = {"Content-Type": "application/json"} | (call.headers or {})
        headers |= {"Authorization": f"Bearer {call.token}"} if call.token else {}
        request = self._session.request(call.method, call.url, data=body, headers=headers, allow_redirects=False)
        async with request as response:
            content = await response.read()
        assert response.status in expected_statuses, (call.url, response.status, content[:300])
        return content

    async def send(self, call):
        return json.loads(await self.fetch_content(call))

    async def measure_median_ms(self, calls):
        times = []
        for call in calls:
            started = time.perf_counter()
            await self.fetch_content(call)
            times.append((time.perf_counter() - started) * 1000)
        return statistics.median(times)

    async def measure_lifecycle_ms(self, server):
        """Return the sum of the median create, list and decide latencies."""
        return sum(await self.measure_latency(server, 50))

    async def create(self, server, refund):
        return server.get_approval_id(await self.send(server.build_create_call(refund, f"{self.url}/callback")))

    async def decide(self, server, approval_id, approve):
        """Return a future of the callback: whether it approves, and when it arrived."""
        self._server = server
        arrival = self._callbacks[approval_id] = asyncio.get_running_loop().create_future()
        await self.send(server.build_decide_call(approval_id, approve))
        return arrival

    async def run_creates(self, server, refunds):
        return await run_concurrently(self.create(server, refund) for refund in refunds)

    async def run_lifecycles(self, server, refunds):
        """Create all, then decide all. Return when every callback has arrived with the expected decision."""
        ids = await self.run_creates(server, refunds)
        arrivals = await run_concurrently(
            self.decide(server, approval_id, refund.approve) for approval_id, refund in zip(ids, refunds, strict=True)
        )
        callbacks = await asyncio.wait_for(asyncio.gather(*arrivals), 300)
        assert [is_approved for is_approved, _ in callbacks] == [refund.approve for refund in refunds]

    async def run_gated_calls(self, server, refunds):
        """Send the requests of one SDK client: a create that consumes for each call, and the results in batches."""
        unreported_ids = []

        async def run_gated_call(refund):
            call = server.build_create_call(refund)
            headers = {"Idempotency-Key": secrets.token_hex(16), "Consume-Key": secrets.token_hex(16)}
            headers["Idempotency-Match"] = "action"
            url = f"{call.url}?consume=true&args=true&report=true"
            response = await self.send(call._replace(url=url, headers=headers))
            assert response["mayExecute"] and response["args"] == refund.args, response
            unreported_ids.append(response["id"])

        async def report_results():
            while unreported_ids or not calls.done():
                if batch := unreported_ids[:MAX_RESULTS_PER_REQUEST]:
                    del unreported_ids[: len(batch)]
                    assert not (await self.send(server.build_results_call(batch)))["errors"]
                if len(unreported_ids) < MAX_RESULTS_PER_REQUEST:
                    await asyncio.wait([calls], timeout=RESULT_BATCH_INTERVAL_SECONDS)

        calls = asyncio.create_task(run_concurrently(map(run_gated_call, refunds)))
        await asyncio.gather(calls, report_results())

    async def measure_latency(self, server, count):
        """Send requests sequentially. Return the median ms to create, to list, and from deciding to the callback."""
        create_times, list_times, resume_times, ids = [], [], [], []
        for refund in generate_refunds(count):
            started = time.perf_counter()
            ids.append(await self.create(server, refund))
            create_times.append(time.perf_counter() - started)
        for _ in range(count):
            started = time.perf_counter()
            await self.send(server.build_list_call())
            list_times.append(time.perf_counter() - started)
        for approval_id in ids:
            started = time.perf_counter()
            is_approved, arrived = await asyncio.wait_for(await self.decide(server, approval_id, True), 60)
            assert is_approved
            resume_times.append(arrived - started)
        return tuple(statistics.median(times) * 1000 for times in (create_times, list_times, resume_times))


async def run_concurrently(calls, connections=CONNECTIONS):
    """Await the lazy iterable `calls`, `connections` at a time. Return their results in order."""
    results, indexed_calls = {}, enumerate(calls)

    async def run_worker():
        for index, call in indexed_calls:
            results[index] = await call

    await asyncio.gather(*(run_worker() for _ in range(connections)))
    return [results[index] for index in sorted(results)]


@asynccontextmanager
async def open_driver():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        driver = Driver(session)
        runner = web.ServerRunner(web.Server(driver.receive, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        driver.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield driver
        finally:
            await runner.cleanup()
