"""Converts a tool's argument values to the JSON that reviewers and rules see."""

import copy
import json
import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from sayso.client.envelope import convert_to_json, copy_plain_json
from sayso.client.errors import InvalidArguments
from sayso.client.members import get_json_name, get_members, get_pydantic_fields, get_schema_name
from sayso.client.parameters import Values
from sayso.client.paths import PathTree
from sayso.client.schema import SchemaNode
from sayso.protocol.json_types import JsonObject

# How pydantic serializes a SecretStr or SecretBytes.
SECRET_MASK = "**********"
_ANY_SCHEMA = SchemaNode({})
_SEQUENCE_TYPES = (list, tuple, deque)
_CUSTOM_SERIALIZER_MESSAGE = "A serializer changes its structure, so a hidden field could be sent."


def snapshot_values(values: Values, hidden: PathTree, schema: SchemaNode) -> tuple[Values, JsonObject]:
    """Return private copies of `values`, and their JSON. Hidden values are neither copied nor serialized.

    Raise InvalidArguments if the JSON would not show the whole of a visible value, or might show a hidden one.
    """
    try:
        _check_hidden_names_match(values, hidden, schema)
    except TypeError as error:
        raise InvalidArguments(str(error)) from None
    copies, visible_args = dict(values), {}
    for name, value in values.items():
        if (subtree := hidden.get(name)) == {}:
            continue
        if subtree is None:
            # Plain JSON passes the checks below, which take several times as long as the copies.
            with suppress(TypeError, ValueError, RecursionError):
                visible_args[name] = copy_plain_json(value)
                json.dumps(visible_args[name], ensure_ascii=False).encode()  # Raises for a lone surrogate.
                copies[name] = copy_plain_json(visible_args[name])  # Another thread may have changed `value`.
                continue
        try:
            hidden_values: dict[int, Any] = {}
            exclusions = _find_exclusions(value, subtree or {}, hidden_values)
            copies[name] = copy.deepcopy(value, hidden_values)
            visible_args[name] = convert_to_json(copies[name], exclusions)
            _check_json(value, visible_args[name], subtree or {}, schema.get_property(name) if subtree else _ANY_SCHEMA)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidArguments(f"{name}: {str(error).rstrip('.')}. To omit it, use hide=[{name!r}].") from None
    return copies, visible_args


def _unwrap_root(value: Any) -> Any:
    return _unwrap_root(value.root) if getattr(type(value), "__pydantic_root_model__", False) else value


def _find_subtree(name: Any, field: Any, hidden: PathTree) -> PathTree | None:
    """Return the hidden paths below the member `name`: {} if all of it is hidden, None if none of it is."""
    names = (name, get_schema_name(name, field), get_json_name(name, field)) if hidden else ()
    return next((hidden[key] for key in names if key in hidden), None)


def _find_exclusions(value: Any, hidden: PathTree, hidden_values: dict[int, Any]) -> dict[Any, Any]:
    """Return pydantic's `exclude` argument for `value`, and add each hidden value to `hidden_values` by its id."""
    value = _unwrap_root(value)
    if isinstance(value, str) and not value.isascii():
        value.encode()  # Raises for a lone surrogate, which a request body cannot contain.
    if value is None or isinstance(value, str | bytes | int):
        return {}
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("It is not a finite number.")
    if isinstance(value, Iterator):
        raise TypeError("Serializing an iterator would exhaust it.")
    if (members := get_members(value)) is None and isinstance(value, Collection):
        if hidden and (not isinstance(value, list | tuple) or hasattr(value, "_fields")):
            raise TypeError(f"A field inside a {type(value).__name__} cannot be hidden.")
        elements = value if isinstance(value, (*_SEQUENCE_TYPES, set, frozenset)) else ()
        exclusions = {index: _find_exclusions(element, hidden, hidden_values) for index, element in enumerate(elements)}
        return {index: exclusion for index, exclusion in exclusions.items() if exclusion}
    members = members or {}
    if not all(type(name) is str for name in members) and len(convert_to_json(dict.fromkeys(members))) < len(members):
        raise TypeError("Two of its keys serialize to the same JSON key.")
    fields, member_exclusions = get_pydantic_fields(value), dict[Any, Any]()
    for name, member in members.items():
        _find_exclusions(name, {}, hidden_values)
        field = fields.get(name)
        if (subtree := _find_subtree(name, field, hidden)) == {}:
            member_exclusions[name], hidden_values[id(member)] = True, member
        elif field and field.exclude:
            raise TypeError(f"Its field {name} is excluded from its JSON, so the reviewer would not see it.")
        elif exclusion := _find_exclusions(member, subtree or {}, hidden_values):
            member_exclusions[name] = exclusion
    return member_exclusions


def _check_json(value: Any, json_value: Any, hidden: PathTree, schema: SchemaNode) -> None:
    """Raise TypeError if `json_value` lacks a visible field of `value`, or might contain a hidden one.

    A custom serializer can drop or rename a field, and pydantic omits the fields that a subclass adds.
    """
    if value is None or isinstance(value, str | int | float):
        return
    value = _unwrap_root(value)
    if isinstance(value, _SEQUENCE_TYPES) and isinstance(json_value, list) and len(value) == len(json_value):
        element_schema = schema.items if hidden else schema
        for element, json_element in zip(value, json_value, strict=True):
            _check_json(element, json_element, hidden, element_schema)
    elif (members := get_members(value)) is not None and isinstance(json_value, dict):
        fields, computed_fields = get_pydantic_fields(value), getattr(type(value), "__pydantic_computed_fields__", {})
        visible_names = {field.alias or name for name, field in computed_fields.items()}
        _check_hidden_names_match(value, hidden, schema)
        if isinstance(value, Mapping) and not hidden and len(members) == len(json_value):
            members = dict(zip(json_value, members.values(), strict=True))  # Serialization converts keys to strings.
        # A model's alias generator also renames the fields of a plain dataclass inside it.
        are_json_names_known = bool(fields) or json_value.keys() <= members.keys()
        for name, member in members.items():
            if (subtree := _find_subtree(name, field := fields.get(name), hidden)) == {}:
                continue
            visible_names.add(json_name := get_json_name(name, field))
            if json_name in json_value:
                member_schema = schema.get_property(get_schema_name(name, field)) if subtree else _ANY_SCHEMA
                _check_json(member, json_value[json_name], subtree or {}, member_schema)
            elif are_json_names_known and member is not None:
                raise TypeError(f"Its JSON lacks the field {name}, so the reviewer would not see it.")
        if hidden and not json_value.keys() <= visible_names:
            raise TypeError(_CUSTOM_SERIALIZER_MESSAGE)
    elif hidden and (members is not None or isinstance(value, _SEQUENCE_TYPES)):
        raise TypeError(_CUSTOM_SERIALIZER_MESSAGE)


def _check_hidden_names_match(value: Any, hidden: PathTree, schema: SchemaNode) -> None:
    """Raise TypeError if a name in `hidden` matches no member, and might be an alias of one that `schema` lacks."""
    if not hidden or not schema.property_names or schema.keywords.get("additionalProperties"):
        return
    fields = get_pydantic_fields(value)
    names = {get_schema_name(name, fields.get(name)) for name in get_members(value) or ()}
    if (unmatched_names := hidden.keys() - names) and (undeclared_names := names - set(schema.property_names)):
        raise TypeError(
            f"Cannot hide {min(unmatched_names)}, because it may be an alias of {min(map(str, undeclared_names))}."
        )


def remove_private_values(raw_value: Any, visible_value: Any, hidden: PathTree) -> Any:
    """Return the caller's `raw_value` without what `visible_value` omits or masks."""
    if visible_value == SECRET_MASK:
        return SECRET_MASK
    if isinstance(raw_value, dict) and isinstance(visible_value, dict):
        return {
            name: remove_private_values(member, visible_value.get(name), hidden.get(name, {}))
            for name, member in raw_value.items()
            if hidden.get(name) != {}
        }
    if isinstance(raw_value, list) and isinstance(visible_value, list) and len(raw_value) == len(visible_value):
        return [remove_private_values(*pair, hidden) for pair in zip(raw_value, visible_value, strict=True)]
    return visible_value if has_private_values(visible_value, hidden) else raw_value


def has_private_values(visible_value: Any, hidden: PathTree) -> bool:
    if isinstance(visible_value, dict | list):
        members = visible_value.values() if isinstance(visible_value, dict) else visible_value
        return bool(hidden) or any(has_private_values(member, {}) for member in members)
    return bool(visible_value == SECRET_MASK)


def iter_private_values(value: Any, hidden: PathTree) -> Iterator[Any]:
    """Yield the hidden values and the secrets inside `value`."""
    value = _unwrap_root(value)
    if hasattr(value, "get_secret_value"):
        yield value
    elif isinstance(value, _SEQUENCE_TYPES):
        for element in value:
            yield from iter_private_values(element, hidden)
    else:
        fields = get_pydantic_fields(value)
        for name, member in (get_members(value) or {}).items():
            subtree = _find_subtree(name, fields.get(name), hidden)
            yield from [member] if subtree == {} else iter_private_values(member, subtree or {})
