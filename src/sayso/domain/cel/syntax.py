"""Parse and type-check CEL source, and decode the resulting `cel.expr.CheckedExpr` message into a syntax tree."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast

from sayso.domain.cel.hints import suggest_fix
from sayso.domain.cel.values import NULL_LITERAL, StringLiteral, Uint

STRING_FIELDS = (
    "agentId",
    "traceId",
    "spanId",
    "systemId",
    "inventoryId",
    "policyId",
    "policyRationale",
    "riskTier",
    "toolName",
    "requestedBy",
)
LIST_FIELDS = ("sensitivity", "dataCategories")

# The receiver of each method that Sayso adds to CEL. All take a string and return a bool.
_METHOD_TARGETS = {
    "isCommand": {"type_name": "string"},
    "includes": {"type_name": "list", "params": [{"type_name": "dyn"}]},
}
_COMPILER_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*?)(?: \(in container ''\))?$", re.MULTILINE)
# The checker refuses `double(args.amount) < 50`, although all numbers count as one type in a comparison.
_COMPARISON_OPERATORS = ("_<_", "_<=_", "_>_", "_>=_", "_==_", "_!=_", "@in")
_NUMBER_PATTERN = r"(?:(?:list|map)\()*(?:double|u?int)(?:, \w+\))?\)*"
_MIXED_COMPARISON_ERROR = re.compile(
    rf"found no matching overload for '(?:{'|'.join(_COMPARISON_OPERATORS)})' "
    rf"applied to '\({_NUMBER_PATTERN}, {_NUMBER_PATTERN}\)'"
)


class Node(NamedTuple):
    """
    | kind            | value                        | children                                       |
    | constant        | the value                    |                                                |
    | identifier      | its name                     |                                                |
    | select, has     | the field name               | the operand                                    |
    | call, method    | the function name            | the arguments, with a method's receiver first  |
    | list            |                              | the elements                                   |
    | map, message    |                              | keys and values, alternating (map only)        |
    | comprehension   | (element, accumulator) names | range, initial value, condition, step, result  |
    """

    kind: str
    value: Any = None
    children: tuple["Node", ...] = ()


@cache
def _get_environment(*untyped_operators: str) -> Any:
    from cel_expr_python import cel

    string, json_object = cel.Type.STRING, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    variables = dict.fromkeys(("action", "runId", *STRING_FIELDS), string)
    variables |= dict.fromkeys(LIST_FIELDS, cel.Type.List(string))
    signature = {"args": [{"type_name": "dyn"}] * 2, "return": {"type_name": "bool"}}
    method_signature = {"args": [{"type_name": "string"}], "return": {"type_name": "bool"}}
    config = {
        "stdlib": {"exclude_functions": [{"name": name} for name in untyped_operators]},
        "functions": [
            *(
                {"name": name, "overloads": [{"id": name, "target": target} | method_signature]}
                for name, target in _METHOD_TARGETS.items()
            ),
            *({"name": name, "overloads": [{"id": name} | signature]} for name in untyped_operators),
        ],
    }
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        variables=variables | {"args": json_object, "metadata": json_object, "now": cel.Type.TIMESTAMP},
    )


def _check_source(source: str, *untyped_operators: str) -> Any:
    try:
        return _get_environment(*untyped_operators).compile(source)
    except RuntimeError as error:
        errors = _COMPILER_ERROR.findall(str(error))
        for line, column, message in errors:
            if not _MIXED_COMPARISON_ERROR.match(message):
                raise ValueError(f"line {line}, column {column}: {_describe_error(source, message)}") from None
        if untyped_operators or not errors:
            raise ValueError(str(error)) from None
    return _check_source(source, *_COMPARISON_OPERATORS)


def _describe_error(source: str, message: str) -> str:
    """The parser's own message lists the tokens that it expected, so a fix replaces it."""
    if (fix := suggest_fix(source)) is None:
        return message
    return f"syntax error. {fix}" if message.startswith("Syntax error") else f"{message}. {fix}"


@lru_cache(maxsize=512)
def parse_condition(source: str) -> Node:
    """Raise ValueError, with the line and column of a syntax or type error."""
    expression = _check_source(source)
    if expression.return_type().name() not in ("BOOL", "DYN") or "\0" in source:
        raise ValueError("must be a condition, such as args.amount < 50")
    checked_expression = _decode_fields(expression.serialize())[2][0]  # google.protobuf.Any.value
    return _decode_node(_decode_fields(checked_expression)[4][0])  # CheckedExpr.expr


def _decode_fields(message: bytes) -> dict[int, list[Any]]:
    """Return the values by field number. The library ships no Python classes for `cel/expr/syntax.proto`."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = defaultdict(list)
    for field in cast(Iterable[Any], UnknownFieldSet(Empty.FromString(message))):
        fields[field.field_number].append(field.data)
    return fields


def _decode_node(message: bytes) -> Node:
    kind_number, (body,) = max(_decode_fields(message).items())  # Field 2 is the id; 3 to 9 are a oneof.
    fields = _decode_fields(body)

    def get_string(number: int) -> str:
        return b"".join(fields[number]).decode()

    def decode_children(*numbers: int) -> tuple[Node, ...]:
        return tuple(_decode_node(child) for number in numbers for child in fields[number])

    match kind_number:
        case 3:
            ((type_number, (raw_value,)),) = fields.items()
            return Node("constant", _decode_constant(type_number, raw_value))
        case 4:
            return Node("identifier", get_string(1))
        case 5:
            return Node("has" if fields[3] else "select", get_string(2), decode_children(1))
        case 6:
            return Node("method" if fields[1] else "call", get_string(2), decode_children(1, 3))
        case 7:
            return Node("list", None, decode_children(1))
        case 8 if fields[1]:
            return Node("message")
        case 8:
            entries = map(_decode_fields, fields[2])
            return Node("map", None, tuple(_decode_node(entry[number][0]) for entry in entries for number in (3, 4)))
        case _:
            return Node("comprehension", (get_string(1), get_string(3)), decode_children(2, 4, 5, 6, 7))


def _decode_constant(type_number: int, raw_value: Any) -> object:
    match type_number:
        case 1:
            return NULL_LITERAL
        case 2:
            return bool(raw_value)
        case 3:
            return struct.unpack("q", struct.pack("Q", raw_value))[0]
        case 4:
            return Uint(raw_value)
        case 5:
            return struct.unpack("d", struct.pack("Q", raw_value))[0]
        case 6:
            return StringLiteral(raw_value.decode())
        case _:
            return raw_value
