"""Renders an envelope's Markdown as HTML that loads no resources and omits none of the source's words."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from html import unescape
from itertools import accumulate, pairwise
from urllib.parse import quote, unquote

from markupsafe import Markup

from sayso.markup.filters import is_web_url, render_redactions, render_text
from sayso.protocol.invisible import escape_run, has_invisible_characters, replace_invisible_characters, split_lines
from sayso.protocol.markers import has_tagged_marker

# cmark drops raw HTML, and with it text such as "<customer name>". This noncharacter replaces "<" during parsing.
_LESS_THAN_PLACEHOLDER = "\ufdd0"
_TAG_START_PATTERN = re.compile(r"<(?!https?://[^\s<>]*>)")
_IMAGE_PATTERN = re.compile(r'<img src="([^"]*)" alt="([^"]*)"[^>]*>')
_MAX_SOURCE_LENGTH = 100_000
# The sanitiser's time is quadratic in the nesting depth.
_MAX_DEPTH = 60
_NESTING_TAG_PATTERN = re.compile(r"<(/?)(?:blockquote|ul|ol|li|em|strong|del)\b")
# The HTML may have _BASE_HTML_LENGTH characters, plus _MAX_EXPANSION for each character of the source.
_BASE_HTML_LENGTH = 50_000
_MAX_EXPANSION = 4
# Short rows are padded to the header's width, so a few kilobytes of table can become megabytes of HTML.
_MAX_TABLE_CELLS = 200_000
_WORD_PATTERN = re.compile(r"[^\W_]+")
_TAG_PATTERN = re.compile(r"<[^>]*>")
_HREF_PATTERN = re.compile(r' href="([^"]*)"')
# List numbers and a code block's language match _WORD_PATTERN, but are syntax and need not appear in the HTML.
_SYNTAX_WORD_PATTERN = re.compile(
    r"^[ \t>]*+(?:\d{1,2}[.)](?=[ \t])|(?:`{3,}+|~{3,}+)[a-z][\w+#-]{0,15}$)", re.MULTILINE
)
_LIST_NUMBER_PATTERN = re.compile(r"^[ \t>]*+(\d{1,2})[.)][ \t]", re.MULTILINE)
_UNFORMATTED_TEMPLATE = Markup(
    '<p class="hint">Too long or complex to format. Shown in full, as written:</p><p class="string">{}</p>'
)
_HTML_WITH_SOURCE_TEMPLATE = Markup(
    "{}<details open><summary>Formatting left something out. As it was written:</summary><pre>{}</pre></details>"
)
_ARG_TEMPLATE = Markup(
    '<div class="prose markdown-arg">{}</div><details{}><summary>Markdown source (lines: {:,})</summary>'
    '<span class="string block">{}</span></details>'
)
# Not escaped, because ordinary text needs them: no-break spaces, and the joiners and selector of Persian and emoji.
_ALLOWED_INVISIBLE_CHARACTERS = frozenset("\xa0\u202f\u200c\u200d\ufe0f")


def _filter_attribute(tag: str, name: str, value: str) -> str | None:
    if has_tagged_marker(value):  # It becomes an element, which an attribute cannot contain.
        return None
    return value if name != "href" or is_web_url(value) else None


@cache
def _create_sanitizer() -> Callable[[str], str]:
    import nh3  # With cmarkgfm it takes 2 MB, which a server that only serves the API does not need.

    return nh3.Cleaner(
        attributes={"a": {"href"}, "ol": {"start"}, "td": {"align"}, "th": {"align"}},
        attribute_filter=_filter_attribute,
        set_tag_attribute_values={"a": {"target": "_blank"}},
        tags=nh3.ALLOWED_TAGS - {"img"},
    ).clean


def _escape_prose(source: str) -> str:
    return replace_invisible_characters(
        source, lambda run: run if run[0] in _ALLOWED_INVISIBLE_CHARACTERS else escape_run(run)
    )


def render_markdown(source: str) -> Markup:
    """Format source, or render it as text if formatting would exceed a limit on length, depth or expansion."""
    escaped_source, html = _format_source(source)
    if html is None:
        return _UNFORMATTED_TEMPLATE.format(render_text(source))
    return render_redactions(
        _HTML_WITH_SOURCE_TEMPLATE.format(html, escaped_source) if _has_missing_words(escaped_source, html) else html
    )


def render_markdown_with_source(source: str) -> Markup | None:
    """Format an arg and append its source, which is expanded if formatting can obscure a part. None past a limit."""
    escaped_source, html = _format_source(source)
    if html is None:
        return None
    is_expanded = (
        # Links, images, comments, HTML, entities, and tables, whose last columns can be scrolled out of view.
        any(character in source for character in "[<&|")
        or _has_renumbered_items(source)
        or has_invisible_characters(source)
        or _has_missing_words(escaped_source, html)
    )
    return _ARG_TEMPLATE.format(
        render_redactions(html), " open" if is_expanded else "", len(split_lines(source)), render_text(source)
    )


def _format_source(source: str) -> tuple[str, Markup | None]:
    """Return `source` with its invisible characters escaped, and its HTML unless that exceeds a limit."""
    if len(source) > _MAX_SOURCE_LENGTH:
        return "", None
    escaped_source = _escape_prose(source.replace("\r\n", "\n"))
    return escaped_source, _format_within_limits(escaped_source, _BASE_HTML_LENGTH + _MAX_EXPANSION * len(source))


def _is_nested_too_deeply(html: str) -> bool:
    depths = accumulate(-1 if match[1] else 1 for match in _NESTING_TAG_PATTERN.finditer(html))
    return any(depth > _MAX_DEPTH for depth in depths)


def _compute_max_cell_count(source: str) -> int:
    lines = source.split("\n")
    return len(lines) * max(line.count("|") for line in lines)


def _has_renumbered_items(source: str) -> bool:
    """Markdown numbers a list consecutively, so "50." after "1." is displayed as "2."."""
    numbers = map(int, _LIST_NUMBER_PATTERN.findall(source))
    return any(number != previous_number + 1 for previous_number, number in pairwise(numbers))


def _has_missing_words(source: str, html: str) -> bool:
    """Whether `html` lacks a word of `source`.

    Markdown drops excess table cells, link titles and lines such as "[Amount]: 5000", and renders 2*3*4 as 234.
    """
    source_words = _count_words(_SYNTAX_WORD_PATTERN.sub("", source))
    return bool(source_words - _count_words(" ".join([_TAG_PATTERN.sub("", html), *_HREF_PATTERN.findall(html)])))


def _count_words(source: str) -> Counter[str]:
    # Unescape twice, because a code block displays an entity literally, so its HTML contains it double-escaped.
    return Counter(_WORD_PATTERN.findall(unquote(unescape(unescape(source)))))


def _format_within_limits(source: str, max_html_length: int) -> Markup | None:
    import cmarkgfm

    if len(source) > max_html_length or _compute_max_cell_count(source) > _MAX_TABLE_CELLS:
        return None
    html = cmarkgfm.markdown_to_html_with_extensions(
        _TAG_START_PATTERN.sub(_LESS_THAN_PLACEHOLDER, source),
        cmarkgfm.Options.CMARK_OPT_HARDBREAKS,
        ["table", "autolink", "strikethrough"],
    )
    if len(html) > max_html_length or _is_nested_too_deeply(html):
        return None
    html = _IMAGE_PATTERN.sub(r'<a href="\1">Image: \2</a>', html)
    html = html.replace(_LESS_THAN_PLACEHOLDER, "&lt;").replace(quote(_LESS_THAN_PLACEHOLDER), quote("<"))
    html = _escape_prose(_create_sanitizer()(html))  # Escape again, for characters written as entities (&#x202E;).
    return Markup(html) if len(html) <= max_html_length else None
