"""Renders a JSON value as nested lists and tables, or as JSON if those would exceed a few times its size."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain, groupby
from typing import Any, NamedTuple, Protocol

from markupsafe import Markup

from sayso.markup.filters import (
    MAX_TREE_NODES,
    render_json_block,
    render_json_key,
    render_scalar,
    select_string_renderer,
)
from sayso.markup.tables import find_columns, iter_table_html
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.payload_shapes import detect_shapes, may_have_shapes

# The values of one list share _BASE_LENGTH and MAX_TREE_NODES. Each also gets _MAX_EXPANSION times its JSON size.
_BASE_LENGTH = 100_000
_MAX_EXPANSION = 4
_SAMPLE_ELEMENT_COUNT = 50
_MIN_SAMPLED_LIST_LENGTH = 200
# From this depth on, a container gets its path as a heading and is not indented further, to keep the card's width.
_MAX_INDENTED_DEPTH = 4
_PATH_SEPARATOR = '<span class="path-separator"> \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} </span>'


class FormattedMember(NamedTuple):
    keys: tuple[str, ...]  # The members that `html` contains: two for a diff, and otherwise one.
    label: Markup
    html: Markup


class MemberFormatter(Protocol):
    def format_members(self, members: JsonObject) -> dict[str, FormattedMember]:
        """Return the result for each formatted member. The two members of a diff map to the same result."""


type _Child = tuple[Any, Any]  # A member name or a list index, and its value.


class _LimitExceededError(Exception):
    pass


def is_container(value: object) -> bool:
    return isinstance(value, (dict, list)) and bool(value)


def render_json_value(value: object, sibling_count: int = 1, formatter: MemberFormatter | None = None) -> Markup:
    """Render `value` within its share of the limits for `sibling_count` values."""
    if not is_container(value):
        return Markup(render_scalar(value))
    encoded = dumps(value)
    max_length = _BASE_LENGTH // sibling_count + _MAX_EXPANSION * len(encoded)
    writer = _TreeWriter(max_length, MAX_TREE_NODES // sibling_count, formatter, select_string_renderer(encoded))
    try:
        writer.write_value(value, 0)
    except _LimitExceededError:
        return render_json_block(value)
    return Markup("".join(writer.parts))


class _TreeWriter:
    def __init__(
        self,
        max_length: int,
        max_node_count: int,
        formatter: MemberFormatter | None,
        render_string: Callable[[str], str],
    ) -> None:
        self.parts: list[str] = []
        self._remaining_length = max_length
        self._remaining_nodes = max_node_count
        self._formatter = formatter
        self._render_string = render_string
        self._render_label = cache(_render_label)

    def _write(self, html: str) -> None:
        self._remaining_length -= len(html)
        if self._remaining_length < 0:
            raise _LimitExceededError
        self.parts.append(html)

    def _count_nodes(self, node_count: int) -> None:
        self._remaining_nodes -= node_count
        if self._remaining_nodes < 0:
            raise _LimitExceededError

    def write_value(self, value: Any, depth: int) -> None:
        if not is_container(value):
            self._write(render_scalar(value, self._render_string))
            return
        self._count_nodes(len(value))
        if columns := self._find_columns(value):
            self._count_nodes(len(value) * len(columns))
            for html in iter_table_html(value, columns, self._render_string):
                self._write(html)
        elif isinstance(value, dict) or self._is_flattened(value, depth):
            self._write('<dl class="members">')
            self._write_rows(value, (), depth + 1)
            self._write("</dl>")
        else:
            self._write(f'<ol class="entries{" long" if len(value) > 99 else ""}">')
            self._write_elements(value, depth + 1)
            self._write("</ol>")

    def _write_elements(self, elements: list[Any], depth: int) -> None:
        """Give up early if the first elements of a long list predict that all of them exceed the length limit."""
        initial_length = self._remaining_length
        for index, element in enumerate(elements):
            if index == _SAMPLE_ELEMENT_COUNT and len(elements) >= _MIN_SAMPLED_LIST_LENGTH:
                expansion = (initial_length - self._remaining_length) / len(dumps(elements[:index]))
                if expansion * len(dumps(elements)) > initial_length:
                    raise _LimitExceededError
            self._write_between("<li>", element, "</li>", depth)

    def _write_between(self, start_html: str, value: Any, end_html: str, depth: int) -> None:
        if isinstance(value, (dict, list)):
            self._write(start_html)
            self.write_value(value, depth)
            self._write(end_html)
        else:
            self._write(f"{start_html}{render_scalar(value, self._render_string)}{end_html}")

    def _find_columns(self, value: Any) -> list[str] | None:
        """A cell is too narrow for code or a diff."""
        columns = find_columns(value) if isinstance(value, list) and len(value) <= MAX_TREE_NODES else None
        if columns and self._formatter and may_have_shapes(columns, chain.from_iterable(map(dict.values, value))):
            return None if any(map(detect_shapes, value)) else columns
        return columns

    def _is_flattened(self, value: Any, depth: int) -> bool:
        if depth < _MAX_INDENTED_DEPTH or not is_container(value):
            return False
        return isinstance(value, dict) or (any(map(is_container, value)) and not self._find_columns(value))

    def _write_rows(self, container: Any, path: tuple[str, ...], depth: int) -> None:
        """Write the children of `container`. If it is flattened, each run of its leaves gets `path` as a heading."""
        formatted: dict[str, FormattedMember] = {}
        children: Iterable[_Child] = container.items() if isinstance(container, dict) else enumerate(container)
        if self._formatter and type(container) is dict and may_have_shapes(container, container.values()):
            formatted = self._formatter.format_members(container)
        runs: Iterable[tuple[bool, Iterable[_Child]]] = [(False, children)]
        if depth >= _MAX_INDENTED_DEPTH:
            runs = groupby(children, lambda child: self._is_flattened(child[1], depth))
        for is_flattened, run in runs:
            if is_flattened:
                for key, value in run:
                    self._count_nodes(len(value))
                    self._write_rows(value, (*path, self._render_label(key)), depth)
                continue
            if path:
                self._write(f'<div class="wide"><dt>{_PATH_SEPARATOR.join(path)}</dt><dd><dl class="members">')
            for key, value in run:
                self._write_row(key, value, formatted.get(key), depth)
            if path:
                self._write("</dl></dd></div>")

    def _write_row(self, key: str | int, value: Any, member: FormattedMember | None, depth: int) -> None:
        if member is None:
            is_wide = any(map(is_container, value)) if isinstance(value, list) else isinstance(value, dict) and value
            start_html = f"<div{' class="wide"' if is_wide else ''}><dt>{self._render_label(key)}</dt><dd>"
            self._write_between(start_html, value, "</dd></div>", depth)
        elif key == member.keys[-1]:
            self._write(f'<div class="wide"><dt>{member.label}</dt><dd>')
            self.parts.append(member.html)  # The formatter has its own limits.
            self._write("</dd></div>")


def _render_label(key: str | int) -> str:
    """Return a plain str, which an f-string copies several times faster than Markup."""
    return str(render_json_key(key)) if isinstance(key, str) else f"<i>item {key + 1}</i>"
