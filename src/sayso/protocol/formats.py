"""The `format` of an editable string: parses typed text, and returns its ISO 8601 or RFC 9562 form."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Literal
from uuid import UUID

from sayso.protocol.errors import InvalidFieldError

type Format = Literal["date", "date-time", "time", "uuid"]

# Stricter than `fromisoformat`, which truncates a seventh fractional digit and reads a bare date as midnight.
_DATE = r"(?P<date>\d{4}-\d\d-\d\d)"
_TIME = (
    r"(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?P<second>:[0-5]\d(?:\.\d{1,6})?)?"
    r" ?(?P<offset>Z|(?P<offset_hour>[+-](?:[01]\d|2[0-3]))(?::?(?P<offset_minute>[0-5]\d))?)?"
)
_PATTERNS: dict[Format, re.Pattern[str]] = {
    "date": re.compile(_DATE, re.ASCII),
    "date-time": re.compile(f"{_DATE}[T ]{_TIME}", re.ASCII),
    "time": re.compile(_TIME, re.ASCII),
    "uuid": re.compile(r"[\dA-F]{8}(-?)(?:[\dA-F]{4}\1){3}[\dA-F]{12}", re.ASCII),
}
_DESCRIPTIONS: dict[Format, str] = {
    "date": "a date, such as 2030-01-31",
    "date-time": "a date and time{}, such as 2030-01-31T17:00:00{}",
    "time": "a time{}, such as 17:00:00{}",
    "uuid": "a UUID, such as 123e4567-e89b-42d3-a456-426614174000",
}
_OFFSET_DESCRIPTIONS = {True: (" with a UTC offset", "+01:00"), False: (" without a UTC offset", ""), None: ("", "")}
_ENDS_WITH_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:Z|[+-]\d\d(?::?\d\d){0,2})\s*\Z", re.IGNORECASE)


def get_offset_requirement(text_format: Format, proposed_values: Iterable[object]) -> bool | None:
    """Return whether an edited value must have a UTC offset, or None if `proposed_values` do not determine it."""
    if text_format not in ("date-time", "time"):
        return None
    offset_flags = {
        bool(_ENDS_WITH_OFFSET.search(value)) for value in proposed_values if isinstance(value, str) and ":" in value
    }
    return offset_flags.pop() if len(offset_flags) == 1 else None


def describe_format(text_format: Format, requires_offset: bool | None) -> str:
    return _DESCRIPTIONS[text_format].format(*_OFFSET_DESCRIPTIONS[requires_offset])


def normalize_formatted_text(text: str, text_format: Format, requires_offset: bool | None, field: str) -> str:
    """Return `text` in its standard form. Raise InvalidFieldError if it is not of `text_format`.

    Adding or dropping the UTC offset would change what the value means to the tool, so `requires_offset` forbids it.
    """
    match = _PATTERNS[text_format].fullmatch(text.strip().upper())
    parts = match.groupdict() if match else {}
    if not match or requires_offset not in (None, bool(parts.get("offset"))):
        raise InvalidFieldError(field, f"must be {describe_format(text_format, requires_offset)}")
    if text_format == "uuid":
        return str(UUID(match[0]))
    if "date" in parts:
        try:
            date.fromisoformat(parts["date"])
        except ValueError:
            raise InvalidFieldError(field, "must be a date that exists") from None
    if text_format == "date":
        return match[0]
    offset = f"{parts['offset_hour']}:{parts['offset_minute'] or '00'}" if parts["offset_hour"] else parts["offset"]
    time_text = f"{parts['hour']:0>2}:{parts['minute']}{parts['second'] or ':00'}{offset or ''}"
    return time_text if text_format == "time" else f"{parts['date']}T{time_text}"
