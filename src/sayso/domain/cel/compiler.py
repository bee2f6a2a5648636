"""Compile a syntax tree into closures.

A *term* is an operand of the condition's outermost `&&`, `||`, `!` and `?:` operators. Each term has its own budget,
which depends on the rule set alone, so a term that exhausts its budget cannot change the result of another.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sayso.domain.cel.commands import SMALL_COMMAND_STEPS, compile_command_prefix, evaluate_is_command
from sayso.domain.cel.diagnostics import Operation, OperationFailure, Scope, format_node
from sayso.domain.cel.functions import (
    FUNCTIONS,
    LIBRARY_CALL_STEPS,
    MATCH_STEPS,
    Function,
    call_library,
    compile_pattern,
    get_element,
    require_bool,
)
from sayso.domain.cel.syntax import LIST_FIELDS, STRING_FIELDS, Node
from sayso.domain.cel.values import (
    COMPARISON_STEPS,
    ERROR_STEPS,
    TYPE_NAMES,
    Evaluation,
    EvaluationError,
    MapLiteral,
    MissingValueError,
    TypeValue,
    build_type_error,
    get_type_name,
)

type Closure = Callable[[Evaluation], Any]

_SEARCH_WEIGHT = 20
_UNEXPECTED_MAP = "the condition reads a map as a list. To read a map's keys, test type(…) == map first"
_ACCUMULATOR = Node("identifier", "@result")
_LOGICAL_OPERATORS = ("_&&_", "_||_", "!_", "_?_:_")
_BOOL_OPERATORS = ("_&&_", "_||_", "!_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in")
_VARIABLES = frozenset({"action", "args", "metadata", "runId", "now", *STRING_FIELDS, *LIST_FIELDS})
_TYPE_IDENTIFIERS = frozenset({*TYPE_NAMES.values(), "google.protobuf.Timestamp", "google.protobuf.Duration"})


class Program:
    """A compiled condition."""

    def __init__(self, tree: Node) -> None:
        self.weight = 0  # The sum of the terms' shares of the budget.
        # An upper bound of the cost on small values, which is spent in addition to the budget.
        self.fixed_steps = sum(_estimate_steps(node) + _get_reserved_steps(node) for node in _walk_tree(tree))
        self.errors: list[str] = []  # Unsupported constructs. Each fails when it is evaluated.
        self._tests_types = any(node.kind == "call" and node.value == "type" for node in _walk_tree(tree))
        self._root = _build_truth_test(tree, self._compile_logic(tree), {})

    def evaluate(self, evaluation: Evaluation) -> bool:
        """Raise EvaluationError if the condition is neither true nor false."""
        return bool(self._root(evaluation))

    def _compile_logic(self, node: Node) -> Closure:
        if node.kind == "call" and node.value in _LOGICAL_OPERATORS:
            return _build_call(node, [self._compile_logic(child) for child in node.children], {})
        term, nodes = self._compile_node(node, {}), list(_walk_tree(node))
        weight = _SEARCH_WEIGHT if any(map(_is_search, nodes)) else 1
        # The reserve ensures that no term exceeds its budget on small values, however many rules there are.
        reserved_steps = sum(map(_get_reserved_steps, nodes))
        self.weight += weight

        def evaluate_term(evaluation: Evaluation) -> object:
            evaluation.remaining_steps = reserved_steps + weight * evaluation.steps_per_weight
            return term(evaluation)

        return evaluate_term

    def _compile_node(self, node: Node, scope: Scope) -> Closure:
        if node.kind == "comprehension":
            return self._compile_comprehension(node, scope)
        value, children = node.value, [self._compile_node(child, scope) for child in node.children]
        match node.kind:
            case "constant":
                return lambda _: value
            case "identifier":
                return self._compile_identifier(value, scope)
            case "select" | "has":
                function = get_element if node.kind == "select" else Evaluation.has_key
                operands = (*node.children, Node("constant", value))
                return _build_operation(Operation(node.kind, function, operands, scope), children[0])
            case "list":
                return lambda evaluation: [child(evaluation) for child in children]
            case "map":
                return partial(_build_map, children)
            case "message":
                return self._compile_error("protobuf messages are not supported")
        if value == "matches":
            return self._compile_match(node, children[0], scope)
        if value == "isCommand":
            return self._compile_command_test(node, children, scope)
        if value == "@in" and self._expects_list(node.children[1]):
            return _build_operation(Operation(value, _is_list_member, node.children, scope), *children)
        return _build_call(node, children, scope)

    def _expects_list(self, operand: Node) -> bool:
        """CEL reads only the keys of a map, so a request could hide a list's elements in a map's values."""
        is_whole_map = operand.kind == "identifier" and operand.value in ("args", "metadata")
        return not (self._tests_types or is_whole_map)

    def _compile_error(self, message: str) -> Closure:
        self.errors.append(message)

        def raise_error(_: Evaluation) -> None:
            raise EvaluationError(message)

        return raise_error

    def _compile_identifier(self, name: str, scope: Scope) -> Closure:
        if name in scope:
            return partial(_get_loop_variable, f"@{name}")
        name = name.removeprefix(".")
        if name in _VARIABLES:
            return partial(_get_variable, name)
        if name in _TYPE_IDENTIFIERS:
            type_value = TypeValue(name)
            return lambda _: type_value
        return self._compile_error(f"{name} is not supported")

    def _compile_match(self, node: Node, get_text: Closure, scope: Scope) -> Closure:
        text, pattern = node.children
        if pattern.kind != "constant" or not isinstance(pattern.value, str):
            return self._compile_error('matches takes a literal, as in action.matches("^send_")')
        try:
            match_pattern = compile_pattern(pattern.value)
        except ValueError as error:
            return self._compile_error(str(error))
        return _build_operation(Operation("matches", match_pattern, [text], scope), get_text)

    def _compile_command_test(self, node: Node, arguments: list[Closure], scope: Scope) -> Closure:
        command, prefix = node.children
        if prefix.kind != "constant" or not isinstance(prefix.value, str):
            return _build_operation(Operation("isCommand", evaluate_is_command, node.children, scope), *arguments)
        try:
            match_command = compile_command_prefix(prefix.value)
        except ValueError as error:
            return self._compile_error(str(error))
        return _build_operation(Operation("isCommand", match_command, [command], scope), arguments[0])

    def _compile_comprehension(self, node: Node, scope: Scope) -> Closure:
        get_range, initialize = (self._compile_node(child, scope) for child in node.children[:2])
        range_path = format_node(node.children[0], scope)
        loop_scope = {**scope, node.value[0]: f"{range_path}[…]", node.value[1]: ""}
        should_continue, evaluate_loop_step, get_result = (
            self._compile_node(child, loop_scope) for child in node.children[2:]
        )
        element_key, accumulator_key = (f"@{name}" for name in node.value)
        iteration_steps = sum(_estimate_steps(part) for child in node.children[2:4] for part in _walk_tree(child))

        can_short_circuit = node.children[2].kind != "constant"
        check_range = partial(_require_range, self._expects_list(node.children[0]))
        get_range = _build_operation(Operation("iteration", check_range, node.children[:1], scope), get_range)

        def evaluate_comprehension(evaluation: Evaluation) -> object:
            elements, variables = get_range(evaluation), evaluation.variables
            shadowed = {key: variables.get(key) for key in (element_key, accumulator_key)}
            try:
                variables[accumulator_key] = initialize(evaluation)
                for element in elements:
                    if not should_continue(evaluation):
                        break
                    evaluation.charge_steps(iteration_steps)
                    variables[element_key] = element
                    try:
                        variables[accumulator_key] = evaluate_loop_step(evaluation)
                    except EvaluationError as error:
                        if not can_short_circuit:
                            # Not a MissingValueError: one incomplete element hides the values of all the others.
                            raise EvaluationError(*error.args) from None
                        # A later element can still decide `all` or `exists`.
                        evaluation.remaining_steps -= ERROR_STEPS
                        variables[accumulator_key] = error
                return get_result(evaluation)
            finally:
                variables.update(shadowed)

        return evaluate_comprehension


def _walk_tree(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack.extend(node.children)


def _estimate_steps(node: Node) -> int:
    """Return the cost of one node on small operands, without its children."""
    return COMPARISON_STEPS if node.kind in ("select", "has", "call", "method", "map", "comprehension") else 1


def _get_reserved_steps(node: Node) -> int:
    """Return an upper bound of what one node charges for small operands."""
    if node.kind not in ("call", "method"):
        return COMPARISON_STEPS
    if node.value == "matches":
        return MATCH_STEPS * 2
    if node.value == "isCommand":
        return SMALL_COMMAND_STEPS
    return LIBRARY_CALL_STEPS + 16 if node.value not in FUNCTIONS or node.value[:2] in ("_<", "_>", "_+") else 0


def _is_search(node: Node) -> bool:
    """Return whether the node's cost grows quickly with the size of the request."""
    if node.kind not in ("call", "method"):
        return node.kind == "comprehension"
    return node.value in ("matches", "contains", "includes", "isCommand") or (
        node.value == "@in" and node.children[1].kind != "list"
    )


def _get_variable(name: str, evaluation: Evaluation) -> object:
    if name in evaluation.variables:
        return evaluation.variables[name]
    if name not in evaluation.defaults:
        raise MissingValueError(f"{name} is missing")
    evaluation.used_default = True
    return evaluation.defaults[name]


def _get_loop_variable(key: str, evaluation: Evaluation) -> object:
    value = evaluation.variables[key]
    if isinstance(value, EvaluationError):
        evaluation.remaining_steps -= ERROR_STEPS
        raise type(value)(*value.args)  # Raising the same instance would extend its traceback on every iteration.
    return value


def _require_range(expects_list: bool, _: Evaluation, elements: object) -> object:
    if not isinstance(elements, list | dict):
        raise build_type_error("iteration", elements)
    if expects_list and type(elements) is dict:
        raise EvaluationError(_UNEXPECTED_MAP)
    return elements


def _is_list_member(evaluation: Evaluation, value: object, container: object) -> object:
    """`in` still finds a map's keys, but fails where the map has the value among its values instead."""
    is_member = FUNCTIONS["@in"](evaluation, value, container)
    if not is_member and type(container) is dict:
        evaluation.charge_steps(len(container))
        if value in container.values():
            raise EvaluationError(_UNEXPECTED_MAP)
    return is_member


def _build_map(children: list[Closure], evaluation: Evaluation) -> MapLiteral:
    mapping = MapLiteral()
    for get_key, get_value in zip(children[::2], children[1::2], strict=True):
        key = get_key(evaluation)
        evaluation.check_operand(key)
        if get_type_name(key) not in ("string", "int", "uint", "bool") or key in mapping:
            raise EvaluationError("a map key is repeated, or is not a string, an integer or a bool")
        mapping[key] = get_value(evaluation)
    return mapping


def _build_call(node: Node, arguments: list[Closure], scope: Scope) -> Closure:
    first, last = arguments[0], arguments[-1]
    match node.value:
        case "_&&_" | "_||_":
            left, right = (_build_truth_test(*pair, scope) for pair in zip(node.children, arguments, strict=True))
            return partial(_evaluate_junction, node.value == "_||_", left, right)
        case "!_":
            test = _build_truth_test(node.children[0], first, scope)
            return lambda evaluation: not test(evaluation)
        case "_?_:_":
            test = _build_truth_test(node.children[0], first, scope)
            return lambda evaluation: (arguments[1] if test(evaluation) else last)(evaluation)
        case "@not_strictly_false":
            return partial(_is_not_false, first)
        case "_+_" if node.children[0] == _ACCUMULATOR and node.children[1].kind == "list":
            # `map` and `filter` append in place; a copy for each element would be quadratic.
            return lambda evaluation: first(evaluation).__iadd__(last(evaluation))
    function: Function = FUNCTIONS.get(node.value) or partial(call_library, node.value, node.kind == "method")
    return _build_operation(Operation(node.value, function, node.children, scope), *arguments)


def _evaluate_junction(decisive_value: bool, left: Closure, right: Closure, evaluation: Evaluation) -> bool:
    """`&&` and `||` are commutative: an operand with `decisive_value` overrides an error in the other."""
    calls = ((left, evaluation), (right, evaluation))
    return evaluation.find_result(operator.call, calls, decisive_value) is decisive_value


def _build_truth_test(node: Node, closure: Closure, scope: Scope) -> Closure:
    # The step budget assumes that a node costs about one call, so do not check what is always a bool.
    if node == _ACCUMULATOR or (node.kind == "call" and node.value in _BOOL_OPERATORS):
        return closure
    return _build_operation(Operation("truth", require_bool, [node], scope), closure)


def _build_operation(operation: Operation, get_left: Closure, get_right: Closure | None = None) -> Closure:
    """Add the operands to an error of the operation itself. An operand's own error already describes its cause."""
    function, last_operand = operation.function, operation.operands[-1]

    def evaluate_unary(evaluation: Evaluation) -> object:
        value = get_left(evaluation)
        try:
            return function(evaluation, value)
        except EvaluationError as error:
            error.args = (OperationFailure(operation, error.args[0], value),)
            raise

    def evaluate_binary(evaluation: Evaluation) -> object:
        left = get_left(evaluation)
        right = get_right(evaluation) if get_right else last_operand.value
        try:
            return function(evaluation, left, right)
        except EvaluationError as error:
            error.args = (OperationFailure(operation, error.args[0], left, right),)
            raise

    if last_operand.kind == "constant":
        get_right = None
    return evaluate_unary if len(operation.operands) == 1 else evaluate_binary


def _is_not_false(operand: Closure, evaluation: Evaluation) -> bool:
    try:
        return operand(evaluation) is not False
    except EvaluationError:
        return True
