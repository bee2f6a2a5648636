"""`sayso verify`, the signed log's cost, exports and the receiver."""

import argparse
import os
import statistics
import sys

import httpx
import uvloop

from bench import contenders, rates, report
from bench.driver import open_driver
from harness.evidence import SIGNER, build_chain, build_log_records
from harness.processes import Process
from harness.waiting import find_free_port
from sayso.protocol.exact_json import dumps

# The log then grows only when a checkpoint is requested.
DISABLE_LOG_PRELUDE = "import sayso.worker.schedule as w; w.LOG_UPDATE_INTERVAL_SECONDS = 1e9"


def generate_events(count):
    for index in range(count // 3 + 1):
        yield from build_chain(index + 2)


def write_export(path, count):
    logged = []
    with path.open("wb") as file:
        for event in generate_events(count):
            file.write(dumps(event) + b"\n")
            hashed = {"content_sha256": event["integrity"]["content_sha256"]}
            logged.append({"integrity": hashed, "approval_id": event["approval_id"], "seq": event["seq"]})
        head = build_log_records(logged)
        entries = head.pop("entries")
        del head["first"]
        file.write(dumps(head) + b"\n")
        for first in range(0, len(entries), 1000):
            part = {"first": first, "entries": entries[first : first + 1000], "checkpoint": None}
            file.write(dumps(head | part) + b"\n")
    return len(logged)


def measure_verifier(directory, max_event_count):
    for size in (max_event_count // 10, max_event_count):
        count = write_export(directory / "export.jsonl", size)
        for name, options in (("chains", []), ("chains and log", ["--key", str(SIGNER.key)])):
            seconds, megabytes, _ = report.measure_command("verify", directory / "export.jsonl", *options)
            yield [f"{size:,} events, {name}", seconds, count / seconds, megabytes]


async def measure_log_and_exports(directory, lifecycles=1500, rounds=5):
    config = {"evidenceSinkType": "database"}
    async with open_driver() as driver:
        with (
            contenders.start_sayso(directory / "on", config) as with_log,
            contenders.start_sayso(directory / "off", config, prelude=DISABLE_LOG_PRELUDE) as without_log,
        ):
            rate_pairs = [
                [
                    await rates.measure_rate(driver, server, driver.run_lifecycles, lifecycles, catch_up=False)
                    for server in (with_log, without_log)
                ]
                for _ in range(rounds)
            ]
            project_path, count = f"/projects/{without_log.project_id}", lifecycles * rounds

            def measure_seconds(path):
                return (
                    report.measure_median_ms(
                        lambda: without_log.instance.owner.get(project_path + path).raise_for_status(), 1
                    )
                    / 1000
                )

            share = measure_seconds("/log/checkpoint") / sum(lifecycles / rate for _, rate in rate_pairs)
            return [
                ["Lifecycles/s with the log, over those without", statistics.median(a / b for a, b in rate_pairs)],
                ["Appending and signing alone, % of the lifecycles' time", 100 * share],
                ["Export of events, events/s", 3 * count / measure_seconds("/export/events")],
                ["Export of decisions, rows/s", count / measure_seconds("/export/decisions")],
            ]


def measure_receiver(directory, count):
    event_directory, port = directory / f"events-{count}", find_free_port()
    event_directory.mkdir()
    for event in generate_events(count):
        (event_directory / f"{event['event_id']}.json").write_bytes(dumps(event))
    os.sync()
    command, new_events = (
        [sys.executable, "-m", "sayso", "receiver", "--dir", event_directory, "--port", port],
        generate_events(100),
    )
    with Process(command, port, directory) as receiver, httpx.Client(base_url=receiver.url, timeout=120) as http:
        http.get("/")
        calls = [
            lambda: http.post("/events", content=dumps(next(new_events))).raise_for_status(),
            lambda: http.get(f"/a/{event['approval_id']}").raise_for_status(),
            lambda: http.get("/").raise_for_status(),
        ]
        return [f"{count:,} events", *map(report.measure_median_ms, calls)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    max_event_count = parser.parse_args().events
    with report.create_scratch_directory() as scratch:
        report.print_table(
            ["sayso verify, one core", "Seconds", "Events/s", "Peak MB"],
            list(measure_verifier(scratch, max_event_count)),
        )
        report.print_table(["", ""], uvloop.run(measure_log_and_exports(scratch)))
        rows = [measure_receiver(scratch, size) for size in sorted({1000, max_event_count // 10})]
        report.print_table(["Receiver, p50 ms", "Store", "Chain page", "Home page"], rows)
