"""Every speed target, in one table. Name parts to run only those."""

import argparse

import uvloop

from bench import report
from bench.backlog import measure_backlog
from bench.driver import open_driver
from bench.growth import measure_growth
from bench.guarded_calls import measure_guarded_calls
from bench.hook import measure_hook
from bench.lifecycles import measure_lifecycles
from bench.nested_args import measure_nested_args
from bench.polls import measure_polls
from bench.proxy import measure_proxy
from bench.startup import measure_startup
from bench.teams import measure_teams

PARTS = {
    "lifecycles": measure_lifecycles,
    "guarded-calls": measure_guarded_calls,
    "hook": measure_hook,
    "proxy": measure_proxy,
    "nested-args": measure_nested_args,
    "growth": measure_growth,
    "polls": measure_polls,
    "teams": measure_teams,
    "backlog": measure_backlog,
    "startup": measure_startup,
}
SCALABLE_PARTS = ("lifecycles", "nested-args", "growth", "polls", "backlog")


async def main(parts, scale):
    rows = []
    async with open_driver() as driver:
        for name in parts or PARTS:
            report.print_note(f"Measuring: {name}")
            with report.create_scratch_directory() as directory:
                rows += await PARTS[name](driver, directory, **{"scale": scale} if name in SCALABLE_PARTS else {})
    report.print_targets(rows)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", choices=list(PARTS), metavar="PART", help=", ".join(PARTS))
parser.add_argument("--scale", type=float, default=1, help=f"multiplies the size of: {', '.join(SCALABLE_PARTS)}")
uvloop.run(main(**vars(parser.parse_args())))
