"""Renders a list of similar, flat objects as a table. On a narrow screen, the stylesheet wraps each row instead."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from html import escape
from itertools import chain
from typing import Any

from sayso.markup.filters import quote_ambiguous_key, render_json_key, render_plain_text, render_scalar
from sayso.protocol.exact_json import JsonObject

_MIN_ROW_COUNT = 2
_MAX_COLUMN_COUNT = 12
_MIN_FILLED_RATIO = 0.7
_MAX_KEY_LENGTH = 40
_MAX_CELL_LENGTH = 120
# A longer cell may wrap. A table's width is estimated in characters, because the stylesheet cannot measure it.
_MAX_UNWRAPPED_LENGTH = 12
_CELL_PADDING = 2
_NUMBER_TYPES = frozenset({int, float})
_WIDTH_CLASSES = ((26, "small-table"), (52, "medium-table"), (76, "large-table"))


def find_columns(rows: list[Any]) -> list[str] | None:
    """Return the column names, or None if `rows` is not suited to a table."""
    if len(rows) < _MIN_ROW_COUNT:
        return None
    if not all(type(row) is dict and 0 < len(row) <= _MAX_COLUMN_COUNT for row in rows):
        return None
    for value in chain.from_iterable(map(dict.values, rows)):
        if isinstance(value, str):
            if len(value) > _MAX_CELL_LENGTH or "\n" in value:
                return None
        elif value and isinstance(value, (dict, list)):
            return None
    columns = list(dict.fromkeys(chain.from_iterable(rows)))
    is_dense = sum(map(len, rows)) >= _MIN_FILLED_RATIO * len(rows) * len(columns)
    is_suited = is_dense and len(columns) <= _MAX_COLUMN_COUNT and max(map(len, columns)) <= _MAX_KEY_LENGTH
    return columns if is_suited else None


def iter_table_html(rows: list[JsonObject], columns: list[str], render_string: Callable[[str], str]) -> Iterator[str]:
    """An absent member is an empty cell. An empty string has quotes, so the two differ."""
    width, headers, cell_columns = len(str(len(rows))), "", []
    for key in columns:
        values = [row[key] for row in rows if key in row]
        max_length = max(map(len, map(str, values)))
        width += max(min(max_length, _MAX_UNWRAPPED_LENGTH), len(key)) + _CELL_PADDING
        is_numeric = _NUMBER_TYPES.issuperset(map(type, values))
        css_class = "long" if max_length > _MAX_UNWRAPPED_LENGTH else "number" if is_numeric else ""
        header, cell_tag = _render_column_tags(key, css_class)
        headers += header
        cell_columns.append(_iter_cells(rows, key, cell_tag, render_string))
    width_class = next((name for max_width, name in _WIDTH_CLASSES if width <= max_width), "oversized-table")
    yield (
        f'<div class="object-table {width_class}"><table><caption>{len(rows):,} rows</caption>'
        f'<thead><tr><th scope="col">#</th>{headers}</tr></thead><tbody>'
    )
    for number, cells in enumerate(zip(*cell_columns, strict=True), 1):
        yield f'<tr><th scope="row">{number}</th>{"".join(cells)}</tr>'
    yield "</tbody></table></div>"


@lru_cache(maxsize=256)  # The tables in the elements of a list have the same columns.
def _render_column_tags(key: str, css_class: str) -> tuple[str, str]:
    """Return the header of the column `key`, and the start tag of its cells."""
    attribute = f' class="{css_class}"' if css_class else ""
    label = escape(render_plain_text(quote_ambiguous_key(key)))
    return f'<th scope="col"{attribute}>{render_json_key(key)}</th>', f'<td data-label="{label}"{attribute}>'


def _iter_cells(rows: list[JsonObject], key: str, tag: str, render_string: Callable[[str], str]) -> Iterator[str]:
    return (f"{tag}{render_scalar(row[key], render_string)}</td>" if key in row else "<td></td>" for row in rows)
