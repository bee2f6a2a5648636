"""Renders a diff as HTML. Folds are <details> elements, so they open without JavaScript."""

import re
from html import escape

from markupsafe import Markup

from sayso.markup.filters import render_escaped_html
from sayso.protocol.diffs import Diff, diff_edit
from sayso.protocol.diffs.folding import describe_fold, group_lines, split_segments
from sayso.protocol.diffs.model import FileDiff, Line, get_ending_label
from sayso.protocol.json_types import JsonObject
from sayso.protocol.markers import has_tagged_marker

_TONES = {"Added": "good", "Deleted": "bad", "Moved": "warn", "Copied": "warn", "Changed": "quiet"}
_TAB_RUN = re.compile(r"\t+")
_REDACTION_HINT = '<p class="diff-note">Redacted values are not compared. Reveal them to see whether they changed.</p>'
# No further edit of a list gets a diff once the earlier ones have produced this much HTML.
_MAX_EDITS_HTML_LENGTH = 1_000_000


def render_diff(diff: Diff) -> Markup:
    endings = diff.endings
    html = "".join(_render_file(file, has_mixed_endings=len(endings) > 1) for file in diff.files)
    if has_tagged_marker(html):
        html += _REDACTION_HINT
    if endings == {"\r\n"}:
        html += '<p class="diff-note">Lines end in CRLF.</p>'
    return render_escaped_html(f'<div class="diff{"" if diff.is_terminated else " unterminated"}">{html}</div>')


def render_edits(args: JsonObject, delta: JsonObject) -> dict[str, Markup]:
    """Return a diff by key. For a key of `delta` that has none, the caller must show both values."""
    diffs: dict[str, Markup] = {}
    html_length = 0
    for key, value in delta.items():
        if html_length < _MAX_EDITS_HTML_LENGTH and (diff := diff_edit(args.get(key), value)):
            diffs[key] = render_diff(diff)
            html_length += len(diffs[key])
    return diffs


def _render_file(file: FileDiff, *, has_mixed_endings: bool) -> str:
    parts = [_render_heading(file)]
    for is_folded, lines in group_lines(file.lines):
        rows = "".join([_render_line(line, has_mixed_endings=has_mixed_endings) for line in lines])
        parts.append(_render_fold(describe_fold(len(lines), "line"), rows) if is_folded else rows)
    max_number = max((max(line.old_number or 0, line.new_number or 0) for line in file.lines), default=0)
    digit_count = len(str(max_number)) if max_number else 0
    return f'<div class="diff-file" data-digits="{digit_count}">{"".join(parts)}</div>'


def _render_heading(file: FileDiff) -> str:
    title, summary = "", _summarize_changes(file)
    if file.path:
        paths = " → ".join(f"<bdi>{_escape(path)}</bdi>" for path in (file.path, file.new_path) if path)
        title = f'<span class="badge {_TONES[file.operation]}">{file.operation}</span> <strong>{paths}</strong> '
    return f'<p class="diff-heading">{title}<span class="diff-counts">{summary}</span></p>' if title or summary else ""


def _summarize_changes(file: FileDiff) -> str:
    if all(line.kind == "context" for line in file.lines):
        is_redacted = any(has_tagged_marker(line.text) for line in file.lines)
        return "No differences outside redacted values" if is_redacted else "No differences"
    counts = {kind: file.count_lines(kind) for kind in ("added", "removed")}
    return ", ".join(f"{count:,} line{'' if count == 1 else 's'} {kind}" for kind, count in counts.items() if count)


def _render_fold(summary: str, html: str) -> str:
    return f"<details><summary>{summary}</summary>{html}</details>"


def _render_line(line: Line, *, has_mixed_endings: bool) -> str:
    html = _render_segments(line) if line.kind in ("added", "removed") else _escape(line.text)
    if label := get_ending_label(line, has_mixed_endings=has_mixed_endings):
        html += f'<small class="diff-ending">{label}</small>'
    if line.warning:
        html += f'<small class="diff-warning">{line.warning}</small>'
    # The stylesheet displays the numbers, so that they are not copied with the text.
    old_number = "" if line.old_number is None else f' data-old="{line.old_number}"'
    new_number = "" if line.new_number is None else f' data-new="{line.new_number}"'
    return f'<div class="diff-{line.kind}"{old_number}{new_number}><b>{line.sign}</b><div>{html}</div></div>\n'


def _render_segments(line: Line) -> str:
    tag, parts = "ins" if line.kind == "added" else "del", []
    for kind, text in split_segments(line):
        if not text:
            continue
        html = _escape(text)
        if kind == "folded":
            html = _render_fold(describe_fold(len(text), "character"), html)
        elif kind == "changed" and text.isspace():
            html = _TAB_RUN.sub(r'<span class="diff-tab">\g<0></span>', html)
            html = f'<{tag} class="diff-space">{html}</{tag}>'
        elif kind == "changed":
            html = f"<{tag}>{html}</{tag}>"
        parts.append(html)
    return "".join(parts)


def _escape(text: str) -> str:
    return escape(text, quote=False)
