"""Shared by the benchmarks: a scratch directory, timing functions and Markdown tables."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.programs import TOOLS


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(format_figure(cell) for cell in row)} |")
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)


def format_figure(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@contextmanager
def create_scratch_directory():
    """Create it inside the checkout, because /tmp may be a tmpfs, where fsync costs nothing."""
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TOOLS) as directory:
        yield Path(directory)


def measure_median_ms(call, times=30):
    def measure_once():
        started = time.perf_counter()
        call()
        return (time.perf_counter() - started) * 1000

    return statistics.median(measure_once() for _ in range(times))


def measure_python_ms(*arguments, **settings):
    """Return the median run time of a new interpreter with `arguments`, including its startup."""
    command, variables = [sys.executable, *arguments], os.environ | settings
    return measure_median_ms(lambda: subprocess.run(command, env=variables, check=True, capture_output=True), 7)


def parse_peak_megabytes(process_status):
    """`process_status` is the text of /proc/PID/status."""
    return int(process_status.split("VmHWM:")[1].split()[0]) / 1000


def measure_command(*arguments):
    """Run `sayso` on one core. Return its seconds, including its startup, its peak megabytes and its output."""
    # The command reports its own peak, since that of a child includes the size of its parent.
    print_status = "print(open('/proc/self/status').read(), file=sys.stderr)"
    program = f"import atexit, sys, sayso.cli; atexit.register(lambda: {print_status}); sayso.cli.main()"
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[:2000] + result.stderr
    return time.perf_counter() - started, parse_peak_megabytes(result.stderr), result.stdout


class Target(NamedTuple):
    """`value` is what the limit applies to: the ratio of the two figures, or Sayso's figure where it stands alone."""

    metric_name: str
    baseline_value: float | None
    sayso_value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def value(self):
        return self.sayso_value / self.baseline_value if self.baseline_value else self.sayso_value

    def format_cells(self):
        unit = "x" if self.baseline_value else ""
        limit = f"≥ {self.at_least:.3g}" if self.at_least else f"≤ {self.at_most:.3g}"
        is_met = self.value >= self.at_least if self.at_least else self.value <= self.at_most
        ratio = f"{self.value:.3g}x" if self.baseline_value else ""
        return [
            self.metric_name,
            self.baseline_value or "",
            self.sayso_value,
            ratio,
            limit + unit,
            "yes" if is_met else "**no**",
        ]


def print_targets(rows):
    print_table(["Measure", "Compared with", "Sayso", "Ratio", "Target", "Holds"], [row.format_cells() for row in rows])


async def run_alternating(rounds, *measures):
    """Return each measure's median. The measures alternate, so that varying machine load affects them equally."""
    results = [[await measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(values) for values in zip(*results, strict=True)]


def print_note(text):
    print(text, file=sys.stderr, flush=True)
