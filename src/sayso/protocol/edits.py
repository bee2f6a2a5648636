"""Validates an edited value against its spec and the proposed value, including nested objects and arrays of objects."""

import re
from typing import Any

from sayso.protocol.canonical import encode_canonical
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.fields import FieldSpec
from sayso.protocol.rows import match_rows

LOCKED_REASON = "is locked; it is not one of the editableFields"
# At most 15 digits on each side of the point, so that the text is finite as a float.
_DECIMAL_TEXT = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,15})?")


def is_same_json(first: object, second: object) -> bool:
    """Compare as the hashes do: 1 equals 1.0 and key order is ignored, but 1, true and "1" all differ."""
    return first is second or encode_canonical(first) == encode_canonical(second)


def check_edit(spec: FieldSpec, proposed: Any, edited: Any, field: str) -> Any:
    """Return the normalized `edited`, or raise InvalidFieldError with a path under `field`.

    Unchanged nested values are copied from `proposed` and not checked against their limits.
    """
    if spec.fields is None:
        return spec.check(edited, field, proposed)
    if spec.type == "object":
        return _check_object(spec.fields, proposed, edited, field)
    if not isinstance(proposed, list):
        raise InvalidFieldError(field, "cannot be edited, because the proposed value is not a list")
    if not isinstance(edited, list):
        raise InvalidFieldError(field, "must be a list")
    # With no row removed, pairing by index lets an error name the locked field and not only its row.
    indexes = range(len(edited)) if len(edited) == len(proposed) else match_rows(proposed, edited, spec, field)
    if not is_same_json(proposed, edited):
        spec.check_item_count(len(edited), field, max_possible_count=len(proposed))
    return [
        proposed[proposed_index]
        if is_same_json(proposed[proposed_index], row)
        else _check_object(spec.fields, proposed[proposed_index], row, f"{field}.{index}")
        for index, (proposed_index, row) in enumerate(zip(indexes, edited, strict=True))
    ]


def _is_decimal_text(value: object) -> bool:
    return isinstance(value, str) and _DECIMAL_TEXT.fullmatch(value) is not None


def _check_object(fields: dict[str, FieldSpec], proposed: Any, edited: Any, field: str) -> Any:
    if not isinstance(proposed, dict):
        raise InvalidFieldError(field, "cannot be edited, because the proposed value is not an object")
    if not isinstance(edited, dict):
        raise InvalidFieldError(field, "must be an object")
    result = dict(proposed)
    for key, value in edited.items():
        if key in proposed and is_same_json(proposed[key], value):
            continue
        if key not in fields:
            raise InvalidFieldError(f"{field}.{key}", LOCKED_REASON)
        if fields[key].type == "float" and _is_decimal_text(proposed.get(key)) and _is_decimal_text(value):
            # A Decimal is proposed as text. After a removal, an unchanged one can be paired with a similar row's.
            fields[key].check(float(value), f"{field}.{key}", None)
            result[key] = value
            continue
        result[key] = check_edit(fields[key], proposed.get(key), value, f"{field}.{key}")
    for key in proposed:
        if key not in edited:
            raise InvalidFieldError(f"{field}.{key}", "is missing; send the whole value, with its unchanged fields")
    return result
