"""The pages, with a long history behind them."""

import argparse
import random
import re
import threading

import psutil
import uvloop

from bench import contenders, history, report
from bench.driver import open_driver
from harness.instance import assert_json_response
from harness.large_requests import build_large_requests
from harness.programs import CHECKOUT

LARGE_BODY_BYTES = 2_000_000
DIFF_LINE_COUNTS = (1250, 2500, 5000, 10_000, 19_900)


def measure_with_health_checks(session, heavy_path):
    """Return the median time of `heavy_path`, and the slowest health check while it renders, in ms."""
    health_times, done = [], threading.Event()

    def check():
        while not done.is_set():
            health_times.append(report.measure_median_ms(lambda: session.get("/api/v1/health"), 1))

    (checker := threading.Thread(target=check)).start()
    page_ms = report.measure_median_ms(lambda: session.get(heavy_path).raise_for_status(), 5)
    done.set()
    checker.join()
    return page_ms, max(health_times)


def measure_large_request(session, instance, fields):
    project = instance.create_project(evidenceSinkType="database")
    response = project.submit(**fields)
    body_size = len(response.request.content)
    if response.is_client_error:
        return [body_size / 1000, f"refused with {response.status_code}", "", "", ""]
    path = f"/inbox/{assert_json_response(response)['id']}"
    ratios = [len(session.get(path + suffix).content) / body_size for suffix in ("", "/evidence")]
    return [body_size / 1000, *ratios, *measure_with_health_checks(session, path)]


def build_diff_args(line_count):
    """Return args by name. Each has about `line_count` lines of input."""
    lines = [f"    total_{index} = compute(order, {index})" for index in range(line_count)]

    def build_patch(period):
        """Of every `period` lines, one is removed and one is added."""
        body = [
            {0: f"-{line}", 1: f"+{lines[index - 1].replace('order', 'invoice')}"}.get(index % period, f" {line}")
            for index, line in enumerate(lines)
        ]
        return {"patch": "\n".join(["*** Begin Patch", "*** Update File: totals.py", "@@", *body, "*** End Patch"])}

    generator, half = random.Random(1), lines[: line_count // 2]
    changed = [line if index % 10 else line.replace("order", "invoice") for index, line in enumerate(half)]
    return {
        "Patch, 20% of lines changed": build_patch(10),
        "Patch, every line changed": build_patch(2),
        "Two texts, 10% of lines changed": {"old_string": "\n".join(half), "new_string": "\n".join(changed)},
        "Two random sequences of two lines": {
            key: "\n".join(generator.choices([" ".join("a" * 15), " ".join("b" * 15)], k=len(half)))
            for key in ("old_string", "new_string")
        },
    }


def measure_diffs(instance):
    """Print the server's CPU time for pages with diffs, as multiples of that for a refund's page."""
    session, server_process = instance.open_session(instance.owner.email), psutil.Process(instance.process.pid)

    def measure_cpu_ms(request_count, **fields):
        project = instance.create_project()
        path = f"/inbox/{project.create_approval(**fields)}?projectId={project.id}"
        assert ('class="diff-file"' in session.get(path).text) == bool(fields), "the page must show a diff"
        started = sum(server_process.cpu_times()[:2])
        for _ in range(request_count):
            session.get(path).raise_for_status()
        return (sum(server_process.cpu_times()[:2]) - started) * 1000 / request_count

    refund_ms, ratios = measure_cpu_ms(200), {}
    for line_count in DIFF_LINE_COUNTS:
        for name, args in build_diff_args(line_count).items():
            page_ms = measure_cpu_ms(max(25_000 // line_count, 2), action={"name": "edit", "args": args})
            ratios.setdefault(name, []).append(page_ms / refund_ms)
    header = [f"CPU time / a refund's {refund_ms:.1f} ms", *(f"{count:,} lines" for count in DIFF_LINE_COUNTS)]
    report.print_table(header, [[name, *row] for name, row in ratios.items()])


async def main(approval_count, only_diffs):
    with report.create_scratch_directory() as directory, contenders.start_sayso(directory / "diffs") as server:
        measure_diffs(server.instance)
    if only_diffs:
        return
    with report.create_scratch_directory() as directory, contenders.start_sayso(directory / "pages") as server:
        async with open_driver() as driver:
            await history.seed_history(driver, server)
        instance = server.instance
        history.grow_history(instance, approval_count)
        session, project = instance.open_session(instance.owner.email), instance.create_project()
        paths = {
            "Inbox": "/inbox",
            "Approval, beside the list": f"/inbox/{project.create_approval()}",
            "Insights": f"/projects/{server.project_id}/insights",
            "Closed, high risk": "/inbox?scope=closed&risk=high",
            "Search, a common word": "/inbox?scope=all&q=zürich",
            "Search, one order": "/inbox?scope=all&q=OR-12345",
            "Search, no match": "/inbox?scope=all&q=xylophone",
            "Search, two characters, no match": "/inbox?scope=all&q=京都",
        }
        rows = [
            [name, report.measure_median_ms(lambda p=path: session.get(p).raise_for_status())]
            for name, path in paths.items()
        ]
        report.print_table([f"{approval_count:,} approvals", "p50 ms"], rows)

        rows = [
            [name, *measure_large_request(session, instance, fields)]
            for name, fields in build_large_requests(LARGE_BODY_BYTES).items()
        ]
        report.print_table(
            ["Request", "Body, kB", "Page / body", "Evidence page / body", "p50 ms", "Slowest other request, ms"], rows
        )

        directory_url = re.search(r"/static/\w+", session.get("/inbox").text)[0]
        names = [path.name for path in CHECKOUT.glob("src/sayso/*/static/*") if path.suffix != ".svg"]
        size = sum(session.get(f"{directory_url}/{name}").num_bytes_downloaded for name in names)
        print(f"\nAll scripts and styles, compressed: {size / 1000:.1f} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--approval-count", type=int, default=100_000)
    parser.add_argument("--only-diffs", action="store_true")
    uvloop.run(main(**vars(parser.parse_args())))
