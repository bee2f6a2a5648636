"""Detect JSON text that a reader could interpret differently from the parsed value, which is what is hashed."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any

from sayso.protocol.exact_json import dumps

AMBIGUITY_CAUSES = {
    "ambiguous": "it repeats a key, so two readers could see different values",
    "inexact_number": "it has a number that changes when it is parsed as a 64-bit float and serialized again",
}


def find_ambiguity(value: Any, raw: bytes) -> str | None:
    """Return a key of AMBIGUITY_CAUSES, or None. `value` is `raw`, parsed."""
    if dumps(value) == raw:
        return None
    ambiguity_kinds = set()

    def check_members(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            ambiguity_kinds.add("ambiguous")

    def check_float(literal: str) -> None:
        if not _is_round_trip_safe(literal):
            ambiguity_kinds.add("inexact_number")

    json.loads(raw, object_pairs_hook=check_members, parse_float=check_float)
    return min(ambiguity_kinds, default=None)


def _is_round_trip_safe(literal: str) -> bool:
    try:
        return Decimal(literal) == Decimal(repr(float(literal)))
    except InvalidOperation:  # The exponent is out of Decimal's range.
        return False
