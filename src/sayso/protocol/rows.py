"""Pairs the rows of an edited array of objects with the proposed rows. Rows have no id, so this compares values."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from sayso.protocol.canonical import encode_canonical
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.fields import FieldSpec

_MAX_CANDIDATES = 8  # Scoring a candidate reads the whole row, so a constant bound keeps matching linear.

type _EditableValues = frozenset[tuple[str, bytes]]


def match_rows(
    proposed_rows: Sequence[Any],
    edited_rows: Sequence[Any],
    spec: FieldSpec,
    field: str = "rows",
    *,
    require_unique: bool = False,
) -> list[int]:
    """Return the index in `proposed_rows` of each edited row, in increasing order. `spec` is the array's spec.

    Rows match if their undeclared fields are equal, greedily from the left. Where a removal leaves several matches,
    the one that shares the most declared values is chosen, so that the rows after a removed one count as unchanged.
    Raise InvalidFieldError, with a path under `field`, if a row was added, reordered or changed in an undeclared field.
    """
    if len(edited_rows) > len(proposed_rows):
        raise InvalidFieldError(field, "has more rows than were proposed; rows cannot be added")
    proposed_keys = [encode_canonical(_extract_locked_part(row, spec)) for row in proposed_rows]
    edited_keys = [encode_canonical(_extract_locked_part(row, spec)) for row in edited_rows]
    first_indexes = _match_subsequence(proposed_keys, edited_keys)
    if len(first_indexes) < len(edited_rows):
        reason = "matches no proposed row; rows cannot be added or reordered, and undeclared fields are locked"
        raise InvalidFieldError(f"{field}.{len(first_indexes)}", reason)
    reversed_indexes = _match_subsequence(proposed_keys[::-1], edited_keys[::-1])
    last_indexes = [len(proposed_rows) - 1 - index for index in reversed(reversed_indexes)]
    if first_indexes == last_indexes:
        return first_indexes
    if require_unique:
        raise InvalidFieldError(field, "cannot be told apart after a removal, because their locked fields are equal")
    row_index = _RowIndex(proposed_keys, [_extract_editable_values(row, spec) for row in proposed_rows])
    indexes: list[int] = []
    for row, key, last_index in zip(edited_rows, edited_keys, last_indexes, strict=True):
        start_index = indexes[-1] + 1 if indexes else 0
        indexes.append(row_index.find_most_similar(key, _extract_editable_values(row, spec), start_index, last_index))
    return indexes


class _RowIndex:
    """Looks up proposed rows by their locked part, alone or with one or all of their declared values."""

    def __init__(self, keys: list[bytes], values_by_row: list[_EditableValues]) -> None:
        self._values_by_row = values_by_row
        self._indexes: dict[bytes, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, (key, values) in enumerate(zip(keys, values_by_row, strict=True)):
            for term in (values, None, *values):
                self._indexes[key][term].append(index)

    def find_most_similar(self, key: bytes, values: _EditableValues, start_index: int, last_index: int) -> int:
        candidates = (
            indexes[position]
            for term in (values, None, *sorted(values))
            if (indexes := self._indexes[key].get(term))
            and (position := bisect_left(indexes, start_index)) < len(indexes)
            and indexes[position] <= last_index
        )
        return min(
            islice(dict.fromkeys(candidates), _MAX_CANDIDATES),
            key=lambda index: (-len(values & self._values_by_row[index]), self._values_by_row[index] != values, index),
        )


def _match_subsequence(proposed_keys: list[bytes], edited_keys: list[bytes]) -> list[int]:
    """Return the leftmost match of the longest prefix of `edited_keys` that is a subsequence of `proposed_keys`."""
    indexes: list[int] = []
    for index, key in enumerate(proposed_keys):
        if len(indexes) < len(edited_keys) and key == edited_keys[len(indexes)]:
            indexes.append(index)
    return indexes


def _extract_locked_part(value: Any, spec: FieldSpec) -> Any:
    """Return the part of the object `value` that no edit may change."""
    if not isinstance(value, dict):
        return value
    fields, locked_part = spec.fields or {}, {}
    for key, member in value.items():
        if key not in fields:
            locked_part[key] = member
        elif fields[key].type == "object":
            locked_part[key] = _extract_locked_part(member, fields[key])
        elif fields[key].items == "object":
            locked_part[key] = [] if isinstance(member, list) else member
    return locked_part


def _extract_editable_values(row: Any, spec: FieldSpec) -> _EditableValues:
    members, fields = row if isinstance(row, dict) else {}, spec.fields or {}
    return frozenset((key, encode_canonical(member)) for key, member in members.items() if key in fields)
