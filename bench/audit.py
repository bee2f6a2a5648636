"""Downloads and verifies the audit archive of one month, in a long log and in a log that holds little else."""

import argparse
import json
import statistics
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from bench import report
from bench.audit_log import EVENTS_PER_APPROVAL, seed_log
from harness.instance import SubprocessServer
from sayso.protocol.times import to_iso

# The long log has this many months, and ends with the last one. Each has the same number of events, except one.
MONTH_COUNT = 39
MEASURED_MONTH, DOUBLE_MONTH = 19, 15
LONG_PERIOD_MONTH_COUNT = 8


class Measurement(NamedTuple):
    export_seconds: float
    server_megabytes: float
    verify_seconds: float
    verifier_megabytes: float
    archive_megabytes: float


def get_month_start(month_index):
    now = datetime.now(UTC)
    year, month = divmod(now.year * 12 + now.month - 1 - MONTH_COUNT + month_index, 12)
    return int(datetime(year, month + 1, 1, tzinfo=UTC).timestamp()) * 1000


def generate_creation_times(approval_counts_by_month):
    for month_index, count in approval_counts_by_month.items():
        start, end = get_month_start(month_index), get_month_start(month_index + 1)
        yield from (start + (end - start) * index // count for index in range(count))


def start_server(stack, directory, approval_counts_by_month):
    directory.mkdir()
    server = stack.enter_context(SubprocessServer(directory))
    server.should_check_leaks = False  # That would read gigabytes.
    project, started = server.create_project(evidenceSinkType="database"), time.perf_counter()
    seed_log(server, project, generate_creation_times(approval_counts_by_month))
    event_count = sum(approval_counts_by_month.values()) * EVENTS_PER_APPROVAL
    report.print_note(f"Seeded {event_count:,} events in {time.perf_counter() - started:.0f} s")
    return project


def measure_archive(project, months, expected_row_count, path):
    """The server is restarted, so that its peak memory is that of this export."""
    server = project.instance
    server.restart()
    key = server.run_command("export", "key", project.id).stdout.strip()
    query = {"project": project.id, "from": to_iso(get_month_start(months.start))}
    query["to"] = to_iso(get_month_start(months.stop))
    url, headers = f"{server.url}/api/v1/audit/archive", {"Authorization": f"Bearer {server.owner.secret}"}
    started = time.perf_counter()
    with server.http.stream("GET", url, params=query, headers=headers) as response, path.open("wb") as file:
        file.writelines(response.raise_for_status().iter_bytes())
    export_seconds = time.perf_counter() - started
    server_megabytes = report.parse_peak_megabytes(Path(f"/proc/{server.process.pid}/status").read_text())
    verify_seconds, verifier_megabytes, output = report.measure_command("verify", path, "--key", key, "--json")
    assert json.loads(output)["archives"][0]["rows"]["checked"] == expected_row_count
    return Measurement(export_seconds, server_megabytes, verify_seconds, verifier_megabytes, path.stat().st_size / 1e6)


def measure_archives(directory, event_count, rounds):
    count = max(event_count // EVENTS_PER_APPROVAL // (MONTH_COUNT + 1), 1)  # The approvals of one month.
    long_counts = dict.fromkeys(range(MONTH_COUNT), count) | {DOUBLE_MONTH: 2 * count}
    short_counts = {MEASURED_MONTH - 1: 1, MEASURED_MONTH: count, MEASURED_MONTH + 1: 1}
    month = range(MEASURED_MONTH, MEASURED_MONTH + 1)
    long_period = range(MEASURED_MONTH, MEASURED_MONTH + LONG_PERIOD_MONTH_COUNT)
    with ExitStack() as stack:
        short_log = start_server(stack, directory / "short", short_counts)
        long_log = start_server(stack, directory / "long", long_counts)
        cases = {
            "A month, alone in its log": (short_log, month, count),
            f"A month of {event_count:,} events": (long_log, month, count),
            "A month of twice the size": (long_log, range(DOUBLE_MONTH, DOUBLE_MONTH + 1), 2 * count),
            f"{len(long_period)} months": (long_log, long_period, len(long_period) * count),
        }
        results = {name: [] for name in cases}
        for round_index in range(rounds):  # The cases alternate, so that varying machine load affects them equally.
            for name, (project, months, row_count) in cases.items():
                if len(months) == 1 or round_index == 0:
                    report.print_note(f"Measuring: {name}")
                    results[name].append(measure_archive(project, months, row_count, directory / "audit.zip"))
    medians = [Measurement(*map(statistics.median, zip(*values, strict=True))) for values in results.values()]
    report.print_table(
        ["Period", "Events", "Export, s", "Server, peak MB", "Verify, s", "Verifier, peak MB", "Archive, MB"],
        [
            [name, row_count * EVENTS_PER_APPROVAL, *median]
            for (name, (_, _, row_count)), median in zip(cases.items(), medians, strict=True)
        ],
    )
    alone, single, double, long = medians
    comparisons = [
        ("the long log against the short one", alone, single, 1),
        ("a month of twice the size", single, double, 2),
        (f"{len(long_period)} months against one", single, long, len(long_period)),
    ]
    report.print_targets(
        report.Target(f"{label}: {name}", getattr(baseline, field), getattr(measurement, field), at_most=1.25 * factor)
        for name, baseline, measurement, size_ratio in comparisons
        for label, field, factor in (
            ("Export, s", "export_seconds", size_ratio),
            ("Verify, s", "verify_seconds", size_ratio),
            ("Server, peak MB", "server_megabytes", 1),
            ("Verifier, peak MB", "verifier_megabytes", 1),
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with report.create_scratch_directory() as scratch:
        measure_archives(scratch, arguments.events, arguments.rounds)
