"""Renders source code with line numbers and syntax highlighting. The stylesheet marks each wrapped line."""

import re
from html import escape
from itertools import groupby
from operator import itemgetter

from markupsafe import Markup

from sayso.markup.filters import render_redactions, render_text
from sayso.markup.lexer_process import Tokens, lexer_process
from sayso.protocol.invisible import has_invisible_characters
from sayso.protocol.markers import format_tagged_marker, replace_tagged_markers

MAX_HIGHLIGHTED_LENGTH = 20_000
# The limits for all code of one page. The time is CPU time, so that a busy server renders the same page.
_MAX_TOTAL_HIGHLIGHTED_LENGTH = 60_000
_MAX_TOTAL_SECONDS = 0.3
_MAX_TOTAL_LINE_COUNT = 5000
# Replaces a redaction marker during lexing, so that no token boundary splits it. Highlighted text cannot contain
# this noncharacter, because it counts as invisible.
_MARKER_PLACEHOLDER = "\ufdd0"
_LINE_PATTERN = re.compile(r"[^\n]*\n|[^\n]+")


class CodeRenderer:
    """Renders the code of one page, within limits that all of it shares."""

    def __init__(self) -> None:
        self._remaining_length = _MAX_TOTAL_HIGHLIGHTED_LENGTH
        self._remaining_seconds = _MAX_TOTAL_SECONDS
        self._remaining_lines = _MAX_TOTAL_LINE_COUNT

    def render_code(self, source: str, language: str) -> Markup | None:
        """Return None if the page has too many lines to give each an element."""
        line_count = source.count("\n") + (not source.endswith("\n"))
        if line_count > self._remaining_lines:
            return None
        self._remaining_lines -= line_count
        highlighted_html = self._highlight(source, language)
        # No element of render_text spans a line break. Its JSON fallback is a single line.
        lines = _LINE_PATTERN.findall(highlighted_html or render_text(source))
        notes = [language, f"{line_count:,} lines"] if line_count > 1 else []
        if "\r\n" in source:
            notes.append("has CRLF line endings")
        if notes and highlighted_html is None and language != "text":
            notes.append("not highlighted")
        return Markup('{}<pre class="source{}" translate="no">{}</pre>').format(
            Markup('<p class="hint">{}</p>').format(" · ".join(notes)) if notes else "",
            " long" if line_count > 99 else "",
            Markup("".join(f'<span class="line">{line}</span>' for line in lines)),
        )

    def _highlight(self, source: str, language: str) -> str | None:
        if language == "text" or len(source) > min(MAX_HIGHLIGHTED_LENGTH, self._remaining_length):
            return None
        # A token boundary could split a run of combining marks, and so prevent its detection.
        if has_invisible_characters(source):
            return None
        self._remaining_length -= len(source)
        markers: list[str] = []

        def remove_marker(length: int) -> str:
            markers.append(format_tagged_marker(length))
            return _MARKER_PLACEHOLDER

        tokens = self._tokenize(replace_tagged_markers(source, remove_marker).replace("\r\n", "\n"), language)
        if tokens is None:
            return None
        html = "".join(
            _render_token(css_class, "".join(text for _, text in group))
            for css_class, group in groupby(tokens, itemgetter(0))
        )
        remaining_markers = iter(markers)
        return render_redactions(re.sub(_MARKER_PLACEHOLDER, lambda _: next(remaining_markers), html))

    def _tokenize(self, source: str, language: str) -> Tokens | None:
        """Return (CSS class, text) pairs whose texts concatenate to `source`, or None."""
        if self._remaining_seconds <= 0:
            return None
        # Lexers expect a final line break.
        tokens, elapsed_seconds = lexer_process.tokenize(source + "\n", language, self._remaining_seconds)
        self._remaining_seconds -= elapsed_seconds
        if tokens is None or "".join(text for _, text in tokens) != source + "\n":  # Some lexers drop or repeat text.
            return None
        return [*tokens[:-1], (tokens[-1][0], tokens[-1][1][:-1])]


def _render_token(css_class: str, text: str) -> str:
    html = escape(text, quote=False)
    if not css_class:
        return html
    return "\n".join(line and f'<span class="{css_class}">{line}</span>' for line in html.split("\n"))
