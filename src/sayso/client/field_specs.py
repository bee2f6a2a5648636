"""Builds an envelope's `editableFields` from the JSON Schema of a tool's parameters."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sayso.client.paths import PathTree, get_element_schema
from sayso.client.schema import SchemaNode
from sayso.protocol.json_types import JsonObject

_FIELD_TYPE_BY_SCHEMA_TYPE = {"string": "string", "integer": "int", "number": "float", "boolean": "bool"}
_FORMATS = ("date", "date-time", "time", "uuid")
# Bounds the specs of a recursive model that is editable as a whole.
_MAX_IMPLICIT_DEPTH = 3


def build_field_specs(
    tool_name: str, schema: SchemaNode, editable: PathTree, hidden: PathTree | None = None
) -> dict[str, JsonObject]:
    """Raise TypeError if a path in `editable` is hidden, or has a type that a form cannot edit."""
    from sayso.protocol.errors import InvalidFieldError
    from sayso.protocol.fields import FieldSpec

    specs = {}
    for name, subtree in editable.items():
        try:
            specs[name] = _build_spec(schema.get_property(name), subtree, (hidden or {}).get(name), 1)
            FieldSpec.parse(specs[name])
        except (TypeError, InvalidFieldError) as error:
            raise TypeError(f"The parameter {name} of {tool_name} cannot be editable: {error}") from None
    return specs


def add_formats(specs: Mapping[str, Mapping[str, Any]], schema: SchemaNode) -> dict[str, JsonObject]:
    """Add the schema's formats to explicit `specs`, so that the form refuses a date that the tool would misread."""
    return {
        name: (_get_format(schema.get_property(name)) if spec.get("type") == "string" else {}) | dict(spec)
        for name, spec in specs.items()
    }


def _build_spec(schema: SchemaNode, editable: PathTree, hidden: PathTree | None, depth: int) -> JsonObject:
    if hidden == {}:
        raise TypeError("it is hidden.")
    element_schema = get_element_schema(schema)
    if element_schema.property_names:
        spec = {"type": "object", "fields": _build_nested_specs(element_schema, editable, hidden or {}, depth)}
    elif editable:
        raise TypeError(f"its schema does not describe {next(iter(editable))}.")
    elif options := schema.options:
        spec = {"type": "enum", "options": list(options)}
    else:
        spec = _build_scalar_spec(element_schema, is_element=element_schema is not schema)
    if element_schema is schema:
        return spec
    return spec | {"type": "array", "items": spec["type"]} | _select_keywords(schema, "minItems", "maxItems")


def _build_nested_specs(schema: SchemaNode, editable: PathTree, hidden: PathTree, depth: int) -> JsonObject:
    """With an empty `editable`, include every field that can be edited."""
    specs = {}
    for name in editable or (schema.property_names if depth <= _MAX_IMPLICIT_DEPTH else ()):
        with suppress(*(() if editable else (TypeError,))):
            specs[name] = _build_spec(schema.get_property(name), editable.get(name, {}), hidden.get(name), depth + 1)
    if not specs:
        raise TypeError("none of its fields can be edited.")
    return specs


def _build_scalar_spec(schema: SchemaNode, *, is_element: bool) -> JsonObject:
    field_type = _FIELD_TYPE_BY_SCHEMA_TYPE.get(schema.type or "")
    if schema.keywords.get("format") == "password":
        raise TypeError("it is a secret.")
    if field_type is None or schema.options or (is_element and field_type == "bool"):
        raise TypeError(
            "it must be a number, str, bool, Literal, Enum, date or model, or a list of numbers, strings or models."
        )
    if field_type == "string":
        return {"type": field_type} | _select_keywords(schema, "minLength", "maxLength") | _get_format(schema)
    return {"type": field_type} | _build_numeric_limits(schema.keywords, is_integer=field_type == "int")


def _select_keywords(schema: SchemaNode, *names: str) -> JsonObject:
    return {name: schema.keywords[name] for name in names if name in schema.keywords}


def _get_format(schema: SchemaNode) -> JsonObject:
    return _select_keywords(schema, "format") if schema.keywords.get("format") in _FORMATS else {}


def _build_numeric_limits(schema: JsonObject, *, is_integer: bool) -> JsonObject:
    limits = {key: schema[keyword] for key, keyword in (("min", "minimum"), ("max", "maximum")) if keyword in schema}
    if (exclusive_minimum := schema.get("exclusiveMinimum")) is not None:
        limits["min"] = math.floor(exclusive_minimum) + 1 if is_integer else math.nextafter(exclusive_minimum, math.inf)
    if (exclusive_maximum := schema.get("exclusiveMaximum")) is not None:
        limits["max"] = math.ceil(exclusive_maximum) - 1 if is_integer else math.nextafter(exclusive_maximum, -math.inf)
    if step := schema.get("multipleOf"):
        from fractions import Fraction

        limits["step"], exact_step = step, Fraction(str(step))
        if "min" in limits:  # `step` counts from `min`, but `multipleOf` counts from zero.
            first_multiple = math.ceil(Fraction(str(limits["min"])) / exact_step) * exact_step
            limits["min"] = int(first_multiple) if first_multiple.denominator == 1 else float(first_multiple)
    return limits
