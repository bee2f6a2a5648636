"""Compares two texts, or two JSON values, line by line."""

import json

from sayso.protocol.diffs.matching import find_differences
from sayso.protocol.diffs.model import (
    MAX_LENGTH,
    Diff,
    FileDiff,
    Line,
    can_terminate,
    is_within_limits,
    split_terminated_lines,
)
from sayso.protocol.diffs.words import mark_words
from sayso.protocol.edits import is_same_json

# Shorter values are easier to read side by side than as a diff.
_MIN_EDIT_LENGTH = 40


def diff_texts(original: str, changed: str) -> Diff | None:
    """Return None if the texts exceed a limit."""
    if not is_within_limits(original, changed):
        return None
    # Without this, appending a line to a fragment would also show its last line as changed.
    are_fragments = can_terminate(original) and can_terminate(changed)
    old, new = (split_terminated_lines(text + "\n" if text and are_fragments else text) for text in (original, changed))
    lines: list[Line] = []
    old_index = 0
    for old_start, old_end, new_start, new_end in [*find_differences(old, new), (len(old),) * 2 + (len(new),) * 2]:
        shift = new_start - old_start
        lines += [
            Line("context", " ", *old[index], index + 1, index + shift + 1) for index in range(old_index, old_start)
        ]
        removed_lines = [Line("removed", "-", *old[index], index + 1) for index in range(old_start, old_end)]
        added_lines = [Line("added", "+", *new[index], None, index + 1) for index in range(new_start, new_end)]
        mark_words(removed_lines, added_lines)
        lines += removed_lines + added_lines
        old_index = old_end
    return Diff([FileDiff(lines)], is_terminated=not are_fragments)


def diff_edit(original: object, changed: object) -> Diff | None:
    """Compare strings as text, and arrays or objects as indented JSON. None means that both values must be shown."""
    if is_same_json(original, changed):
        return None
    if isinstance(original, str) and isinstance(changed, str):
        is_short = max(len(original), len(changed)) < _MIN_EDIT_LENGTH and (original + changed).isprintable()
        return None if is_short and original.split() != changed.split() else diff_texts(original, changed)
    if not (isinstance(original, dict | list) and isinstance(changed, dict | list)):
        return None
    original_json, changed_json = _format_within_limit(original), _format_within_limit(changed)
    return diff_texts(original_json, changed_json) if original_json and changed_json else None


def _format_within_limit(value: object) -> str | None:
    """Encode incrementally, because indentation multiplies the size of a deeply nested value."""
    chunks, length = [], 0
    for chunk in json.JSONEncoder(ensure_ascii=False, indent=2).iterencode(value):
        chunks.append(chunk)
        if (length := length + len(chunk)) > MAX_LENGTH:
            return None
    return "".join(chunks)
