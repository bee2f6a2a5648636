"""Parsing of `--arg` values, the personal token, and error reporting, for the commands that call a server."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from sayso.protocol.errors import SaysoError
from sayso.protocol.invisible import escape_line


def parse_arg_options(pairs: list[str] | None, *, string_fields: frozenset[str] = frozenset()) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. Values of the names in `string_fields` are never parsed as JSON."""
    return {
        name: raw_value if name in string_fields else _parse_value(raw_value)
        for name, raw_value in split_pairs(pairs, "--arg").items()
    }


def split_pairs(pairs: list[str] | None, option_name: str) -> dict[str, str]:
    raw_values = {}
    for pair in pairs or ():
        raw_name, separator, raw_value = pair.partition("=")
        name = raw_name.strip()
        if not (name and separator) or name in raw_values:
            raise typer.BadParameter(f"{pair!r} must be NAME=VALUE, with a unique NAME", param_hint=option_name)
        raw_values[name] = raw_value
    return raw_values


def _parse_value(raw_value: str) -> Any:
    """Parse JSON. Invalid JSON, and a number that does not round-trip (such as the version 1.10), stay strings."""
    try:
        value = json.loads(raw_value)
        serialized = json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return raw_value
    return raw_value if isinstance(value, int | float) and serialized != raw_value.strip() else value


def get_personal_token() -> str:
    token = os.environ.get("SAYSO_TOKEN", "").strip()
    if not (token.startswith("sayso_pt_") and token.isascii() and token.isprintable()):
        raise SaysoError("Set SAYSO_TOKEN to a personal token, from the Account page or `sayso user token`.")
    return token


@contextmanager
def exit_2_on_errors() -> Iterator[None]:
    """Print an error and exit with code 2, because code 1 means "not approved"."""
    try:
        yield
    except (SaysoError, ValueError) as error:
        typer.echo(f"sayso: {escape_line(error)}", err=True)
        raise typer.Exit(2) from None
