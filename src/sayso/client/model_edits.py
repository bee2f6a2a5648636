"""Applies an edit to a pydantic model instance that a caller passed to a decorated function."""

import copy
from contextlib import suppress
from typing import Any

from sayso.client.members import get_pydantic_fields
from sayso.client.parameters import Values


def edit_model(model: Any, input_members: Values, changes: Values) -> Any:
    """Return an instance of `model`'s own class with `changes` (by field name), and with its other fields unchanged.

    `input_members` is the input for the whole edited model. Raise ValueError if its validation fails.
    """
    model_class = type(model)
    rebuilt_model = model_class.model_validate(input_members, strict=False, by_name=True)
    unedited_names = [name for name in get_pydantic_fields(model) if name not in changes]

    def find_altered_field(edited_model: Any) -> str | None:
        for name in unedited_names:
            original_value, value = getattr(model, name), getattr(edited_model, name)
            if value is not original_value and value != original_value:
                return name
        return None

    if find_altered_field(rebuilt_model) is None:
        return rebuilt_model
    # A validator is not idempotent, such as one that converts to cents. So validate only the edited fields.
    edited_model = _assign_fields(model, changes) if _supports_assignment(model_class) else rebuilt_model
    if name := find_altered_field(edited_model):
        raise ValueError(f"The validation of {model_class.__name__} would change {name}, which was not edited.")
    return edited_model


def _supports_assignment(model_class: Any) -> bool:
    """An assignment would not update what `model_post_init` derives, and passes no dict to a `before` validator."""
    model_validators = model_class.__pydantic_decorators__.model_validators.values()
    return not model_class.__pydantic_post_init__ and all(
        validator.info.mode == "after" for validator in model_validators
    )


def _assign_fields(model: Any, changes: Values) -> Any:
    edited_model, validator = copy.copy(model), type(model).__pydantic_validator__
    for name in vars(model).keys() - get_pydantic_fields(model).keys():
        del vars(edited_model)[name]  # The value of a cached_property.
    # A model validator can fail until all fields are assigned, so only the second pass raises.
    for name, value in changes.items():
        with suppress(ValueError):
            validator.validate_assignment(edited_model, name, value, strict=False)
    for name, value in changes.items():
        validator.validate_assignment(edited_model, name, value, strict=False)
    return edited_model
