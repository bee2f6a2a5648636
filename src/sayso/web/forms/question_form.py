"""Builds the controls that ask a `resumeSchema` as a form, and converts their submitted texts to the answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from sayso.domain.questions import get_question_schema
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError, SaysoError
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.fields import FieldSpec
from sayso.protocol.questions import ANSWER_FIELD, AnswerField, list_answer_fields, parse_json_answer
from sayso.runtime.request_body import Form
from sayso.web.forms.controls import Control, normalize_line_endings

_EMPTY_SELECTION = "none"  # The value of the checkbox that answers with an empty list.
_SPEC_TYPES: dict[str, Literal["string", "int", "float", "array"]] = {
    "integer": "int",
    "number": "float",
    "choices": "array",
}
_SPEC_LIMITS = {
    "integer": {"min": "minimum", "max": "maximum"},
    "number": {"min": "minimum", "max": "maximum"},
    "string": {"min_length": "minLength", "max_length": "maxLength"},
    "choices": {"min_items": "minItems", "max_items": "maxItems"},
}
_FORMAT_HINTS = {
    "date": "a date such as 2030-12-31",
    "date-time": "a time such as 2030-12-31T09:30:00Z",
    "time": "a time such as 09:30:00Z",
    "email": "an email address",
    "uri": "a URL",
    "uuid": "a UUID",
}
_MAX_EXACT_INTEGER = 2**53 - 1


@dataclass
class AnswerControl:
    """Nothing is preselected or prefilled, not even a `default`: every part of an answer is the reviewer's input."""

    name: str  # "answer.<index>", because a key may contain any character.
    field: AnswerField
    texts: list[str]  # The submitted texts that are not blank.

    @property
    def text(self) -> str:
        return self.texts[-1] if self.texts else ""

    @cached_property
    def input(self) -> Control:
        """The edit form's control for this type, which renders, describes and parses a text or a number."""
        field = self.field
        limits: dict[str, Any] = {
            name: limit
            for name, keyword in _SPEC_LIMITS.get(field.type, {}).items()
            # Zod gives every integer the limits of a JavaScript number, which are noise in a hint.
            if isinstance(limit := field.schema.get(keyword), int | float) and abs(limit) != _MAX_EXACT_INTEGER
        }
        spec = FieldSpec.model_construct(type=_SPEC_TYPES.get(field.type, "string"), **limits)
        return Control(
            name=self.name,
            key=field.label,
            path=field.label,
            field=field.path,
            spec=spec,
            proposed=None,
            is_present=False,
            sibling_count=1,
            submitted_fields={self.name: [self.text.strip()]},
        )

    @cached_property
    def options(self) -> dict[str, str]:
        """The label of each option, by its submitted text."""
        field = self.field
        options = {str(index): label for index, (_, label) in enumerate(field.choices)}
        if field.type == "choices" and not field.schema.get("minItems"):
            options[_EMPTY_SELECTION] = "None of these"
        return options

    @property
    def hint(self) -> str:
        field, schema = self.field, self.field.schema
        bounds = (("greater than", schema.get("exclusiveMinimum")), ("less than", schema.get("exclusiveMaximum")))
        parts = [
            "JSON" if field.type == "json" else self.input.hint,
            *(f"{relation} {limit}" for relation, limit in bounds if type(limit) in (int, float)),
            _FORMAT_HINTS.get(str(schema.get("format"))),
            "empty means null" if self._is_blank_null else None,
            f"default: {dumps(schema['default']).decode()}" if schema.get("default") is not None else None,
        ]
        return ", ".join(filter(None, parts))

    @property
    def _is_blank_null(self) -> bool:
        return self.field.is_required and self.field.is_nullable and self.field.type != "choice"

    @property
    def display_text(self) -> str:
        return "\n".join(self.options.get(text, text) for text in self.texts)

    def parse_value(self) -> Any:
        field = self.field
        if not self.texts:
            if self._is_blank_null:
                return None
            raise InvalidFieldError(field.path, "is required")
        if field.type == "json":
            return parse_json_answer(self.text, field.path)
        if not field.choices:
            return self.input.parse_value()
        selected_texts = set(self.texts)
        if not selected_texts <= self.options.keys() or (field.type == "choice" and len(selected_texts) > 1):
            raise InvalidFieldError(field.path, "is not one of the choices")
        if _EMPTY_SELECTION in selected_texts and len(selected_texts) > 1:
            raise InvalidFieldError(field.path, "cannot have both a choice and “None of these”")
        values = [value for index, (value, _) in enumerate(field.choices) if str(index) in selected_texts]
        return values if field.type == "choices" else values[0]


@dataclass
class QuestionForm:
    schema: JsonObject
    controls: list[AnswerControl]

    @property
    def is_object(self) -> bool:
        return self.controls[0].field.key is not None

    def parse_answer(self) -> Any:
        if not self.is_object:
            return self.controls[0].parse_value()
        answered_controls = (control for control in self.controls if control.texts or control.field.is_required)
        return {control.field.key: control.parse_value() for control in answered_controls}

    def contains_error(self, error: SaysoError | None) -> bool:
        return isinstance(error, InvalidFieldError) and f"{error.field}.".startswith(f"{ANSWER_FIELD}.")

    def find_invalid_control(self, error: SaysoError | None) -> AnswerControl | None:
        """A key can contain dots, so the longest matching path wins."""
        path = f"{error.field}." if isinstance(error, InvalidFieldError) else ""
        matches = (control for control in self.controls if path.startswith(f"{control.field.path}."))
        return max(matches, key=lambda control: len(control.field.path), default=None)


def build_question_form(envelope: Envelope, form: Form) -> QuestionForm | None:
    if (schema := get_question_schema(envelope)) is None:
        return None
    texts_by_name: dict[str, list[str]] = {}
    for name, text in form.multi_items():
        if name.startswith("answer.") and text.strip():
            texts_by_name.setdefault(name, []).append(normalize_line_endings(text))
    controls = [
        AnswerControl(f"answer.{index}", field, texts_by_name.get(f"answer.{index}", []))
        for index, field in enumerate(list_answer_fields(schema))
    ]
    return QuestionForm(schema, controls)
