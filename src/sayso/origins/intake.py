"""Parses a request's flat body into the envelope, which all origins share, and the origin-specific fields."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from sayso.domain.questions import get_schema_error
from sayso.origins.base import Origin, OriginFields, Reading
from sayso.plugins import PluginSettings
from sayso.protocol.envelope import MAX_ENTRIES, Envelope
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.fields import MAX_FIELD_COUNT, MAX_FIELD_DEPTH
from sayso.protocol.models import MAX_NAME_LENGTH, remove_nulls
from sayso.protocol.payload_shapes import parse_hints

MAX_WARNINGS = 50
MAX_OPTIONS = 10_000

_ENVELOPE_NAMES = Envelope.get_field_aliases()
_MERGED_BY_KEY = ("action", "allowedActions")


@dataclass(slots=True)
class Intake:
    envelope: Envelope
    reading: Reading
    handle: JsonObject
    warnings: list[str]


def read_request(origin: Origin[Any, Any], settings: PluginSettings, body: JsonObject) -> Intake:
    """Raise InvalidFieldError for an invalid field. `body` has no top-level nulls."""
    fields: OriginFields = origin.fields.parse(body)
    reading = origin.read(fields, settings)
    envelope_fields = {name: value for name, value in body.items() if name in _ENVELOPE_NAMES}
    known_names = _get_known_names(origin)
    unknown_names = [name for name in body if name not in known_names][:MAX_WARNINGS]
    handle = {
        "url": reading.address and reading.address[1],
        "fields": fields.model_dump(by_alias=True, exclude_unset=True, exclude=set(origin.aliases)),
    }
    warnings = [f"{name[:MAX_NAME_LENGTH]} is not a known field and was ignored." for name in unknown_names]
    raw_envelope = _merge_defaults(reading.defaults, envelope_fields)
    _check_entry_counts(raw_envelope)
    envelope = Envelope.parse(raw_envelope)
    if envelope.resume_schema is not None and (schema_error := get_schema_error(envelope.resume_schema)):
        warnings.append(f"resumeSchema {schema_error}. It gets no form, and responseData is refused.")
    return Intake(envelope, reading, handle, warnings + _build_argument_warnings(origin, envelope, body))


def _check_entry_counts(raw_envelope: JsonObject) -> None:
    """These limits are not in `Envelope`, which must load any stored request. They also bound its validation time."""
    specs = _get_object(raw_envelope, "editableFields")
    if len(specs) > MAX_ENTRIES:
        raise InvalidFieldError("editableFields", f"must have at most {MAX_ENTRIES} entries")
    controls = list(islice(_iterate_specs(specs, "editableFields"), MAX_FIELD_COUNT + 1))
    if len(controls) > MAX_FIELD_COUNT:
        reason = f"must have at most {MAX_FIELD_COUNT:,} fields, including nested fields"
        raise InvalidFieldError("editableFields", reason, code="limit_exceeded")
    controls.append(("editReason.dropdown", _get_object(_get_object(raw_envelope, "editReason"), "dropdown")))
    option_count = 0
    for field, control in controls:
        option_count += len(options) if isinstance(options := control.get("options"), list) else 0
        if option_count > MAX_OPTIONS:
            reason = f"exceeds the limit of {MAX_OPTIONS:,} options in one request"
            raise InvalidFieldError(f"{field}.options", reason, code="limit_exceeded")


def _iterate_specs(specs: JsonObject, parent_field: str, depth: int = 1) -> Iterator[tuple[str, JsonObject]]:
    """Yield the path and the unvalidated spec of each field in `specs`, at all depths."""
    if specs and depth > MAX_FIELD_DEPTH:
        raise InvalidFieldError(
            parent_field, f"is nested more than {MAX_FIELD_DEPTH} levels deep", code="limit_exceeded"
        )
    for key in specs:
        field, spec = f"{parent_field}.{key[:MAX_NAME_LENGTH]}", _get_object(specs, key)
        yield field, spec
        yield from _iterate_specs(_get_object(spec, "fields"), f"{field}.fields", depth + 1)


def _get_object(parent: JsonObject, key: str) -> JsonObject:
    """Return {} for any other type, which validation reports later."""
    return value if isinstance(value := parent.get(key), dict) else {}


def _build_argument_warnings(origin: Origin[Any, Any], envelope: Envelope, body: JsonObject) -> list[str]:
    args = envelope.action.args
    unmatched_keys = [key for key in envelope.editable_fields or () if key not in args][:MAX_WARNINGS]
    warnings = [f"editableFields.{key} is not one of the args, so an edit would add it." for key in unmatched_keys]
    warnings += parse_hints(args, envelope.display)[1][:MAX_WARNINGS]
    if "args" in body and "args" in origin.aliases and body["args"] != args:
        warnings.append("args was ignored, because action.args is given too.")
    return warnings


@cache
def _get_known_names(origin: Origin[Any, Any]) -> frozenset[str]:
    names: frozenset[str] = origin.fields.get_field_aliases()
    return names | _ENVELOPE_NAMES | {"plugin", "projectId"}


def _merge_defaults(defaults: JsonObject, envelope_fields: JsonObject) -> JsonObject:
    merged = defaults | envelope_fields
    for name in _MERGED_BY_KEY:
        if name in defaults and isinstance(envelope_fields.get(name), dict):
            merged[name] = defaults[name] | remove_nulls(envelope_fields[name])
    return merged
