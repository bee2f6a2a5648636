"""Lifecycles and gated calls a second, latencies and memory, beside Primary Path."""

import statistics
from contextlib import ExitStack
from functools import partial

from bench import chart, contenders, rates, report
from bench.report import Target
from harness.postgres import Postgres

ROUND_COUNT = 3
ROUND_SECONDS = 4
CREATE_ROUND_SECONDS = 2
LATENCY_SAMPLE_SIZE = 30


async def _measure_rates(driver, servers_and_workloads, round_count, seconds):
    """Return the median rate of each pair. Every run is sized to take about `seconds`."""
    measures = [
        partial(rates.measure_rate, driver, *pair, await rates.calibrate_count(driver, *pair, seconds))
        for pair in servers_and_workloads
    ]
    return await report.run_alternating(round_count, *measures)


async def _measure_latencies(driver, servers, round_count):
    """Return the median ms of each of `servers`: to create, to list, and from deciding to the callback."""
    rounds = [
        [await driver.measure_latency(server, LATENCY_SAMPLE_SIZE) for server in servers] for _ in range(round_count)
    ]
    by_server = (map(statistics.median, zip(*results, strict=True)) for results in zip(*rounds, strict=True))
    return zip(*by_server, strict=True)


async def measure_lifecycles(driver, directory, scale=1):
    round_count = ROUND_COUNT if scale >= 1 else 1
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(durable=True))
        sink = {"evidenceSinkType": "http", "evidenceSinkUrl": f"{driver.url}/events"}
        server_contexts = [
            contenders.start_primary_path(directory, postgres.create_database()),
            contenders.start_sayso(directory / "plain"),
            contenders.start_sayso(directory / "none", {"evidenceSinkType": "none"}),
            contenders.start_sayso(directory / "sink", sink),
            contenders.start_sayso(directory / "postgres", SAYSO_DATABASE_URL=postgres.create_database()),
        ]
        servers = [stack.enter_context(context) for context in server_contexts]
        gating_server, compared_servers = stack.enter_context(contenders.start_sayso(directory / "gated")), servers[:2]
        gating_server.accept_all()
        runs = [*((server, driver.run_lifecycles) for server in servers), (gating_server, driver.run_gated_calls)]
        peer, plain, without_sink, with_sink, on_postgres, gated = await _measure_rates(
            driver, runs, round_count, ROUND_SECONDS * scale
        )
        create_ms, list_ms, callback_ms = await _measure_latencies(driver, compared_servers, round_count)
        memory = [contenders.get_resident_megabytes(server) for server in compared_servers]
        # These approvals stay pending, so they come last.
        runs = [(server, driver.run_creates) for server in compared_servers]
        creates = await _measure_rates(driver, runs, round_count, CREATE_ROUND_SECONDS * scale)
    bars = {
        "Sayso, SQLite": plain,
        "Sayso, SQLite, evidence discarded": without_sink,
        "Sayso, SQLite and an HTTP sink": with_sink,
        "Sayso, PostgreSQL": on_postgres,
    }
    if scale >= 1:
        chart.draw_chart(bars | {"Primary Path 1.0.3": peer})
    return [
        Target("Lifecycles/s on SQLite, against the peer", peer, plain, at_least=10),
        Target("Lifecycles/s on PostgreSQL, against the peer", peer, on_postgres, at_least=6),
        Target("Gated calls/s on SQLite, against the peer's lifecycles", peer, gated, at_least=20),
        Target("Memory after the run, MB, against the peer", *memory, at_most=1),
        Target("Creates/s, against the peer", *creates, at_least=10),
        Target("Create, ms, against the peer", *create_ms, at_most=1 / 6),
        Target("Decide to callback, ms, against the peer", *callback_ms, at_most=1 / 25),
        Target("Inbox list, ms, against the peer", *list_ms, at_most=1 / 5),
        Target("Lifecycles/s with an HTTP sink, against none", without_sink, with_sink, at_least=0.5),
    ]
