"""Describes a tool's parameters to the gate."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from sayso.client.members import get_schema_name
from sayso.client.schema import SchemaNode
from sayso.protocol.json_types import JsonObject

if TYPE_CHECKING:
    from pydantic import BaseModel

type Values = dict[str, Any]  # Python values, by parameter name.


class Parameters:
    """`validate` converts a caller's args to the values that the tool receives, with defaults, or raises ValueError.

    Without it, the tool receives the args as they are, with the defaults that `json_schema` declares.
    """

    def __init__(self, json_schema: JsonObject, validate: Callable[[Values], Values] | None = None) -> None:
        self.schema = SchemaNode(json_schema)
        self.validate = validate

    @classmethod
    def from_schema(cls, json_schema: JsonObject) -> Self:
        return cls(json_schema)

    @classmethod
    def from_model(cls, model: "type[BaseModel]") -> Self:
        aliases = {name: get_schema_name(name, field) for name, field in model.model_fields.items()}
        return cls(
            model.model_json_schema(),
            lambda args: {aliases.get(name, name): value for name, value in model.model_validate(args)},
        )

    def resolve(self, args: Values) -> Values:
        """Return the values that the tool receives for `args`."""
        values: Values = self.validate(args) if self.validate else _apply_schema_defaults(args, self.schema)
        return values

    def convert_edited_value(self, name: str, value: Any) -> Any:
        """Convert an edited arg to its parameter's type, for a tool that does not validate its args."""
        return value

    def build_call_arguments(self, values: Values) -> tuple[tuple[Any, ...], Values]:
        """Return the positional and keyword arguments for a callback that names no parameter."""
        return tuple(values.values()), {}


def _apply_schema_defaults(value: Any, schema: SchemaNode) -> Any:
    if isinstance(value, list) and (element_schema := schema.items).property_names:
        return [_apply_schema_defaults(element, element_schema) for element in value]
    if not isinstance(value, dict):
        return value
    value = dict(value)
    for name in schema.keywords["properties"] if isinstance(schema.keywords.get("properties"), dict) else ():
        property_schema = schema.get_property(name)
        if name in value:
            value[name] = _apply_schema_defaults(value[name], property_schema)
        # Many schemas declare a null default for a type that does not accept an explicit null.
        elif (default := property_schema.keywords.get("default")) is not None:
            value[name] = default
    return value
