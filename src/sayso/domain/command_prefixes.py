"""Refuses the command prefixes that are known to let the remaining words choose any program or code.

This prevents mistakes and is not a sandbox: many other programs have an option that executes something.
"""

import re

from sayso.domain.shell_commands import parse_simple_command

# These execute or evaluate their arguments, after options that differ for each of them.
_LAUNCHERS = re.compile(
    r"sudo|doas|su|runuser|pkexec|env|xargs|parallel|exec|eval|command|builtin|source|\.|trap|alias|nohup|time|timeout"
    r"|nice|ionice|setsid|stdbuf|taskset|flock|chroot|nsenter|unshare|watch|strace|gdb|script|busybox|ssh|find|[gmn]?awk"
    r"|sed|tmux|screen|cmd|powershell|pwsh"
)
# These are limited by a script operand.
_INTERPRETERS = re.compile(r"(ba|da|z|k|c|tc|fi|a)?sh|python|pypy|node|nodejs|perl|ruby|php|lua|rscript|osascript")
# These are limited by the program that they download and run.
_PACKAGE_RUNNERS = re.compile(r"npx|pnpx|bunx|uvx")
# These are limited by a subcommand. Their global options can execute code, as in `git -c core.pager=…`.
_MULTI_TOOLS = re.compile(r"git|npm|pnpm|yarn|bun|deno|uv|pipx|poetry|conda|bundle|cargo|go")
# These take a container, image or pod between the run subcommand and the program.
_CONTAINER_TOOLS = re.compile(r"(docker|podman)(-compose)?|kubectl")
# These are limited by a further word, as in `git bisect good`. `git config` can set a program for git to run.
_SUBCOMMAND_GROUPS = ("bisect", "compose", "config", "container", "submodule", "tool")
_RUN_SUBCOMMANDS = ("run", "exec", "x", "dlx", "foreach")
_VERSION_SUFFIX = re.compile(r"(?<=[a-z])[\d.]{0,10}(\.exe)?$")


def get_prefix_refusal(prefix: str) -> str | None:
    """Return why a grant cannot have `prefix`, or None if it can."""
    if not (words := parse_simple_command(prefix)):
        return "must be one simple command of literal words"
    if _names_specific_program(words):
        return None
    return "would allow any program or code to run; name a specific program, script or subcommand"


def _names_specific_program(words: list[str]) -> bool:
    while _starts_with_operand(words):
        program, words = _VERSION_SUFFIX.sub("", words[0].rpartition("/")[2].lower()), words[1:]
        is_container_tool = _CONTAINER_TOOLS.fullmatch(program)
        if is_container_tool or _MULTI_TOOLS.fullmatch(program):
            if words and words[0] in _SUBCOMMAND_GROUPS:
                words = words[1:]
            if not words or words[0] not in _RUN_SUBCOMMANDS:
                return _starts_with_operand(words) and words[0] != "eval"
            words = _skip_container(words[1:]) if is_container_tool else words[1:]
        elif program == "python" and words[:1] == ["-m"]:
            words = words[1:]
        elif _INTERPRETERS.fullmatch(program):
            return _starts_with_operand(words)
        elif not _PACKAGE_RUNNERS.fullmatch(program):
            return not _LAUNCHERS.fullmatch(program)
    return False


def _starts_with_operand(words: list[str]) -> bool:
    return bool(words) and not words[0].startswith(("-", "+"))


def _skip_container(words: list[str]) -> list[str]:
    """Return the words after `NAME` or `NAME --`. An option before NAME makes them ambiguous, so return none."""
    if not _starts_with_operand(words):
        return []
    return words[2:] if words[1:2] == ["--"] else words[1:]
