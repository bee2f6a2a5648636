"""Rates that include the background work that the requests cause."""

import asyncio
import time
from contextlib import suppress

import psutil

from bench.driver import generate_refunds
from sayso.worker.schedule import LOG_UPDATE_INTERVAL_SECONDS

_WARM_UP_COUNT = 150
_MIN_COUNT = 20
_SAMPLE_SECONDS = 0.2
_MAX_IDLE_CPU_SHARE = 0.25


def get_cpu_seconds(pids):
    """Return the CPU time of the processes `pids` and their descendants, including those that have exited."""
    cpu_seconds = 0
    for parent in map(psutil.Process, pids):
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                cpu_seconds += sum(process.cpu_times()[:4])
    return cpu_seconds


async def measure_cpu_until_idle(pids):
    """Return the CPU seconds that `pids` use until their periodic tasks have run once more and they are idle."""
    if not pids:
        return 0
    initial_cpu_seconds = get_cpu_seconds(pids)
    await asyncio.sleep(LOG_UPDATE_INTERVAL_SECONDS)
    while True:
        previous_cpu_seconds = get_cpu_seconds(pids)
        await asyncio.sleep(_SAMPLE_SECONDS)
        if (cpu_seconds := get_cpu_seconds(pids)) - previous_cpu_seconds < _MAX_IDLE_CPU_SHARE * _SAMPLE_SECONDS:
            return cpu_seconds - initial_cpu_seconds


async def measure_run_seconds(driver, server, workload, count, *, catch_up=True):
    """Time `workload(server, refunds)` on `count` refunds, and with `catch_up` the work that reads can trigger."""
    refunds = list(generate_refunds(count))
    started = time.perf_counter()
    await workload(server, refunds)
    for call in server.build_catch_up_calls() if catch_up else ():
        await driver.fetch_content(call)
    return time.perf_counter() - started


async def measure_rate(driver, server, workload, count, *, catch_up=True):
    """Return calls a second. Work that waits for a timer adds its CPU time to the run's time, but not the wait."""
    run_seconds = await measure_run_seconds(driver, server, workload, count, catch_up=catch_up)
    return count / (run_seconds + await measure_cpu_until_idle(server.background_pids))


async def calibrate_count(driver, server, workload, seconds):
    """Warm `server` up, and return the number of calls that take it about `seconds`."""
    await measure_run_seconds(driver, server, workload, _MIN_COUNT)
    rate = _WARM_UP_COUNT / await measure_run_seconds(driver, server, workload, _WARM_UP_COUNT)
    return max(_MIN_COUNT, int(rate * seconds))
