"""What 50 rules add to a create, when only the last one matches, and the CPU time of the costliest requests."""

import gc
import random
import statistics
import time

import uvloop

from bench import contenders, report
from bench.driver import open_driver
from harness.instance import assert_json_response
from sayso.domain.conditions import RuleContext
from sayso.domain.rules import RuleSet, apply_rules
from sayso.protocol.envelope import Envelope

RULE_CONTEXT = RuleContext("run-1", 0)


async def main():
    rules = [
        {"name": f"Rule {n}", "when": f"action == 'send_refund' && args.currency != 'CHF' && args.amount > {1000 + n}"}
        for n in range(49)
    ]
    rules.append({"name": "The rest", "when": "args.amount > 0", "then": {"deadlineMinutes": 60}})
    with report.create_scratch_directory() as directory, contenders.start_sayso(directory / "rules") as server:
        async with open_driver() as driver:

            async def measure_create_ms(saved):
                assert_json_response(
                    server.instance.owner.call("PUT", f"/projects/{server.project_id}/rules", {"rules": saved})
                )
                return (await driver.measure_latency(server, 200))[0]

            rounds = [(await measure_create_ms([]), await measure_create_ms(rules)) for _ in range(5)]
    figures = [statistics.median(values) for values in zip(*((a, b, b - a) for a, b in rounds), strict=True)]
    report.print_table(["Create p50, ms: no rules", "50 rules", "Added, median of pairs"], [figures])


def measure_worst_cases():
    """Each request is under 2 MB. The size is searched, because the costliest request is one just within budget."""
    text = "".join(random.Random(0).choices("ab", k=2_000_000))
    cases = [
        ("args.a.all(x, args.a.all(y, x == y))", lambda size: [0] * (size // 2)),
        ("args.a.exists(x, x.id == 1)", lambda size: [{}] * (size // 3)),
        ("args.a.exists(x, x * 2 == 1)", lambda size: [0] * (size // 2)),
        ("args.a.exists(x, x.matches('b'))", lambda size: ["a"] * (size // 4)),
        ("args.a.map(x, [x, x]) == []", lambda size: [0] * (size // 2)),
        ("1 in args.a", lambda size: [""] * (size // 3)),
        ("args.a.all(x, size(args.a + args.a) < 0 || true) && false", lambda size: [0] * (size // 2)),
        ("args.a.contains('ababababababababac')", lambda size: text[:size]),
        ("args.a.matches('a[ab]{20}c')", lambda size: text[:size]),
        ("args.a.matches('a[ab]{200}c')", lambda size: text[:size]),
        ("args.a == 'a'", lambda size: "\u0100" * (size // 2)),
        ("has(args.a.b)", lambda size: {f"{index:x}\0": 0 for index in range(size // 16)}),
    ]

    def measure_cpu_ms(rule_set, value):
        envelope = Envelope.parse({"action": {"name": "a", "args": {"a": value}}})
        start = time.process_time()
        apply_rules(rule_set, envelope, RULE_CONTEXT)
        return (time.process_time() - start) * 1000

    rows = []
    for when, build_value in cases:
        values = [build_value(int(2_000_000 / 2**exponent)) for exponent in range(14)]
        rule_sets = [
            RuleSet.parse({"rules": [{"name": str(index), "when": when} for index in range(rule_count)]})
            for rule_count in (1, 200)
        ]
        gc.freeze()  # Otherwise a full collection of these test values is attributed to one call.
        rows.append([when, *(max(measure_cpu_ms(rule_set, value) for value in values) for rule_set in rule_sets)])
    report.print_table(["Worst CPU time, ms", "1 rule", "200 rules"], rows)


if __name__ == "__main__":
    measure_worst_cases()
    uvloop.run(main())
