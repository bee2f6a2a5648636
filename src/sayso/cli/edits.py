"""Builds the `editedArgs` of `sayso decide` from its options, and formats an edit for `sayso show`."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from sayso.cli.terminal import parse_arg_options
from sayso.protocol.changes import list_nested_changes
from sayso.protocol.edits import LOCKED_REASON, check_edit, is_same_json
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.fields import FieldSpec
from sayso.protocol.invisible import format_json
from sayso.protocol.numbers import parse_number


class _Target(NamedTuple):
    """The location that a path names. `keys` ends with an int for a row, whose `spec` is that of its array."""

    keys: tuple[str | int, ...]
    spec: FieldSpec


def build_edited_args(
    envelope: JsonObject,
    args: JsonObject,
    arg_pairs: list[str],
    row_paths: list[str],
    file_values: JsonObject | None = None,
) -> JsonObject:
    """Return the whole value of each top-level arg that the options change. Row indexes refer to `args`."""
    specs, file_values = _parse_specs(envelope), file_values or {}
    paths = [pair.partition("=")[0].strip() for pair in arg_pairs]
    if repeated_paths := file_values.keys() & paths:
        raise InvalidFieldError(min(repeated_paths), "is set by both --arg and --args-file")
    targets = {path: _resolve_path(specs, args, path) for path in (*filter(None, paths), *file_values)}
    string_paths = frozenset(path for path, target in targets.items() if target.spec.type in ("string", "enum"))
    values = file_values | parse_arg_options(arg_pairs, string_fields=string_paths)
    rows = {path: _resolve_path(specs, args, path.strip()).keys for path in row_paths}
    _check_overlap(targets, rows)
    edited_args = deepcopy(args)
    for path, value in values.items():
        keys, spec = targets[path]
        if isinstance(keys[-1], int):
            raise InvalidFieldError(path, "is a row; name one of its fields")
        parent = _get_value(edited_args, keys[:-1])
        if isinstance(value, str) and spec.type in ("int", "float"):
            value = parse_number(value, path)
        if len(keys) == 1:
            # Normalize as the server will, so that final_sha256 matches. The server reports any error.
            with suppress(InvalidFieldError):
                value = check_edit(spec, envelope["action"]["args"].get(keys[0]), value, path)
        elif not is_same_json(parent.get(keys[-1]), value):
            value = check_edit(spec, parent.get(keys[-1]), value, path)
        parent[keys[-1]] = value
    for keys in sorted(set(rows.values()), reverse=True):  # A deletion shifts only the indexes after it.
        del _get_value(edited_args, keys[:-1])[keys[-1]]
    edited_names = [keys[0] for keys in (*(target.keys for target in targets.values()), *rows.values())]
    return {str(name): edited_args[str(name)] for name in edited_names}


def describe_nested_changes(envelope: JsonObject, edited_args: JsonObject) -> Iterator[str]:
    for change in list_nested_changes(_parse_specs(envelope), envelope["action"]["args"], edited_args):
        before = "nothing" if change.kind == "added" else format_json(change.before)
        if change.kind == "removed":
            yield f"  Removed row {change.path}: {before}"
        else:
            yield f"  Changed {change.path}: from {before} to {format_json(change.after)}"


def _parse_specs(envelope: JsonObject) -> dict[str, FieldSpec]:
    return {name: FieldSpec.parse(spec) for name, spec in envelope.get("editableFields", {}).items()}


def _get_value(value: Any, keys: tuple[str | int, ...]) -> Any:
    for key in keys:
        value = value[key]
    return value


def _check_overlap(targets: dict[str, _Target], rows: dict[str, tuple[str | int, ...]]) -> None:
    """Raise InvalidFieldError unless every entry of `rows` is a row, and no path is inside a replaced value."""
    for path, keys in rows.items():
        if not isinstance(keys[-1], int):
            raise InvalidFieldError(path, "is not a row; --remove-row takes a path such as lines.0")
    replaced_paths = {target.keys: path for path, target in targets.items()}
    for path, keys in (rows | {path: target.keys for path, target in targets.items()}).items():
        for length in range(1, len(keys)):
            if keys[:length] in replaced_paths:
                raise InvalidFieldError(path, f"is inside {replaced_paths[keys[:length]]}, which is also set")


def _resolve_path(fields: dict[str, FieldSpec], parent: Any, path: str) -> _Target:
    keys: list[str | int] = []
    remaining_path = path
    while True:
        if not isinstance(parent, dict):
            raise InvalidFieldError(path, "cannot be edited, because its parent is not an object")
        if remaining_path in fields:
            return _Target((*keys, remaining_path), fields[remaining_path])
        # A field's name may contain dots, so the longest declared name wins.
        names = [name for name, spec in fields.items() if spec.fields and remaining_path.startswith(f"{name}.")]
        if not names:
            raise InvalidFieldError(path, LOCKED_REASON)
        name = max(names, key=len)
        spec, parent, remaining_path = fields[name], parent.get(name), remaining_path[len(name) + 1 :]
        keys.append(name)
        fields = spec.fields or {}
        if spec.items:
            index_text, separator, remaining_path = remaining_path.partition(".")
            row_count = len(parent) if isinstance(parent, list) else 0
            if not index_text.isdecimal() or int(index_text) >= row_count:
                raise InvalidFieldError(path, f"needs a row index below {row_count} after {name}; the first row is 0")
            keys.append(int(index_text))
            if not separator:
                return _Target(tuple(keys), spec)
            parent = parent[int(index_text)]
