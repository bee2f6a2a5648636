"""Lists the nested values that an edit changed and the rows that it removed, for display."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sayso.protocol.edits import is_same_json
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.fields import FieldSpec
from sayso.protocol.rows import match_rows


@dataclass(frozen=True, slots=True)
class Change:
    kind: Literal["changed", "added", "removed"]
    path: str  # Dotted, with the row indexes of the proposed value.
    before: Any
    after: Any


class _Value(NamedTuple):
    """A JSON value and its copy for display. They have the same structure and order, but keys can differ."""

    real: Any
    displayed: Any
    displayed_key: str = ""  # Set for a member of an object.

    def get_members(self) -> "dict[str, _Value]":
        members = map(_Value, self.real.values(), self.displayed.values(), self.displayed.keys())
        return dict(zip(self.real, members, strict=True))

    def get_elements(self) -> "list[_Value]":
        return list(map(_Value, self.real, self.displayed))


def list_nested_changes(
    specs: Mapping[str, FieldSpec],
    args: JsonObject,
    delta: JsonObject,
    redacted_args: JsonObject | None = None,
    redacted_delta: JsonObject | None = None,
) -> list[Change]:
    """Return the changes that `delta` makes to those of `args` whose spec has `fields`.

    The redacted copies supply the output, but are not compared, because two secrets can have the same marker.
    """
    proposed_members = _Value(args, redacted_args or args).get_members()
    return [
        change
        for key, edited in _Value(delta, redacted_delta or delta).get_members().items()
        if key in specs and specs[key].fields and key in args
        for change in _iterate_changes(specs[key], proposed_members[key], edited, edited.displayed_key)
    ]


def _iterate_changes(spec: FieldSpec, proposed: _Value, edited: _Value, path: str) -> Iterator[Change]:
    if is_same_json(proposed.real, edited.real):
        return
    if spec.fields and isinstance(proposed.real, dict) and isinstance(edited.real, dict):
        proposed_members = proposed.get_members()
        for key, member in edited.get_members().items():
            member_path = f"{path}.{member.displayed_key}"
            if key not in proposed_members:
                yield Change("added", member_path, None, member.displayed)
            elif key in spec.fields:
                yield from _iterate_changes(spec.fields[key], proposed_members[key], member, member_path)
    elif (edited_rows := _index_edited_rows(spec, proposed, edited)) is not None:
        for index, row in enumerate(proposed.get_elements()):
            if index in edited_rows:
                yield from _iterate_changes(spec, row, edited_rows[index], f"{path}.{index}")
            else:
                yield Change("removed", f"{path}.{index}", row.displayed, None)
    else:
        yield Change("changed", path, proposed.displayed, edited.displayed)


def _index_edited_rows(spec: FieldSpec, proposed: _Value, edited: _Value) -> dict[int, _Value] | None:
    """Return the edited rows by proposed index, or None if the values are not matching lists of rows."""
    if not (spec.fields and isinstance(proposed.real, list) and isinstance(edited.real, list)):
        return None
    try:
        return dict(zip(match_rows(proposed.real, edited.real, spec), edited.get_elements(), strict=True))
    except InvalidFieldError:
        return None
