"""`isCommand`, `runId` and `now` in conditions, and the starter rules that use them."""

import pytest

from sayso.domain import rules
from sayso.domain.conditions import RuleContext
from sayso.domain.rules import RuleSet
from sayso.domain.starter_rules import build_coding_agent_rules
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.times import from_iso

RULE_CONTEXT = RuleContext("run-1", 0)

IS_LS = 'args.command.isCommand("ls")'


def build_rule_set(*conditions, decide="accept"):
    rule_list = [
        {"name": str(index), "when": when, "then": {"decide": decide}} for index, when in enumerate(conditions)
    ]
    return RuleSet.parse({"version": 1, "rules": rule_list})


def build_envelope(args, action="Bash", **fields):
    return Envelope.parse({"action": {"name": action, "args": args}} | fields)


def get_outcome(rule_set, args, run_id="", now=0, **fields):
    result = rules.apply_rules(rule_set, build_envelope(args, **fields), RuleContext(run_id, now))
    return "failed" if result.routing.has_failed else result.verdict or "ask"


@pytest.mark.parametrize("condition", [IS_LS, '["pwd", "ls"].exists(prefix, args.command.isCommand(prefix))'])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ls -l", "accept"),
        *((command, "ask") for command in ("ls; rm a", "lsof", "", "ls " + "a" * 100_000)),
        *((command, "failed") for command in (["ls"], 1, None, {"ls": 1}, "ls\0")),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_is_command_matches_only_simple_command_in_string(condition, command, expected):
    assert get_outcome(build_rule_set(condition), {"command": command}) == expected


def test_reject_rule_blocks_non_string_command_and_names_its_type():
    routing = rules.apply_rules(
        build_rule_set(IS_LS, decide="reject"), build_envelope({"command": ["ls"]}), RULE_CONTEXT
    ).routing
    assert routing.blocked_by == "0"
    assert "args.command is a list, and isCommand is not defined for list. Send a value" in routing.review_reason


@pytest.mark.parametrize("prefix", ["", " ", "ls | wc", "ls *", "A=b ls", "time ls", "ls 'a"])
def test_invalid_prefix_cannot_be_saved_and_fails_if_computed(prefix):
    with pytest.raises(InvalidFieldError, match="must be one simple command"):
        rules.validate_draft(build_rule_set(f'args.command.isCommand("{prefix}")'))
    rule_set = build_rule_set("args.command.isCommand(args.prefix)")
    assert get_outcome(rule_set, {"command": "ls", "prefix": prefix}) == "failed"


@pytest.mark.parametrize(
    "condition",
    ["args.command.isCommand(1)", "args.command.isCommand()", 'isCommand("a", "b")', "now > 1", "runId > 1"],
)
def test_wrong_operand_type_cannot_be_saved(condition):
    with pytest.raises(InvalidFieldError, match=r"line 1, column \d+"):
        build_rule_set(condition)


def test_is_command_is_charged_to_budget():
    rule_set = build_rule_set('args.commands.all(command, command.isCommand("ls"))')
    assert get_outcome(rule_set, {"commands": ["ls a"] * 100}) == "accept"
    assert get_outcome(rule_set, {"commands": ["ls a"] * 1000}) == "failed"
    largest_rule_set = build_rule_set(*(f'args.command.isCommand("git c{index}")' for index in range(rules.MAX_RULES)))
    rules.validate_draft(largest_rule_set)
    assert get_outcome(largest_rule_set, {"command": "git c199 --short -n 5 src/main.py"}) == "accept"
    assert get_outcome(largest_rule_set, {"command": "cat <<A\n" + "text " * 600}) == "ask"


@pytest.mark.parametrize("time", ["10:00:00", "10:00:10", "10:00:00.5", "10:00:00.12", "10:00:00.001"])
def test_now_is_cel_timestamp(time):
    text = f"2030-01-31T{time}Z"
    condition = f'now == timestamp("{text}") && now.getHours("Europe/Berlin") == 11 && now + duration("1s") > now'
    assert get_outcome(build_rule_set(condition), {}, now=from_iso(text)) == "accept"


def test_accept_rule_never_relies_on_absent_run_id():
    rule_set = build_rule_set('runId != "a"')
    assert [get_outcome(rule_set, {}, run_id) for run_id in ("a", "b", "")] == ["ask", "accept", "failed"]


def test_starter_rules_accept_read_only_commands_of_each_shell_tool():
    rule_set = build_coding_agent_rules()
    rules.validate_draft(rule_set)
    assert get_outcome(rule_set, {"command": "ls -la src", "description": "List", "timeout": 5}) == "accept"
    assert get_outcome(rule_set, {"command": "pwd", "dir_path": "src"}, action="run_shell_command") == "accept"
    assert get_outcome(rule_set, {"command": "stat " + "src/main.py " * 100}, riskTier="low") == "accept"


def test_starter_rules_ask_for_everything_else():
    rule_set = build_coding_agent_rules()
    for command in ("git status", "git diff", "cat a", "wc --files0-from=a", "find .", "ls > a", "ls && rm a", "./ls"):
        assert get_outcome(rule_set, {"command": command}) == "ask", command
    for name in ("dangerouslyDisableSandbox", "additional_permissions", "sandbox_permissions", "env"):
        assert get_outcome(rule_set, {"command": "ls", name: True}) == "ask", name
    for risk_tier in ("high", "HIGH", "critical", "medium"):
        assert get_outcome(rule_set, {"command": "ls"}, riskTier=risk_tier) == "ask", risk_tier
    assert get_outcome(rule_set, {"command": "ls"}, action="mcp__host__run") == "ask"
    assert get_outcome(rule_set, {"file_path": "a"}, action="Write") == "ask"
