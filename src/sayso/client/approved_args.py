"""Finds the input for which a tool's own validation yields exactly the approved args.

The approved args cannot simply be passed to the tool. They lack hidden values and secrets, and they are the output of
validators, which need not be idempotent: one that converts to cents would multiply an amount twice. So only the
differences are applied to the caller's input, and the validated result is compared with the approved args.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any, NamedTuple

from sayso.client.members import get_json_name, get_members, get_pydantic_fields, get_schema_name
from sayso.client.model_edits import edit_model
from sayso.client.parameters import Parameters, Values
from sayso.client.paths import PathTree
from sayso.client.schema import SchemaNode
from sayso.client.visible_args import has_private_values, iter_private_values, snapshot_values
from sayso.protocol.json_types import JsonObject

_MISSING: Any = object()
_DATE_PARSERS_BY_FORMAT: dict[str, Callable[[str], object]] = {
    "date": date.fromisoformat,
    "date-time": datetime.fromisoformat,
    "time": time.fromisoformat,
}


class Arguments(NamedTuple):
    """One call's arguments, in three forms."""

    input_args: Values  # Before validation.
    values: Values  # As the tool receives them.
    visible_args: JsonObject  # As reviewers and rules see them.


class _Location(NamedTuple):
    """What is declared about one value in the args."""

    schema: SchemaNode
    hidden: PathTree
    spec: Mapping[str, Any]

    def get_member(self, name: str) -> "_Location":
        spec = self.spec.get("fields", {}).get(name, {})
        return _Location(self.schema.get_property(name), self.hidden.get(name, {}), spec)

    def get_element(self) -> "_Location":
        return self._replace(schema=self.schema.items)


def snapshot_arguments(parameters: Parameters, input_args: Values, values: Values, hidden: PathTree) -> Arguments:
    """`values` is the result of `parameters.resolve(input_args)`."""
    values, visible_args = snapshot_values(values, hidden, parameters.schema)
    return Arguments(input_args if parameters.validate else values, values, visible_args)


def apply_approved_args(
    parameters: Parameters, proposed: Arguments, approved_args: JsonObject, hidden: PathTree, specs: JsonObject
) -> Arguments:
    """Return the arguments to execute. Raise ValueError if the tool would receive anything but `approved_args`."""
    if parameters.validate is None and _is_identical(proposed.visible_args, approved_args):
        return proposed
    root = _Location(parameters.schema, hidden, {"fields": specs})

    def validate(input_args: Values) -> tuple[Arguments, str | None]:
        converted_args = {
            name: value if value is proposed.input_args.get(name) else parameters.convert_edited_value(name, value)
            for name, value in input_args.items()
        }
        if parameters.validate is None:
            _check_private_values_unchanged(input_args, converted_args, hidden)
        arguments = snapshot_arguments(parameters, converted_args, parameters.resolve(converted_args), hidden)
        return arguments, _find_difference(arguments.visible_args, approved_args, parameters.schema)

    input_args = _apply_changes(proposed.input_args, proposed.visible_args, approved_args, root)
    arguments, differing_path = validate(input_args)
    if differing_path is not None:
        # A default such as uuid4() differs on each validation, so pass the approved value explicitly.
        arguments, differing_path = validate(_pin_defaults(input_args, arguments.visible_args, approved_args, root))
    if differing_path is not None:
        raise ValueError(f"The tool's validation would change {differing_path.strip('.')} from the approved value.")
    if parameters.validate:
        # The framework validates again, and a default such as the current minute can differ by then.
        with suppress(ValueError):
            pinned_args = _pin_generated_defaults(arguments.input_args, approved_args, root)
            if pinned_args != arguments.input_args:
                pinned_arguments, differing_path = validate(pinned_args)
                return arguments if differing_path is not None else pinned_arguments
    return arguments


def _apply_changes(input_value: Any, proposed_value: Any, approved_value: Any, location: _Location) -> Any:
    if _is_identical(proposed_value, approved_value):
        return input_value
    if isinstance(proposed_value, dict) and isinstance(approved_value, dict):
        if get_members(input_value) is not None:
            return _apply_member_changes(input_value, proposed_value, approved_value, location)
    elif _is_row_list(proposed_value) and isinstance(approved_value, list) and _has_length(input_value, proposed_value):
        indexes, row_location = _match_rows(proposed_value, approved_value, location), location.get_element()
        return [
            _apply_changes(input_value[index], proposed_value[index], row, row_location)
            for index, row in zip(indexes, approved_value, strict=True)
        ]
    return _convert_to_input(approved_value, location)


def _apply_member_changes(
    input_value: Any, proposed_value: JsonObject, approved_value: JsonObject, location: _Location
) -> Any:
    """`input_value` is a mapping, a dataclass or a model. Fields that were not set stay unset."""
    members, fields = get_members(input_value) or {}, get_pydantic_fields(input_value)
    field_names = {get_json_name(name, field): name for name, field in fields.items()}
    changes = {}
    for json_name, approved_member in approved_value.items():
        name = field_names.get(json_name, json_name)
        member, proposed_member = members.get(name, _MISSING), proposed_value.get(json_name, _MISSING)
        edited_member = _apply_changes(member, proposed_member, approved_member, location.get_member(json_name))
        if edited_member is not member:
            changes[name] = edited_member
    set_names = getattr(input_value, "model_fields_set", members)
    kept_members = {
        name: member for name, member in members.items() if name in set_names or member != fields[name].default
    }
    input_members = {
        get_schema_name(name, fields.get(name)): member for name, member in (kept_members | changes).items()
    }
    return edit_model(input_value, input_members, changes) if hasattr(input_value, "model_validate") else input_members


def _check_private_values_unchanged(input_args: Values, converted_args: Values, hidden: PathTree) -> None:
    """The comparison with the approved args cannot detect that a validator has changed a hidden value or a secret."""
    converted_values = {id(value): value for value in iter_private_values(converted_args, hidden)}
    for value in iter_private_values(input_args, hidden):
        if id(value) not in converted_values and value not in converted_values.values():
            raise ValueError("The tool's validation would change a hidden or secret value.")


def _pin_defaults(input_value: Any, actual_value: Any, approved_value: Any, location: _Location) -> Any:
    """Add the approved value wherever the input has none and the tool's default differs from it."""
    if _find_difference(actual_value, approved_value, location.schema) is None:
        return input_value
    if input_value is _MISSING:
        return _convert_to_input(approved_value, location)
    if all(isinstance(value, dict) for value in (input_value, actual_value, approved_value)):
        members = {
            name: _pin_defaults(
                input_value.get(name, _MISSING), actual_value.get(name), member, location.get_member(name)
            )
            for name, member in approved_value.items()
        }
        return input_value | {name: member for name, member in members.items() if member is not _MISSING}
    if _is_row_list(approved_value) and all(_has_length(rows, approved_value) for rows in (input_value, actual_value)):
        row_location = location.get_element()
        return [
            _pin_defaults(*rows, row_location) for rows in zip(input_value, actual_value, approved_value, strict=True)
        ]
    return input_value


def _pin_generated_defaults(input_value: Any, approved_value: Any, location: _Location) -> Any:
    """Add the approved value of each omitted scalar whose schema declares no default, so that a factory made it."""
    if _is_row_list(approved_value) and _has_length(input_value, approved_value):
        row_location = location.get_element()
        return [_pin_generated_defaults(*rows, row_location) for rows in zip(input_value, approved_value, strict=True)]
    if not (isinstance(input_value, dict) and isinstance(approved_value, dict)):
        return input_value
    members = dict(input_value)
    for name in approved_value.keys() & location.schema.property_names:
        member, member_location = approved_value[name], location.get_member(name)
        if name in members:
            members[name] = _pin_generated_defaults(members[name], member, member_location)
        elif "default" not in member_location.schema.keywords and isinstance(member, str | int | float):
            with suppress(ValueError):  # A secret's value is not in the approved args.
                members[name] = _convert_to_input(member, member_location)
    return members


def _convert_to_input(approved_value: Any, location: _Location) -> Any:
    if has_private_values(approved_value, location.hidden):
        raise ValueError("A changed value contains a hidden or secret field, which cannot be restored.")
    return (
        location.schema.options.get(approved_value, approved_value) if type(approved_value) is str else approved_value
    )


def _match_rows(proposed_rows: list[Any], approved_rows: list[Any], location: _Location) -> list[int]:
    """Return the index of the proposed row that each approved row came from."""
    if len(proposed_rows) == len(approved_rows):
        return list(range(len(proposed_rows)))
    from sayso.protocol.fields import FieldSpec
    from sayso.protocol.rows import match_rows

    # A guess between similar rows could give one row's secret to another.
    is_private = has_private_values(proposed_rows, location.hidden)
    return match_rows(proposed_rows, approved_rows, FieldSpec.parse(dict(location.spec)), require_unique=is_private)


def _find_difference(actual_value: Any, approved_value: Any, schema: SchemaNode) -> str | None:
    """Return the path of the first value whose meaning differs, or None."""
    if _is_identical(actual_value, approved_value):
        return None
    if isinstance(actual_value, dict) and isinstance(approved_value, dict):
        pairs = [
            (name, actual_value.get(name, _MISSING), approved_value.get(name, _MISSING), schema.get_property(name))
            for name in actual_value | approved_value
        ]
    elif isinstance(actual_value, list) and _has_length(approved_value, actual_value):
        if schema.keywords.get("uniqueItems"):  # A set's order differs between processes.
            actual_value, approved_value = sorted(actual_value, key=json.dumps), sorted(approved_value, key=json.dumps)
        element_schema = schema.items
        pairs = [
            (str(index), element, approved_value[index], element_schema) for index, element in enumerate(actual_value)
        ]
    else:
        return None if _normalize_value(actual_value, schema) == _normalize_value(approved_value, schema) else ""
    for name, actual_member, approved_member, member_schema in pairs:
        if (path := _find_difference(actual_member, approved_member, member_schema)) is not None:
            return f".{name}{path}"
    return None


def _normalize_value(value: Any, schema: SchemaNode) -> object:
    """Return a form in which equal values compare equal. A Decimal is sent as a string, but edited as a number."""
    from decimal import Decimal
    from uuid import UUID

    parsers_by_format = _DATE_PARSERS_BY_FORMAT | {"uuid": UUID}
    if isinstance(value, str):
        value = schema.options.get(value, value)
    try:
        if type(value) in (int, float) or (isinstance(value, str) and schema.type == "number"):
            return Decimal(str(value))
        if isinstance(value, str) and (parse := parsers_by_format.get(str(schema.keywords.get("format")))):
            return parse(value)
    except (ValueError, ArithmeticError):
        pass
    return type(value), value


def _is_identical(first: Any, second: Any) -> bool:
    """Compare the JSON too, because Python's equality does not tell true from 1."""
    return bool(first == second) and json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def _is_row_list(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(row, dict) for row in value)


def _has_length(value: Any, rows: list[Any]) -> bool:
    return isinstance(value, list | tuple) and len(value) == len(rows)
