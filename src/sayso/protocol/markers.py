"""The marker that replaces a redacted secret, and how it is told apart from an agent's imitation of it.

A plain marker is for notifications, the API and stored previews, where an imitation is escaped. A tagged marker is for
pages, which also render text that no redactor has seen. Its tag is random and is removed before a page is sent.
"""

import re
import secrets
from collections.abc import Callable

from sayso.protocol.invisible import escape_run

_PREFIX = "⟦redacted"
_TAG = secrets.token_hex(8)
_PLAIN_MARKER = re.compile(rf"{_PREFIX} (\d{{1,9}}) characters?⟧")
_TAGGED_MARKER = re.compile(rf"⟦{_TAG}x(\d+)⟧")
# Matches either type of marker, and has no groups.
MARKER_PATTERN = rf"⟦(?:redacted \d{{1,9}} characters?|{_TAG}x\d+)⟧"
_MARKER = re.compile(MARKER_PATTERN)


def format_plain_marker(length: int) -> str:
    return f"{_PREFIX} {length} character{'' if length == 1 else 's'}⟧"


def format_tagged_marker(length: int) -> str:
    return f"⟦{_TAG}x{length}⟧"


def has_imitation(text: str) -> bool:
    return _PREFIX in text


def escape_imitations(text: str) -> str:
    return text.replace(_PREFIX, escape_run(_PREFIX[0]) + _PREFIX[1:])


def tag_markers(text: str) -> str:
    """Convert the plain markers of `text`, whose imitations must have been escaped, to tagged markers."""
    return _PLAIN_MARKER.sub(lambda match: format_tagged_marker(int(match[1])), text)


def truncate_between_markers(text: str, max_length: int) -> str:
    """Return the first `max_length` characters, and the rest of a marker that starts in them."""
    start = text.rfind(_PREFIX[0], 0, max_length)
    marker = (_PLAIN_MARKER.match(text, start) or _TAGGED_MARKER.match(text, start)) if start >= 0 else None
    return text[: max(max_length, marker.end() if marker else 0)]


def has_marker(text: str) -> bool:
    return "⟦" in text and _MARKER.search(text) is not None


def has_tagged_marker(text: str) -> bool:
    return _TAG in text


def replace_tagged_markers(text: str, format_marker: Callable[[int], str] = format_plain_marker) -> str:
    return _TAGGED_MARKER.sub(lambda match: format_marker(int(match[1])), text) if _TAG in text else text
