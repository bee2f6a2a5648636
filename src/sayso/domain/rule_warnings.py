"""Finds rules that are valid but probably do not do what their author intends."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from sayso.domain import conditions
from sayso.domain.cel.diagnostics import format_node
from sayso.domain.cel.hints import find_split_number
from sayso.domain.cel.syntax import parse_condition
from sayso.domain.cel.values import EvaluationError
from sayso.domain.conditions import RuleContext
from sayso.domain.routing import QuorumRequirement
from sayso.domain.rule_builder import Comparison, format_path, iter_operands, parse_comparison
from sayso.domain.rules import Rule
from sayso.protocol.envelope import Envelope

_PREDICATES: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": operator.ne,
    "isNot": operator.ne,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": operator.contains,
}

# The operands of one `&&` chain: those that are comparisons, and the source of the others.
type _Conjunction = tuple[list[Comparison], list[str]]


class RuleAnalysis:
    """Counts how `rules` match the requests that are added, and derives warnings from that and from their source."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._programs = [conditions.compile_condition(rule.when) for rule in rules]
        self._alternatives = [_parse_alternatives(rule.when) for rule in rules]
        self._request_count = 0
        # For each rule, the requests that it matches, by the index of the first rule that matches them.
        self._match_counts = [Counter[int]() for _ in rules]
        self._failure_counts = Counter[int]()
        self._failure_messages: dict[int, str] = {}

    def add_request(self, envelope: Envelope, context: RuleContext) -> None:
        self._request_count += 1
        if not self._rules:
            return
        evaluation, first_index = conditions.create_evaluation(envelope, self._programs, context), None
        for index, (rule, program) in enumerate(zip(self._rules, self._programs, strict=True)):
            try:
                if conditions.evaluate_condition(program, evaluation, is_accept_rule=rule.then.decide == "accept"):
                    first_index = index if first_index is None else first_index
                    self._match_counts[index][first_index] += 1
            except EvaluationError as error:
                if first_index is None:
                    self._failure_counts[index] += 1
                    if index not in self._failure_messages:
                        self._failure_messages[index] = str(error)

    def iter_warnings(self, index: int, decider_ids: Collection[str]) -> Iterator[str]:
        then, failure_count = self._rules[index].then, self._failure_counts[index]
        if match_warning := self._get_match_warning(index):
            yield match_warning
        if failure_count:
            yield (
                f"This rule cannot be applied to {failure_count} of the last {self._request_count} requests, "
                f"which then need a review: {self._failure_messages[index]}."
            )
        if then.decide == "accept":
            for label in dict.fromkeys(_iter_unbounded_fields(self._alternatives[index])):
                yield f"This rule accepts {label} with no lower bound, such as -1,000,000. Add “is more than 0”."
        if then.decide == "reject" or (then.decide is None and then.requirement != QuorumRequirement()):
            comparisons = (comparison for conjunction, _ in self._alternatives[index] for comparison in conjunction)
            if any(comparison.operator == "isCommand" for comparison in comparisons):
                yield (
                    "“Runs the command” (isCommand) matches only one simple command, "
                    "so the same command with a pipe, a redirection or a second command bypasses this rule."
                )
        if number := find_split_number(self._rules[index].when):
            yield f"In a list, {number} is several numbers. For one number, write {number.replace(',', '')}."
        if then.has_conflicting_accept:
            yield "This rule has both “Accept” and a quorum or reviewers, so it asks people. Remove one of the two."
        reviewer_count = sum(map(then.requirement.is_eligible_reviewer, decider_ids))
        if then.requirement.quorum > reviewer_count:
            yield (
                f"This rule needs {then.requirement.quorum} to agree, and only {reviewer_count} can decide, "
                "so nothing that it sends to people can be approved. Add members."
            )

    def _get_match_warning(self, index: int) -> str | None:
        for earlier_rule, alternatives in zip(self._rules[:index], self._alternatives, strict=False):
            if all(any(_is_subset(own, other) for other in alternatives) for own in self._alternatives[index]):
                return (
                    f"This rule never applies: “{earlier_rule.name}” comes first and matches everything that it does."
                )
        match_counts = self._match_counts[index]
        if match_counts and not match_counts[index]:
            return (
                "Every recent request that this rule matches goes to an earlier rule, "
                f"such as “{self._rules[match_counts.most_common(1)[0][0]].name}”."
            )
        if self._request_count and not match_counts:
            return f"This rule matches none of the last {self._request_count} requests."
        return None


def _parse_alternatives(source: str) -> list[_Conjunction]:
    alternatives: list[_Conjunction] = []
    for alternative in iter_operands(parse_condition(source), "_||_"):
        operands = [(node, parse_comparison(node)) for node in iter_operands(alternative, "_&&_")]
        other_sources = [format_node(node) for node, comparison in operands if comparison is None]
        alternatives.append(
            (
                [comparison for _, comparison in operands if comparison],
                [text for text in other_sources if text != "true"],
            )
        )
    return alternatives


def _iter_unbounded_fields(alternatives: Sequence[_Conjunction]) -> Iterator[str]:
    for comparisons, other_sources in alternatives:
        bounded_paths = {field.path for field, operator_name, _ in comparisons if operator_name in (">", ">=", "==")}
        for field, operator_name, _ in comparisons:
            may_be_bounded = field.path in bounded_paths or format_path(field.path) in " ".join(other_sources)
            if operator_name in ("<", "<=") and not may_be_bounded:
                yield field.label


def _is_subset(narrow: _Conjunction, wide: _Conjunction) -> bool:
    """Return True only if every request that satisfies `narrow` satisfies `wide`."""
    # `format_node` omits the body of a macro, so two sources with "…" may differ.
    return all(source in narrow[1] and "…" not in source for source in wide[1]) and all(
        any(_implies_comparison(premise, conclusion) for premise in narrow[0]) for conclusion in wide[0]
    )


def _implies_comparison(premise: Comparison, conclusion: Comparison) -> bool:
    if premise.field != conclusion.field or isinstance(premise.value, str) != isinstance(conclusion.value, str):
        return False
    if premise == conclusion:
        return True
    predicate = _PREDICATES.get(conclusion.operator)
    is_same_direction = premise.operator.rstrip("=") == conclusion.operator.rstrip("=")
    if predicate is None or (conclusion.operator in ("!=", "isNot") and is_same_direction):
        return False
    return (premise.operator in ("==", "is") or is_same_direction) and predicate(premise.value, conclusion.value)
