"""The first rules of a project for coding agents. docs/how-to/rules.md gives the reasons for what is left out."""

import json

from sayso.domain.rules import RuleSet

_SHELL_TOOLS = ("Bash", "run_shell_command")
# Any other arg, such as `dangerouslyDisableSandbox` or `additional_permissions`, may widen what the command can reach.
_HARMLESS_ARGS = ("command", "description", "timeout", "run_in_background", "is_background", "delay_ms", "dir_path")
# `isCommand` allows any options, so no GNU or BSD option of these may write, run a program or print a file's content.
_READ_ONLY_PROGRAMS = ("ls", "pwd", "stat", "realpath", "which", "df", "uname", "whoami")


def build_coding_agent_rules() -> RuleSet:
    command_tests = " || ".join(f'args.command.isCommand("{program}")' for program in _READ_ONLY_PROGRAMS)
    accept_condition = (
        f"action in {json.dumps(_SHELL_TOOLS)}\n"
        f"&& args.all(name, name in {json.dumps(_HARMLESS_ARGS)})\n"
        f"&& ({command_tests})"
    )
    rules = [
        # A separate rule, because an accept rule that tests riskTier fails on a request without one.
        {"name": "Ask above low risk", "when": '!(riskTier in ["", "low"])'},
        {"name": "Read-only commands", "when": accept_condition, "then": {"decide": "accept"}},
    ]
    return RuleSet.parse({"version": 1, "rules": rules})
