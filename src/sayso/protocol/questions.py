"""Derives the fields of an answer from a `resumeSchema`, for the page and the CLI. The server validates the answer."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, dumps, parse_object
from sayso.protocol.schema_references import resolve_reference

ANSWER_FIELD = "responseData"
_MAX_FIELD_COUNT = 100
# For all fields together, because a `$ref` can repeat one long enum or description in every field.
_MAX_CHOICE_COUNT = 5000
_MAX_FORM_BYTES = 256 * 1024
_MAX_REFERENCE_DEPTH = 8
_COMPOSITION_KEYWORDS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "if", "prefixItems", "patternProperties"})

type AnswerType = Literal["choice", "choices", "string", "integer", "number", "json"]
type Choice = tuple[Any, str]  # The value and its label.


@dataclass(frozen=True)
class AnswerField:
    key: str | None  # The property's name, or None if this field is the whole answer.
    type: AnswerType
    schema: JsonObject  # With its references resolved, and without the null alternative.
    is_required: bool
    is_nullable: bool = False
    choices: tuple[Choice, ...] = ()

    @property
    def path(self) -> str:
        return ANSWER_FIELD if self.key is None else f"{ANSWER_FIELD}.{self.key}"

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.key or "Answer")


def list_answer_fields(root: JsonObject) -> list[AnswerField]:
    """Return a field for each property of an object, or else one for the whole answer."""
    # Even a valid schema can have malformed keywords: the meta-schema does not check every target of a `$ref`.
    with suppress(ValueError, TypeError, AttributeError, LookupError):
        return _build_fields(root)
    return [AnswerField(None, "json", {}, True)]


def _build_fields(root: JsonObject) -> list[AnswerField]:
    schema, is_nullable = _simplify_schema(root, root)
    properties, required_keys = schema.get("properties"), schema.get("required", [])
    if (
        properties
        and len(properties) <= _MAX_FIELD_COUNT
        and schema.get("type", "object") == "object"
        and properties.keys() >= set(required_keys)
        and not (is_nullable or schema.keys() & {*_COMPOSITION_KEYWORDS, "enum", "const"})
    ):
        fields = [
            _build_field(root, key, subschema, key in required_keys)
            for key, subschema in properties.items()
            if subschema is not False
        ]
        if fields and _is_within_form_limits(fields):
            return fields
    field = _build_field(root, None, root, True)
    # An empty input must not become the answer null.
    needs_json = (is_nullable and field.type != "choice") or not _is_within_form_limits([field])
    return [AnswerField(None, "json", schema, True) if needs_json else field]


def _is_within_form_limits(fields: list[AnswerField]) -> bool:
    if sum(len(field.choices) for field in fields) > _MAX_CHOICE_COUNT:
        return False
    parts = (part for field in fields for part in (field.schema, *field.choices))
    return all(byte_count <= _MAX_FORM_BYTES for byte_count in accumulate(len(dumps(part)) for part in parts))


def _build_field(root: JsonObject, key: str | None, subschema: object, is_required: bool) -> AnswerField:
    schema, is_nullable = _simplify_schema(root, subschema)
    if choices := _list_choices(root, schema):
        if is_nullable and is_required and all(value is not None for value, _ in choices):
            choices += ((None, "None"),)
        return AnswerField(key, "choice", schema, is_required, is_nullable, choices)
    json_type = None if schema.keys() & _COMPOSITION_KEYWORDS else schema.get("type")
    if json_type == "array" and (choices := _list_choices(root, _simplify_schema(root, schema.get("items"))[0])):
        return AnswerField(key, "choices", schema, is_required, is_nullable, choices)
    if json_type in ("string", "integer", "number"):
        return AnswerField(key, json_type, schema, is_required, is_nullable)
    return AnswerField(key, "json", schema, is_required)


def _simplify_schema(root: JsonObject, subschema: object) -> tuple[JsonObject, bool]:
    """Inline references and single alternatives. Also return whether null was one of the alternatives."""
    schema, is_nullable = dict(subschema) if isinstance(subschema, dict) else {}, False
    for _ in range(_MAX_REFERENCE_DEPTH):
        keyword = next((name for name in ("$ref", "allOf", "anyOf", "oneOf") if name in schema), None)
        if keyword is None:
            break
        members = [resolve_reference(root, schema[keyword])] if keyword == "$ref" else schema[keyword]
        alternatives = [member for member in members if member != {"type": "null"}]
        if len(alternatives) != 1 or not isinstance(alternative := alternatives[0], dict):
            break
        if "properties" in schema and "properties" in alternative:
            break
        is_nullable |= len(members) > 1
        schema = alternative | {name: value for name, value in schema.items() if name != keyword}
    if isinstance(types := schema.get("type"), list) and len(other_types := set(types) - {"null"}) == 1:
        schema["type"], is_nullable = other_types.pop(), is_nullable or "null" in types
    return schema, is_nullable


def _list_choices(root: JsonObject, schema: JsonObject) -> tuple[Choice, ...]:
    if "enum" in schema or "const" in schema:
        values = schema["enum"] if "enum" in schema else [schema["const"]]
        labels = [_format_choice(value) for value in values]
        if len(set(labels)) < len(labels):  # Such as 1 and "1".
            labels = [dumps(value).decode() for value in values]
        return tuple(zip(values, labels, strict=True))
    if schema.get("type") == "boolean":
        return (True, "Yes"), (False, "No")
    members = [_simplify_schema(root, member)[0] for member in schema.get("oneOf") or schema.get("anyOf") or ()]
    if all("const" in member for member in members):
        return tuple(
            (member["const"], str(member.get("title") or _format_choice(member["const"]))) for member in members
        )
    return ()


def _format_choice(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "None", True: "Yes", False: "No"}[value]
    return value if isinstance(value, str) and value and value == value.strip() else dumps(value).decode()


def parse_json_answer(text: str, path: str) -> Any:
    """Parse any JSON value that can be stored exactly. Raise InvalidFieldError for `path` otherwise."""
    try:
        members = parse_object(f'{{"value":{text}}}'.encode(errors="replace"))
    except InvalidFieldError as error:
        if f"{error.field}.".startswith("value."):
            raise InvalidFieldError(path + error.field.removeprefix("value"), error.reason) from None
        members = {}
    if len(members) != 1:
        raise InvalidFieldError(path, 'must be valid JSON, such as "text", [1, 2] or {"name": "value"}')
    return members["value"]
