import argparse
import sys

from bench.report import create_scratch_directory
from tests.chaos.run import ChaosPlan, run_plan

parser = argparse.ArgumentParser(description="Three nodes on PostgreSQL, and one on SQLite, under faults.")
parser.add_argument("--engine", choices=["postgres", "sqlite"], action="append")
for name, default in (("approvals", 5000), ("kills", 50), ("restarts", 3), ("freezes", 2), ("seed", 1)):
    parser.add_argument(f"--{name}", type=int, default=default)
options, has_failed = vars(parser.parse_args()), False

for engine in options.pop("engine") or ("postgres", "sqlite"):
    with create_scratch_directory() as directory:
        statistics, violations = run_plan(
            ChaosPlan(engine, **options | ({"nodes": 3} if engine == "postgres" else {"restarts": 0})), directory
        )
    print(engine, statistics, {invariant: len(cases) for invariant, cases in violations.items()}, flush=True)
    for invariant, cases in violations.items():
        for case in cases[:5]:
            has_failed = True
            print(f"  {invariant}: {case}")
sys.exit(has_failed)
