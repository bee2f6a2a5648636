"""Prepares the rule editor's rows for its template: the options of each select, and each rule as a sentence."""

import re
from itertools import chain
from typing import NamedTuple

from sayso.domain import rule_builder
from sayso.domain.rule_builder import OPERATORS, Comparison, Field
from sayso.domain.rule_fields import FieldCatalog
from sayso.domain.rule_treatment import DisplayNames, format_exact_duration
from sayso.domain.rules import Rule, Then
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.times import MINUTE
from sayso.web.rule_form import ANY_ACTION, ComparisonRow, RuleRow, decode_action, decode_field, encode_key

LABELS = {
    "name": "Name",
    "when": "When",
    "decide": "Then",
    "quorum": "People who must agree",
    "samplePercent": "% sent to people anyway",
    "deadlineMinutes": "Deadline, in minutes",
    "escalateAfterMinutes": "Escalate after, in minutes",
    "reviewers": "Only these may decide",
    "escalateTo": "Escalate to",
    "channels": "Tell by",
    "requirePasskey": "Require a passkey",
}
_MAX_CHECKBOXES = 30  # With more teams or users, they are typed instead.
_OPTION_NAME = re.compile(r"\b(?:samplePercent|escalateTo|escalateAfterMinutes)\b")


class ComparisonView(NamedTuple):
    row: ComparisonRow
    field_key: str
    field_options: dict[str, str]
    operator_options: dict[str, str]
    samples: list[str]


def describe_rule_error(error: InvalidFieldError) -> str:
    """Return the reason of `error`, with the labels of the editor instead of the API's keys."""
    name = next((part for part in reversed(error.field.split(".")) if part in LABELS), None)
    if name == "when":
        return error.reason[:1].upper() + error.reason[1:] if error.reason.partition(" ")[0].isalpha() else error.reason
    reason = error.reason.replace("requires decide", "requires “Accept” or “Reject”")
    reason = _OPTION_NAME.sub(lambda match: f"“{LABELS[match[0]]}”", reason)
    return f"{LABELS[name]}: {reason}" if name else reason[:1].upper() + reason[1:]


def build_reviewer_options(names: DisplayNames, selected_references: list[str]) -> dict[str, str]:
    """A former member stays checked. Otherwise saving could empty the list, which lets anyone decide."""
    offered = (group for group in (names.teams, names.users) if len(group) <= _MAX_CHECKBOXES)
    labels = {reference: names.format_reviewer(reference) for reference in chain(*offered, selected_references)}
    return {
        reference: label[0].upper() + label[1:] if label.startswith(("the team ", "someone who ")) else label
        for reference, label in labels.items()
    }


def build_action_options(row: RuleRow, catalog: FieldCatalog) -> dict[str, str]:
    options = {"": "Choose…"} | {encode_key(action): action for action in sorted(catalog.request_counts)}
    if (action := decode_action(row.action_key)) is not None:
        options.setdefault(row.action_key, action)
    return options | {ANY_ACTION: "Any action"}


def build_comparison_view(row: ComparisonRow, action_key: str, catalog: FieldCatalog) -> ComparisonView:
    action, field = decode_action(action_key), decode_field(row.field_key)
    fields = catalog.list_fields(action)
    field_options = {"": "Choose…"} | {encode_key(option): option.label for option in fields}
    if field is None:
        return ComparisonView(row, "", field_options, {"": "Choose…"}, [])
    # The CEL of a text comparison does not tell a string from a decimal.
    decimal_field, operator = Field(field.path, "decimal"), OPERATORS.get(row.operator)
    if field.type == "string" and decimal_field in fields and operator and "decimal" in operator.field_types:
        field = decimal_field
    if field not in fields:
        has_other_type = any(option.path == field.path for option in fields)
        field_options[encode_key(field)] = f"{field.label} (as {field.type})" if has_other_type else field.label
    operator_options = {"": "Choose…"} | {
        name: option.label
        for name, option in OPERATORS.items()
        if field.type in option.field_types and (name != "isCommand" or field.is_command or name == row.operator)
    }
    samples = catalog.get_samples(action, field.path)
    return ComparisonView(row, encode_key(field), field_options, operator_options, samples)


def describe_rule(rule: Rule, names: DisplayNames) -> str:
    comparisons = rule_builder.parse_comparisons(rule.when)
    if comparisons is None:
        return f"When the condition below is true, {_describe_consequence(rule.then, names)}."
    action, others = rule_builder.split_action(comparisons)
    subject = "any request" if action is None else action
    conditions = f", when {' and '.join(map(_describe_comparison, others))}" if others else ""
    return f"For {subject}{conditions}, {_describe_consequence(rule.then, names)}."


def _describe_comparison(comparison: Comparison) -> str:
    field, operator, value = comparison
    operand = "" if value is None else f" “{value}”" if isinstance(value, str) else f" {value:,}"
    suffix = " with any further arguments" if operator == "isCommand" else ""
    return f"{field.label} {OPERATORS[operator].label}{operand}{suffix}"


def _describe_consequence(then: Then, names: DisplayNames) -> str:
    if then.decide and not then.sample_percent and not then.has_conflicting_accept:
        return f"{then.decide} automatically"
    quorum = then.requirement.quorum
    text = "ask 1 person" if quorum == 1 else f"ask {quorum} people"
    if then.reviewers:
        text = f"ask {quorum} of {names.format_users(then.reviewers)}"
    if then.require_passkey:
        text += " to sign with a passkey"
    if then.decide and then.sample_percent:
        text = f"{then.decide} automatically {100 - then.sample_percent:.10g}% of the time, and otherwise {text}"
    if then.deadline_minutes:
        text += f", within {format_exact_duration(round(then.deadline_minutes * MINUTE))}"
    if then.escalate_after_minutes:
        recipients = names.format_users(then.escalate_to or ()) or "the admins"
        text += f"; escalate to {recipients} after {format_exact_duration(round(then.escalate_after_minutes * MINUTE))}"
    if then.channels is not None:
        text += f"; notify by {names.format_channels(then.channels)}"
    return text
