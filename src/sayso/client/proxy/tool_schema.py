"""Derives the editable fields from a third party's `inputSchema`, which can contain anything."""

from contextlib import suppress
from typing import Any

from sayso.client.field_specs import build_field_specs
from sayso.client.parameters import Parameters, Values
from sayso.client.schema import resolve_pointer
from sayso.protocol.exact_json import JsonObject

_MAX_EXPANDED_VALUE_COUNT = 20_000


class ToolParameters(Parameters):
    """No default is added to the args: the upstream applies its own, and a declared one need not be valid."""

    def __init__(self, input_schema: JsonObject) -> None:
        super().__init__(_expand_references(input_schema))

    def resolve(self, args: Values) -> Values:
        return args

    def build_editable_fields(self) -> dict[str, JsonObject]:
        specs: dict[str, JsonObject] = {}
        for name in self.schema.property_names:
            with suppress(Exception):  # A keyword with a value of the wrong type can raise anything.
                specs |= build_field_specs("", self.schema, {name: {}})
        return specs


def _expand_references(root: JsonObject) -> JsonObject:
    """Return `root` without `$ref`, or {} if that is too large: following references can take exponential time."""
    remaining_count = _MAX_EXPANDED_VALUE_COUNT

    def expand(value: Any, open_references: tuple[str, ...]) -> Any:
        nonlocal remaining_count
        if (remaining_count := remaining_count - 1) < 0:
            raise OverflowError
        if isinstance(value, list):
            return [expand(element, open_references) for element in value]
        if not isinstance(value, dict):
            return value
        members = {name: expand(member, open_references) for name, member in value.items() if name != "$defs"}
        if isinstance(reference := members.pop("$ref", None), str) and reference not in open_references:
            target = expand(resolve_pointer(root, reference), (*open_references, reference))
            return target | members if isinstance(target, dict) else members
        return members

    try:
        schema: JsonObject = expand(root, ("#",))
    except (OverflowError, RecursionError):
        return {}
    return schema
