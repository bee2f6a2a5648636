"""Finds the words that differ between removed lines and the lines that replace them."""

import re
from itertools import accumulate

from sayso.protocol.diffs.matching import find_differences
from sayso.protocol.diffs.model import Line, Span
from sayso.protocol.markers import MARKER_PATTERN

# A redaction marker is one token, and so is a CJK character. Combining marks stay with their base character, because
# the limit on stacked marks applies to each segment separately.
_TOKEN = re.compile(
    rf"(?:[^\W\u3040-\u9fff]{{1,32}}| +|{MARKER_PATTERN}|.)[^\w\0-\u02ff⟦]*+|\n",
)
_ASCII_TOKEN = re.compile(r"\w{1,32}| +|.", re.ASCII | re.DOTALL)
# Below this share of the shorter side, common words are a coincidence, and marks would be noise.
_MIN_COMMON_SHARE = 0.4


def split_tokens(text: str) -> list[str]:
    return (_ASCII_TOKEN if text.isascii() else _TOKEN).findall(text)


def mark_words(removed_lines: list[Line], added_lines: list[Line]) -> None:
    """Set the `spans` of the lines, unless the two sides have too little in common."""
    if len(removed_lines) == len(added_lines):
        for removed, added in zip(removed_lines, added_lines, strict=True):
            if spans := _find_spans(removed.text, added.text):
                removed.spans, added.spans = spans
    elif removed_lines and added_lines:
        old, new = ("\n".join(line.text for line in lines) for lines in (removed_lines, added_lines))
        if spans := _find_spans(old, new):
            _distribute_spans(spans[0], removed_lines)
            _distribute_spans(spans[1], added_lines)


def _find_spans(old: str, new: str) -> tuple[list[Span], list[Span]] | None:
    old_tokens, new_tokens = split_tokens(old), split_tokens(new)
    old_offsets, new_offsets = [0, *accumulate(map(len, old_tokens))], [0, *accumulate(map(len, new_tokens))]
    old_spans: list[Span] = []
    new_spans: list[Span] = []
    common_length = len(old)
    for old_first, old_last, new_first, new_last in find_differences(old_tokens, new_tokens):
        old_start, new_start = old_offsets[old_first], new_offsets[new_first]
        if old_spans and old[old_spans[-1][1] : old_start] == " ":  # Mark a changed phrase as a whole.
            common_length += old_spans[-1][1] - old_spans[-1][0]
            old_start, new_start = old_spans.pop()[0], new_spans.pop()[0]
        old_spans.append((old_start, old_offsets[old_last]))
        new_spans.append((new_start, new_offsets[new_last]))
        common_length -= old_offsets[old_last] - old_start
    is_similar = common_length >= _MIN_COMMON_SHARE * min(len(old), len(new)) or old.split() == new.split()
    return (old_spans, new_spans) if is_similar else None


def _distribute_spans(spans: list[Span], lines: list[Line]) -> None:
    """Give each line its part of `spans`, whose offsets refer to the lines joined by LF."""
    first_index = line_start = 0
    for line in lines:
        line_end = line_start + len(line.text)
        while first_index < len(spans) and spans[first_index][1] < line_start:
            first_index += 1
        line_spans, index = [], first_index
        while index < len(spans) and spans[index][0] <= line_end:
            start, end = spans[index]
            line_spans.append((max(start, line_start) - line_start, min(end, line_end) - line_start))
            index += 1
        line.spans = None if line_spans == [(0, len(line.text))] else line_spans
        line_start = line_end + 1
