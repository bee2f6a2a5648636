"""The latency that `sayso proxy` adds to a call that a rule accepts, against two other MCP proxies."""

import secrets
import statistics
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

from mcp import Client, StdioServerParameters

from bench import contenders, report
from harness.instance import build_environment
from harness.postgres import Postgres
from harness.programs import TOOLS

ROUND_COUNT = 5
CALLS_PER_ROUND = 300
SERVERS_SCRIPT = str(Path(__file__).with_name("mcp_servers.py"))
# -P keeps this directory, whose module names are common ones, off the import path.
ECHO_COMMAND = [sys.executable, "-P", SERVERS_SCRIPT, "echo"]


def measure_round(client):
    """Return a measure of the median call. The calls run back to back, so they compete with the result reports."""

    async def measure():
        durations_ms = []
        for _ in range(CALLS_PER_ROUND):
            text, started = secrets.token_hex(16), time.perf_counter()
            result = await client.call_tool("echo", {"text": text})
            durations_ms.append((time.perf_counter() - started) * 1000)
            assert result.content[0].text == text, result
        return statistics.median(durations_ms)

    return measure


async def measure_proxy(_driver, directory):
    async with AsyncExitStack() as stack:
        postgres = stack.enter_context(Postgres(durable=True))
        peer = stack.enter_context(contenders.start_primary_path(directory, postgres.create_database()))
        server = stack.enter_context(contenders.start_sayso(directory / "proxy"))
        server.accept_all()
        environment = build_environment(
            SAYSO_URL=server.instance.url,
            SAYSO_API_KEY=server.key,
            PEER_URL=peer.url,
            PEER_TOKEN=peer.service_token,
            FASTMCP_CHECK_FOR_UPDATES="off",
            FASTMCP_TELEMETRY_MODE="off",
            no_proxy="*",
        )
        peer_command = [str(TOOLS / "peer-mcp/bin/python"), "-P", SERVERS_SCRIPT]
        measures = []
        for command, *args in (
            ECHO_COMMAND,
            [sys.executable, "-m", "sayso", "proxy", "--", *ECHO_COMMAND],
            [*peer_command, "fastmcp", *ECHO_COMMAND],
            [*peer_command, "primarypath", *ECHO_COMMAND],
        ):
            client = Client(StdioServerParameters(command=command, args=args, env=environment))
            measures.append(measure_round(await stack.enter_async_context(client)))
        direct_ms, *proxied_ms = await report.run_alternating(ROUND_COUNT, *measures)
    report.print_note(f"A direct call takes {direct_ms:.2f} ms.")
    sayso_ms, fastmcp_ms, primary_path_ms = (duration_ms - direct_ms for duration_ms in proxied_ms)
    return [
        report.Target("Added by the proxy, ms, against FastMCP's proxy", fastmcp_ms, sayso_ms, at_most=1),
        report.Target("The same, against Primary Path's gateway", primary_path_ms, sayso_ms, at_most=1 / 5),
    ]
