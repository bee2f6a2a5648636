"""Describe a failed operation: the operands by their source, their types, and a fix. Never the request's values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from sayso.domain.cel.functions import MISSING_KEY, Function, call_library
from sayso.domain.cel.syntax import Node
from sayso.domain.cel.values import (
    NULL_LITERAL,
    NUMBER_TYPES,
    Evaluation,
    EvaluationError,
    TypeMismatch,
    Uint,
    get_type_name,
)

type Scope = Mapping[str, str]  # Maps each loop variable to the path of its value, such as `args.rows[…]`.

# For trying conversions. It is spent only when a message is formatted, which is once per request.
_CONVERSION_BUDGET_STEPS = 20_000
_MAX_EXACT_DOUBLE_DIGITS = 15
_EQUALITY_OPERATORS = ("_==_", "_!=_", "@in")
_ORDERING_OPERATORS = ("_<_", "_<=_", "_>_", "_>=_")
_ARITHMETIC_OPERATORS = ("_+_", "_-_", "_*_", "_/_")
_CONVERSIONS = ("double", "int", "timestamp", "duration", "bool", "string")  # In order of preference.
_CONVERTED_LIST = "{}.map(element, {}(element))"


class Operation(NamedTuple):
    name: str
    function: Function
    operands: Sequence[Node]
    scope: Scope


class OperationFailure:
    """The message of an EvaluationError. It is formatted on demand, because a loop can discard thousands of errors."""

    __slots__ = ("_operation", "_reason", "_values")

    def __init__(self, operation: Operation, reason: object, *values: object) -> None:
        self._operation, self._reason, self._values = operation, reason, values

    def __str__(self) -> str:
        operation = self._operation
        if self._reason == MISSING_KEY:
            container, key = operation.operands
            node = (
                Node("select", key.value, (container,))
                if operation.name == "select"
                else Node("call", "_[_]", (container, key))
            )
            return f"{format_node(node, operation.scope)} is missing"
        operands = list(zip(operation.operands, self._values, strict=True))
        subjects = [
            f"{format_node(node, operation.scope)} is {_describe_type(value)}"
            for node, value in operands
            if not _is_literal(node)
        ]
        description = f"{' and '.join(subjects)}, and {self._reason}" if subjects else str(self._reason)
        if not isinstance(self._reason, TypeMismatch):
            return description
        return f"{description}. {_find_conversion(operation, self._values) or _get_advice(operation, operands)}"


def format_node(node: Node, scope: Scope | None = None) -> str:
    """Return the source of `node`, with `…` for the body of a macro. `scope` replaces loop variables with paths."""
    if node.kind == "constant":
        return _format_constant(node.value)
    if node.kind == "identifier":
        return (scope or {}).get(node.value) or str(node.value)
    if node.kind == "comprehension":
        return f"{format_node(node.children[0], scope)}.…"
    parts = [format_node(child, scope) for child in node.children]
    if node.kind == "list":
        return f"[{', '.join(parts)}]"
    if node.kind in ("map", "message"):
        return "{" + ", ".join(map("{}: {}".format, parts[::2], parts[1::2])) + "}"
    if node.kind == "call" and not _is_operator(node):
        return f"{parts[0]}[{parts[1]}]" if node.value == "_[_]" else f"{node.value}({', '.join(parts)})"
    parts = [f"({part})" if _is_operator(child) else part for child, part in zip(node.children, parts, strict=True)]
    if node.kind == "method":
        return f"{parts[0]}.{node.value}({', '.join(parts[1:])})"
    if node.kind != "call":
        return ("has({}.{})" if node.kind == "has" else "{}.{}").format(parts[0], node.value)
    template = "{} in {}" if node.value == "@in" else node.value.replace("_", " {} " if len(parts) > 1 else "{}")
    return template.format(*parts).strip()


def _format_constant(value: object) -> str:
    if value is NULL_LITERAL:
        return "null"
    if isinstance(value, Uint):
        return f"{value}u"
    return repr(value) if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False)


def _is_operator(node: Node) -> bool:
    return node.kind == "call" and not node.value.isalnum() and node.value != "_[_]"


def _is_literal(node: Node) -> bool:
    return node.kind == "constant" or (node.kind in ("list", "map") and all(map(_is_literal, node.children)))


def _is_concatenation(node: Node, value: object) -> bool:
    return node.kind == "call" and node.value == "_+_" and isinstance(value, str)


def _describe_type(value: object) -> str:
    type_name = get_type_name(value).removeprefix("google.protobuf.").lower()
    return {"null_type": "null", "int": "an int", "bytes": "bytes"}.get(type_name, f"a {type_name}")


def _find_conversion(operation: Operation, values: Sequence[object]) -> str | None:
    """Return the first conversion with which the operation succeeds on these very values."""
    evaluation = Evaluation({}, {}, 0)
    evaluation.remaining_steps = _CONVERSION_BUDGET_STEPS
    for conversion, indexes in _list_candidates(operation, values):
        try:
            operation.function(
                evaluation,
                *(
                    _convert_value(conversion, value, evaluation) if index in indexes else value
                    for index, value in enumerate(values)
                ),
            )
        except EvaluationError:
            continue
        replacements = (_format_replacement(conversion, operation.operands[index], values[index]) for index in indexes)
        return f"In the condition, use {', and '.join(replacements)}"
    return None


def _list_candidates(operation: Operation, values: Sequence[object]) -> Iterator[tuple[str, tuple[int, ...]]]:
    if operation.name == "isCommand":  # No other type is a command in disguise.
        return
    for conversion in _CONVERSIONS:
        # Strings are ordered by character, so "100" < "50".
        if conversion in ("bool", "string") and operation.name in _ORDERING_OPERATORS:
            continue
        if conversion == "double" and operation.name == "_[_]":  # The checker requires an int as an index.
            continue
        indexes = tuple(
            index
            for index, (node, value) in enumerate(zip(operation.operands, values, strict=True))
            if _is_convertible(operation.name, conversion, node, value)
        )
        if conversion == "double" and operation.name in _ARITHMETIC_OPERATORS:
            yield conversion, indexes  # All of them: an arg that is 5.5 now can be 5 in the next request.
        else:
            for count in (1, 2):
                yield from ((conversion, subset) for subset in combinations(indexes, count))


def _is_convertible(operation_name: str, conversion: str, node: Node, value: object) -> bool:
    if _is_literal(node):
        is_numeric_operation = operation_name in (*_ORDERING_OPERATORS, *_ARITHMETIC_OPERATORS)
        return is_numeric_operation and conversion == "double" and get_type_name(value) in ("int", "uint", "string")
    if isinstance(value, list) and operation_name not in _EQUALITY_OPERATORS:
        return False
    # "5" + "6" is "56", so converting the sum would hide the fault.
    return not _is_concatenation(node, value) and "…" not in format_node(node)


def _convert_value(conversion: str, value: Any, evaluation: Evaluation) -> object:
    """Raise EvaluationError if the conversion fails or changes the value's meaning."""
    elements = value if isinstance(value, list) else [value]
    results = []
    for element in elements:
        results.append(call_library(conversion, False, evaluation, element))
        is_truncated = conversion == "int" and type(element) is float and element % 1
        is_rounded = conversion == "double" and _is_long_integer(element)
        if is_truncated or is_rounded:
            raise EvaluationError("the conversion is not exact")
    return results if elements is value else results[0]


def _is_long_integer(value: object) -> bool:
    digits = str(value).removeprefix("-")
    return digits.isdigit() and len(digits) > _MAX_EXACT_DOUBLE_DIGITS


def _format_replacement(conversion: str, node: Node, value: object) -> str:
    source = format_node(node)
    if isinstance(value, list):
        replacement = _CONVERTED_LIST.format(f"({source})" if _is_operator(node) else source, conversion)
    elif node.kind == "constant" and isinstance(value, int):
        replacement = repr(float(value))
    else:
        replacement = f"{conversion}({source})"
    return f"{replacement} instead of {source}"


def _get_advice(operation: Operation, operands: Sequence[tuple[Node, object]]) -> str:
    """Return the fix for operands that no conversion makes valid."""
    variables = [(node, value) for node, value in operands if not _is_literal(node)]
    for node, value in variables:
        if value is None:
            return f"Send a value, or test {format_node(node)} != null first"
        if _is_concatenation(node, value):
            return "The operator + joins strings, so convert each of its operands with double(…)"
    if variables and isinstance(operands[0][1], list) and operation.name == "contains":
        return f"To find an element, use {format_node(operands[1][0])} in {format_node(operands[0][0])}"
    literals = [value for node, value in operands if node.kind == "constant"]
    if len(variables) == 1 and literals and operation.name in (*_EQUALITY_OPERATORS[:2], *_ORDERING_OPERATORS):
        expected_type = "a number" if get_type_name(literals[0]) in NUMBER_TYPES else _describe_type(literals[0])
        return f"Send {format_node(variables[0][0], operation.scope)} as {expected_type}"
    return "Send a value of the type that the condition expects, or change the condition"
