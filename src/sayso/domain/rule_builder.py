"""Converts between CEL and the rule builder's form of a condition: comparisons of a field, joined by `&&`."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from sayso.domain.cel.hints import has_comment
from sayso.domain.cel.syntax import LIST_FIELDS, STRING_FIELDS, Node, parse_condition
from sayso.domain.conditions import MAX_SOURCE_LENGTH

type FieldPath = tuple[str, ...]  # A variable, followed by map keys.
type FieldType = Literal["number", "decimal", "string", "bool", "list"]  # "decimal" is a number in a string.
type Value = str | int | float | None

MAX_COMPARISONS = 20
ACTION_PATH = ("action",)
VARIABLES = frozenset({"action", "args", "metadata", "runId", *STRING_FIELDS, *LIST_FIELDS})


class Operator(NamedTuple):
    label: str
    template: str
    value_type: Literal["number", "string"] | None
    field_types: tuple[FieldType, ...]


_NUMERIC: tuple[FieldType, ...] = ("number", "decimal")
_TEXTUAL: tuple[FieldType, ...] = ("string", "decimal")
OPERATORS = {
    "<": Operator("is less than", "{field} < {value}", "number", _NUMERIC),
    "<=": Operator("is at most", "{field} <= {value}", "number", _NUMERIC),
    ">": Operator("is more than", "{field} > {value}", "number", _NUMERIC),
    ">=": Operator("is at least", "{field} >= {value}", "number", _NUMERIC),
    "==": Operator("equals", "{field} == {value}", "number", _NUMERIC),
    "!=": Operator("does not equal", "{field} != {value}", "number", _NUMERIC),
    "isCommand": Operator("runs the command", "{field}.isCommand({value})", "string", ("string",)),
    "is": Operator("is", "{field} == {value}", "string", _TEXTUAL),
    "isNot": Operator("is not", "{field} != {value}", "string", _TEXTUAL),
    "startsWith": Operator("starts with", "{field}.startsWith({value})", "string", _TEXTUAL),
    "endsWith": Operator("ends with", "{field}.endsWith({value})", "string", _TEXTUAL),
    "contains": Operator("contains", "{field}.contains({value})", "string", _TEXTUAL),
    "true": Operator("is true", "{field} == true", None, ("bool",)),
    "false": Operator("is false", "{field} == false", None, ("bool",)),
    "includes": Operator("includes", "{field}.includes({value})", "string", ("list",)),
}
_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_IDENTIFIER = re.compile(
    r"(?!(?:true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return"
    r"|var|void|while)$)[A-Za-z_][A-Za-z0-9_]*"
)


class Field(NamedTuple):
    path: FieldPath
    type: FieldType

    @property
    def label(self) -> str:
        """The path without `args.`, unless it could then be read as another variable."""
        source = format_path(self.path)
        return source.removeprefix("args.") if self.path[1:] and self.path[1] not in VARIABLES else source

    @property
    def is_command(self) -> bool:
        return self.type == "string" and self.path[-1].lower().endswith(("command", "cmd", "script"))


class Comparison(NamedTuple):
    field: Field
    operator: str  # A key of OPERATORS.
    value: Value = None


def quote_string(text: str) -> str:
    """Return `text` as a CEL string literal. JSON's escapes would not do: CEL rejects surrogate pairs."""

    def escape_character(character: str) -> str:
        if character.isprintable():
            return f"\\{character}" if character in '"\\' else character
        return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"

    return f'"{"".join(map(escape_character, text))}"'


def format_path(path: FieldPath) -> str:
    return path[0] + "".join(f".{key}" if _IDENTIFIER.fullmatch(key) else f"[{quote_string(key)}]" for key in path[1:])


def format_comparison(comparison: Comparison) -> str:
    field, operator, value = comparison.field, OPERATORS[comparison.operator], comparison.value
    operand = format_path(field.path)
    if field.type == "decimal" and operator.value_type == "number":
        operand = f"double({operand})"
    return operator.template.format(field=operand, value=quote_string(value) if isinstance(value, str) else repr(value))


def format_condition(comparisons: Sequence[Comparison]) -> str:
    return " && ".join(map(format_comparison, comparisons)) or "true"


def build_action_comparison(action: str) -> Comparison:
    return Comparison(Field(ACTION_PATH, "string"), "is", action)


def split_action(comparisons: Sequence[Comparison]) -> tuple[str | None, list[Comparison]]:
    """Return the action that `comparisons` require, if any, and the other comparisons."""
    for index, (field, operator, value) in enumerate(comparisons):
        if field.path == ACTION_PATH and operator == "is":
            return str(value), [*comparisons[:index], *comparisons[index + 1 :]]
    return None, list(comparisons)


def parse_comparisons(source: str) -> list[Comparison] | None:
    """Return None if the builder cannot represent all of `source`. Raise ValueError if it is not valid CEL."""
    if len(source) > MAX_SOURCE_LENGTH:
        return None
    comparisons = []
    for node in iter_operands(parse_condition(source), "_&&_"):
        if node.kind == "constant" and node.value is True:
            continue
        if (comparison := parse_comparison(node)) is None:
            return None
        comparisons.append(comparison)
    return None if has_comment(source) else comparisons


def iter_operands(node: Node, function: str) -> Iterator[Node]:
    """Yield the operands of nested calls of `function`, or `node` itself if it is no such call."""
    if node.kind == "call" and node.value == function:
        for child in node.children:
            yield from iter_operands(child, function)
    else:
        yield node


def parse_comparison(node: Node) -> Comparison | None:
    if node.kind not in ("call", "method") or len(node.children) != 2:
        return None
    (operand, constant), name = node.children, node.value.strip("_")
    if operand.kind == "constant" and name in _MIRRORED_OPERATORS:
        operand, constant, name = constant, operand, _MIRRORED_OPERATORS[name]
    value = constant.value
    if constant.kind != "constant":
        return None
    if isinstance(value, str):
        name, value = {"==": "is", "!=": "isNot"}.get(name, name), str(value)
        value_type = "string"
    elif isinstance(value, bool) and name == "==":
        name, value, value_type = str(value).lower(), None, None
    elif type(value) in (int, float):
        value_type = "number"
    else:
        return None
    if name not in OPERATORS or OPERATORS[name].value_type != value_type:
        return None
    field_type = OPERATORS[name].field_types[0]
    if value_type == "number" and (operand.kind, operand.value) == ("call", "double"):
        operand, field_type = operand.children[0], "decimal"
    path = _parse_path(operand)
    return None if path in (None, ("args",), ("metadata",)) else Comparison(Field(path or (), field_type), name, value)


def _parse_path(node: Node) -> FieldPath | None:
    match node:
        case Node("identifier", name) if name in VARIABLES:
            return (name,)
        case Node("select", key, (container,)) | Node("call", "_[_]", (container, Node("constant", str() as key))):
            parent = _parse_path(container)
            return parent and (*parent, str(key))
    return None
