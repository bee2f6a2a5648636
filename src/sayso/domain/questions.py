"""Validates a `resumeSchema`, and an answer against it.

jsonschema_rs takes 3 MB, so it is imported on first use.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sayso.domain import schema_costs
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, dumps, loads
from sayso.protocol.questions import ANSWER_FIELD

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

MAX_SCHEMA_BYTES = 64 * 1024
_MAX_QUOTED_LENGTH = 200
_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
# The validator's own messages quote the answer, which may be a secret.
_REASON_TEMPLATES = {
    "required": "is required",
    "additionalProperties": "is not a known key",
    "falseSchema": "is not allowed",
    "enum": "must be one of {options}",
    "const": "must be {expected_value}",
    "minimum": "must be at least {limit}",
    "maximum": "must be at most {limit}",
    "exclusiveMinimum": "must be greater than {limit}",
    "exclusiveMaximum": "must be less than {limit}",
    "multipleOf": "must be a multiple of {multiple_of}",
    "minLength": "must have a length of at least {limit}",
    "maxLength": "must have a length of at most {limit}",
    "minItems": "must have {limit} or more items",
    "maxItems": "must have {limit} or fewer items",
    "uniqueItems": "must not have duplicate items",
    "pattern": "must match the pattern {pattern}",
    "format": "must have the format {format}",
}


def get_schema_error(schema: JsonObject) -> str | None:
    """Return why `schema` cannot validate answers, as text that completes "resumeSchema …", or None if it can."""
    result = _get_validator(schema)
    return result if isinstance(result, str) else None


def get_question_schema(envelope: Envelope) -> JsonObject | None:
    """Return the `resumeSchema` if the request accepts `responseData`."""
    schema = envelope.resume_schema
    return schema if schema is not None and envelope.allows("respond") and not get_schema_error(schema) else None


def check_answer(schema: JsonObject, answer: Any) -> None:
    """Raise InvalidFieldError, with the path of the first invalid value, unless `answer` matches `schema`."""
    import jsonschema_rs

    if isinstance(validator := _get_validator(schema), str):
        raise InvalidFieldError(ANSWER_FIELD, f"cannot be validated, because resumeSchema {validator}")
    if not schema_costs.is_validation_bounded(schema, answer):
        reason = "is too large or too deeply nested to be validated against this resumeSchema"
        raise InvalidFieldError(ANSWER_FIELD, reason, code="limit_exceeded")
    try:
        validator.validate(answer)
    except jsonschema_rs.ValidationError as error:
        raise _convert_error(error) from None


def _get_validator(schema: JsonObject) -> "Validator | str":
    if len(schema_json := dumps(schema)) > MAX_SCHEMA_BYTES:
        return f"is larger than {MAX_SCHEMA_BYTES:,} bytes"
    return _compile_schema(schema_json)


@lru_cache(maxsize=32)
def _compile_schema(schema_json: bytes) -> "Validator | str":
    import jsonschema_rs

    schema = loads(schema_json)
    # This engine does not backtrack, unlike the default one.
    pattern_options = jsonschema_rs.RegexOptions(size_limit=schema_costs.MAX_PATTERN_BYTES)
    try:
        schema_costs.check_schema_cost(schema)
        return jsonschema_rs.validator_for(schema, offline=True, validate_formats=True, pattern_options=pattern_options)
    except jsonschema_rs.ValidationError as error:
        location = ".".join(map(str, error.instance_path))[:_MAX_QUOTED_LENGTH]
        return "is not a valid JSON Schema" + (f" at {location}" if location else " of a known draft")
    except jsonschema_rs.ReferencingError:
        return "has a reference that cannot be resolved"
    except ValueError as error:
        return str(error)


def _convert_error(error: "ValidationError") -> InvalidFieldError:
    keyword, details = error.kind.name, error.kind.as_dict()
    if keyword in ("anyOf", "oneOf") and "context" in details:
        # For a nullable value, the error of its other alternative is the useful one.
        causes = [
            errors[0] for errors in details["context"] if errors and errors[0].kind.as_dict() != {"types": ["null"]}
        ]
        if len(causes) == 1:
            return _convert_error(causes[0])
    path = [ANSWER_FIELD, *error.instance_path]
    if keyword == "required":
        path.append(details["property"])
    elif keyword == "additionalProperties":
        path.append(details["unexpected"][0])
    if keyword == "type":
        reason = "must be " + " or ".join(_TYPE_NAMES[name] for name in details["types"])
    elif template := _REASON_TEMPLATES.get(keyword):
        reason = template.format_map({name: _quote_value(value) for name, value in details.items()})
    else:
        reason = f"does not satisfy the schema's {keyword}"
    return InvalidFieldError(".".join(map(str, path)), reason)


def _quote_value(value: object) -> str:
    text = dumps(value).decode()
    return text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "…"
