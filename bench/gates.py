"""A call that a rule accepts, through each gate, on small and large args. Every call has new values."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import uvloop
from mcp import Client, StdioServerParameters

from bench import contenders, report
from bench.driver import encode_json
from bench.nested_args import generate_nested_args, generate_text_args
from bench.proxy import ECHO_COMMAND
from harness.hook_process import Hook
from harness.instance import build_environment
from harness.programs import TOOLS
from sayso import Sayso

CALL_COUNT = 9
SHAPES = {
    "300 bytes of nested args": partial(generate_nested_args, 300),
    "10 kB of nested args": partial(generate_nested_args, 10_000),
    "100 kB of nested args": partial(generate_nested_args, 100_000),
    "1 MB of nested args": partial(generate_nested_args, 1_000_000),
    "100 kB of text": partial(generate_text_args, 100_000),
    "1 MB of text": partial(generate_text_args, 1_000_000),
}


def _measure_calls(call, payloads):
    remaining_payloads = iter(payloads)
    return report.measure_median_ms(lambda: call(next(remaining_payloads)), len(payloads))


def _run_process(argv, stdin_value, environment, **options):
    stdin = encode_json(stdin_value)
    return subprocess.run(argv, input=stdin, env=environment, capture_output=True, check=True, **options).stdout


def _measure_typescript(payloads, environment):
    script = Path(__file__).with_name("gates.mjs").read_text()
    argv = [TOOLS / "servers/bin/node", "--input-type=module", "--eval", script]
    return statistics.median(json.loads(_run_process(argv, payloads, environment, cwd=TOOLS / "typescript")))


async def _measure_tool_calls(client, payloads):
    durations_ms = []
    for payload in payloads:
        started = time.perf_counter()
        result = await client.call_tool("store", {"payload": payload})
        durations_ms.append((time.perf_counter() - started) * 1000)
        assert not result.is_error, result
    return statistics.median(durations_ms)


async def main():
    async with AsyncExitStack() as stack:
        directory = stack.enter_context(report.create_scratch_directory())
        server = stack.enter_context(contenders.start_sayso(directory / "gates"))
        server.accept_all()
        environment = build_environment(SAYSO_URL=server.instance.url, SAYSO_API_KEY=server.key)
        hook = Hook("claude-code", directory, server.instance.url, server.key)
        sayso_command = [sys.executable, "-m", "sayso"]
        direct_client, proxied_client = [
            await stack.enter_async_context(Client(StdioServerParameters(command=command, args=args, env=environment)))
            for command, *args in (ECHO_COMMAND, [*sayso_command, "proxy", "--", *ECHO_COMMAND])
        ]

        @stack.enter_context(Sayso(server.instance.url, server.key)).requires_approval
        def store(payload: dict): ...

        def run_hook(payload):
            assert b'"allow"' in _run_process(hook.argv, hook.build_event(payload, "mcp__shop__store"), {})

        def run_ask(payload):
            _run_process([*sayso_command, "ask", "store", "--args-file", "-"], payload, environment)

        rows = []
        for name, generate_args in SHAPES.items():
            payloads = [generate_args() for _ in range(CALL_COUNT)]
            sdk_ms = _measure_calls(store, payloads), _measure_typescript(payloads, environment)
            direct_ms = await _measure_tool_calls(direct_client, payloads)
            proxy_ms = await _measure_tool_calls(proxied_client, payloads) - direct_ms
            rows.append([name, *sdk_ms, proxy_ms, *(_measure_calls(run, payloads) for run in (run_hook, run_ask))])
    report.print_table(
        ["p50, ms", "Decorator", "TypeScript", "Proxy, beyond a direct call", "Hook", "`sayso ask`"], rows
    )


if __name__ == "__main__":
    uvloop.run(main())
