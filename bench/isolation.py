"""Twenty worst-case requests at once: how long another project's create takes meanwhile, and the server's memory.

Name shapes to run only those.
"""

import asyncio
import itertools
import random
import string
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import psutil
import uvloop
from msgspec.json import decode, encode

from bench import contenders, report
from bench.driver import Call, open_driver
from harness.endpoint import Endpoint
from harness.postgres import Postgres
from sayso.origins.intake import MAX_OPTIONS
from sayso.protocol.exact_json import MAX_DIGITS, MAX_JSON_VALUES, MAX_OBJECT_KEYS

REQUEST_COUNT = 20
PROJECT_COUNT = 4
BODY_BYTES = 2_090_000
VALUE_COUNT = MAX_JSON_VALUES - 100
MAX_CREATE_MS = 250
MAX_MEMORY_MB = 500
SEARCH_WORD = "a" * 250 + "b" + "a" * 249


def _build_nested_value(wrap, depth=59):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


def _build_enum(options):
    return {"editableFields": {"choice": {"type": "enum", "options": options}}}


def _generate_text(alphabet, length):
    return "".join(random.Random(1).choices(alphabet, k=length))


# Each function returns top-level fields of a request.
INVALID_SHAPES = {
    "arrays": lambda: {"args": {"rows": [_build_nested_value(lambda child: [child])] * (BODY_BYTES // 120)}},
    "floats": lambda: {"args": {"rows": [1.0] * 522_000}},
    "options": lambda: _build_enum([1] * 1_000_000),
    "options-within-value-limit": lambda: _build_enum([1] * VALUE_COUNT),
    "unknown-keys": lambda: {"allowedActions": dict.fromkeys(map(str, range(170_000)), 1)},
    "digits": lambda: {"args": {"rows": [10**4000] * 500}},
}
VALID_SHAPES = {
    "legal-arrays": lambda: {"args": {"rows": [_build_nested_value(lambda child: [child])] * (VALUE_COUNT // 60)}},
    "legal-objects": lambda: {
        "args": {"rows": [_build_nested_value(lambda child: {"1": child})] * (VALUE_COUNT // 60)}
    },
    "legal-floats": lambda: {"args": {"rows": [1.25e-6] * VALUE_COUNT}},
    "legal-keys": lambda: {"args": {"rows": [dict.fromkeys(map(str, range(MAX_OBJECT_KEYS)), 1)] * 9}},
    "legal-digits": lambda: {"args": {"rows": [10**MAX_DIGITS - 1] * (BODY_BYTES // (MAX_DIGITS + 1))}},
    "legal-options": lambda: _build_enum([{"value": str(index), "text": "x" * 170} for index in range(MAX_OPTIONS)]),
    "U+FDFA": lambda: {"args": {"text": "\ufdfa" * (BODY_BYTES // 3)}},
    "trigrams": lambda: {
        "args": {"text": _generate_text(string.ascii_lowercase + string.digits, BODY_BYTES // 2)},
        "contextMarkdown": _generate_text([chr(code) for code in range(0x4E00, 0x9FFF)], BODY_BYTES // 6),
    },
    "one-letter": lambda: {"args": {"text": "a" * BODY_BYTES}},
}


def _build_body(fields, callback_url):
    body = {"runId": "run", "resumeUrl": callback_url, "actionName": "pay", "allowedActions": {"edit": True}} | fields
    return encode(body | {"editableFields": fields.get("editableFields", {}) | {"amount": {"type": "int"}}})


class Scenario:
    def __init__(self, driver, server):
        self.driver = driver
        self.server = server
        self.max_cpu_ms = 0
        self.projects = [server.instance.create_project(evidenceSinkType="database") for _ in range(PROJECT_COUNT)]
        self.owner_token = server.instance.owner.secret

    async def send(self, method, path, token, body=None, expected_statuses=(200, 202)):
        url = f"{self.server.instance.url}/api/v1{path}"
        return await self.driver.fetch_content(Call(method, url, token, body), expected_statuses)

    def get_cpu_ms(self):
        return sum(psutil.Process(self.server.pid).cpu_times()[:2]) * 1000

    async def measure(self, requests):
        """Await `requests` together. Return their results, and the slowest create of another project in ms."""
        batch, durations = asyncio.gather(*requests), []
        while not (batch.done() and durations):
            start_time, start_cpu_ms = time.perf_counter(), self.get_cpu_ms()
            await self.send("POST", "/approvals", self.server.key, b'{"action": {"name": "pay"}}')
            durations.append((time.perf_counter() - start_time) * 1000)
            self.max_cpu_ms = max(self.max_cpu_ms, self.get_cpu_ms() - start_cpu_ms)
            await asyncio.sleep(0.05)
        return await batch, max(durations)

    async def run(self, body, is_valid):
        """Return the slowest create during each phase."""
        keys = list(itertools.islice(itertools.cycle(project.secret for project in self.projects), REQUEST_COUNT))
        statuses = (200,) if is_valid else (400,)
        responses, create_ms = await self.measure(self.send("POST", "/approvals", key, body, statuses) for key in keys)
        if not is_valid:
            return [create_ms]
        paths = [f"/approvals/{decode(response[: response.index(b',')] + b'}')['id']}" for response in responses]
        edit = encode({"decision": "edit", "editedArgs": {"amount": 1}})
        paths_with_keys = list(zip(paths, keys, strict=True))
        phases = [
            (self.send("GET", path, self.owner_token) for path in paths),
            (self.send("GET", f"/inbox?q={quote(SEARCH_WORD)}", key) for key in keys),
            (self.send("POST", f"{path}/decide", self.owner_token, edit) for path in paths),
            (self.send("GET", f"{path}?args=true", key) for path, key in paths_with_keys),
        ]
        return [create_ms, *[(await self.measure(requests))[1] for requests in phases]]


def _get_peak_memory_mb(pid):
    [line] = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1000


async def _measure_shape(server, body, is_valid):
    async with open_driver() as driver:
        scenario = Scenario(driver, server)
        await scenario.measure([])
        scenario.max_cpu_ms, start_cpu_ms = 0, scenario.get_cpu_ms()
        durations = await scenario.run(body, is_valid)
    cpu_ms = (scenario.get_cpu_ms() - start_cpu_ms) / REQUEST_COUNT
    memory_mb = _get_peak_memory_mb(server.pid)
    verdict = "yes" if max(durations) < MAX_CREATE_MS and memory_mb < MAX_MEMORY_MB else "**no**"
    return [*durations, *[""] * (5 - len(durations)), scenario.max_cpu_ms, cpu_ms, memory_mb, verdict]


def main(shape_names):
    shapes, rows = INVALID_SHAPES | VALID_SHAPES, []
    with ExitStack() as stack:
        postgres, origin = stack.enter_context(Postgres(durable=True)), stack.enter_context(Endpoint())
        for name, engine in itertools.product(shape_names or shapes, ("SQLite", "PostgreSQL")):
            body = _build_body(shapes[name](), origin.url)
            settings = {} if engine == "SQLite" else {"SAYSO_DATABASE_URL": postgres.create_database()}
            with (
                report.create_scratch_directory() as directory,
                contenders.start_sayso(directory / "server", **settings) as server,
            ):
                rows.append([name, engine, *uvloop.run(_measure_shape(server, body, name in VALID_SHAPES))])
            report.print_note(" ".join(map(report.format_figure, rows[-1])))
    phases = ["Slowest create, ms, during creates", "reads", "searches", "edits and deliveries", "polls"]
    # On a busy machine, the server's CPU time during a create shows its own part of the wait.
    totals = ["Most server CPU during a create, ms", "Server CPU for each request, ms", "Peak memory, MB", "Holds"]
    report.print_table(["Shape", "Engine", *phases, *totals], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
