"""Jinja filters that render untrusted text and JSON values as escaped HTML, with invisible characters marked.

Markup costs tens of bytes for each value and each invisible character. Input for which that would exceed a few times
its own size is rendered as JSON, which is complete too.
"""

import re
import unicodedata
from collections.abc import Callable, Container
from html import escape
from typing import Any

import msgspec
from markupsafe import Markup

from sayso.protocol.exact_json import dumps
from sayso.protocol.invisible import (
    describe_run,
    escape_json,
    escape_run,
    format_json,
    has_invisible_characters,
    replace_invisible_characters,
)
from sayso.protocol.markers import (
    format_plain_marker,
    has_tagged_marker,
    replace_tagged_markers,
    truncate_between_markers,
)
from sayso.protocol.times import format_utc_time, from_iso, to_iso

PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

# A text may have _BASE_MARKER_COUNT markers, and one more for each _CHARACTERS_PER_MARKER characters.
_BASE_MARKER_COUNT = 20
_CHARACTERS_PER_MARKER = 40
MAX_TREE_NODES = 20_000
_MAX_ROWS = 500
_NUMBER_TYPES = (int, float)
_MAX_REPEATED_JSON_BYTES = 50_000
# Strings that are rendered in quotes, because they would otherwise look like another string or another JSON type.
_AMBIGUOUS_KEY_PATTERN = re.compile(r'|[\s"].*|.*+(?<=\s)', re.DOTALL)
_AMBIGUOUS_STRING_PATTERN = re.compile(r'|true|false|null|\[\]|\{\}|-?[\d.]+(e[+-]?\d+)?|[\s"].*|.*+(?<=\s)', re.DOTALL)
# The JSON escapes of the control characters, except tab and LF.
_ESCAPED_CONTROL_PATTERN = re.compile(rb"\\[bfru]")
_VISIBLE_ASCII = bytes(range(ord("!"), ord("~") + 1))
_WEB_URL_PATTERN = re.compile(r"https?://[^\s/\\]", re.IGNORECASE)


class _LimitExceededError(Exception):
    pass


def _render_marker(run: str) -> str:
    name = unicodedata.name(run[0], "invisible character").capitalize()
    return f'<mark class="unseen" title="{name}">{describe_run(run)}</mark>'


def render_redactions(html: str) -> Markup:
    """Replace the redactor's markers in `html` with elements, which no agent's text can produce."""
    return Markup(
        replace_tagged_markers(
            html, lambda length: f'<mark class="redacted">{format_plain_marker(length)[1:-1]}</mark>'
        )
    )


def _replace_within_limit(source: str, format_run: Callable[[str], str]) -> str:
    remaining_count = _BASE_MARKER_COUNT + len(source) // _CHARACTERS_PER_MARKER

    def format_counted_run(run: str) -> str:
        nonlocal remaining_count
        remaining_count -= 1
        if remaining_count < 0:
            raise _LimitExceededError
        return format_run(run)

    return replace_invisible_characters(source, format_counted_run)


def render_text(value: object) -> Markup:
    """Escape `value` for use as element content, and replace its invisible characters with <mark> elements."""
    source = str(value)
    try:
        return render_redactions(_replace_within_limit(_escape_content(source), _render_marker))
    except _LimitExceededError:
        return render_redactions(
            '<mark class="unseen">Many invisible characters, shown as JSON:</mark> '
            + _escape_content(format_json(source))
        )


def render_escaped_html(html: str) -> Markup:
    """Mark the invisible characters and redactions of `html`, whose untrusted text is escaped element content."""
    return render_redactions(replace_invisible_characters(html, _render_marker))


def _escape_content(source: str) -> str:
    return escape(source, quote=False)


def render_plain_text(value: object) -> str:
    """Replace invisible characters with plain text, for titles, options and attributes, which allow no elements."""
    source = replace_tagged_markers(str(value))
    try:
        return _replace_within_limit(source, escape_run)
    except _LimitExceededError:
        return format_json(source)


def shorten_text(text: str, max_length: int) -> str:
    prefix = truncate_between_markers(text, max_length)
    return prefix if prefix == text else prefix + "…"


def quote_ambiguous_key(key: str) -> str:
    return f'"{key}"' if _AMBIGUOUS_KEY_PATTERN.fullmatch(key) else key


def render_json_key(key: str) -> Markup:
    return Markup(f'<span class="string">{render_text(quote_ambiguous_key(key))}</span>')


def render_scalar(value: object, render_string: Callable[[str], str] = render_text) -> str:
    if not isinstance(value, str):
        literal = repr(value) if type(value) in _NUMBER_TYPES else dumps(value).decode()
        return f'<span class="literal">{literal}</span>'
    display_text = f'"{value}"' if _AMBIGUOUS_STRING_PATTERN.fullmatch(value) else value
    css_class = "string block" if "\n" in value or len(value) > 120 else "string"
    return f'<span class="{css_class}">{render_string(display_text)}</span>'


def select_string_renderer(encoded_json: bytes) -> Callable[[str], str]:
    """Return the cheapest function that equals `render_text` for every string in `encoded_json`."""
    # Removing these cannot split a sequence of combining marks, and leaves much less for the patterns to scan.
    remainder = encoded_json.translate(None, _VISIBLE_ASCII).decode()
    if "⟦" in remainder or _ESCAPED_CONTROL_PATTERN.search(encoded_json) or has_invisible_characters(remainder):
        return render_text
    return _escape_content if any(character in encoded_json for character in b"&<>") else str


def render_json_block(value: object) -> Markup:
    return Markup('<p class="hint">Large value, shown in full as JSON:</p><pre>{}</pre>').format(
        render_json_text(value)
    )


def render_json_text(value: object) -> Markup:
    """Render `value` as JSON. Indent it, unless it is large and indentation would more than double its size."""
    encoded = msgspec.json.encode(value, enc_hook=str)  # The hook accepts subclasses of str, such as Markup.
    # Indentation grows with depth, so a value with many nodes is not formatted at all: 2 MB could become 130 MB.
    if _count_separators(encoded) <= MAX_TREE_NODES:
        indented = msgspec.json.format(encoded, indent=2)
        if len(indented) <= 2 * len(encoded) + 2000:
            encoded = indented
    return render_redactions(_escape_content(escape_json(encoded.decode())))


def _count_separators(encoded: bytes) -> int:
    return sum(map(encoded.count, (b",", b"[", b"{")))


def is_large_json(value: object) -> bool:
    """Whether value is too large for a page to render a second copy of it."""
    return len(dumps(value)) > _MAX_REPEATED_JSON_BYTES


def has_too_many_rows(members: dict[str, Any]) -> bool:
    """Whether members must be rendered by render_json_block, and not with a row for each key."""
    return len(members) > _MAX_ROWS


def omit_keys(members: dict[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in members.items() if key not in keys}


def render_timestamp(timestamp: int | str, style: str = "full") -> Markup:
    """Render `timestamp` (epoch milliseconds or ISO 8601) in UTC. times.js converts it to the browser's time zone."""
    try:
        timestamp_ms = from_iso(timestamp) if isinstance(timestamp, str) else timestamp
        iso, text = to_iso(timestamp_ms), format_utc_time(timestamp_ms)
    except ValueError:
        return render_text(timestamp)
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(iso, style, text)


def is_web_url(url: str | None) -> bool:
    """Whether `url` can be a link's target. With a redacted part, it would lead elsewhere."""
    return bool(url and _WEB_URL_PATTERN.match(url) and not has_tagged_marker(url))


FILTERS: dict[str, Callable[..., object]] = {
    "text": render_text,
    "plain": render_plain_text,
    "json_key": render_json_key,
    "json_text": render_json_text,
    "json_block": render_json_block,
    "shorten": shorten_text,
    "omit_keys": omit_keys,
    "timestamp": render_timestamp,
}
