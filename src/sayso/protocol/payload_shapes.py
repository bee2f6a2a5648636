"""Detects what a string arg contains (code, a patch, a replacement), from `display` hints and from common names.

A shape only selects a presentation. A renderer must output the whole value, whatever its shape.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sayso.protocol.json_types import JsonObject

MAX_HINT_COUNT = 200


@dataclass(frozen=True, slots=True)
class Code:
    language: str  # A key of LANGUAGE_ALIASES.


@dataclass(frozen=True, slots=True)
class Patch:
    """Text that starts like a unified diff or a Codex patch. It has not been parsed."""


@dataclass(frozen=True, slots=True)
class Markdown:
    pass


@dataclass(frozen=True, slots=True)
class Replacement:
    """Text that replaces the text of the sibling `original_key`, which has no shape of its own."""

    original_key: str


type Shape = Code | Patch | Markdown | Replacement

# The other names of each language, which include its file extensions.
LANGUAGE_ALIASES = {
    "bash": "sh shell zsh",
    "c": "h",
    "cpp": "c++ cc hpp",
    "css": "",
    "diff": "patch",
    "docker": "dockerfile",
    "go": "golang",
    "html": "htm",
    "ini": "cfg",
    "java": "",
    "javascript": "js mjs cjs jsx",
    "json": "",
    "powershell": "ps1 pwsh",
    "python": "py pyi",
    "rust": "rs",
    "sql": "postgresql postgres mysql sqlite",
    "terraform": "tf tfvars hcl",
    "text": "txt plain",
    "toml": "",
    "typescript": "ts mts tsx",
    "xml": "svg",
    "yaml": "yml",
}
_LANGUAGE_BY_NAME = {name: key for key, aliases in LANGUAGE_ALIASES.items() for name in (key, *aliases.split())}
_ORIGINAL_KEYS = {
    "new_string": "old_string",
    "newString": "oldString",
    "new_str": "old_str",
    "new_text": "old_text",
    "newText": "oldText",
}
_SHELL_KEYS = frozenset({"command", "cmd", "shell_command", "script"})
# Every line of these args is executed, so none may be folded as unchanged or displayed as removed.
_EXECUTED_KEYS = _SHELL_KEYS | {"sql"}
_CONTENT_KEYS = frozenset({"content", "contents", "file_text", "text", "code", "source"})
_QUERY_KEYS = frozenset({"query", "statement"})
_SHAPED_KEYS = _EXECUTED_KEYS | _CONTENT_KEYS | _QUERY_KEYS | {key.lower() for key in _ORIGINAL_KEYS}
_PATH_KEYS = ("file_path", "filePath", "path", "filename", "file_name", "fileName")
_PATCH_PATTERN = re.compile(r"\s*+(?:\*\*\* Begin Patch|diff -|Index: |--- [^\n]*+\n\+\+\+ |@@ -\d)")
_SQL_PATTERN = re.compile(
    r"(?:\s++|--[^\n]*+)*+(?:select|insert|update|delete|with|create|alter|drop|truncate|grant|revoke|merge|begin)\s",
    re.IGNORECASE,
)
_HINT_MEMBERS = {"code": {"type", "language"}, "diff": {"type", "original"}, "markdown": {"type"}}


def detect_shapes(members: JsonObject, display: object = None, action_name: str = "") -> dict[str, Shape]:
    """Return the shape of each string in `members` that has one. A valid hint in `display` takes precedence."""
    shapes, _ = parse_hints(members, display)
    used_keys = shapes.keys() | get_original_keys(shapes)
    for key, original_key in _ORIGINAL_KEYS.items():
        if all(isinstance(members.get(name), str) and name not in used_keys for name in (key, original_key)):
            shapes[key] = Replacement(original_key)
            used_keys |= {key, original_key}
    for key, value in members.items():
        is_candidate = isinstance(value, str) and value and key not in used_keys
        if is_candidate and (shape := _detect_shape(key, members, action_name)):
            shapes[key] = shape
    return shapes


def may_have_shapes(keys: Iterable[str], values: Iterable[object]) -> bool:
    """A quick check. If it is False, `detect_shapes` without hints finds nothing in objects of `keys` and `values`."""
    if not _SHAPED_KEYS.isdisjoint(map(str.lower, keys)):
        return True
    return any(map(_PATCH_PATTERN.match, [value for value in values if isinstance(value, str)]))


def get_original_keys(shapes: dict[str, Shape]) -> set[str]:
    return {shape.original_key for shape in shapes.values() if isinstance(shape, Replacement)}


def _detect_shape(key: str, members: JsonObject, action_name: str) -> Shape | None:
    text, name = members[key], key.lower()
    if name in _CONTENT_KEYS or name == "script":
        language = _find_language(members.get("language"))
        if language and not (language == "diff" and name in _EXECUTED_KEYS):
            return _build_code_shape(language)
        if name != "script" and (path := _find_path(members)):
            # The last part of the path is the extension, or a whole name such as Dockerfile.
            extension = path.replace("\\", "/").rpartition("/")[2].rpartition(".")[2]
            return _build_code_shape(_find_language(extension) or "text")
    # A shell runs every line of a command that imitates a patch, including the context lines that a diff folds.
    if name in _SHELL_KEYS and not ("patch" in action_name.lower() and _PATCH_PATTERN.match(text)):
        return Code("bash")
    if name == "sql" or (name in _QUERY_KEYS and _SQL_PATTERN.match(text)):
        return Code("sql")
    return Patch() if _PATCH_PATTERN.match(text) else None


def _find_path(members: JsonObject) -> str | None:
    return next((path for key in _PATH_KEYS if isinstance(path := members.get(key), str)), None)


def _find_language(name: object) -> str | None:
    return _LANGUAGE_BY_NAME.get(name.strip().lower()) if isinstance(name, str) and len(name) < 100 else None


def _build_code_shape(language: str) -> Shape:
    return Patch() if language == "diff" else Code(language)


def parse_hints(args: JsonObject, display: object) -> tuple[dict[str, Shape], list[str]]:
    """Return the shapes of the valid hints in `display`, and a warning for each invalid one."""
    if display is None:
        return {}, []
    if not isinstance(display, dict) or len(display) > MAX_HINT_COUNT:
        return {}, [f"display was ignored, because it must be an object with at most {MAX_HINT_COUNT} entries."]
    shapes: dict[str, Shape] = {}
    original_keys: set[str] = set()
    warnings = []
    for key, hint in display.items():
        if hint is None:
            continue
        try:
            if key in original_keys:
                raise ValueError("the arg is the original of a diff")
            shape = _parse_hint(args, key, hint)
            _check_executed_args(key, shape)
            if isinstance(shape, Replacement):
                if shape.original_key in shapes or shape.original_key in original_keys:
                    raise ValueError("another hint already uses its original")
                original_keys.add(shape.original_key)
            shapes[key] = shape
        except ValueError as error:
            warnings.append(f"display.{key[:100]} was ignored, because {error}.")
    return shapes, warnings


def _check_executed_args(key: str, shape: Shape) -> None:
    for name in (key, shape.original_key) if isinstance(shape, Replacement) else (key,):
        if name.lower() in _EXECUTED_KEYS and not isinstance(shape, Code):
            raise ValueError(f"the arg {name} is executed, so it must be displayed as code")


def _parse_hint(args: JsonObject, key: str, hint: Any) -> Shape:
    if not isinstance(args.get(key), str):
        raise ValueError("the arg is not a string" if key in args else "there is no such arg")
    hint_type = str(hint.get("type")).strip().lower() if isinstance(hint, dict) else None
    if hint_type not in _HINT_MEMBERS:
        raise ValueError("it must be an object whose type is code, diff or markdown")
    if unknown_names := [name for name in hint if name not in _HINT_MEMBERS[hint_type] and hint[name] is not None]:
        raise ValueError(f"{unknown_names[0][:100]} is not a key of a {hint_type} hint")
    if hint_type == "markdown":
        return Markdown()
    if hint_type == "diff":
        original_key = hint.get("original")
        if not (isinstance(original_key, str) and original_key != key and isinstance(args.get(original_key), str)):
            raise ValueError("original must name another arg that is a string")
        return Replacement(original_key)
    if not (language := "text" if hint.get("language") is None else _find_language(hint["language"])):
        raise ValueError(f"language must be one of {', '.join(LANGUAGE_ALIASES)}")
    return _build_code_shape(language)


def iter_shapes(
    value: object, display: object = None, action_name: str = "", path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], JsonObject, str, Shape]]:
    """Yield (path of the object, object, key, shape) for each shaped string in `value`, at any depth."""
    if isinstance(value, dict):
        shapes = detect_shapes(value, display, action_name)
        for key, child in value.items():
            if key in shapes:
                yield path, value, key, shapes[key]
            elif isinstance(child, dict | list):
                yield from iter_shapes(child, None, action_name, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            if isinstance(child, dict | list):
                yield from iter_shapes(child, None, action_name, (*path, index))
