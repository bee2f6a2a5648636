import pytest
from cel_expr_python import cel

from sayso.domain import conditions
from sayso.domain.cel.values import EvaluationError
from sayso.domain.conditions import RuleContext
from sayso.protocol.envelope import Envelope

RULE_CONTEXT = RuleContext("run-1", 0)

FAILED = "failed"


def evaluate_source(source, args):
    program, envelope = conditions.compile_condition(source), Envelope.parse({"action": {"name": "wire", "args": args}})
    try:
        evaluation = conditions.create_evaluation(envelope, [program], RULE_CONTEXT)
        return conditions.evaluate_condition(program, evaluation, is_accept_rule=False)
    except EvaluationError:
        return FAILED


@pytest.mark.parametrize("invalid_value", ["1000", None, True, [1000], {"n": 1000}, 2**70])
@pytest.mark.parametrize(
    "source",
    [
        "(args.account) != 1000",
        "((1000)) != args.account",
        "!(args['acc' + 'ount'] == 1000)",
        "args.account != args.blocked",
        "args.account != 999 + 1",
        "args.account != 1e3 // comment",
        "args.account != 0x3e8u",
        "dyn(args.account) != 1000",
        "!(args.account in [1, 1000])",
        "!(args.account in [args.blocked])",
        "!(1000 in [args.account])",
        "!(args.account in {1000: true})",
        "[args.account] != [1000]",
        "{'key': args.account} != {'key': 1000}",
        "[args.account].all(value, value != 1000)",
        "![1000].exists(value, args.account == value)",
        "[args.account].filter(value, value == 1000).size() == 0",
        "(true ? args.account : 0) != 1000",
        "args.account == 1000 ? false : true",
    ],
)
def test_equality_with_wrong_type_fails_in_every_syntactic_form(source, invalid_value):
    results = [evaluate_source(source, {"account": value, "blocked": 1000}) for value in (7, 1000, invalid_value)]
    assert results == [True, False, FAILED]


@pytest.mark.parametrize(
    ("source", "args", "expected"),
    [
        ("args.memo != null", {"memo": "text"}, True),
        ("args.memo in [null, 'text']", {"memo": None}, True),
        ("args.memo != 'text'", {"memo": "text\0"}, FAILED),
        ("args.memo.endsWith('.txt')", {"memo": "a.sh\0.txt"}, FAILED),
        ("args.memo.matches('^a$')", {"memo": "a\0b"}, FAILED),
        ("int(args.memo) == 1", {"memo": "1\0"}, FAILED),
        ("args.memo + 'x' == 'x'", {"memo": "\0"}, FAILED),
        ("args.memo.contains('\\u0000')", {"memo": "text"}, False),
        (r"args.memo == '\\u0000'", {"memo": r"\u0000"}, True),
        ("args.amount == 1", {"amount": 1, "memo": "\0", "key\0": 1}, True),
        ("args.user.id == 1", {"user": {"id": 1, "name": "\0", "serial": 2**70}}, True),
        ("has(args.force)", {"force\0": True}, FAILED),
        ("'force' in args", {"force\0x": True}, FAILED),
        ("args.all(key, key != 'force')", {"force\0": True}, FAILED),
        ("args.user == {'id': 1}", {"user": {"id\0": 1}}, FAILED),
        ("1 in args.user", {"user": {"1": 1}}, FAILED),
        ("args.memo == 'text' && action == 'other'", {"memo": "\0"}, False),
        ("double(args.amount) > 1000.0", {"amount": "NaN"}, FAILED),
        (r"args.name.matches(r'^\pL+$')", {"name": "é" * 5000}, True),
        (r"args.name.matches(r'^\x{8a9e}$')", {"name": "語"}, True),
        ("args.flag", {"flag": "false"}, FAILED),
    ],
)
def test_invalid_value_fails_only_a_condition_that_reads_it(source, args, expected):
    assert evaluate_source(source, args) == expected


LARGE_ARGS = {"rows": [0] * 4000, "ids": [0] * 400_000, "text": "ab" * 500_000, "tags": ["a"]}


@pytest.mark.parametrize(
    "source",
    [
        "args.rows.all(x, args.rows.all(y, x == y))",
        "args.rows.exists(x, 1 in args.rows)",
        "args.rows.all(x, args.rows == args.rows)",
        "args.rows.all(x, size(args.ids + args.ids) > 0)",
        "args.rows.all(x, size(args.text + args.text) > 0)",
        "args.rows.exists(x, args.text.contains('c'))",
        "args.rows.all(x, size(bytes(args.text)) > 0)",
        "args.text.matches('(a|b)*a(a|b){200}c')",
        "1 in args.ids",
    ],
)
def test_exhausted_budget_fails_only_its_own_term(source):
    assert evaluate_source(source, LARGE_ARGS) == FAILED
    assert evaluate_source(f"action == 'other' && {source}", LARGE_ARGS) is False
    assert evaluate_source(f"{source} && args.tags.exists(tag, tag == 'b')", LARGE_ARGS) is False
    assert evaluate_source(f"{source} || 'a' in args.tags", LARGE_ARGS) is True


@pytest.mark.parametrize(
    "source", ["size(args.ids) == 400000", "args.ids[7] == 0", "args.text.startsWith('ab')", "args.rows.all(x, x == 0)"]
)
def test_cheap_read_of_large_value_succeeds(source):
    assert evaluate_source(source, LARGE_ARGS) is True


OPERANDS = [
    *("0", "-3", "2.5", "7u", "true", "'ab'", "'12'", "b'ab'", "[1, 2]", "{'a': 1}", "null", "9223372036854775807"),
    *("args.int", "args.double", "args.text", "args.list", "args.map", "args.uint"),
    *("timestamp('2026-03-01T10:00:00.000000001Z')", "duration('90m')"),
]
REFERENCE_ARGS = {"int": 1, "double": 2.0, "text": "né", "list": [3, 1], "map": {"a": 2}, "uint": 2**63}
UNARY_TEMPLATES = [
    *("-{}", "!{}", "size({})", "{}.size()", "int({})", "uint({})", "double({})", "string({})", "bytes({})"),
    *("bool({})", "timestamp({})", "duration({})", "{}.getHours()", "{}.getDate('Pacific/Apia')", "has({}.a)", "{}.a"),
    *("type({}) == int", "type({}) == map", "type({}) == null_type", "type({}) == google.protobuf.Timestamp"),
    *("{}.matches('^n.$')", "{}.map(x, x + x)", "{}.map(x, x > 1, x * 2)", "{}.filter(x, x > 1)"),
    *("{}.exists_one(x, x > 1)", "{}.all(x, [5].exists(x, x > 4) && x < 3)", "{}.exists(x, 1 / (x - 3) == 0)"),
]
BINARY_TEMPLATES = [
    *(f"{{}} {symbol} {{}}" for symbol in ("+", "-", "*", "%", "<", ">=", "&&", "||")),
    *("{}.contains({})", "{}.startsWith({})", "{}.endsWith({})"),
]


@pytest.mark.parametrize("template", UNARY_TEMPLATES + BINARY_TEMPLATES)
def test_result_equals_reference_implementation(template):
    environment = cel.NewEnv(variables={"args": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)})
    operand_lists = [[operand] for operand in OPERANDS]
    if template in BINARY_TEMPLATES:
        operand_lists = [[left, right] for left in OPERANDS for right in OPERANDS]
    for operands in operand_lists:
        source = template.format(*(f"dyn({operand})" for operand in operands))
        result = environment.compile(source).eval(data={"args": REFERENCE_ARGS})
        type_name = result.type().name()
        is_macro_on_request_map = source.startswith("dyn(args.map).") and "(x, " in source
        if type_name == "ERROR" or is_macro_on_request_map:
            assert evaluate_source(f"size([{source}]) == 1", REFERENCE_ARGS) == FAILED, source
        elif type_name.startswith("LIST"):
            assert evaluate_source(f"{source} == {result.plain_value()}", REFERENCE_ARGS) is True, source
        else:
            text = environment.compile(f"string({source})").eval(data={"args": REFERENCE_ARGS}).value()
            assert evaluate_source(f"string({source}) == {text!r}", REFERENCE_ARGS) is True, source
