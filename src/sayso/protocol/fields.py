"""Editable fields: the specs that an origin may declare, and the validation of edited values against them."""

from collections.abc import Collection
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.formats import Format, get_offset_requirement, normalize_formatted_text
from sayso.protocol.models import HIDDEN_TAG, MAX_NAME_LENGTH, ApiModel, Count, Name, Number, is_number

MAX_ARRAY_ITEMS = 10_000
MAX_FIELD_DEPTH = 8  # A top-level field has depth 1.
MAX_FIELD_COUNT = 1000  # In one request, at all depths.


class LabelledOption(ApiModel):
    value: str
    text: str | None = None


Option = Annotated[
    Annotated[str, Tag(HIDDEN_TAG + "text")] | Annotated[LabelledOption, Tag(HIDDEN_TAG + "object")],
    Discriminator(lambda value: HIDDEN_TAG + ("object" if isinstance(value, dict | LabelledOption) else "text")),
]
Options = Annotated[list[Option], Field(min_length=1)]

_LIMITS_BY_TYPE = {
    "string": {"min_length", "max_length", "multiline", "format"},
    "int": {"min", "max", "step"},
    "float": {"min", "max", "step"},
    "bool": set(),
    "enum": {"options"},
    "array": {"items", "min_items", "max_items"},
    "object": {"fields"},
}
_LIMIT_PAIRS = [("min", "max"), ("min_length", "max_length"), ("min_items", "max_items")]


def get_option_labels(options: list[Option]) -> dict[str, str]:
    """Return the display text of each option, by value."""
    pairs = (
        (option, option) if isinstance(option, str) else (option.value, option.text or option.value)
        for option in options
    )
    return dict(pairs)


def check_option(value: object, labels: Collection[str], field: str) -> None:
    if not isinstance(value, str) or value not in labels:
        listed_values = ", ".join(list(labels)[:20]) + (", …" if len(labels) > 20 else "")
        raise InvalidFieldError(field, f"must be one of: {listed_values}")


def validate_key_lengths[Spec](fields: dict[str, Spec]) -> dict[str, Spec]:
    if any(len(key) > MAX_NAME_LENGTH for key in fields):
        raise ValueError(f"a field's name must be at most {MAX_NAME_LENGTH} characters")
    return fields


class FieldSpec(ApiModel):
    """The type and limits of one editable field. For an array, the limits of the `items` type apply to each element."""

    type: Literal["string", "int", "float", "bool", "enum", "array", "object"]
    label: Name | None = None
    required: bool | None = None
    multiline: bool | None = None
    format: Format | None = None
    min_length: Count | None = None
    max_length: Count | None = None
    min: Number | None = None
    max: Number | None = None
    step: Number | None = None
    options: Options | None = None
    items: Literal["string", "int", "float", "object"] | None = None
    min_items: Count | None = None
    max_items: Count | None = None
    fields: Annotated[dict[str, "FieldSpec"], Field(min_length=1), AfterValidator(validate_key_lengths)] | None = None

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if self.type == "enum" and self.options is None:
            raise ValueError("an enum needs options")
        if self.type == "array" and self.items is None:
            raise ValueError("an array needs items: string, int, float or object")
        if "object" in (self.type, self.items) and self.fields is None:
            raise ValueError("an object needs fields")
        applicable_limits = _LIMITS_BY_TYPE[self.type] | _LIMITS_BY_TYPE[self.items or self.type]
        # Silently ignoring a limit would accept values that the origin meant to forbid.
        if inapplicable_limits := self.model_fields_set - applicable_limits - {"type", "label", "required"}:
            raise ValueError(f"{_get_alias(min(inapplicable_limits))} does not apply to the type {self.type}")
        for min_name, max_name in _LIMIT_PAIRS:
            minimum, maximum = getattr(self, min_name), getattr(self, max_name)
            if minimum is not None and maximum is not None and _to_fraction(minimum) > _to_fraction(maximum):
                raise ValueError(f"{_get_alias(min_name)} is greater than {_get_alias(max_name)}")
        if self.step is not None and self.step <= 0:
            raise ValueError("step must be greater than 0")
        return self

    @cached_property
    def option_labels(self) -> dict[str, str]:
        return get_option_labels(self.options or [])

    def check(self, value: Any, field: str, proposed: Any = None) -> Any:
        """Return the normalized `value` (50.0 in an int field becomes 50), or raise InvalidFieldError.

        This is for a spec without `fields`. `edits.check_edit` accepts every spec.
        """
        if self.items is None:
            return self._check_scalar(self.type, self.normalize_format(value, field, proposed), field)
        if not isinstance(value, list):
            raise InvalidFieldError(field, "must be a list")
        self.check_item_count(len(value), field)
        elements = self.normalize_format(value, field, proposed)
        return [self._check_scalar(self.items, element, f"{field}.{index}") for index, element in enumerate(elements)]

    def check_item_count(self, count: int, field: str, max_possible_count: int | None = None) -> None:
        """Rows cannot be added, so the minimum is lowered to `max_possible_count`."""
        minimum = max(self.min_items or 0, 1 if self.required else 0)
        if max_possible_count is not None:
            minimum = min(minimum, max_possible_count)
        _check_range(count, None, MAX_ARRAY_ITEMS, field, "have {} items")
        _check_range(count, minimum, self.max_items, field, "have {} item{s}")

    def normalize_format(self, value: Any, field: str, proposed: Any) -> Any:
        """Return `value` with each text in the standard form of `format`. A text from `proposed` is kept verbatim."""
        if (text_format := self.format) is None:
            return value
        proposed_values = proposed if isinstance(proposed, list) else [proposed]
        proposed_texts = {text for text in proposed_values if isinstance(text, str)}
        requires_offset = get_offset_requirement(text_format, proposed_texts)

        def normalize_text(text: Any, path: str) -> Any:
            if not isinstance(text, str) or text in proposed_texts:
                return text
            return normalize_formatted_text(text, text_format, requires_offset, path)

        if self.items and isinstance(value, list):
            return [normalize_text(element, f"{field}.{index}") for index, element in enumerate(value)]
        return normalize_text(value, field)

    def _check_scalar(self, value_type: str, value: Any, field: str) -> Any:
        if value_type in ("int", "float"):
            return self._check_number(value_type, value, field)
        if self.options:
            check_option(value, self.option_labels, field)
        elif value_type == "bool":
            if not isinstance(value, bool):
                raise InvalidFieldError(field, "must be true or false")
        elif isinstance(value, str):
            if self.required and not value.strip():
                raise InvalidFieldError(field, "must not be blank")
            _check_range(len(value), self.min_length, self.max_length, field, "be {} character{s} long")
        else:
            raise InvalidFieldError(field, "must be text")
        return value

    def _check_number(self, value_type: str, value: Any, field: str) -> Any:
        if not is_number(value):
            raise InvalidFieldError(field, "must be a number")
        exact_value = _to_fraction(value)
        if value_type == "int":
            if exact_value.denominator != 1:
                raise InvalidFieldError(field, "must be a whole number")
            value = int(exact_value)
        _check_range(value, self.min, self.max, field, "be {}")
        if self.step is not None and (exact_value - _to_fraction(self.min or 0)) % _to_fraction(self.step):
            raise InvalidFieldError(field, f"must be in steps of {self.step} from {self.min or 0}")
        return value


def _to_fraction(number: float) -> Fraction:
    """Return the exact decimal value of `number`: 0.1 is 1/10, not the nearest binary fraction."""
    return Fraction(number if isinstance(number, int) else repr(number))


def _get_alias(name: str) -> str | None:
    return FieldSpec.model_fields[name].alias


def _check_range(value: float, minimum: float | None, maximum: float | None, field: str, template: str) -> None:
    def build_error(bound: str, limit: float) -> InvalidFieldError:
        return InvalidFieldError(field, "must " + template.format(f"at {bound} {limit}", s="" if limit == 1 else "s"))

    if minimum is not None and _to_fraction(value) < _to_fraction(minimum):
        raise build_error("least", minimum)
    if maximum is not None and _to_fraction(value) > _to_fraction(maximum):
        raise build_error("most", maximum)
