"""Edits one value of a JSON document as text, so that its comments, formatting and line endings are kept."""

import json
import re
from typing import Any, NamedTuple

type JsonPath = tuple[str | int, ...]

# An unterminated string or comment matches up to the end of the text, which keeps the scan linear.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")
_FIRST_INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)
_DECODER = json.JSONDecoder()


class _Span(NamedTuple):
    start: int  # Of the key, for an object's member.
    value_start: int
    end: int


def _blank_comments(text: str) -> str:
    """Replace comments with spaces, which keeps every offset and line number."""
    return _STRING_OR_COMMENT.sub(lambda match: match[0] if match[0][0] == '"' else re.sub(".", " ", match[0]), text)


def _build_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in members:
        if key in result:
            raise ValueError(f"The key {key!r} occurs twice in one object")
        result[key] = value
    return result


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def parse_json(text: str, *, allows_comments: bool) -> Any:
    source = _blank_comments(text) if allows_comments else text
    return json.loads(source, object_pairs_hook=_build_object, parse_constant=_reject_constant)


def _list_children(source: str, container: _Span) -> dict[str | int, _Span]:
    children: dict[str | int, _Span] = {}
    offset = container.value_start + 1
    while (start := _skip_separators(source, offset)) < container.end - 1:
        key, value_start = len(children), start
        if source[container.value_start] == "{":
            key, key_end = _DECODER.raw_decode(source, start)
            value_start = _skip_separators(source, key_end)
        offset = _DECODER.raw_decode(source, value_start)[1]
        children[key] = _Span(start, value_start, offset)
    return children


def _skip_separators(source: str, offset: int) -> int:
    match = _SEPARATORS.match(source, offset)
    return match.end() if match else offset


def _find_span(source: str, path: JsonPath) -> _Span:
    start = _skip_separators(source, 0)
    span = _Span(start, start, len(source.rstrip()))
    for key in path:
        span = _list_children(source, span)[key]
    return span


def _build_line_break(text: str, depth: int) -> str:
    return ("\r\n" if "\r\n" in text else "\n") + _get_indent(text) * depth


def _get_indent(text: str) -> str:
    return match[0] if (match := _FIRST_INDENT.search(text)) else "  "


def _format_value(text: str, value: Any, depth: int) -> str:
    return json.dumps(value, indent=_get_indent(text)).replace("\n", _build_line_break(text, depth))


def replace_value(text: str, path: JsonPath, value: Any) -> str:
    span = _find_span(_blank_comments(text), path)
    return text[: span.value_start] + _format_value(text, value, len(path)) + text[span.end :]


def append_value(text: str, container_path: JsonPath, value: Any, key: str | None = None) -> str:
    """Append `value` to an array or, with `key`, to an object."""
    source, depth = _blank_comments(text), len(container_path)
    container = _find_span(source, container_path)
    closing_offset = container.end - 1
    content_end = len(source[:closing_offset].rstrip())
    comments_end = len(text[:closing_offset].rstrip())
    return "".join(
        [
            text[:content_end],
            "," if content_end > container.value_start + 1 else "",
            text[content_end:comments_end],
            _build_line_break(text, depth + 1),
            "" if key is None else f"{json.dumps(key)}: ",
            _format_value(text, value, depth + 1),
            text[comments_end:closing_offset] or _build_line_break(text, depth),
            text[closing_offset:],
        ]
    )


def remove_value(text: str, path: JsonPath) -> str:
    source = _blank_comments(text)
    span = _find_span(source, path)
    previous_offset = len(source[: span.start].rstrip()) - 1
    next_offset = len(source) - len(source[span.end :].lstrip())
    before, after = text[: span.start], text[span.end :]
    if source[next_offset] == ",":
        after = text[span.end : next_offset] + text[next_offset + 1 :]
    elif source[previous_offset] == ",":
        before = text[:previous_offset] + text[previous_offset + 1 : span.start]
    if before.rstrip()[-1] + after.lstrip()[0] in ("{}", "[]") and len(before.rstrip()) == previous_offset + 1:
        return before.rstrip() + after.lstrip()
    # The line break before the value may end a `//` comment, so it is removed only if another one follows.
    return (before.rstrip() if after.startswith(("\r\n", "\n")) else before) + after
