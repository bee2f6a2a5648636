"""Renders one side of a changed value, with the part that differs from the other side highlighted."""

from itertools import takewhile
from operator import eq

from markupsafe import Markup

from sayso.markup.filters import render_text, shorten_text
from sayso.protocol.exact_json import dumps
from sayso.protocol.markers import truncate_between_markers

_MAX_CONTEXT_LENGTH = 200
_MAX_DIFFERENCE_LENGTH = 2000


def render_difference(value: object, other: object) -> Markup:
    """Render an excerpt of `value` around its difference from `other`, so that padding cannot hide the difference.

    Unless both are strings or `other` is None, both are compared as JSON.
    """
    is_text = isinstance(value, str) and isinstance(other, str | None)
    format_value = str if is_text else _format_json
    text, other_text = format_value(value), format_value(other)
    if other is None or not isinstance(value, str | list):  # Highlight all of it, not "fals" of "false".
        other_text = ""
    prefix_length = _count_common_prefix(text, other_text)
    suffix_length = _count_common_prefix(text[prefix_length:][::-1], other_text[prefix_length:][::-1])
    context_start, start, end = (
        len(truncate_between_markers(text, index))
        for index in (max(prefix_length - _MAX_CONTEXT_LENGTH, 0), prefix_length, len(text) - suffix_length)
    )
    difference = render_text(shorten_text(text[start:end], _MAX_DIFFERENCE_LENGTH))
    if (omitted_count := end - start - _MAX_DIFFERENCE_LENGTH) > 0:
        difference += Markup(" <strong>({:,} more characters)</strong>").format(omitted_count)
    return Markup("{}{}{}{}").format(
        "…" if context_start else "",
        render_text(text[context_start:start]),
        Markup('<mark class="difference">{}</mark>').format(difference) if difference else "",
        render_text(shorten_text(text[end:], _MAX_CONTEXT_LENGTH)),
    )


def _count_common_prefix(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _format_json(value: object) -> str:
    return dumps(value).decode()
