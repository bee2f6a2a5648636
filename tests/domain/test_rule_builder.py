import random

import pytest

from sayso.domain import rule_builder
from sayso.domain.conditions import RuleContext, compile_condition
from sayso.domain.rule_builder import Comparison, Field
from sayso.domain.rule_warnings import RuleAnalysis
from sayso.domain.rules import Rule, RuleSet, apply_rules
from sayso.protocol.envelope import Envelope

FRAGMENTS = [
    '"',
    "'",
    "\\",
    "\n",
    "\r",
    "//",
    " ",
    "in",
    "a",
    "1",
    ".",
    "{field}",
    "é",
    "😀",
    "\u202e",
    "\U000e0041",
    "]",
]


def test_any_name_and_value_round_trips_and_matches_only_itself():
    generator = random.Random(17)
    for _ in range(100):
        outer, inner, value = ("".join(generator.choices(FRAGMENTS, k=generator.randint(1, 4))) for _ in range(3))
        operator = generator.choice(["is", "startsWith", "endsWith", "contains"])
        comparisons = [Comparison(Field(("args", outer, inner), "string"), operator, value)]
        source = rule_builder.format_condition(comparisons)
        assert rule_builder.parse_comparisons(source) == comparisons
        rule_set = RuleSet.parse({"rules": [{"name": "rule", "when": source, "then": {"decide": "accept"}}]})
        for actual, expected in ((value, "accept"), ("other", None)):
            envelope = Envelope.parse({"action": {"name": "act", "args": {outer: {inner: actual}}}})
            assert apply_rules(rule_set, envelope, RuleContext("run", 0)).verdict == expected


def test_every_operator_round_trips():
    for name, operator in rule_builder.OPERATORS.items():
        value = {"number": -1.5, "string": "git status", None: None}[operator.value_type]
        for field_type in operator.field_types:
            source = rule_builder.format_condition([Comparison(Field(("args", "x"), field_type), name, value)])
            assert rule_builder.format_condition(rule_builder.parse_comparisons(source)) == source


@pytest.mark.parametrize(
    "source",
    [
        "args.a < 1 || args.a > 2",
        "args.a < args.b",
        "'a' in args",
        "'a' in args.tags",
        "args.a < 1 // why",
        "args.a != true",
        "args.a < '5'",
    ],
)
def test_other_conditions_stay_cel(source):
    assert rule_builder.parse_comparisons(source) is None


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("args.amount > 1,000", "Write 1000 instead of 1,000"),
        ("args.amount > 12,5", "Write 12.5 instead of 12,5"),
        ("action = 'a and b = 1,000'", "Write == instead of ="),
        ("args.a in [100,200] AND !args.or", "Write && instead of AND"),
        ("args.a = 1 or args.b >= 2", "Write == instead of =, and || instead of or"),
        ("args.a == True", "Write true instead of True"),
    ],
)
def test_syntax_error_names_fix(source, expected):
    with pytest.raises(ValueError, match="line 1") as error:
        compile_condition(source)
    assert str(error.value).endswith(expected)


@pytest.mark.parametrize(
    ("earlier", "later", "is_shadowed"),
    [
        ("args.a > 100", "action == 'x' && args.a > 1000", True),
        ("args.a > 100", "args.a >= 100", False),
        ("args.a >= 100", "args.a > 100", True),
        ("args.a > 1000", "args.a > 100", False),
        ("args.a != 1", "args.a != 2", False),
        ("args.a < 5", "args.a > 1", False),
        ("true", "has(args.a)", True),
        ("action.startsWith('send') || has(args.b)", "action == 'send_refund'", True),
        ("args.a.all(x, x > 1)", "args.a.all(x, x < 1)", False),
    ],
)
def test_shadowed_rule_is_found_without_requests(earlier, later, is_shadowed):
    analysis = RuleAnalysis([Rule(name="earlier", when=earlier), Rule(name="later", when=later)])
    assert any("never applies" in warning for warning in analysis.iter_warnings(1, ["user"])) == is_shadowed


def test_thousands_separator_in_list_gets_warning():
    analysis = RuleAnalysis([Rule(name="rule", when="args.note != '2,000' && args.amount in [500, 1,000]")])
    assert list(analysis.iter_warnings(0, ["user"])) == [
        "In a list, 1,000 is several numbers. For one number, write 1000."
    ]


@pytest.mark.parametrize(
    ("then", "has_warning"),
    [({"decide": "reject"}, True), ({"quorum": 2}, True), ({"decide": "accept"}, False), ({}, False)],
)
def test_restriction_by_is_command_gets_warning(then, has_warning):
    analysis = RuleAnalysis([Rule.parse({"name": "rule", "when": "args.command.isCommand('rm')", "then": then})])
    assert any("bypasses" in warning for warning in analysis.iter_warnings(0, ["a", "b"])) == has_warning


@pytest.mark.parametrize(
    ("tags", "verdict", "has_failed"),
    [(["urgent"], "accept", False), (["other"], None, False), ({"urgent": False}, None, True), ("urgent", None, True)],
)
def test_includes_matches_only_elements_of_a_list(tags, verdict, has_failed):
    source = rule_builder.format_condition([Comparison(Field(("args", "tags"), "list"), "includes", "urgent")])
    rule_set = RuleSet.parse({"rules": [{"name": "rule", "when": source, "then": {"decide": "accept"}}]})
    envelope = Envelope.parse({"action": {"name": "act", "args": {"tags": tags}}})
    result = apply_rules(rule_set, envelope, RuleContext("run", 0))
    assert (result.verdict, result.routing.has_failed) == (verdict, has_failed)
