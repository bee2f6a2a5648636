"""Canonical JSON: the bytes that are hashed and signed."""

import hashlib
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

_MAX_ARRAY_INDEX = 2**32 - 2
_VERBATIM_TYPES = frozenset({str, int, bool, type(None), msgspec.Raw})

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
# One byte stands for all digits, one for the bytes that end a value, and one for the lead bytes of astral characters.
# Each pattern then starts with a literal, for which `re` searches several times faster than for a character class.
_BYTE_CLASSES = bytes.maketrans(b"123456789]}\xf1\xf2\xf3\xf4", b"000000000,,\xf0\xf0\xf0\xf0")
_EXPONENT = re.compile(rb"0e[-+]?0++,")
_INDEX_KEY = re.compile(rb'"0++":')
_ASTRAL_KEY = re.compile(rb'\xf0(?:[^"\\\xf0]++|\\.)*+":')
_ZERO_FRACTION = re.compile(rb"\.0(?=[],}])")
_NEGATIVE_ZERO = re.compile(rb"-0[],}]")

type _KeyOrder = Callable[[dict[str, Any]], list[str]]


def encode_canonical(value: object) -> bytes:
    """Encode `value` for evidence: RFC 8785, except that array-index keys come first, as JavaScript orders them."""
    return _try_encode_natively(value) or _encode_normalized(value)


def _try_encode_natively(value: object) -> bytes | None:
    """Return the canonical form without a walk over `value` in Python, or None if the result might differ from it."""
    encoded = _encode_sorted([value])
    byte_classes = encoded.translate(_BYTE_CLASSES)
    if _EXPONENT.search(byte_classes) or _INDEX_KEY.search(byte_classes):
        return None
    # msgspec sorts by code point. In UTF-16, astral characters precede U+E000 to U+FFFF, whose lead bytes these are.
    if (0xEE in encoded or 0xEF in encoded) and _ASTRAL_KEY.search(byte_classes):
        return None
    encoded, integral_count = _ZERO_FRACTION.subn(b"", encoded)
    if integral_count and _NEGATIVE_ZERO.search(encoded):
        return None
    # The round trip fails if ".0" was removed from a string, or if a null is a NaN, which msgspec writes as null.
    if (integral_count or b"null" in encoded) and msgspec.json.decode(encoded) != [value]:
        return None
    return encoded[1:-1]


def _encode_normalized(value: object) -> bytes:
    return msgspec.json.encode(_normalize_value([value], _sort_keys_indexes_first)[0])


def encode_rfc8785(value: object) -> bytes:
    """Encode `value` for claim signatures. Like `encode_canonical`, this keeps all digits of large integers."""
    return msgspec.json.encode(_normalize_value([value], _sort_keys_by_utf16)[0])


def hash_json(value: object) -> str:
    return hashlib.sha256(encode_canonical(value)).hexdigest()


def _normalize_value(value: Any, sort_keys: _KeyOrder) -> Any:
    # Scalars are tested inline: a function call per scalar would double the hashing time.
    if isinstance(value, dict):
        return {
            key: child if type(child := value[key]) in _VERBATIM_TYPES else _normalize_value(child, sort_keys)
            for key in sort_keys(value)
        }
    if isinstance(value, list | tuple):
        return [child if type(child) in _VERBATIM_TYPES else _normalize_value(child, sort_keys) for child in value]
    if isinstance(value, float):
        return msgspec.Raw(_format_number(value))
    raise TypeError(f"{type(value).__name__} is not a JSON value")


def _sort_keys_by_utf16(members: dict[str, Any]) -> list[str]:
    if "".join(members).isascii():
        return sorted(members)
    return sorted(members, key=lambda key: key.encode("utf-16-be"))


def _sort_keys_indexes_first(members: dict[str, Any]) -> list[str]:
    keys = _sort_keys_by_utf16(members)
    if not keys or keys[0] >= ":":  # Digits sort before the colon, so no key is an index.
        return keys
    return sorted(keys, key=_get_index_rank)


def _get_index_rank(key: str) -> int:
    is_number = len(key) <= 10 and key.isascii() and key.isdigit() and (key == "0" or key[0] != "0")
    return min(int(key), _MAX_ARRAY_INDEX + 1) if is_number else _MAX_ARRAY_INDEX + 1


def _format_number(value: float) -> str:
    """Implement ECMAScript's Number::toString: the digits of `repr`, with different rules for the exponent."""
    if not math.isfinite(value):
        raise ValueError("JSON has no NaN or Infinity")
    if value == 0:
        return "0"
    text = repr(value)
    if "e" not in text:
        return text.removesuffix(".0")
    if 1e-6 <= abs(value) < 1e21:
        return format(Decimal(text), "f")
    return text.replace("e-0", "e-")
