"""The control of one editable field: its inputs' texts, and the value that the submitted texts stand for.

A field counts as changed only if its submitted text differs from the text that was rendered for it. An unchanged
value is therefore taken from the envelope and never from the browser, which would alter its line endings or round it.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import msgspec

from sayso.protocol.errors import InvalidFieldError, SaysoError
from sayso.protocol.exact_json import dumps, parse_object
from sayso.protocol.fields import FieldSpec
from sayso.protocol.formats import describe_format, get_offset_requirement
from sayso.protocol.invisible import has_invisible_characters
from sayso.protocol.numbers import parse_number


def _normalize_form_text(text: str) -> str:
    """Apply the changes that a browser makes to a control's value: LF line endings, and U+FFFD for NUL."""
    return normalize_line_endings(text).replace("\0", "\ufffd")


def normalize_line_endings(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass
class BaseControl:
    kind: ClassVar[str]  # Selects the template macro.

    name: str  # "field.<index>", with one more index for each level, because `key` may contain any character.
    key: str
    path: str  # The dotted path in the proposed args.
    field: str  # The path that an InvalidFieldError for this value has.
    spec: FieldSpec
    proposed: Any
    is_present: bool  # False if `key` is absent from the proposed args.
    sibling_count: int  # For the json_value filter.
    submitted_fields: dict[str, list[str]]

    def convert_to[Subclass: "BaseControl"](self, subclass: type[Subclass]) -> Subclass:
        return subclass(**{field.name: getattr(self, field.name) for field in fields(self)})

    @property
    def is_date_input(self) -> bool:
        return False

    @property
    def label(self) -> str:
        return self.spec.label or self.key

    @property
    def is_changed(self) -> bool:
        raise NotImplementedError

    @property
    def display_text(self) -> str:
        raise NotImplementedError

    def parse_value(self) -> Any:
        raise NotImplementedError

    def get_error_message(self, error: SaysoError | None) -> str | None:
        raise NotImplementedError

    def contains_error(self, error: SaysoError | None) -> bool:
        return self.get_error_message(error) is not None

    def get_error_path(self, error: SaysoError | None) -> str | None:
        """Return the path of `error` relative to this value ("" for the value itself), or None if it is elsewhere."""
        if isinstance(error, InvalidFieldError) and f"{error.field}.".startswith(f"{self.field}."):
            return error.field[len(self.field) + 1 :]
        return None

    def describe_nested_error(self, error: SaysoError | None) -> str | None:
        path = self.get_error_path(error)
        if path is None or not isinstance(error, InvalidFieldError):
            return None
        if self.spec.items and path.isdecimal():
            return f"item {int(path) + 1} {error.reason}"
        return f"{self.path}.{path} {error.reason}" if path else error.reason

    @property
    def hint(self) -> str:
        spec = self.spec
        parts = [
            _format_range(spec.min_items, spec.max_items, " items"),
            _format_range(spec.min, spec.max),
            f"in steps of {spec.step}" if spec.step else None,
            "whole number" if "int" in (spec.type, spec.items) else None,
            _format_range(spec.min_length, spec.max_length, " characters"),
            self._describe_format(),
            "required" if spec.required and spec.type in ("string", "array") else None,
        ]
        return ", ".join(filter(None, parts))

    def _describe_format(self) -> str | None:
        if self.spec.format is None or self.is_date_input:
            return None
        proposed_values = self.proposed if isinstance(self.proposed, list) else [self.proposed]
        return describe_format(self.spec.format, get_offset_requirement(self.spec.format, proposed_values))


class Control(BaseControl):
    """One input for a scalar, or one for each element of an array of scalars."""

    kind = "input"

    @cached_property
    def options(self) -> dict[str, tuple[str | bool, str]]:
        """Map each option's index to its value and label.

        A bool field whose proposed value is not a bool gets Yes and No options, because a checkbox cannot show it.
        """
        if self.spec.type == "bool" and not isinstance(self.proposed, bool):
            return {"0": (True, "Yes"), "1": (False, "No")}
        return {str(index): pair for index, pair in enumerate(self.spec.option_labels.items())}

    @cached_property
    def _proposed_values(self) -> list[Any]:
        value = self.proposed
        return (value if isinstance(value, list) else []) if self.spec.items else [value]

    @cached_property
    def initial_texts(self) -> list[str]:
        """The proposed value as the text of its inputs: one text, or one for each element of an array."""
        return [self._format_value(value) for value in self._proposed_values]

    def _format_value(self, value: object) -> str:
        if self.options:
            matching_indexes = (index for index, (option, _) in self.options.items() if option == value)
            return next(matching_indexes, "") if isinstance(value, str) else ""
        if value is None:
            return ""
        return _normalize_form_text(value) if isinstance(value, str) else dumps(value).decode()

    @property
    def can_represent_proposal(self) -> bool:
        """False if the proposed value violates `spec`, or has surrounding whitespace or invisible characters."""
        try:
            self.spec.check(self.proposed, self.key)
        except InvalidFieldError:
            return False
        return not any(
            value != value.strip() or has_invisible_characters(value)
            for value in self._proposed_values
            if isinstance(value, str)
        )

    @cached_property
    def current_texts(self) -> list[str]:
        """The submitted texts, or `initial_texts` if this control was not submitted.

        An unchecked checkbox and an empty list submit no value, so the hidden field `<name>.shown` marks them present.
        """
        texts = [_normalize_form_text(text) for text in self.submitted_fields.get(self.name, [])]
        if not texts and f"{self.name}.shown" not in self.submitted_fields:
            return self.initial_texts
        if self.spec.items:
            return self._remove_added_blanks(texts)
        return texts[-1:] or ["false"]

    @property
    def is_changed(self) -> bool:
        return self.current_texts != self.initial_texts

    @property
    def is_date_input(self) -> bool:
        """A date input drops any text that is not a date, so it is used only if the proposed value is one."""
        return self.spec.format == "date" and not self.spec.items and self.can_represent_proposal

    @property
    def has_wrong_type(self) -> bool:
        """Whether a number field was proposed as text, so that parsing the unchanged text is already an edit."""
        return self.spec.type in ("int", "float") and isinstance(self.proposed, str)

    @property
    def display_text(self) -> str:
        return "\n".join(self.options[text][1] if text in self.options else text for text in self.current_texts)

    def _remove_added_blanks(self, texts: list[str]) -> list[str]:
        remaining_counts, retained_texts = Counter(self.initial_texts), []
        for text in texts:
            remaining_counts[text] -= 1
            if text.strip() or remaining_counts[text] >= 0:
                retained_texts.append(text)
        return retained_texts

    def parse_value(self) -> Any:
        field = self.field
        if not self.spec.items:
            return self._parse_text(self.current_texts[0], field)
        # Distinct elements can have the same text, for example if they differ only in their line endings.
        proposed_by_text: dict[str, deque[Any]] = defaultdict(deque)
        for text, value in zip(self.initial_texts, self._proposed_values, strict=True):
            proposed_by_text[text].append(value)
        return [
            proposed_by_text[text].popleft() if proposed_by_text[text] else self._parse_text(text, f"{field}.{index}")
            for index, text in enumerate(self.current_texts)
        ]

    def _parse_text(self, text: str, field: str) -> Any:
        value_type = self.spec.items or self.spec.type
        if value_type in ("int", "float"):
            return parse_number(text, field)
        if self.options:
            return self.options[text][0] if text in self.options else None
        if value_type == "bool":
            return text == "true"
        proposed = self.proposed
        uses_crlf = isinstance(proposed, str) and 0 < proposed.count("\r\n") == proposed.count("\n")
        return text.replace("\n", "\r\n") if uses_crlf else text

    def get_error_message(self, error: SaysoError | None) -> str | None:
        """Return the reason of `error` if it refers to this field or to one of its elements."""
        path = self.get_error_path(error)
        return (
            self.describe_nested_error(error) if path == "" or (self.spec.items and path and path.isdecimal()) else None
        )

    def is_invalid_element(self, index: int, error: SaysoError | None) -> bool:
        return self.get_error_path(error) == str(index)


class JsonControl(BaseControl):
    """One JSON text for an array or object that needs too many inputs."""

    kind = "json"

    @cached_property
    def initial_texts(self) -> list[str]:
        # indent=0 adds a space after each comma, so that lines wrap between entries.
        return [msgspec.json.format(dumps(self.proposed), indent=0).decode()]

    @property
    def display_text(self) -> str:
        return _normalize_form_text(self.submitted_fields.get(self.name, self.initial_texts)[-1])

    @property
    def is_changed(self) -> bool:
        return [self.display_text] != self.initial_texts

    def parse_value(self) -> Any:
        try:
            # parse_object rejects what would not round-trip, such as a number with too many digits.
            members = parse_object(f'{{"value":{self.display_text}}}'.encode())
        except InvalidFieldError as error:
            if error.field.startswith("value."):
                raise InvalidFieldError(self.field + error.field.removeprefix("value"), error.reason) from None
            members = {}
        if len(members) != 1 or not isinstance(members["value"], list if self.spec.items else dict):
            raise InvalidFieldError(
                self.field, "must be a JSON array, such as [1, 2]" if self.spec.items else "must be a JSON object"
            )
        return members["value"]

    def get_error_message(self, error: SaysoError | None) -> str | None:
        return self.describe_nested_error(error)


def _format_range(minimum: float | None, maximum: float | None, unit: str = "") -> str | None:
    if (minimum if maximum is None else maximum) == 1:
        unit = unit.removesuffix("s")
    if minimum is None:
        return None if maximum is None else f"at most {maximum}{unit}"
    return f"at least {minimum}{unit}" if maximum is None else f"{minimum} to {maximum}{unit}"
