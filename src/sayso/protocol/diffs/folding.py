"""Chooses the unchanged lines, and the unchanged parts of long lines, that are folded so that changes come first."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal

from sayso.protocol.diffs.model import Line
from sayso.protocol.diffs.words import split_tokens
from sayso.protocol.markers import has_marker

_CONTEXT_LINE_COUNT = 3
_CONTEXT_LINES_LENGTH = 200
_INLINE_CONTEXT_LENGTH = 40
_MIN_FOLD_LINE_COUNT = 3
_MIN_FOLD_LENGTH = 120

type Segment = tuple[Literal["plain", "changed", "folded"], str]


def group_lines(lines: list[Line]) -> Iterator[tuple[bool, list[Line]]]:
    """Yield (is_folded, lines) for consecutive groups of `lines`."""
    end = 0
    for is_foldable, group in groupby(lines, _is_foldable):
        run = list(group)
        start, end = end, end + len(run)
        if not is_foldable or len(run) == len(lines):
            yield False, run
            continue
        head_count = _count_context_lines(run) if start and lines[start - 1].kind != "hunk" else 0
        tail_count = _count_context_lines(reversed(run)) if end < len(lines) else 0
        middle = run[head_count : max(len(run) - tail_count, 0)]
        if len(middle) >= _MIN_FOLD_LINE_COUNT or sum(len(line.text) for line in middle) >= _MIN_FOLD_LENGTH:
            yield from ((False, run[:head_count]), (True, middle), (False, run[len(run) - tail_count :]))
        else:
            yield False, run


def _is_foldable(line: Line) -> bool:
    """Two different secrets of one length have the same marker, so a line with a marker may have changed."""
    return line.kind == "context" and line.is_foldable and not has_marker(line.text)


def _count_context_lines(lines: Iterable[Line]) -> int:
    line_count = length = 0
    for line in lines:
        length += len(line.text)
        if line_count == _CONTEXT_LINE_COUNT or length > _CONTEXT_LINES_LENGTH:
            break
        line_count += 1
    return line_count


def split_segments(line: Line) -> list[Segment]:
    """Split the text of an added or removed line. Some segments may be empty."""
    text = line.text
    if line.spans is None:
        content = text.rstrip(" \t")  # Trailing whitespace is visible only if it is marked.
        return [("plain", content), ("changed", text[len(content) :])]
    segments: list[Segment] = []
    index = 0
    for start, end in line.spans:
        segments += _fold_text(line, index, start, keeps_head=bool(segments), keeps_tail=True)
        segments.append(("changed", text[start:end]))
        index = end
    return segments + _fold_text(line, index, len(text), keeps_head=True, keeps_tail=False)


def _fold_text(line: Line, start: int, end: int, *, keeps_head: bool, keeps_tail: bool) -> list[Segment]:
    text = line.text[start:end]
    if len(text) < _MIN_FOLD_LENGTH + 2 * _INLINE_CONTEXT_LENGTH or not line.is_foldable or has_marker(text):
        return [("plain", text)]
    tokens = split_tokens(text)
    fold_start = _measure_inline_context(tokens) if keeps_head else 0
    fold_end = len(text) - (_measure_inline_context(reversed(tokens)) if keeps_tail else 0)
    if fold_end <= fold_start:
        return [("plain", text)]
    return [("plain", text[:fold_start]), ("folded", text[fold_start:fold_end]), ("plain", text[fold_end:])]


def _measure_inline_context(tokens: Iterable[str]) -> int:
    length = 0
    for token in tokens:
        if length >= _INLINE_CONTEXT_LENGTH:
            break
        length += len(token)
    return length


def describe_fold(count: int, unit: Literal["line", "character"]) -> str:
    return f"{count:,} unchanged {unit}{'' if count == 1 else 's'}"
