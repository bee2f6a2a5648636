"""The rule editor's form state: each rule as it was typed, and its conversion to and from a `Rule`."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, cast, get_args

from sayso.channels import CHANNELS
from sayso.domain import rule_builder
from sayso.domain.rule_builder import MAX_COMPARISONS, OPERATORS, Comparison, Field, FieldType, Value
from sayso.domain.rules import MAX_RULES, Rule, RuleSet, validate_draft
from sayso.domain.teams import split_reviewer_references
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.numbers import parse_number
from sayso.runtime.request_body import Form

ANY_ACTION = "*"
INCOMPLETE = "incomplete_condition"  # The error code for a control that is still empty.
_NUMBER_FIELDS = ("quorum", "samplePercent", "deadlineMinutes", "escalateAfterMinutes")
_LIST_FIELDS = ("reviewers", "escalateTo", "channels")
_LINE_BREAK = re.compile(r"\r\n?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_THREE_DECIMALS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


@dataclass
class ComparisonRow:
    field_key: str = ""
    operator: str = ""
    value: str = ""


@dataclass
class RuleRow:
    name: str = ""
    when: str = ""  # In the builder, the source that it was opened from.
    then: dict[str, Any] = field(default_factory=lambda: {"channels": list(CHANNELS)})
    is_builder: bool = False
    action_key: str = ""
    comparisons: list[ComparisonRow] = field(default_factory=list)


def encode_key(value: str | Field) -> str:
    """Return an option's value. It is ASCII JSON, because a browser changes the line breaks in what it submits."""
    return json.dumps(value)


def _decode_key(key: str) -> object:
    with suppress(ValueError, RecursionError):
        value = json.loads(key)
        json.dumps(value, ensure_ascii=False).encode()  # Raises for a lone surrogate, which no page can contain.
        return value
    return None


def decode_action(key: str) -> str | None:
    return action if isinstance(action := _decode_key(key), str) else None


def decode_field(key: str) -> Field | None:
    match _decode_key(key):
        case [[str() as variable, *keys], field_type] if (
            variable in rule_builder.VARIABLES
            and all(isinstance(name, str) for name in keys)
            and field_type in get_args(FieldType.__value__)
        ):
            return Field((variable, *map(str, keys)), cast("FieldType", field_type))
    return None


def _parse_typed_number(text: str, field_name: str) -> int | float:
    """Read "1,000" as a thousand. `parse_number` rejects it as ambiguous, but here the CEL shows how it was read."""
    return parse_number(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text, field_name)


def _format_input(value: Value) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    text = f"{Decimal(repr(value)):f}".removesuffix(".0")
    # `parse_number` rejects "1.125", which may have a thousands separator.
    return text + "0" if _THREE_DECIMALS.fullmatch(text) else text


def _dump_consequence(rule: Rule) -> dict[str, Any]:
    return {"channels": list(CHANNELS)} | rule.then.dump_by_alias()


def build_row(rule: Rule) -> RuleRow:
    then = _dump_consequence(rule)
    row = RuleRow(
        rule.name, rule.when, then | {name: _format_input(then[name]) for name in _NUMBER_FIELDS if name in then}
    )
    open_in_builder(row)
    return row


def open_in_builder(row: RuleRow) -> bool:
    """Switch `row` to the builder if its controls can hold `row.when` exactly. Return whether they can."""
    if not row.when:
        row.is_builder, row.action_key, row.comparisons = True, "", [ComparisonRow()]
        return True
    with suppress(ValueError, InvalidFieldError):
        if (comparisons := rule_builder.parse_comparisons(row.when)) is None:
            return False
        action, others = rule_builder.split_action(comparisons)
        rows = [ComparisonRow(encode_key(other.field), other.operator, _format_input(other.value)) for other in others]
        is_typable = all(part.value.isprintable() and part.value == part.value.strip() for part in rows)
        if is_typable and len(rows) <= MAX_COMPARISONS and [_parse_comparison(part, "") for part in rows] == others:
            row.is_builder, row.comparisons = True, rows
            row.action_key = ANY_ACTION if action is None else encode_key(action)
    return row.is_builder


def read_rows(form: Form) -> list[RuleRow]:
    def read_row(prefix: str) -> RuleRow:
        def get_text(name: str) -> str:
            return form.get(f"{prefix}.{name}", "").strip().replace("\r\n", "\n")

        then: dict[str, Any] = {name: get_text(name) for name in ("decide", *_NUMBER_FIELDS)}
        then["requirePasskey"] = f"{prefix}.requirePasskey" in form
        then |= {name: form.getlist(f"{prefix}.{name}") for name in _LIST_FIELDS}
        for name in ("reviewers", "escalateTo"):
            then[name] = list(dict.fromkeys([*then[name], *split_reviewer_references(get_text(f"{name}Text"))]))
        comparisons = [
            ComparisonRow(*(get_text(f"{index}.{name}") for name in ("field", "operator", "value")))
            for index in range(MAX_COMPARISONS)
            if f"{prefix}.{index}.field" in form
        ]
        is_builder = f"{prefix}.action" in form
        return RuleRow(get_text("name"), get_text("when"), then, is_builder, get_text("action"), comparisons)

    return [read_row(f"rules.{index}") for index in range(MAX_RULES + 1) if f"rules.{index}.name" in form]


def _parse_comparison(row: ComparisonRow, field_name: str) -> Comparison:
    if (selected_field := decode_field(row.field_key)) is None:
        raise InvalidFieldError(field_name, "choose a field", code=INCOMPLETE)
    operator, label = OPERATORS.get(row.operator), selected_field.label
    if operator is None or selected_field.type not in operator.field_types:
        raise InvalidFieldError(field_name, f"choose a comparison for {label}", code=INCOMPLETE)
    if operator.value_type is None:
        return Comparison(selected_field, row.operator)
    if not row.value:
        raise InvalidFieldError(field_name, f"enter a value for {label}", code=INCOMPLETE)
    if operator.value_type == "string":
        return Comparison(selected_field, row.operator, row.value)
    try:
        number = _parse_typed_number(row.value, field_name)
    except InvalidFieldError as error:
        raise InvalidFieldError(field_name, f"the value for {label}: {error.reason}") from None
    if not -(2**63) < number < 2**63:
        raise InvalidFieldError(field_name, f"the value for {label} exceeds 64 bits")
    return Comparison(selected_field, row.operator, number)


def build_condition(row: RuleRow, index: int) -> str:
    """Return the CEL of `row`. Raise InvalidFieldError if a control is empty or invalid."""
    field_name = f"rules.{index}.when"
    if not row.is_builder:
        if not row.when:
            raise InvalidFieldError(field_name, "enter a condition", code=INCOMPLETE)
        return row.when
    source = _format_controls(row, field_name)
    # Keep the spelling of an unchanged condition, such as 50.0, so that saving it creates no new version.
    original_row = RuleRow(when=row.when)
    is_unchanged = row.when and open_in_builder(original_row) and _format_controls(original_row, field_name) == source
    return row.when if is_unchanged else source


def _format_controls(row: RuleRow, field_name: str) -> str:
    if (action := decode_action(row.action_key)) is None and row.action_key != ANY_ACTION:
        raise InvalidFieldError(field_name, "choose an action", code=INCOMPLETE)
    comparisons = [] if action is None else [rule_builder.build_action_comparison(action)]
    comparisons += [_parse_comparison(part, field_name) for part in row.comparisons if part.field_key or part.value]
    return rule_builder.format_condition(comparisons)


def _serialize_row(row: RuleRow, index: int) -> JsonObject:
    when = build_condition(row, index)
    then = {
        name: row.then[name] for name in ("decide", "reviewers", "escalateTo", "requirePasskey") if row.then.get(name)
    }
    for name in _NUMBER_FIELDS:
        if text := row.then.get(name):
            then[name] = _parse_typed_number(text, f"rules.{index}.then.{name}")
    if set(row.then["channels"]) != set(CHANNELS):
        then["channels"] = row.then["channels"]
    return {"name": row.name, "when": when, "then": then}


def _normalize_rule(rule: Rule) -> object:
    """Drop what the form cannot preserve: the type of line break, list order, and an explicit list of all channels."""
    then = _dump_consequence(rule)
    return (
        rule.name,
        _LINE_BREAK.sub("\n", rule.when),
        then | {name: set(then.get(name) or ()) for name in _LIST_FIELDS},
    )


def parse_draft(rows: list[RuleRow], version: str, saved_rules: RuleSet) -> RuleSet:
    """A row that was not edited yields its rule in `saved_rules` exactly."""
    rules = [_serialize_row(row, index) for index, row in enumerate(rows)]
    draft = RuleSet.parse({"rules": rules, "version": int(version[:9]) if version.isdecimal() else None})
    saved_by_name = {rule.name: rule for rule in saved_rules.rules}

    def restore_unedited_rule(rule: Rule) -> Rule:
        saved_rule = saved_by_name.get(rule.name, rule)
        return saved_rule if _normalize_rule(saved_rule) == _normalize_rule(rule) else rule

    return draft.model_copy(update={"rules": list(map(restore_unedited_rule, draft.rules))})


def parse_row(row: RuleRow, index: int) -> Rule:
    """Parse one rule, which need not have a name yet. Its conflicts between options are left to the warnings."""
    draft = RuleSet.parse({"rules": [_serialize_row(row, index) | {"name": row.name or f"Rule {index + 1}"}]})
    validate_draft(RuleSet(rules=[Rule(name="condition", when=draft.rules[0].when)]))
    return draft.rules[0]
