"""Resolves the `$ref`s of a JSON Schema within its own document."""

from typing import Any
from urllib.parse import unquote

from sayso.protocol.json_types import JsonObject


def resolve_reference(root: JsonObject, reference: object) -> JsonObject | bool:
    """Return the subschema at `reference`. Raise ValueError unless it is a JSON pointer to a subschema of `root`."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise ValueError('has a $ref that is not a local JSON pointer, such as "#/$defs/name"')
    target: Any = root
    for token in unquote(reference).split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) and key.isdecimal() else key]
        except (LookupError, TypeError, ValueError):
            raise ValueError("has a $ref whose target does not exist") from None
        require_no_base_uri(target)
    if not isinstance(target, dict | bool):
        raise ValueError("has a $ref whose target is not a schema")
    return target


def require_no_base_uri(subschema: object) -> None:
    """A nested `$id` (`id` in draft 4) changes the document that the references below it resolve against."""
    if isinstance(subschema, dict) and any(isinstance(subschema.get(name), str) for name in ("$id", "id")):
        raise ValueError("has an $id below its root, which is not supported")
