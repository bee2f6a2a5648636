"""Finds the ranges in which two sequences differ, in O(n log n) time for any input.

Up to _WINDOW_LENGTH elements the result is minimal. Longer sequences are first split at the elements that are unique in
both (as in patience diff), and then into windows. The result is then still correct, but it may not be minimal.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, count, pairwise
from operator import ne

_WINDOW_LENGTH = 2048

type _Elements = Sequence[Hashable]
type _Match = tuple[int, int]


def find_differences(old: _Elements, new: _Elements) -> list[tuple[int, int, int, int]]:
    """Return (old_start, old_end, new_start, new_end) for each differing range, in order."""
    start = _count_common_prefix(old, new)
    old, new = old[start:], new[start:]
    suffix_length = _count_common_prefix(old[::-1], new[::-1])
    old, new = old[: len(old) - suffix_length], new[: len(new) - suffix_length]
    if not (old or new):
        return []
    if set(old).isdisjoint(new):
        return [(start, start + len(old), start, start + len(new))]
    matches = _match_window(old, new) if max(len(old), len(new)) <= _WINDOW_LENGTH else _match_long(old, new)
    return [
        (start + old_index + 1, start + old_end, start + new_index + 1, start + new_end)
        for (old_index, new_index), (old_end, new_end) in pairwise([(-1, -1), *matches, (len(old), len(new))])
        if old_end - old_index > 1 or new_end - new_index > 1
    ]


def _count_common_prefix(old: _Elements, new: _Elements) -> int:
    return next(compress(count(), map(ne, old, new)), min(len(old), len(new)))


def _match_window(old: _Elements, new: _Elements) -> list[_Match]:
    """Return a longest common subsequence, by the bit-parallel algorithm: one integer holds a row of the table."""
    masks: dict[Hashable, int] = {}
    for index, element in enumerate(new):
        masks[element] = masks.get(element, 0) | 1 << index
    row = all_bits = (1 << len(new)) - 1
    rows = []
    for element in old:
        matched_bits = row & masks.get(element, 0)
        row = ((row + matched_bits) | (row - matched_bits)) & all_bits
        rows.append(row)
    matches = []
    old_index, new_index = len(old) - 1, len(new) - 1
    while old_index >= 0 and new_index >= 0:
        if rows[old_index] >> new_index & 1:  # A set bit: the subsequence is as long without new[new_index].
            new_index -= 1
            continue
        if old[old_index] == new[new_index]:
            matches.append((old_index, new_index))
            new_index -= 1
        old_index -= 1
    return matches[::-1]


def _match_long(old: _Elements, new: _Elements) -> Iterator[_Match]:
    old_start = new_start = 0
    for old_end, new_end in [*_find_anchors(old, new), (len(old), len(new))]:
        while old_start < old_end and new_start < new_end:
            old_window = old[old_start : min(old_start + _WINDOW_LENGTH, old_end)]
            new_window = new[new_start : min(new_start + _WINDOW_LENGTH, new_end)]
            matches = _match_window(old_window, new_window)
            old_step, new_step = len(old_window), len(new_window)
            if old_start + old_step < old_end or new_start + new_step < new_end:
                # The cut distorts the matches near it, so keep the first half. Each step consumes half a window.
                matches = [match for match in matches if max(match) < _WINDOW_LENGTH // 2]
                old_step, new_step = (index + 1 for index in matches[-1]) if matches else (0, 0)
                padding = _WINDOW_LENGTH // 2 - max(old_step, new_step)
                old_step, new_step = old_step + padding, new_step + padding
            yield from ((old_start + old_index, new_start + new_index) for old_index, new_index in matches)
            old_start, new_start = old_start + old_step, new_start + new_step
        if old_end < len(old):
            yield old_end, new_end
        old_start, new_start = old_end + 1, new_end + 1


def _find_anchors(old: _Elements, new: _Elements) -> list[_Match]:
    """Return the longest increasing sequence of matches between elements that occur once in each input."""
    old_counts, new_counts = Counter(old), Counter(new)
    new_indexes = {element: index for index, element in enumerate(new) if new_counts[element] == 1}
    tails: list[int] = []
    predecessors: dict[int, tuple[int, int]] = {}  # By new index: the old index, and the previous new index.
    for old_index, element in enumerate(old):
        if old_counts[element] == 1 and (new_index := new_indexes.get(element)) is not None:
            length = bisect_left(tails, new_index)
            predecessors[new_index] = old_index, tails[length - 1] if length else -1
            tails[length : length + 1] = [new_index]
    anchors = []
    last_index = tails[-1] if tails else -1
    while last_index >= 0:
        old_index, previous_index = predecessors[last_index]
        anchors.append((old_index, last_index))
        last_index = previous_index
    return anchors[::-1]
