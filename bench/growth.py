"""A million approvals beside ten thousand. `python -m bench.growth` measures the same on PostgreSQL."""

import argparse
import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime, time, timedelta
from functools import partial
from time import perf_counter

import uvloop

from bench import contenders, history, report
from bench.driver import Call, generate_refunds, open_driver
from bench.report import Target
from harness.postgres import Postgres
from harness.rows import execute_sql
from sayso.protocol.ids import get_first_id_at

SIZES = (10_000, 1_000_000)
SEARCHES = ("zürich", "OR-123456", "xylophone", "sku-77+twice", "late+xyz")
RUN_LENGTH = 120  # More than one page.


def _build_paths(server, size):
    """Return the paths of each measure. The one with the highest ratio is reported."""
    instance, project_path = server.instance, f"/projects/{server.project_id}"
    [(middle_id,)] = execute_sql(instance, f"SELECT id FROM approvals ORDER BY id LIMIT 1 OFFSET {size // 2}")
    middle_day = (datetime.now(UTC) - timedelta(days=size // history.SAMPLE_SIZE // 2)).date()
    middle_time = int(datetime.combine(middle_day, time(), UTC).timestamp()) * 1000
    small_project = instance.create_project()
    run_ids = [small_project.create_approval(runId="measured") for _ in range(RUN_LENGTH)]
    queries = {
        "inbox": ["scope=open"],
        "status, risk and project filters": [
            *(f"status={status}" for status in ("cancelled", "decided", "failed_resume", "expired")),
            *("risk=high", "mine=true", "scope=closed&risk=medium", "held=paused", "held=evidence"),
            *(f"projectId={small_project.id}", f"projectId={server.project_id}&scope=open"),
        ],
        "agent, system and action filters": [
            *("agentId=refunds", "agentId=payouts", "agentId=unknown", "systemId=billing", "action=send_refund"),
            *("agentId=payouts&risk=low", "agentId=refunds&systemId=billing"),  # The latter matches nothing.
        ],
        "reviewer, outcome and result filters": [
            f"reviewer={instance.owner.email}",
            *(f"outcome={outcome}" for outcome in ("approved", "reject", "edit", "revoked", "failed")),
            *(f"execution={status}" for status in ("succeeded", "failed", "unknown")),
            f"execution=succeeded&projectId={server.project_id}",
        ],
        "date filters": [
            "period=yesterday",
            f"period={middle_day}",
            f"to={middle_day}",
            f"from={middle_day}",
            f"from={middle_day}&cursor={get_first_id_at('apr', middle_time)}",  # Its last page.
        ],
        "one run": ["runId=measured", "runId=measured&status=cancelled"],
        "deep page": [f"cursor={middle_id}"],
    }
    return {name: [f"/api/v1/inbox?{query}" for query in group] for name, group in queries.items()} | {
        "summary": ["/api/v1/inbox/summary"],
        "inbox page": ["/inbox", "/inbox?scope=closed", "/inbox?scope=all&agentId=payouts"],
        "approval page": [f"/inbox/{run_ids[0]}", f"/inbox/{run_ids[0]}/evidence"],
        "run page": [f"/runs/{run_ids[0]}", f"/runs/{run_ids[-1]}"],
        "project pages": ["/projects", project_path, f"{project_path}/insights", f"{project_path}/rules"],
        "other pages": ["/deliveries", "/grants", "/activity", "/audit"],
    }


async def measure_growth(driver, directory, database=dict, scale=1):
    sizes = [max(2, round(size * scale / history.SAMPLE_SIZE)) * history.SAMPLE_SIZE for size in SIZES]

    async def measure_path(server, path):
        api_call = Call("GET", server.instance.url + path, server.instance.owner.secret)
        return await driver.measure_median_ms(
            [api_call if path.startswith("/api/") else server.build_page_call(path)] * 10
        )

    async def measure_create(server):
        return await driver.measure_median_ms(map(server.build_create_call, generate_refunds(30)))

    async def measure_decide(server):
        return (await driver.measure_latency(server, 30))[2]

    async def compare_sizes(name, *measures):
        medians = await report.run_alternating(5 if scale >= 1 else 1, *measures)
        return Target(f"{sizes[1]:,} approvals: {name}, ms, against {sizes[0]:,}", *medians, at_most=2)

    with ExitStack() as stack:
        servers = [
            stack.enter_context(contenders.start_sayso(directory / name, **database())) for name in ("small", "large")
        ]
        for server, size in zip(servers, sizes, strict=True):
            started = perf_counter()
            await history.seed_history(driver, server)
            # In a thread, so that the driver sees its connections close when the server restarts.
            await asyncio.to_thread(history.grow_history, server.instance, size, hours_apart=24)
            report.print_note(f"Seeded {size:,} approvals in {perf_counter() - started:.0f} s")
        rows, paths_by_server = [], list(map(_build_paths, servers, sizes))
        for name in paths_by_server[0]:
            targets = []
            for paths in zip(*(groups[name] for groups in paths_by_server), strict=True):
                targets.append(await compare_sizes(name, *map(partial, [measure_path] * 2, servers, paths)))
                report.print_note(f"{paths[1]}: {targets[-1].baseline_value:.1f} and {targets[-1].sayso_value:.1f} ms")
            rows.append(max(targets, key=lambda target: target.value))
        searches = {words: await measure_path(servers[1], f"/api/v1/inbox?q={words}") for words in SEARCHES}
        report.print_note(searches)
        rows.append(Target(f"{sizes[1]:,} approvals: slowest search, ms", None, max(searches.values()), at_most=100))
        for name, measure in (("create", measure_create), ("decide", measure_decide)):
            rows.append(await compare_sizes(name, *(partial(measure, server) for server in servers)))
    return rows


async def main(scale):
    async with open_driver() as driver:
        with report.create_scratch_directory() as directory, Postgres(durable=True) as postgres:
            report.print_targets(
                await measure_growth(
                    driver, directory, lambda: {"SAYSO_DATABASE_URL": postgres.create_database()}, scale
                )
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies both numbers of approvals")
    uvloop.run(main(**vars(parser.parse_args())))
