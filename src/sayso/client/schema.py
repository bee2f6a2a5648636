"""Navigates the JSON Schema of a tool's parameters."""

from typing import Any

from sayso.protocol.json_types import JsonObject

_MAX_REFERENCE_DEPTH = 16


class SchemaNode:
    """One value's schema, with `$ref` resolved and an optional type reduced to that type.

    An unknown or malformed schema behaves like `{}`, because a third-party tool can declare anything.
    """

    def __init__(self, schema: Any, root: JsonObject | None = None, depth: int = 0) -> None:
        schema = schema if isinstance(schema, dict) and depth < _MAX_REFERENCE_DEPTH else {}
        self._root: JsonObject = schema if root is None or "$defs" in schema else root
        self.keywords: JsonObject = schema
        self._variants: list[SchemaNode] = []
        alternatives = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if "$ref" in schema:
            alternatives = [resolve_pointer(self._root, schema["$ref"])]
        variants = [SchemaNode(variant, self._root, depth + 1) for variant in _to_list(alternatives)]
        variants = [variant for variant in variants if variant.type != "null"]
        # Pydantic describes a Decimal as a number or a string.
        if len(variants) == 1 or [variant.type for variant in variants] == ["number", "string"]:
            self.keywords = {**variants[0].keywords, **schema}
            self._root, self._variants = variants[0]._root, variants[0]._variants
        else:
            self._variants = variants

    @property
    def type(self) -> str | None:
        declared_type = self.keywords.get("type")
        if isinstance(declared_type, list):
            types = [name for name in declared_type if name != "null"]
            declared_type = types[0] if len(types) == 1 else None
        return declared_type if isinstance(declared_type, str) else None

    @property
    def options(self) -> dict[str, Any]:
        """The values of an enum, by the string that represents each in a field spec."""
        values = [self.keywords["const"]] if "const" in self.keywords else _to_list(self.keywords.get("enum"))
        return {str(value): value for value in values if value is not None}

    @property
    def property_names(self) -> list[str]:
        """The names of this object's properties, in any variant of a union."""
        inherited_names = (name for variant in self._variants for name in variant.property_names)
        return list(dict.fromkeys([*self._get_properties(), *inherited_names]))

    @property
    def items(self) -> "SchemaNode":
        return SchemaNode(self.keywords.get("items"), self._root)

    def get_property(self, name: str) -> "SchemaNode":
        if name not in (properties := self._get_properties()):
            for variant in self._variants:
                if name in variant.property_names:
                    return variant.get_property(name)
        return SchemaNode(properties.get(name, self.keywords.get("additionalProperties")), self._root)

    def _get_properties(self) -> JsonObject:
        properties = self.keywords.get("properties")
        return properties if isinstance(properties, dict) else {}


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def resolve_pointer(root: JsonObject, reference: Any) -> Any:
    """Resolve a reference within the document. Any other resolves to None; nothing is fetched."""
    if not str(reference).startswith("#"):
        return None
    target: Any = root
    for part in reference.split("/")[1:]:
        target = target.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target
