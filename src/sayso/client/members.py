"""Reads the fields of mappings, dataclasses and pydantic models, without importing pydantic."""

from collections.abc import Mapping
from typing import Any


def get_pydantic_fields(value: Any) -> Mapping[str, Any]:
    return getattr(type(value), "__pydantic_fields__", {})


def get_members(value: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, dataclass or pydantic model, or None for any other value."""
    if isinstance(value, Mapping):
        return value
    if hasattr(value if isinstance(value, type) else type(value), "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not hasattr(type(value), "__pydantic_fields__"):
        return None
    # `dict(value)` would include the value of each cached_property.
    fields = get_pydantic_fields(value)
    return {name: member for name, member in vars(value).items() if name in fields} | (value.model_extra or {})


def get_schema_name(name: str, field: Any) -> str:
    """Return the property name of the pydantic `field` in its model's JSON Schema. `field` may be None."""
    alias = getattr(field, "validation_alias", None)
    for choice in getattr(alias, "choices", [alias]):
        path = getattr(choice, "path", [choice])
        if len(path) == 1 and isinstance(path[0], str):
            return path[0]
    return name


def get_json_name(name: str, field: Any) -> str:
    """Return the key of the pydantic `field` in its model's JSON. `field` may be None."""
    return getattr(field, "serialization_alias", None) or name
