"""Bounds the work of compiling an agent's JSON Schema, and of validating a value against it.

The validator cannot be interrupted, and a few references can make its time exponential. So both are estimated first,
by a traversal that visits at least the subschemas that the validator will.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.schema_references import require_no_base_uri, resolve_reference

MAX_PATTERN_BYTES = 1 << 20
_PATTERN_SIZE_CLASSES = (1 << 14, 1 << 17, MAX_PATTERN_BYTES)
_MAX_TOTAL_PATTERN_BYTES = 4 * MAX_PATTERN_BYTES
_MAX_TOTAL_PATTERN_LENGTH = 8000  # Parsing precedes the size limit, and takes long for Unicode classes.
# ECMA-262 patterns have no inline flags, and case folding one large class takes milliseconds.
_CASE_INSENSITIVE_FLAG = re.compile(r"\(\?[a-zA-Z]*i")
_MAX_SUBSCHEMA_COUNT = 2000
_MAX_SCHEMA_DEPTH = 32
_MAX_VALIDATION_COST = 50_000  # One unit is a few microseconds.
_MAX_VALIDATION_DEPTH = 128

# The subschemas of these keywords apply to the same value as their parent.
_IN_PLACE_KEYWORDS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
_ITEM_KEYWORDS = ("items", "prefixItems", "additionalItems", "contains")
_MEMBER_KEYWORDS = ("patternProperties", "additionalProperties")
_CHILD_KEYWORDS = (*_ITEM_KEYWORDS, *_MEMBER_KEYWORDS, "properties", "propertyNames", "$defs", "definitions")
_MAPPING_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
# Their cost depends on the evaluation path, which the estimate does not model.
_UNSUPPORTED_KEYWORDS = ("$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties")


def check_schema_cost(root: JsonObject) -> None:
    """Raise ValueError, whose message completes "resumeSchema …", unless `root` is safe to compile."""
    subschema_count = pattern_bytes = pattern_length = 0

    def visit(schema: Any, ancestors: tuple[int, ...], in_place_count: int) -> None:
        """The last `in_place_count` of the `ancestors` apply to the same value as `schema`."""
        nonlocal subschema_count, pattern_bytes, pattern_length
        if (subschema_count := subschema_count + 1) > _MAX_SUBSCHEMA_COUNT:
            raise ValueError(f"has more than {_MAX_SUBSCHEMA_COUNT:,} subschemas when its references are expanded")
        if id(schema) in ancestors[len(ancestors) - in_place_count :]:
            raise ValueError("has a $ref cycle that never reaches a nested value")
        if not isinstance(schema, dict) or id(schema) in ancestors:
            return
        if len(ancestors) >= _MAX_SCHEMA_DEPTH:
            raise ValueError(f"is nested more than {_MAX_SCHEMA_DEPTH} levels deep")
        if keyword := next((name for name in _UNSUPPORTED_KEYWORDS if name in schema), None):
            raise ValueError(f"uses {keyword}, which is not supported")
        if schema is not root:
            require_no_base_uri(schema)
        for pattern in _list_patterns(schema):
            if (pattern_length := pattern_length + len(pattern)) > _MAX_TOTAL_PATTERN_LENGTH:
                raise ValueError(f"has patterns with more than {_MAX_TOTAL_PATTERN_LENGTH:,} characters in total")
            if _CASE_INSENSITIVE_FLAG.search(pattern):
                raise ValueError("has a pattern with the inline flag i, which is not supported")
            if (pattern_bytes := pattern_bytes + _get_pattern_size(pattern)) > _MAX_TOTAL_PATTERN_BYTES:
                raise ValueError("has patterns that are too large in total")
        for subschema in _iterate_in_place_subschemas(root, schema):
            visit(subschema, (*ancestors, id(schema)), in_place_count + 1)
        for subschema in _iterate_subschemas(schema, _CHILD_KEYWORDS):
            visit(subschema, (*ancestors, id(schema)), 0)

    visit(root, (), 0)


def is_validation_bounded(root: JsonObject, instance: Any) -> bool:
    """Whether validating `instance` is within the cost limit. `root` has passed `check_schema_cost`."""
    cost = 0

    def visit(schema: Any, value: Any, depth: int) -> bool:
        nonlocal cost
        # An error copies the value and the keyword's argument.
        cost += 1 + len(dumps(value)) // 100 + len(dumps(schema)) // 1000
        if isinstance(schema, dict) and isinstance(value, str | dict):
            # In the worst case, matching takes time proportional to the pattern's size times the text's length.
            text_length = len(value.encode()) if isinstance(value, str) else len(dumps(list(value)))
            cost += sum(map(_get_pattern_size, _list_patterns(schema))) * text_length // 20_000
        if isinstance(schema, dict) and "multipleOf" in schema:  # It uses arbitrary-precision fractions.
            cost += 10 + len(dumps(value)) // 10
        if cost > _MAX_VALIDATION_COST or depth > _MAX_VALIDATION_DEPTH:
            return False
        return not isinstance(schema, dict) or all(
            visit(subschema, child, depth + 1) for subschema, child in _iterate_applications(root, schema, value)
        )

    return visit(root, instance, 0)


def _iterate_applications(root: JsonObject, schema: JsonObject, value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each subschema of `schema`, with each part of `value` that it may apply to."""
    yield from ((subschema, value) for subschema in _iterate_in_place_subschemas(root, schema))
    if isinstance(value, list):
        for subschema in _iterate_subschemas(schema, _ITEM_KEYWORDS):
            yield from ((subschema, element) for element in value)
    elif isinstance(value, dict):
        properties = schema.get("properties", {})
        yield from ((properties.get(key, True), member) for key, member in value.items())
        for subschema in _iterate_subschemas(schema, _MEMBER_KEYWORDS):
            yield from ((subschema, member) for member in value.values())
        for subschema in _iterate_subschemas(schema, ("propertyNames",)):
            yield from ((subschema, key) for key in value)


def _iterate_in_place_subschemas(root: JsonObject, schema: JsonObject) -> Iterator[Any]:
    if "$ref" in schema:
        yield resolve_reference(root, schema["$ref"])
    yield from _iterate_subschemas(schema, _IN_PLACE_KEYWORDS)


def _iterate_subschemas(schema: JsonObject, keywords: tuple[str, ...]) -> Iterator[Any]:
    for keyword in keywords:
        if (argument := schema.get(keyword)) is None:
            continue
        if keyword not in _MAPPING_KEYWORDS:
            yield from argument if isinstance(argument, list) else [argument]
        elif isinstance(argument, dict):
            yield from argument.values()
        else:
            raise ValueError(f"is not a valid JSON Schema: {keyword} must be an object")


def _list_patterns(schema: JsonObject) -> list[str]:
    keyed_patterns = schema.get("patternProperties")
    patterns = [schema.get("pattern"), *(keyed_patterns if isinstance(keyed_patterns, dict) else ())]
    return [pattern for pattern in patterns if isinstance(pattern, str)]


@lru_cache(maxsize=256)
def _get_pattern_size(pattern: str) -> int:
    """Return an upper bound of the compiled pattern's size, in bytes."""
    import jsonschema_rs

    for size_limit in _PATTERN_SIZE_CLASSES:
        with suppress(ValueError):
            options = jsonschema_rs.RegexOptions(size_limit=size_limit)
            jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options, offline=True)
            return size_limit
    raise ValueError("has a pattern that is invalid or too large, or that uses a lookaround or a backreference")
