"""A project's throughput while another has 100,000 callbacks queued for an unreachable host, against no backlog."""

import socket
from functools import partial

from bench import contenders, rates, report
from bench.driver import generate_refunds, run_concurrently
from bench.report import Target
from harness.rows import execute_sql

JOB_COUNT = 100_000
LIFECYCLE_COUNT = 1000


async def measure_backlog(driver, directory, scale=1):
    job_count, lifecycle_count = int(JOB_COUNT * scale), max(20, int(LIFECYCLE_COUNT * scale))

    async def measure_rate(server):
        # Not `rates.measure_rate`, which would add the CPU time of the backlog's retries after the run.
        return lifecycle_count / await rates.measure_run_seconds(driver, server, driver.run_lifecycles, lifecycle_count)

    with (
        contenders.start_sayso(directory / "free") as baseline,
        contenders.start_sayso(directory / "behind") as backlogged,
        socket.socket() as closed_port,
    ):
        closed_port.bind(("127.0.0.1", 0))  # It never listens.
        url, project = f"http://127.0.0.1:{closed_port.getsockname()[1]}", backlogged.instance.create_project()
        project.set_rules(("true", {"decide": "accept"}))
        await run_concurrently(
            driver.send(backlogged.build_create_call(refund, url)._replace(token=project.secret))
            for refund in generate_refunds(job_count)
        )
        assert execute_sql(backlogged.instance, "SELECT count(*) FROM jobs") == [(job_count,)]
        medians = await report.run_alternating(7, *(partial(measure_rate, server) for server in (baseline, backlogged)))
    return [Target(f"Lifecycles/s beside {job_count:,} dead jobs, against none", *medians, at_least=1 / 1.2)]
