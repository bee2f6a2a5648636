import re

import pytest

from sayso.domain import conditions
from sayso.domain.cel.values import EvaluationError
from sayso.domain.conditions import RuleContext
from sayso.protocol.envelope import Envelope

RULE_CONTEXT = RuleContext("run-1", 0)

SECRET = "tok_31337"


def evaluate_source(source, args):
    program, envelope = conditions.compile_condition(source), Envelope.parse({"action": {"name": "pay", "args": args}})
    return conditions.evaluate_condition(
        program, conditions.create_evaluation(envelope, [program], RULE_CONTEXT), is_accept_rule=True
    )


def get_failure_message(source, args):
    with pytest.raises(EvaluationError) as failure:
        evaluate_source(source, args)
    return str(failure.value)


def test_decimal_message_names_arg_type_and_fix():
    assert get_failure_message("args.amount < 50", {"amount": "5.00"}) == (
        "args.amount is a string, and the operator < is not defined for string and int. "
        "In the condition, use double(args.amount) instead of args.amount"
    )


@pytest.mark.parametrize(
    ("source", "value", "expected_fix"),
    [
        *((f"args.x {symbol} 50", "5.00", "double(args.x)") for symbol in ("<", "<=", "!=")),
        *((f"50 {symbol} args.x", "5.00", "double(args.x)") for symbol in (">", ">=")),
        *((f"args.x {symbol} 2 < 50", "5.50", "double(args.x)") for symbol in "+-*/"),
        ("args.x * 2 == 11", 5.5, "double(args.x)"),
        ("args.x == 5", "5.00", "double(args.x)"),
        ("args.x in [5, 10]", "5.00", "double(args.x)"),
        ("args.x in {5: 'five'}", "5.00", "double(args.x)"),
        ("5 in args.x", ["4", "5.00"], "args.x.map(element, double(element))"),
        ("args.x == [4, 5]", ["4", "5.00"], "args.x.map(element, double(element))"),
        ("-args.x < 0", "5.00", "double(args.x)"),
        ("args.x % 2 == 1", "5", "int(args.x)"),
        ("['a', 'b'][args.x] == 'b'", "1", "int(args.x)"),
        ("args.x == 9007199254740993", "9007199254740993", "int(args.x)"),
        ('args.x < "100"', 50, 'double("100")'),
        ("args.x == '1234'", 1234, "string(args.x)"),
        ("'id-' + args.x == 'id-7'", 7, "string(args.x)"),
        ("args.x in ['7']", 7, "string(args.x)"),
        *((f"args.x.{method}('1')", 101, "string(args.x)") for method in ("contains", "startsWith", "endsWith")),
        ("args.x.matches('^1')", 101, "string(args.x)"),
        ("size(args.x) == 3", 101, "string(args.x)"),
        *((source, "true", "bool(args.x)") for source in ("args.x", "args.x && true", "args.x ? true : false")),
        ("!args.x", "false", "bool(args.x)"),
        ("args.x == true", "true", "bool(args.x)"),
        ("args.x < timestamp('2027-01-01T00:00:00Z')", "2026-03-01T10:00:00Z", "timestamp(args.x)"),
        ("args.x.getHours() == 10", "2026-03-01T10:00:00Z", "timestamp(args.x)"),
        ("args.x < duration('1h')", "90s", "duration(args.x)"),
        ('args.x[0]["unit price"] < 50', [{"unit price": "5.00"}], 'double(args.x[0]["unit price"])'),
        ("args.x.all(row, row.amount < 50)", [{"amount": 1}, {"amount": "5.00"}], "double(row.amount)"),
    ],
)
def test_suggested_fix_compiles_and_makes_condition_true(source, value, expected_fix):
    message = get_failure_message(source, {"x": value})
    assert (message.startswith("args.x"), f"use {expected_fix} instead of" in message) == (True, True), message
    for replacement, original in re.findall(
        r"(?:use|, and) (.+?) instead of (.+?)(?=, and |$)", message.split(". In")[1]
    ):
        source = source.replace(original, replacement)
    assert evaluate_source(source, {"x": value}) is True, source


@pytest.mark.parametrize(
    ("source", "value", "expected_start", "expected_end"),
    [
        ("args.x < 50", SECRET, "args.x is a string", "Send args.x as a number"),
        ("args.x < 50", "NaN", "args.x is a string", "Send args.x as a number"),
        ("args.x < 50", [SECRET], "args.x is a list", "Send args.x as a number"),
        ("args.x < 50", None, "args.x is null", "test args.x != null first"),
        ("args.x + args.x < 50", "31337", "args.x + args.x is a string", "each of its operands with double(…)"),
        ("args.x.contains('a')", [SECRET], "args.x is a list", 'use "a" in args.x'),
        ("args.x % 2 == 1", 31337.5, "args.x is a double", "or change the condition"),
        ("args.x.id == 1", SECRET, "args.x is a string", "or change the condition"),
        ("has(args.x.id)", SECRET, "args.x is a string", "or change the condition"),
        ("args.x.all(row, row > 1)", SECRET, "args.x is a string", "or change the condition"),
        ("args.x.all(row, row > 1)", {SECRET: 1}, "args.x is a map", "== map first"),
        ("args.x.all(a, a.b.all(c, c > 1))", [{"b": [SECRET]}], "args.x[…].b[…] is a string", "as a number"),
        ("args.x.map(a, a * 2) == [2]", [SECRET], "args.x[…] is a string", "or change the condition"),
        ("double(args.x) < 50", SECRET, "args.x is a string", "double has no result for its value"),
        ("1 / args.x < 50", 0, "args.x is an int", "has no result for these values"),
        ("{'a': 1}[args.x] == 1", SECRET, '{"a": 1}[args.x]', "is missing"),
        ("args.x.id == 1", {}, "args.x.id", "is missing"),
    ],
)
def test_message_without_conversion_names_arg_but_not_value(source, value, expected_start, expected_end):
    message = get_failure_message(source, {"x": value})
    assert (message.startswith(expected_start), message.endswith(expected_end)) == (True, True), message
    assert "31337" not in message


@pytest.mark.parametrize(
    "source",
    ["double(args.x) < 'a'", "double(args.x) < 50 && action == 1", "double(args.x) < 50 && unknown", "1 * 2.0 > 1"],
)
def test_checker_still_refuses_other_type_errors(source):
    with pytest.raises(ValueError, match=r"line 1, column \d+"):
        conditions.compile_condition(source)


@pytest.mark.parametrize(("amount", "limit"), [("100.00", "50.00"), ("-1", "-2"), ("1E+3", "5"), ("5.0", "5.00")])
def test_decimal_strings_are_not_ordered_as_text(amount, limit):
    assert "double()" in get_failure_message("args.amount < args.limit", {"amount": amount, "limit": limit})


def test_strings_whose_text_order_is_right_are_compared():
    assert evaluate_source('args.month < "202702" && args.name < "b"', {"month": "202701", "name": "a"}) is True
