"""Memory, open files and the WAL's size under a steady load, with a reviewer's list beside it."""

import argparse
import asyncio
import time

import psutil
import uvloop

from bench import contenders, report
from bench.driver import generate_refunds, open_driver


async def main(minutes, rate):
    async with open_driver() as driver:
        sink = {"evidenceSinkType": "http", "evidenceSinkUrl": f"{driver.url}/events"}
        with report.create_scratch_directory() as directory, contenders.start_sayso(directory / "soak", sink) as server:
            process, wal = psutil.Process(server.pid), server.instance.data / "sayso.db-wal"
            started, done, rows = time.monotonic(), 0, []
            for minute in range(1, minutes + 1):
                while time.monotonic() < started + 60 * minute:
                    listing = driver.send(server.build_list_call())
                    lifecycles = driver.run_lifecycles(server, list(generate_refunds(rate)))
                    await asyncio.gather(lifecycles, listing, asyncio.sleep(1))
                    done += rate
                rows.append(
                    [minute, done, process.memory_info().rss / 1e6, process.num_fds(), wal.stat().st_size / 1e6]
                )
    report.print_table(["Minute", "Lifecycles", "Memory, MB", "Open files", "WAL, MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--rate", type=int, default=60, help="lifecycles a second")
    uvloop.run(main(**vars(parser.parse_args())))
