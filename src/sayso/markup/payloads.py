"""Builds the rows of the args card: each arg is rendered for its shape, or as a plain value past the page's limits."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from markupsafe import Markup

from sayso.markup.code import CodeRenderer
from sayso.markup.diffs import render_diff
from sayso.markup.filters import render_json_key
from sayso.markup.json_tree import FormattedMember, is_container, render_json_value
from sayso.markup.markdown import render_markdown_with_source
from sayso.protocol.diffs import diff_texts, parse_patch
from sayso.protocol.envelope import Envelope
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.payload_shapes import Code, Markdown, Patch, Replacement, Shape, detect_shapes

# The limits for one page. Formatted values may exceed _MAX_EXPANSION times their length by _MAX_EXCESS_LENGTH in total.
_MAX_FORMATTED_COUNT = 200
_MAX_EXPANSION = 4
_MAX_EXCESS_LENGTH = 1_000_000
_MAX_MARKDOWN_LENGTH = 100_000


class ArgRow(NamedTuple):
    keys: tuple[str, ...]
    label: Markup
    html: Markup
    is_wide: bool  # The value is displayed below its label.
    is_formatted: bool  # It contains code, a diff or Markdown.


class _Formatter:
    def __init__(self, action_name: str) -> None:
        self.formatted_count = 0
        self._action_name = action_name
        self._code_renderer = CodeRenderer()
        self._remaining_attempts = _MAX_FORMATTED_COUNT
        self._remaining_length = _MAX_EXCESS_LENGTH
        self._remaining_markdown_length = _MAX_MARKDOWN_LENGTH

    def format_members(self, members: JsonObject, display: object = None) -> dict[str, FormattedMember]:
        formatted: dict[str, FormattedMember] = {}
        for key, shape in detect_shapes(members, display, self._action_name).items():
            if self._remaining_attempts <= 0 or self._remaining_length < 0:
                break
            self._remaining_attempts -= 1
            keys = (shape.original_key, key) if isinstance(shape, Replacement) else (key,)
            if not (html := self._render_shape(members, key, shape)):
                continue
            self._remaining_length -= max(len(html) - _MAX_EXPANSION * sum(len(members[name]) for name in keys), 0)
            if self._remaining_length >= 0:
                label = Markup('<span class="path-separator"> → </span>').join(map(render_json_key, keys))
                formatted |= dict.fromkeys(keys, FormattedMember(keys, label, html))
                self.formatted_count += 1
        return formatted

    def _render_shape(self, members: JsonObject, key: str, shape: Shape) -> Markup | None:
        text = members[key]
        match shape:
            case Replacement(original_key):
                diff = diff_texts(members[original_key], text)
                return None if diff is None else render_diff(diff)
            case _ if not text.strip():  # Only the quotes of a plain value make blank text visible.
                return None
            case Patch():
                diff = parse_patch(text)
                return self._code_renderer.render_code(text, "text") if diff is None else render_diff(diff)
            case Markdown():
                if len(text) > self._remaining_markdown_length:
                    return None
                self._remaining_markdown_length -= len(text)
                return render_markdown_with_source(text)
            case Code(language):
                return self._code_renderer.render_code(text, language)


def iter_arg_rows(args: JsonObject, envelope: Envelope, editable_keys: Container[str] = ()) -> Iterator[ArgRow]:
    """Yield rows that contain all of `args`. An editable arg that is not formatted is left to its control."""
    formatter = _Formatter(envelope.action.name)
    formatted = formatter.format_members(args, envelope.display)
    for key, value in args.items():
        if member := formatted.get(key):
            if key == member.keys[-1]:
                yield ArgRow(*member, is_wide=True, is_formatted=True)
            continue
        previous_count = formatter.formatted_count
        is_left_to_control = key in editable_keys and not is_container(value)
        html = Markup() if is_left_to_control else render_json_value(value, len(args), formatter)
        is_wide = is_container(value) or (isinstance(value, str) and "\n" in value)
        yield ArgRow((key,), render_json_key(key), html, is_wide, formatter.formatted_count > previous_count)
