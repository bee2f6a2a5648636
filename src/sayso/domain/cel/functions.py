"""CEL's functions and operators. Each charges for the size of its operands before it runs."""

import math
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache, partial
from typing import Any

from sayso.domain.cel.values import (
    NUMBER_TYPES,
    Evaluation,
    EvaluationError,
    MissingValueError,
    TimeValue,
    TypeValue,
    Uint,
    build_type_error,
    get_type_name,
)

type Function = Callable[..., Any]

MISSING_KEY = "the key is missing"
LIBRARY_CALL_STEPS = 60
MATCH_STEPS = 25
_COPIED_ELEMENTS_PER_STEP = 16
_SEARCHED_CHARACTERS_PER_STEP = 32
_REGEX_TRANSITIONS_PER_STEP = 12
_CONSTRUCTORS = {"uint": "uint", "google.protobuf.Timestamp": "timestamp", "google.protobuf.Duration": "duration"}
_NUMERIC_STRING = re.compile(r"[+-]?[0-9]{1,1000}(\.[0-9]{1,1000})?([Ee][+-]?[0-9]{1,9})?")
_NO_OVERLOAD = "No matching overloads"
_TIME_TYPES = {"TIMESTAMP": "google.protobuf.Timestamp", "DURATION": "google.protobuf.Duration"}


def get_element(evaluation: Evaluation, container: Any, key: Any) -> object:
    if type(container) is list:
        if get_type_name(key) not in NUMBER_TYPES:
            raise build_type_error("indexing", container, key)
        if key % 1 or not 0 <= key < len(container):
            raise MissingValueError("the index is out of range")
        return container[int(key)]
    if not evaluation.has_key(container, key):
        raise MissingValueError(MISSING_KEY)
    return container[key]


def _is_member(evaluation: Evaluation, value: object, container: object) -> bool:
    if type(container) is list:
        return evaluation.has_element(container, value)
    return evaluation.has_key(container, value)


def _includes_element(evaluation: Evaluation, elements: object, value: object) -> bool:
    """Unlike `in`, this fails for a map, whose keys are not its elements."""
    if type(elements) is not list:
        raise build_type_error("includes", elements)
    return evaluation.has_element(elements, value)


def require_bool(_: Evaluation, value: object) -> bool:
    if type(value) is not bool:
        raise build_type_error("a truth value", value)
    return value


def _get_size(evaluation: Evaluation, value: object) -> int:
    if not isinstance(value, str | bytes | list | dict):
        raise build_type_error("size", value)
    evaluation.check_operand(value)
    return len(value)


def _get_type(_: Evaluation, value: object) -> TypeValue:
    return TypeValue("uint" if type(value) is int and value >= 2**63 else get_type_name(value))


def _evaluate_comparison(name: str, compare: Function, evaluation: Evaluation, left: Any, right: Any) -> object:
    if type(left) in (int, float) and type(right) in (int, float):
        evaluation.check_operand(left)
        evaluation.check_operand(right)
        return compare(left, right)
    # A Decimal arrives as a string, and by character "100.00" is less than "50.00".
    if all(isinstance(operand, str) and _NUMERIC_STRING.fullmatch(operand) for operand in (left, right)):
        evaluation.charge_steps((len(left) + len(right)) // 4)
        if compare(left, right) != compare(Decimal(left), Decimal(right)):
            raise EvaluationError(
                "the operands are numbers in strings, whose order as text differs from their order as numbers. "
                "Convert both with double()"
            )
    return call_library(name, False, evaluation, left, right)


def _evaluate_addition(evaluation: Evaluation, left: Any, right: Any) -> object:
    if get_type_name(left) == get_type_name(right) and isinstance(left, str | bytes | list):
        evaluation.charge_steps((len(left) + len(right)) // _COPIED_ELEMENTS_PER_STEP)
        return operator.add(left, right)
    return call_library("_+_", False, evaluation, left, right)


def _evaluate_substring_test(name: str, test: Function, evaluation: Evaluation, text: object, part: object) -> object:
    if not (isinstance(text, str) and isinstance(part, str)):
        raise build_type_error(name, text, part)
    evaluation.check_operand(text)
    evaluation.check_operand(part)
    if name == "contains":
        # CPython's search is quadratic in the worst case for a short `text` or `part`.
        evaluation.charge_steps(len(text) * (1 + min(len(part), 1000) // 16) // _SEARCHED_CHARACTERS_PER_STEP)
    return test(text, part)


def compile_pattern(pattern: str) -> Function:
    """Return `matches` for one pattern. Raise ValueError if it is not valid RE2."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        regex = re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ValueError(f"invalid regular expression: {error.args[0].decode(errors='replace')}") from None
    instruction_count = regex.programsize
    # In UTF-8, a class such as \pL is a trie of 1,200 instructions, of which few are active at once. The size of the
    # single-byte program is the closer bound then. It does not exist for a pattern with a code point above 255.
    latin1_options = re2.Options()
    latin1_options.log_errors, latin1_options.encoding = False, re2.Options.Encoding.LATIN1
    with suppress(re2.error):
        instruction_count = min(instruction_count, 4 * re2.compile(pattern.encode(), latin1_options).programsize)

    def match_pattern(evaluation: Evaluation, text: object) -> bool:
        if not isinstance(text, str):
            raise build_type_error("matches", text)
        evaluation.check_operand(text)
        # RE2's worst case: every instruction is active at every byte.
        evaluation.charge_steps(MATCH_STEPS + len(text) * instruction_count // _REGEX_TRANSITIONS_PER_STEP)
        encoded = text.encode()
        evaluation.charge_steps((len(encoded) - len(text)) * instruction_count // _REGEX_TRANSITIONS_PER_STEP)
        return regex.search(encoded) is not None

    return match_pattern


@cache
def _get_library_environment() -> Any:
    from cel_expr_python import cel

    return cel.NewEnv(variables={f"operand{index}": cel.Type.DYN for index in range(2)})


@lru_cache(maxsize=1024)
def _compile_library_call(name: str, is_method: bool, type_names: tuple[str, ...], wrapper: str) -> Any:
    operands = [
        f"dyn({_CONSTRUCTORS.get(type_name, '')}(operand{index}))" for index, type_name in enumerate(type_names)
    ]
    if "_" in name:  # An operator, such as `_*_`.
        source = name.replace("_", "{}").format(*operands)
    elif is_method:
        source = f"{operands[0]}.{name}({', '.join(operands[1:])})"
    else:
        source = f"{name}({', '.join(operands)})"
    return _get_library_environment().compile(f"{wrapper}({source})")


def _convert_operand(value: Any) -> object:
    if isinstance(value, TimeValue):
        return value.text
    return str(value) if isinstance(value, str) else int(value) if isinstance(value, Uint) else value


def call_library(name: str, is_method: bool, evaluation: Evaluation, *operands: Any) -> object:
    """Compute a function of scalars with cel-expr-python."""
    label, type_names = f"the operator {name.strip('_')}" if "_" in name else name, tuple(map(get_type_name, operands))
    if not {"list", "map", "type", "null_type"}.isdisjoint(type_names):
        raise build_type_error(label, *operands)
    size = sum(len(operand) for operand in operands if isinstance(operand, str | bytes))
    evaluation.charge_steps(LIBRARY_CALL_STEPS + size // 4)
    data = {f"operand{index}": _convert_operand(operand) for index, operand in enumerate(operands)}
    for operand in data.values():
        evaluation.check_operand(operand)
    try:
        result = _compile_library_call(name, is_method, type_names, "").eval(data=data)
        result_type = result.type().name()
        if result_type in _TIME_TYPES:
            text = _compile_library_call(name, is_method, type_names, "string").eval(data=data).value()
            return TimeValue(_TIME_TYPES[result_type], text)
        value = result.value()
    except (RuntimeError, UnicodeDecodeError):
        result_type, value = "ERROR", ""
    if result_type == "ERROR" and _NO_OVERLOAD in value:
        raise build_type_error(label, *operands)
    # Every comparison with NaN is false, so `double("NaN") > 1000` would skip its rule.
    if result_type == "ERROR" or (result_type == "DOUBLE" and math.isnan(value)):
        raise EvaluationError(f"{label} has no result for {'these values' if len(operands) > 1 else 'its value'}")
    return Uint(value) if result_type == "UINT" else bytes(value) if result_type == "BYTES" else value


FUNCTIONS: dict[str, Function] = {
    "_==_": Evaluation.are_equal,
    "_!=_": lambda evaluation, left, right: not evaluation.are_equal(left, right),
    "_<_": partial(_evaluate_comparison, "_<_", operator.lt),
    "_<=_": partial(_evaluate_comparison, "_<=_", operator.le),
    "_>_": partial(_evaluate_comparison, "_>_", operator.gt),
    "_>=_": partial(_evaluate_comparison, "_>=_", operator.ge),
    "_+_": _evaluate_addition,
    "_[_]": get_element,
    "@in": _is_member,
    "includes": _includes_element,
    "dyn": lambda _, value: value,
    "size": _get_size,
    "type": _get_type,
    "contains": partial(_evaluate_substring_test, "contains", str.__contains__),
    "startsWith": partial(_evaluate_substring_test, "startsWith", str.startswith),
    "endsWith": partial(_evaluate_substring_test, "endsWith", str.endswith),
}
