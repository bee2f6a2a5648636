"""One, two and three nodes on PostgreSQL: calls a second, and the CPU time of each call."""

import argparse
import secrets
import statistics

import uvloop

from bench import contenders, rates, report
from bench.driver import open_driver
from harness.postgres import Postgres

NODE_COUNTS = (1, 2, 3)


async def _measure_round(driver, server, workload, count, postmaster_pid):
    """Return the rate, and the CPU ms for each call of all nodes, of PostgreSQL, and of both."""
    pid_groups = (server.background_pids, [postmaster_pid])
    initial_cpu_seconds = [rates.get_cpu_seconds(pids) for pids in pid_groups]
    rate = await rates.measure_rate(driver, server, workload, count)
    cpu_ms = [
        (rates.get_cpu_seconds(pids) - initial_seconds) * 1000 / count
        for pids, initial_seconds in zip(pid_groups, initial_cpu_seconds, strict=True)
    ]
    return rate, *cpu_ms, sum(cpu_ms)


async def _measure_cluster(driver, postgres, node_count, seconds, rounds):
    postmaster_pid = int((postgres.directory / "data/postmaster.pid").read_text().split()[0])
    settings = {"SAYSO_DATABASE_URL": postgres.create_database(), "SAYSO_SECRET_KEY": secrets.token_hex(32)}

    async def measure_workload(name, workload):
        count = await rates.calibrate_count(driver, server, workload, seconds)
        results = [await _measure_round(driver, server, workload, count, postmaster_pid) for _ in range(rounds)]
        return [name, node_count, *map(statistics.median, zip(*results, strict=True))]

    with (
        report.create_scratch_directory() as directory,
        contenders.start_sayso(directory / "nodes", node_count=node_count, **settings) as server,
    ):
        lifecycle_row = await measure_workload("Lifecycle", driver.run_lifecycles)
        server.accept_all()
        return [lifecycle_row, await measure_workload("Gated call", driver.run_gated_calls)]


async def main(seconds, rounds):
    rows = []
    async with open_driver() as driver:
        with Postgres(durable=True) as postgres:
            for node_count in NODE_COUNTS:
                rows += await _measure_cluster(driver, postgres, node_count, seconds, rounds)
    header = ["Call", "Nodes", "Calls/s", "CPU ms for each call: nodes", "PostgreSQL", "Total"]
    report.print_table(header, sorted(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="the duration of one round")
    parser.add_argument("--rounds", type=int, default=3)
    uvloop.run(main(**vars(parser.parse_args())))
