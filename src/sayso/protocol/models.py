"""The base class and field types of the models that parse external input, and their error messages."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainValidator,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject

MAX_NAME_LENGTH = 500
_MAX_UNFILTERED_KEYS = 50

# Pydantic puts the tag of a union's member into an error's path. Tags with this prefix are omitted from it.
HIDDEN_TAG = "\x00"

_REASON_TEMPLATES = {
    "missing": "is required",
    "extra_forbidden": "is not a known key",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "list_type": "must be a list",
    "string_type": "must be text",
    "int_type": "must be a whole number",
    "bool_type": "must be true or false",
    "string_too_long": "must be at most {max_length} characters",
    "string_too_short": "must not be empty",
    "string_pattern_mismatch": "is not in the expected form",
    "too_long": "must have at most {max_length} entries",
    "too_short": "must not be empty",
    "literal_error": "must be {expected}",
    "value_error": "{error}",
}


def _enable_fail_fast(schema: object) -> None:
    """Make every list and dict of a core schema stop at its first invalid entry."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        for key, child in schema.items():
            if key != "default":
                _enable_fail_fast(child)
    elif isinstance(schema, list | tuple):
        for child in schema:
            _enable_fail_fast(child)


class ApiModel(BaseModel):
    """Wire names are camelCase and attributes are snake_case. Types are not coerced, and null equals an absent key."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True, frozen=True, extra="forbid", defer_build=True)
    nullable_aliases: ClassVar[tuple[str, ...]] = ()  # The keys for which null is a value.

    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        members = data
        if None in data.values():
            members = {name: value for name, value in data.items() if value is not None or name in cls.nullable_aliases}
        return cls._drop_extra_keys(members) if len(members) > _MAX_UNFILTERED_KEYS else members

    @classmethod
    def _drop_extra_keys(cls, members: JsonObject) -> JsonObject:
        """Pydantic builds an error for every unknown key, and only the first is reported."""
        if cls.model_config["extra"] != "forbid":
            return members
        known_names = cls.get_field_aliases()
        first_unknown = next((name for name in members if name not in known_names), None)
        return {name: value for name, value in members.items() if name in known_names or name == first_unknown}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        _enable_fail_fast(schema)
        return schema

    @classmethod
    def parse(cls, data: object) -> Self:
        """Validate `data`. Raise InvalidFieldError for the first invalid field."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise convert_validation_error(error.errors(include_url=False)[0]) from None

    @classmethod
    def get_field_aliases(cls) -> frozenset[str]:
        return frozenset(field.alias or to_camel(name) for name, field in cls.model_fields.items())

    def dump_by_alias(self) -> JsonObject:
        return self.model_dump(by_alias=True, exclude_none=True)


class Query(ApiModel, strict=False, extra="ignore"):
    """A query string model. Values are coerced from strings, and empty ones, which forms send, count as absent."""

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, data: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in data.items() if value != ""}


def remove_nulls(members: JsonObject) -> JsonObject:
    return {key: value for key, value in members.items() if value is not None}


def convert_validation_error(error: Mapping[str, Any]) -> InvalidFieldError:
    """Convert a pydantic error. The message never includes the rejected value, which may be a secret."""
    parts = [str(part)[:MAX_NAME_LENGTH] for part in error["loc"] if not str(part).startswith(HIDDEN_TAG)]
    template = _REASON_TEMPLATES.get(error["type"])
    reason = template.format(**error.get("ctx", {})) if template else error["msg"].replace("Input should", "must")
    return InvalidFieldError(".".join(parts) or "body", reason)


def is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _validate_number(value: object) -> object:
    if not is_number(value):
        raise ValueError("must be a number")
    return value


def _convert_integral_float(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def normalize_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _parse_boolean(value: object) -> object:
    return {"true": True, "false": False}.get(value.strip().lower(), value) if isinstance(value, str) else value


def _validate_email(text: str) -> str:
    local_part, _, domain = text.partition("@")
    if not (local_part and domain and text.isprintable()) or "@" in domain or " " in text:
        raise ValueError("must be an email address")
    return text


def _reject_control_characters(text: str) -> str:
    if any(character < " " for character in text):
        raise ValueError("must not hold line breaks or control characters")
    return text


CaseInsensitive = BeforeValidator(normalize_case)
IntegralNumber = BeforeValidator(_convert_integral_float)
Name = Annotated[str, StringConstraints(max_length=MAX_NAME_LENGTH)]
Label = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH),
    AfterValidator(_reject_control_characters),
]
Email = Annotated[Name, CaseInsensitive, AfterValidator(_validate_email)]
Number = Annotated[int | float, PlainValidator(_validate_number), WithJsonSchema({"type": "number"})]
Count = Annotated[int, Field(ge=0), IntegralNumber]
Multiline = Field(json_schema_extra={"multiline": True})  # The settings form renders a textarea.
BooleanFlag = Annotated[bool, BeforeValidator(_parse_boolean)]
