"""The SDK, the MCP endpoint and the command line."""

import asyncio
import os
import statistics
import time

import httpx

from bench import contenders, report
from sayso import AsyncSayso


async def measure_waits(server, count):
    """Milliseconds from sending each decision until its function runs, with all the others still waiting."""
    async with AsyncSayso(server.instance.url, server.key) as client, httpx.AsyncClient() as reviewer:
        run_times = asyncio.Queue()

        @client.requires_approval
        async def pay(number: int):
            run_times.put_nowait(time.perf_counter())

        started, tasks = time.perf_counter(), [asyncio.create_task(pay(number)) for number in range(count)]
        while len(approvals := await client.list(limit=count)) < count:
            await asyncio.sleep(0.1)
        request_seconds, delays = time.perf_counter() - started, []
        await asyncio.sleep(1)
        for approval in approvals:
            call, started = server.build_decide_call(approval["id"], True), time.perf_counter()
            await reviewer.post(call.url, json=call.body, headers={"Authorization": f"Bearer {call.token}"})
            delays.append((await run_times.get() - started) * 1000)
        await asyncio.gather(*tasks)
    return [f"{count:,}", request_seconds, statistics.median(delays), max(delays)]


def main():
    with report.create_scratch_directory() as directory, contenders.start_sayso(directory / "sdk") as server:
        rows = [asyncio.run(measure_waits(server, count)) for count in (30, 1000)]
        report.print_table(
            ["Waiting on one client", "All asked, s", "Decision to function p50, ms", "Slowest, ms"], rows
        )

        os.environ |= {"SAYSO_URL": server.instance.url, "SAYSO_API_KEY": server.key}
        tool = {"name": "request_approval", "arguments": {"action": "pay", "wait_seconds": 0}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
        headers = {"Authorization": f"Bearer {server.key}", "Accept": "application/json, text/event-stream"}
        post, python = server.instance.http.post, report.measure_python_ms("-c", "")
        rows = [
            [
                "`from sayso import Sayso`, beyond Python's own start",
                report.measure_python_ms("-c", "from sayso import Sayso") - python,
            ],
            ["`sayso --help`", report.measure_python_ms("-m", "sayso", "--help")],
            ["`sayso ask --no-wait`", report.measure_python_ms("-m", "sayso", "ask", "pay", "--no-wait")],
            [
                "MCP `request_approval`",
                report.measure_median_ms(
                    lambda: post(f"{server.instance.url}/mcp", json=message, headers=headers).raise_for_status()
                ),
            ],
        ]
        report.print_table(["", "p50 ms"], rows)


if __name__ == "__main__":
    main()
