"""Parses numbers that users type, in any locale. Ambiguous input, such as 1,000, is rejected."""

import math
import re
import unicodedata
from decimal import Decimal

from sayso.protocol.errors import InvalidFieldError

_MAX_INPUT_LENGTH = 400
_EQUIVALENT_CHARACTERS = str.maketrans({"\u2212": "-", "\u2019": " ", "'": " ", "\u066c": " ", "\u066b": "."})
_AMBIGUOUS_NUMBER = re.compile(r"(?P<integer>[+-]?[1-9]\d{0,2})[.,](?P<last_digits>\d{3})")
_UNGROUPED_NUMBER = re.compile(r"(?P<integer>[+-]?\d*)(?:[.,](?P<fraction>\d*))?(?P<exponent>e[+-]?\d{1,3})?")
# Groups of three digits, or Indian grouping (12,34,567).
_GROUPED_NUMBER = re.compile(
    r"(?P<integer>[+-]?[1-9]\d{0,2}(?P<separator>[., ])(?:(?:\d{3}(?P=separator))*|(?:\d{2}(?P=separator))*)\d{3})"
    r"(?:(?!(?P=separator))[.,](?P<fraction>\d*))?(?P<exponent>)"
)


def parse_number(raw_text: str, field: str) -> int | float:
    text = unicodedata.normalize("NFKC", raw_text) if not _has_non_decimal_numerals(raw_text) else ""
    text = "".join(
        str(unicodedata.decimal(character, character)) for character in text[: _MAX_INPUT_LENGTH + 1].strip().lower()
    )
    text = text.translate(_EQUIVALENT_CHARACTERS)
    if match := _AMBIGUOUS_NUMBER.fullmatch(text):
        integer_part, last_digits = match.groups()
        alternatives = f"{integer_part}{last_digits} for the large one or {text}0 for the small one"
        raise InvalidFieldError(field, f"{text} could mean two numbers; type {alternatives}")
    match = _UNGROUPED_NUMBER.fullmatch(text) or _GROUPED_NUMBER.fullmatch(text)
    if len(text) > _MAX_INPUT_LENGTH or not match or not (match["integer"].strip("+-") or match["fraction"]):
        raise InvalidFieldError(field, "must be a number, such as 1250")
    exact_value = Decimal(f"{re.sub('[., ]', '', match['integer'])}.{match['fraction'] or 0}{match['exponent'] or ''}")
    if exact_value == exact_value.to_integral_value() and not match["exponent"]:
        return int(exact_value)
    if not math.isfinite(exact_value) or Decimal(repr(float(exact_value))) != exact_value:
        raise InvalidFieldError(field, "has more digits than can be kept exactly")
    return float(exact_value)


def _has_non_decimal_numerals(raw_text: str) -> bool:
    """NFKC normalization would turn 10² into 102, so such input must be rejected before it."""
    return any(character.isnumeric() and not character.isdecimal() for character in raw_text[: _MAX_INPUT_LENGTH + 1])
