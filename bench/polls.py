"""A server with 10,000 open long polls, beside one with none."""

import asyncio
import random
import time
from functools import partial
from itertools import batched

import psutil

from bench import contenders, report
from bench.driver import Call, generate_refunds, run_concurrently
from bench.report import Target

POLL_COUNT = 10_000
_CONNECT_BATCH_SIZE = 200  # Below the server's listen backlog.


async def _poll_decision(driver, server, approval_id):
    call = Call("GET", f"{server.instance.url}/api/v1/approvals/{approval_id}?wait=60", server.key)
    while (response := await driver.send(call))["status"] == "pending":
        pass
    return response["decision"]


async def _start_long_polls(driver, server, approval_ids):
    """Return a task for each of `approval_ids`."""
    polls, process = {}, psutil.Process(server.pid)
    for batch in batched(approval_ids, _CONNECT_BATCH_SIZE, strict=False):
        for approval_id in batch:
            polls[approval_id] = asyncio.create_task(_poll_decision(driver, server, approval_id))
        async with asyncio.timeout(60):
            while process.num_fds() < len(polls):
                await asyncio.sleep(0.02)
    return polls


async def measure_polls(driver, directory, scale=1):
    poll_count = int(POLL_COUNT * scale)
    wake_count = max(1, poll_count // 20)
    contenders.allow_open_files(max(2 * poll_count, 1024))
    with contenders.start_sayso(directory / "idle") as idle, contenders.start_sayso(directory / "polled") as polled:
        for server in (idle, polled):
            ids = [
                response["id"]
                for response in await run_concurrently(
                    driver.send(server.build_create_call(refund)) for refund in generate_refunds(poll_count)
                )
            ]
        polls = await _start_long_polls(driver, polled, ids)
        await asyncio.sleep(2)
        times = await report.run_alternating(
            7, *(partial(driver.measure_lifecycle_ms, server) for server in (idle, polled))
        )
        memory, wake_times = contenders.get_resident_megabytes(polled), []
        for approval_id in random.sample(ids, wake_count):
            started = time.perf_counter()
            await driver.send(polled.build_decide_call(approval_id, True))
            assert await polls[approval_id] == "accept"
            wake_times.append((time.perf_counter() - started) * 1000)
        for poll in polls.values():
            poll.cancel()
        await asyncio.wait(polls.values())
    return [
        Target(f"{poll_count:,} open long polls: memory, MB", None, memory, at_most=300),
        Target(f"{poll_count:,} open long polls: other requests, ms, against none", *times, at_most=1.2),
        Target(f"{poll_count:,} open long polls: slowest of {wake_count} wakes, ms", None, max(wake_times), at_most=50),
    ]
