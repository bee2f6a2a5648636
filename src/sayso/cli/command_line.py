"""The command of `sayso ask … -- COMMAND`: the arg that the reviewer sees, and the placeholders for the other args."""

import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

COMMAND_ARG = "command"
# Only a whole word, or the value of NAME=VALUE. Inside a longer text, such as a script, a value could become code.
_PLACEHOLDER_WORD = re.compile(r"(?P<prefix>[\w.-]+=)?\{args(?:\.(?P<path>[^{}]+))?\}")
_PLACEHOLDER = re.compile(r"\{args(?:\.[^{}]*)?\}")


def build_argv(args: dict[str, Any], editable_paths: Iterable[str]) -> list[str]:
    """Split the command in `args`, and replace its placeholders.

    Raise ValueError if it is invalid, or has no placeholder that contains one of `editable_paths`.
    """
    argv, passed_paths = [], [COMMAND_ARG]
    for word in shlex.split(args[COMMAND_ARG]):
        if match := _PLACEHOLDER_WORD.fullmatch(word):
            value = _get_value(args, match["path"])
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            argv.append((match["prefix"] or "") + text)
            passed_paths.append(match["path"])
        elif match := _PLACEHOLDER.search(word):
            raise ValueError(
                f"{match[0]} must be a whole argument of the command, or follow NAME=. "
                f"To use it in a script, pass it as a parameter: sh -c 'echo \"$1\"' sh {match[0]}"
            )
        else:
            argv.append(word)
    if not (argv and argv[0]):
        raise ValueError("The command is empty.")
    if any("\0" in word for word in argv):
        raise ValueError("An argument of the command contains a NUL character.")
    for path in editable_paths:
        if not any(passed is None or f"{path}.".startswith(f"{passed}.") for passed in passed_paths):
            raise ValueError(
                f"The command would ignore an edit of {path}. "
                f"Add {{args.{path if path in args else path.partition('.')[0]}}} or {{args}} to its arguments."
            )
    return argv


def _get_value(args: dict[str, Any], path: str | None) -> Any:
    value: Any = {name: value for name, value in args.items() if name != COMMAND_ARG}
    for name in () if path is None else [path] if path in value else path.split("."):
        if not isinstance(value, dict) or name not in value:
            raise ValueError(f"The placeholder {{args.{path}}} names no arg.")
        value = value[name]
    return value
