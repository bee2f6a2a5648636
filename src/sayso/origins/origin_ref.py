"""Flattens HITLy's `OriginRef`, whose fields are nested in `origin` and `resumeHandle`, into the request body."""

from functools import cache
from itertools import islice
from typing import Any

from sayso.origins.base import Origin
from sayso.origins.intake import MAX_WARNINGS
from sayso.protocol.canonical import hash_json
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import MAX_NAME_LENGTH, normalize_case

_CASE_INSENSITIVE_FIELDS = ("plugin", "projectId")
_ENVELOPE_FIELDS = (
    *("traceId", "spanId", "agentId", "systemId", "inventoryId"),
    *("policyId", "policyRationale", "riskTier", "toolName", "metadata"),
)


def flatten_origin_ref(origin: Origin[Any, Any], body: JsonObject) -> JsonObject:
    """Return the equivalent flat body. Raise InvalidFieldError if one field has two different values.

    `body` has no top-level nulls. An unknown nested field is kept under its path, so that it gets a warning.
    """
    if "origin" not in body and "resumeHandle" not in body:
        return body
    flat_body, field_names, source_paths = dict(body), _get_field_names(origin), dict[str, str]()
    for prefix, nested_fields in _pop_nested_objects(flat_body, field_names).items():
        for name in field_names:
            if (value := nested_fields.get(name)) is None:
                continue
            if name not in flat_body:
                flat_body[name], source_paths[name] = value, f"{prefix}.{name}"
            elif _normalize_value(name, value) != _normalize_value(name, flat_body[name]):
                # The values are not quoted, because a resume URL is a secret.
                cause = f"differs from {source_paths.get(name, name)}; send one of them, or the same value in both"
                raise InvalidFieldError(f"{prefix}.{name}", cause)
        unknown_names = (name for name, value in nested_fields.items() if name not in field_names and value is not None)
        flat_body |= {f"{prefix}.{name[:MAX_NAME_LENGTH]}": True for name in islice(unknown_names, MAX_WARNINGS)}
    return flat_body


@cache
def _get_field_names(origin: Origin[Any, Any]) -> dict[str, None]:
    """An ordered set, so that equal requests report the same conflict."""
    return dict.fromkeys([*_CASE_INSENSITIVE_FIELDS, *sorted(origin.fields.get_field_aliases()), *_ENVELOPE_FIELDS])


def _pop_nested_objects(body: JsonObject, field_names: dict[str, None]) -> dict[str, JsonObject]:
    """Return them by path. A plugin that declares its own field `origin` or `resumeHandle` keeps it."""
    nested_objects = {}
    if isinstance(body.get("origin"), dict) and "origin" not in field_names:
        nested_objects["origin"] = dict(body.pop("origin"))
    if "resumeHandle" not in field_names:
        for path, parent in (("origin.resumeHandle", nested_objects.get("origin", {})), ("resumeHandle", body)):
            if (resume_handle := parent.pop("resumeHandle", None)) is None:
                continue
            if not isinstance(resume_handle, dict):
                raise InvalidFieldError(path, "must be an object")
            nested_objects[path] = resume_handle
    return nested_objects


def _normalize_value(name: str, value: object) -> str:
    """Ids may be sent as integers. Values are compared by hash, because in Python `True == 1`."""
    if name in _CASE_INSENSITIVE_FIELDS:
        value = normalize_case(value)
    return hash_json(str(value) if type(value) is int else value)
