"""Builds form controls from a settings model's JSON Schema, and parses the submitted values."""

from dataclasses import dataclass
from typing import Any

from sayso.markup.wording import replace_field_names
from sayso.protocol.errors import InvalidFieldError, SaysoError
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.models import ApiModel
from sayso.protocol.numbers import parse_number
from sayso.runtime.request_body import Form


@dataclass(frozen=True)
class SettingControl:
    name: str
    title: str
    hint: str | None
    json_type: str  # The JSON Schema type, such as "integer".
    default: Any
    options: dict[str, str] | None
    is_secret: bool
    is_multiline: bool
    is_line_list: bool = False  # A list of strings, with one on each line.
    display_value: str | None = None  # Shown instead of the stored value, such as an email for a user id.

    def format_value(self, values: JsonObject) -> str:
        if self.display_value is not None:
            return self.display_value
        value = None if self.is_secret else values.get(self.name)
        if self.is_line_list and isinstance(value, list):
            return "\n".join(value)
        return value if isinstance(value, str) else "" if value is None else dumps(value).decode()

    def parse_value(self, text: str) -> Any:
        if text and self.json_type in ("integer", "number"):
            return parse_number(text, self.name)
        if text and self.options and text not in self.options:
            raise InvalidFieldError(self.name, "is not one of the choices")
        return text == "true" if text and self.json_type == "boolean" else text


def build_setting_controls(model: type[ApiModel]) -> dict[str, SettingControl]:
    return {name: _build_control(name, schema) for name, schema in model.model_json_schema()["properties"].items()}


def _build_control(name: str, schema: JsonObject) -> SettingControl:
    while "anyOf" in schema:
        schema = schema["anyOf"][0] | {key: value for key, value in schema.items() if key != "anyOf"}
    json_type = schema.get("type", "string")
    options = (
        {"true": "Yes", "false": "No"} if json_type == "boolean" else {value: value for value in schema.get("enum", ())}
    )
    is_multiline = json_type == "object" or bool(schema.get("multiline"))
    return SettingControl(
        name=name,
        title=schema.get("title", name),
        hint=schema.get("description"),
        json_type=json_type,
        default=schema.get("default"),
        options=options or None,
        is_secret=bool(schema.get("writeOnly")),
        is_multiline=is_multiline,
    )


def attribute_error(error: SaysoError, controls: list[SettingControl]) -> SaysoError:
    """Convert an error about a list's entry to one about its control, and name other controls by their titles."""
    if isinstance(error, InvalidFieldError):
        name, _, index = error.field.partition(".")
        if index.isdecimal() and any(control.name == name and control.is_line_list for control in controls):
            return InvalidFieldError(name, f"list's entry {int(index) + 1} {error.reason}")
        titles = {control.name: f"“{control.title}”" for control in controls}
        return InvalidFieldError(error.field, replace_field_names(error.reason, titles), code=error.code)
    return error


def read_settings(controls: list[SettingControl], form: Form) -> JsonObject:
    """Return only the settings that were changed or cleared.

    The hidden field `<name>.was` holds the text that a control was rendered with, which is blank for a secret.
    """
    changed_values = {}
    for control in controls:
        text, initial_text = (
            form.get(name, "").replace("\r\n", "\n").strip() for name in (control.name, f"{control.name}.was")
        )
        if control.name in form and (text != initial_text or f"{control.name}.clear" in form):
            changed_values[control.name] = control.parse_value(text)
    return changed_values
