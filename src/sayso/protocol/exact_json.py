"""JSON parsing that preserves values exactly: key order, large integers, NUL and all Unicode text."""

import codecs
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.json_types import JsonObject as JsonObject

MAX_NESTING = 64
MAX_JSON_VALUES = 200_000
MAX_OBJECT_KEYS = 20_000  # Hashing sorts the keys in one call that holds the GIL.
MAX_DIGITS = 1000  # Converting an integer to or from text takes quadratic time.
_TOO_MANY_DIGITS = f"must have at most {MAX_DIGITS:,} digits"
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_FLOAT_DIGITS = 17
# From 2**53, a float cannot hold every whole number. From 1e21, 17 digits are an approximation in every notation.
_MIN_SPARSE_FLOAT, _MAX_SPARSE_FLOAT = 2.0**53, 1e21

PARSE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

dumps = msgspec.json.encode
loads = msgspec.json.decode


def try_decode[Shape](raw: bytes, shape: type[Shape]) -> Shape | None:
    try:
        return loads(raw, type=shape)
    except PARSE_ERRORS:
        return None


def _parse_float(text: str) -> float:
    """Reject a number that would be rounded. Up to 17 digits, a fraction differs only in how it was formatted."""
    value = float(text)
    if not math.isfinite(value):
        raise ValueError("must be a finite number")
    if value and len(text) <= _MAX_FLOAT_DIGITS:
        return value
    _check_digit_count(text)
    digit_count = len(text.lower().partition("e")[0].replace(".", "").strip("-0"))
    must_round_trip = digit_count > _MAX_FLOAT_DIGITS or _MIN_SPARSE_FLOAT <= abs(value) < _MAX_SPARSE_FLOAT
    if (digit_count and not value) or (must_round_trip and not _is_formatted_float(text, value, digit_count)):
        raise ValueError("has more digits than a 64-bit float keeps; round it, or send it as text")
    return value


def _is_formatted_float(text: str, value: float, digit_count: int) -> bool:
    """Whether `text` is `value` rounded to `digit_count` digits, or its shortest form."""
    return Decimal(text) in (Decimal(f"{value:.{digit_count - 1}e}"), Decimal(repr(value)))


def _parse_integer(text: str) -> int:
    _check_digit_count(text)
    return int(text)


def _check_digit_count(text: str) -> None:
    if len(text.removeprefix("-")) > MAX_DIGITS:
        raise ValueError(_TOO_MANY_DIGITS)


_decode_exactly = msgspec.json.Decoder(float_hook=_parse_float).decode


def parse_object(raw: bytes) -> JsonObject:
    """Parse an untrusted JSON object. Raise InvalidFieldError, with the path of the invalid field if it is known."""
    raw = raw.removeprefix(codecs.BOM_UTF8)
    if len(raw) > MAX_DIGITS:
        check_size_limits(raw)
    try:
        value = _decode_exactly(raw)
    except RecursionError:
        raise _build_nesting_error("body") from None
    except UnicodeDecodeError:
        raise InvalidFieldError("body", "is not UTF-8 text", code="invalid_json") from None
    except msgspec.DecodeError as error:
        reason = f"is not valid JSON ({error})" if raw.strip() else "is empty, but must be a JSON object"
        raise _build_parse_error(raw, reason) from None
    if not isinstance(value, dict):
        raise InvalidFieldError("body", "must be a JSON object", code="invalid_json")
    if raw.count(b"{") + raw.count(b"[") > MAX_NESTING or raw.count(b":") > MAX_OBJECT_KEYS:
        _check_key_count("body", [value])
        for key, member in value.items():
            _check_structure(key, member)
    return value


def check_size_limits(raw: bytes) -> None:
    """Check the limits on `raw`, before any value is allocated. Strip strings only if a first scan exceeds a limit."""
    if _count_values(raw) <= MAX_JSON_VALUES and not _has_long_number(raw):
        return
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    max_quote_count = 4 * MAX_JSON_VALUES  # A value and its key have at most two each.
    structure = b"s".join(unescaped.split(b'"', max_quote_count)[::2]).translate(None, b" \t\r\n")
    if _count_values(structure) - structure.count(b"[]") - structure.count(b"{}") > MAX_JSON_VALUES:
        raise InvalidFieldError("body", f"must have at most {MAX_JSON_VALUES:,} JSON values", code="limit_exceeded")
    if _has_long_number(structure):
        raise _build_parse_error(raw, f"has a number that {_TOO_MANY_DIGITS}")


def _count_values(raw: bytes) -> int:
    """Return an upper bound: every value but the root follows a comma or is the first in its array or object."""
    return 1 + raw.count(b",") + raw.count(b"[") + raw.count(b"{")


def _has_long_number(raw: bytes) -> bool:
    return b"0" * (MAX_DIGITS + 1) in raw.translate(_DIGITS_TO_ZERO)


def _build_nesting_error(field: str) -> InvalidFieldError:
    return InvalidFieldError(field, f"is nested more than {MAX_NESTING} levels deep", code="limit_exceeded")


def _check_structure(field: str, value: object) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING - 1):
        if not level:
            return
        _check_key_count(field, level)
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise _build_nesting_error(field)


def _check_key_count(field: str, containers: list[Any]) -> None:
    if any(len(container) > MAX_OBJECT_KEYS and isinstance(container, dict) for container in containers):
        raise InvalidFieldError(field, f"has an object with more than {MAX_OBJECT_KEYS:,} keys", code="limit_exceeded")


def _build_parse_error(raw: bytes, default_reason: str) -> InvalidFieldError:
    """The strict parser reports only a byte offset, so parse `raw` again leniently to find the field's path."""
    parse_int, parse_float = _capture_value_error(_parse_integer), _capture_value_error(_parse_float)
    result = None
    with suppress(ValueError, RecursionError):
        value = json.loads(raw.decode(), parse_int=parse_int, parse_float=parse_float, parse_constant=parse_float)
        result = _find_invalid_value(value) if isinstance(value, dict | list) else None
    path, reason = result or ([], default_reason)
    field = ".".join(str(key)[:200] for key in path)
    return InvalidFieldError(_SURROGATE.sub("?", field) or "body", reason, code="invalid_json")


def _capture_value_error(parse: Callable[[str], object]) -> Callable[[str], object]:
    def parse_or_return_error(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            return error

    return parse_or_return_error


def _find_invalid_value(container: Any) -> tuple[list[object], str] | None:
    """Return the path and reason of the first captured ValueError or lone surrogate in `container`."""
    for key, child in container.items() if type(container) is dict else enumerate(container):
        child_type = type(child)
        if (type(key) is str and not key.isascii() and _SURROGATE.search(key)) or (
            child_type is str and not child.isascii() and _SURROGATE.search(child)
        ):
            return [key], "holds a lone surrogate, which is not Unicode text"
        if child_type is ValueError:
            return [key], str(child)
        if (child_type is dict or child_type is list) and child and (result := _find_invalid_value(child)):
            return [key, *result[0]], result[1]
    return None
