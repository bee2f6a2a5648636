"""Compile and evaluate a rule's `when` in CEL. An evaluation error is never treated as true or false."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic.alias_generators import to_snake

from sayso.domain.cel.compiler import Program
from sayso.domain.cel.syntax import LIST_FIELDS, STRING_FIELDS, parse_condition
from sayso.domain.cel.values import Evaluation, TimeValue
from sayso.protocol.envelope import Envelope
from sayso.protocol.times import to_iso

# Divided among the terms of all conditions of a rule set.
BUDGET_STEPS = 120_000
MAX_FIXED_STEPS = 150_000
MAX_SOURCE_LENGTH = 2000

_DEFAULTS: dict[str, Any] = dict.fromkeys(("runId", *STRING_FIELDS), "") | {name: [] for name in LIST_FIELDS}
_ATTRIBUTES = {name: to_snake(name) for name in (*STRING_FIELDS, *LIST_FIELDS)}


class RuleContext(NamedTuple):
    """The variables that are not part of the envelope."""

    run_id: str
    now: int


@lru_cache(maxsize=4096)
def compile_condition(source: str) -> Program:
    """Raise ValueError, with the position of a syntax or type error."""
    return Program(parse_condition(source))


def create_evaluation(envelope: Envelope, programs: Sequence[Program], context: RuleContext) -> Evaluation:
    """Bind the envelope's values without copying them. A blank evidence field counts as absent."""
    variables: dict[str, Any] = {
        "action": envelope.action.name,
        "args": envelope.action.args,
        "metadata": envelope.metadata or {},
        "now": _build_timestamp(context.now),
    }
    for name, attribute in _ATTRIBUTES.items():
        value = getattr(envelope, attribute)
        if isinstance(value, list) or (value and not value.isspace()):
            variables[name] = value
    if context.run_id.strip():
        variables["runId"] = context.run_id
    return Evaluation(variables, _DEFAULTS, BUDGET_STEPS // sum(program.weight for program in programs))


def _build_timestamp(timestamp_ms: int) -> TimeValue:
    """Equality compares the text, so it must be CEL's own form, which omits a fraction of zero."""
    return TimeValue("google.protobuf.Timestamp", to_iso(timestamp_ms).replace(".000Z", "Z"))


def evaluate_condition(program: Program, evaluation: Evaluation, *, is_accept_rule: bool) -> bool:
    """Raise EvaluationError on failure. An accept rule fails if it is true only because of an absent field."""
    evaluation.defaults, evaluation.used_default = _DEFAULTS, False
    is_match = program.evaluate(evaluation)
    if is_match and is_accept_rule and evaluation.used_default:
        evaluation.defaults = {}  # `riskTier != "high"` must not approve a request without a riskTier.
        return program.evaluate(evaluation)
    return is_match
