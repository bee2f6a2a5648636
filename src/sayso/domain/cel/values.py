"""The values of an evaluation (JSON values as they are, plus CEL's other types), its state, and strict equality."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

type Pair = tuple[object, object]

# A step is about 0.2 µs of CPU time: the evaluation of one syntax node.
COMPARISON_STEPS = 4
ERROR_STEPS = 12
# The search for a NUL is a memchr in an ASCII string, and can be a loop over code points in any other.
_ASCII_CHARACTERS_PER_STEP = 2048
_UNICODE_CHARACTERS_PER_STEP = 256


class EvaluationError(Exception):
    """The condition is neither true nor false for this request."""


class MissingValueError(EvaluationError):
    """The condition reads a key that is absent, or a null."""


class TypeMismatch(str):
    """The message of an error that a conversion of an operand may fix."""


class Uint(int):
    pass


class StringLiteral(str):
    """A string from the condition's source, which may contain a NUL."""


class MapLiteral(dict[Any, Any]):
    """A map from the condition's source, whose keys need not be strings."""


@dataclass(frozen=True)
class TimeValue:
    """Kept as CEL's string form, because `datetime` has no nanoseconds."""

    type_name: str
    text: str


@dataclass(frozen=True)
class TypeValue:
    name: str


@dataclass(frozen=True)
class _NullLiteral:
    """`null` in the source. Any value may be compared with it, unlike with a null in the request."""


NULL_LITERAL = _NullLiteral()
TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    str: "string",
    StringLiteral: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    MapLiteral: "map",
    type(None): "null_type",
    _NullLiteral: "null_type",
    TypeValue: "type",
}
NUMBER_TYPES = frozenset({"int", "uint", "double"})


def get_type_name(value: Any) -> str:
    return TYPE_NAMES.get(type(value)) or value.type_name


def build_type_error(operation: str, *operands: object) -> EvaluationError:
    error_class = MissingValueError if any(operand is None for operand in operands) else EvaluationError
    return error_class(TypeMismatch(f"{operation} is not defined for {' and '.join(map(get_type_name, operands))}"))


class Evaluation:
    """The variables of one request, and the steps left for the term that is being evaluated."""

    __slots__ = ("_truncated_keys", "defaults", "remaining_steps", "steps_per_weight", "used_default", "variables")

    def __init__(self, variables: dict[str, Any], defaults: dict[str, Any], steps_per_weight: int) -> None:
        self.variables = variables
        self.defaults = defaults
        self.steps_per_weight = steps_per_weight
        self.remaining_steps = 0
        self.used_default = False
        self._truncated_keys: dict[int, set[str]] = {}

    def charge_steps(self, step_count: int) -> None:
        """Call before the work, so that work beyond the budget never starts."""
        if step_count > self.remaining_steps:
            raise EvaluationError("the values that it reads exceed its evaluation budget")
        self.remaining_steps -= step_count

    def check_operand(self, value: object) -> None:
        """Raise EvaluationError for a value that the program running the action could interpret differently."""
        if type(value) is str:
            if len(value) >= _UNICODE_CHARACTERS_PER_STEP:
                rate = _ASCII_CHARACTERS_PER_STEP if value.isascii() else _UNICODE_CHARACTERS_PER_STEP
                self.charge_steps(len(value) // rate)
            if "\0" in value:
                raise EvaluationError("a string that it reads contains a NUL character")
        elif type(value) is int and not -(2**63) <= value < 2**64:
            raise EvaluationError("an integer that it reads exceeds 64 bits")

    def has_key(self, mapping: Any, key: object) -> bool:
        if type(mapping) is not dict:
            if type(mapping) is MapLiteral:
                return self.has_element(mapping, key)
            raise build_type_error("a key lookup", mapping)
        if not isinstance(key, str):
            raise build_type_error("a key lookup", mapping, key)
        self.check_operand(key)
        # Each map of the request is scanned once, so this is linear in the request and is not charged.
        truncated_keys = self._truncated_keys.get(id(mapping))
        if truncated_keys is None:
            truncated_keys = {name.partition("\0")[0] for name in mapping if "\0" in name}
            self._truncated_keys[id(mapping)] = truncated_keys
        if key in truncated_keys:
            raise EvaluationError("a key that it reads contains a NUL character")
        return key in mapping

    def has_element(self, elements: Iterable[object], value: object) -> bool:
        """Equivalent to `value == elements[0] || value == elements[1] || …`."""
        return self._find_comparison(((value, element) for element in elements), True)

    def are_equal(self, left: Any, right: Any) -> bool:
        """Unlike in standard CEL, operands of different types are an error. All numbers count as one type."""
        if left is NULL_LITERAL or right is NULL_LITERAL:
            return get_type_name(left) == get_type_name(right)
        left_type, right_type = get_type_name(left), get_type_name(right)
        if left_type != right_type and not (left_type in NUMBER_TYPES and right_type in NUMBER_TYPES):
            raise build_type_error("equality", left, right)
        if left_type == "list":
            return len(left) == len(right) and not self._find_comparison(zip(left, right, strict=True), False)
        if left_type == "map":
            if len(left) != len(right):
                return False
            self.charge_steps(len(left) * COMPARISON_STEPS * 2)
            if not all(self.has_key(right, key) for key in left):
                return False
            return not self._find_comparison(((left[key], right[key]) for key in left), False)
        self.check_operand(left)
        self.check_operand(right)
        return bool(left == right)

    def find_result(
        self, test: Callable[[Any, Any], object], pairs: Iterable[Pair], expected: bool, steps_per_pair: int = 0
    ) -> bool:
        """Return whether `test` returns `expected` for any pair. Such a pair overrides the errors of the others."""
        error = None
        for left, right in pairs:
            if steps_per_pair:
                self.charge_steps(steps_per_pair)
            try:
                if test(left, right) is expected:
                    return True
            except EvaluationError as pair_error:
                self.remaining_steps -= ERROR_STEPS
                # A missing value must not mask an invalid one, which has stricter consequences.
                if error is None or (type(error) is MissingValueError and type(pair_error) is not MissingValueError):
                    error = pair_error
        if error:
            raise error
        return False

    def _find_comparison(self, pairs: Iterable[Pair], expected: bool) -> bool:
        return self.find_result(self.are_equal, pairs, expected, COMPARISON_STEPS)
