"""Builds the body of a create request from keyword arguments."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

from sayso.protocol.json_types import JsonObject


class Envelope(TypedDict, total=False):
    """The envelope's fields, in snake_case. Nested keys use the camelCase wire names."""

    allowed_actions: Mapping[str, bool]
    editable_fields: Mapping[str, Mapping[str, Any]]  # A non-empty mapping also enables the edit verdict.
    edit_reason: Mapping[str, Any]
    context_markdown: str | None
    display: Mapping[str, Mapping[str, str]]  # For each arg, a hint such as {"type": "code", "language": "sql"}.
    metadata: Mapping[str, Any]
    external_urls: Sequence[str | Mapping[str, str]]
    attachments: Sequence[Mapping[str, str]]
    resume_schema: Mapping[str, Any]
    expires_at: datetime | timedelta | str  # A timedelta is relative to the current time.
    requested_by: str
    trace_id: str
    span_id: str
    agent_id: str
    system_id: str
    inventory_id: str
    policy_id: str
    policy_rationale: str
    risk_tier: str
    tool_name: str
    tool_definition: Mapping[str, Any]  # {"server": …, "definition": an MCP tool object}
    sensitivity: Sequence[str]
    data_categories: Sequence[str]
    origin: Mapping[str, Any]  # Origin-specific fields, such as runId and resumeUrl.


def check_field_names(envelope: Mapping[str, Any], known_names: frozenset[str] = Envelope.__optional_keys__) -> None:
    if unknown_names := sorted(envelope.keys() - known_names):
        raise TypeError(f"{unknown_names[0]} is not a field of the envelope.")


def convert_to_json(value: object, exclusions: dict[Any, Any] | None = None) -> Any:
    """Return a deep copy of `value` that contains only JSON types. Decimals and dates become strings."""
    if not exclusions:
        with suppress(TypeError, RecursionError):
            return copy_plain_json(value)
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return to_jsonable_python(value, exclude=exclusions or None)
    except PydanticSerializationError as error:
        raise TypeError(f"The value is not JSON-serializable: {error}") from None


def copy_plain_json(value: Any) -> Any:
    """Raise TypeError for any value that needs a conversion, which includes subclasses such as enums."""
    value_type = type(value)
    if value is None or value_type in (str, int, bool) or (value_type is float and math.isfinite(value)):
        return value
    if value_type is list:
        return [copy_plain_json(element) for element in value]
    if value_type is dict and all(type(name) is str for name in value):
        return {name: copy_plain_json(member) for name, member in value.items()}
    raise TypeError(f"{value_type.__name__} is not a JSON type.")


def build_request_body(action: str, args: Mapping[str, Any] | None, envelope: Envelope) -> JsonObject:
    check_field_names(envelope)
    fields: JsonObject = dict(envelope) if "trace_id" in envelope else _get_active_span_ids() | dict(envelope)
    if isinstance(lifetime := fields.get("expires_at"), timedelta):
        fields["expires_at"] = (datetime.now(UTC) + lifetime).isoformat().replace("+00:00", "Z")
    if fields.get("editable_fields"):
        fields["allowed_actions"] = {"edit": True, **fields.get("allowed_actions", {})}
    body = dict(fields.pop("origin", {})) | {_to_camel_case(name): value for name, value in fields.items()}
    json_body: JsonObject = convert_to_json(body | {"action": {"name": action, "args": dict(args or {})}})
    return json_body


def _to_camel_case(name: str) -> str:
    """Importing pydantic's `to_camel` instead would double the SDK's import time."""
    first_word, *other_words = name.split("_")
    return first_word + "".join(map(str.capitalize, other_words))


def _get_active_span_ids() -> JsonObject:
    # There is no active span unless the program has imported OpenTelemetry, so do not import it here.
    trace = sys.modules.get("opentelemetry.trace")
    span = trace and trace.get_current_span().get_span_context()
    return {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"} if span and span.is_valid else {}
