"""Reads the JSON object of `--args-file`, with the server's limits."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import typer

from sayso.protocol.envelope import MAX_BODY_BYTES
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, parse_object


def read_args_file(path: str) -> JsonObject:
    """Read standard input if `path` is `-`. Raise BadParameter unless every value is kept exactly."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            return _parse_args(file.read(MAX_BODY_BYTES + 1))
    except OSError as error:
        reason = str(error.strerror)
    except UnicodeError:
        reason = "is not UTF-8 text"
    except InvalidFieldError as error:
        reason = error.reason if error.field == "body" else f"{error.field} {error.reason}"
    except ValueError as error:
        reason = str(error)
    raise typer.BadParameter(f"{'standard input' if path == '-' else path}: {reason}", param_hint="--args-file")


def _parse_args(content: bytes) -> JsonObject:
    if len(content) > MAX_BODY_BYTES:
        raise ValueError(f"must have at most {MAX_BODY_BYTES:,} bytes")
    text = content.decode(json.detect_encoding(content))  # Windows PowerShell redirects output as UTF-16.
    try:
        # Only this parser reports duplicate keys and the line of a syntax error. `parse_object` checks the numbers.
        json.loads(text if text.strip() else "{}", object_pairs_hook=_check_unique_keys, parse_int=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        pass  # `parse_object` reports the nesting limit.
    return parse_object(text.encode())


def _check_unique_keys(pairs: list[tuple[str, Any]]) -> None:
    keys = set()
    for key, _ in pairs:
        if key in keys:
            raise ValueError(f"has the key {key[:200]!r} twice in one object")
        keys.add(key)
