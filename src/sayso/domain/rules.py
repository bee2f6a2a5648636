"""The rule models, their validation, and their application to an envelope."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

from msgspec.structs import replace
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sayso.domain import conditions
from sayso.domain.cel.values import EvaluationError, MissingValueError
from sayso.domain.conditions import RuleContext
from sayso.domain.routing import QuorumRequirement, Routing
from sayso.domain.teams import ReviewerReference, is_team_reference
from sayso.protocol.decisions import Decider
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.models import ApiModel, BooleanFlag, CaseInsensitive, IntegralNumber, Label, Name
from sayso.protocol.times import MINUTE, from_iso

MAX_RULES = 200
_MAX_NAMES_IN_REVIEW_REASON = 5

Minutes = Annotated[float, Field(gt=0, le=366 * 24 * 60)]


ReviewerReferences = Annotated[
    list[ReviewerReference],
    Field(min_length=1, max_length=200),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(lambda references: list(dict.fromkeys(references))),
]


def _validate_condition(source: str) -> str:
    conditions.compile_condition(source)
    return source


Condition = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=conditions.MAX_SOURCE_LENGTH),
    AfterValidator(_validate_condition),
]


class Then(ApiModel):
    decide: Annotated[Literal["accept", "reject"], CaseInsensitive] | None = None
    sample_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    quorum: Annotated[int, Field(ge=1, le=50), IntegralNumber] | None = None
    reviewers: ReviewerReferences | None = None
    deadline_minutes: Minutes | None = None
    escalate_after_minutes: Minutes | None = None
    escalate_to: ReviewerReferences | None = None
    channels: list[Annotated[Name, CaseInsensitive]] | None = None
    require_passkey: BooleanFlag | None = None

    @field_validator("require_passkey")
    @classmethod
    def _validate_require_passkey(cls, is_required: bool | None, info: ValidationInfo) -> bool | None:
        if is_required and info.data.get("decide") == "accept":
            raise ValueError("an accept rule approves without a signature. Remove this, or ask people instead")
        return is_required or None

    @model_validator(mode="after")
    def _validate_option_combination(self) -> Self:
        has_team = any(map(is_team_reference, self.reviewers or ()))
        if self.reviewers and not has_team and (self.quorum or 1) > len(self.reviewers):
            raise ValueError(f"a quorum of {self.quorum} needs as many reviewers, and there are {len(self.reviewers)}")
        if self.sample_percent and not self.decide:
            raise ValueError("samplePercent requires decide")
        if self.escalate_to and not self.escalate_after_minutes:
            raise ValueError("escalateTo needs escalateAfterMinutes")
        return self

    @property
    def requirement(self) -> QuorumRequirement:
        return QuorumRequirement(self.quorum or 1, tuple(self.reviewers) if self.reviewers else None)

    @property
    def has_conflicting_accept(self) -> bool:
        """Whether it accepts every match although it requires votes."""
        return self.decide == "accept" and not self.sample_percent and self.requirement != QuorumRequirement()

    def is_sampled(self, sample_value: float) -> bool:
        return self.sample_percent == 100 or sample_value * 100 < (self.sample_percent or 0)

    def is_rejecting(self, sample_value: float) -> bool:
        return self.decide == "reject" and not self.is_sampled(sample_value)


class Rule(ApiModel):
    name: Label
    when: Condition
    then: Then = Then()


class RuleSet(ApiModel):
    rules: Annotated[list[Rule], Field(max_length=MAX_RULES)]
    version: int | None = Field(None, description="If given when saving, it must be the current one.")

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        if len({rule.name for rule in self.rules}) < len(self.rules):
            raise ValueError(
                "two rules have the same name; names must be unique, because evidence identifies a rule by name"
            )
        return self


NO_RULES = RuleSet(rules=[], version=0)


class RuleResult(NamedTuple):
    routing: Routing
    verdict: Literal["accept", "reject"] | None = None
    deadline_ms: int | None = None  # In milliseconds after the request was created.

    @property
    def decider(self) -> Decider:
        name, version = self.routing.rule, self.routing.version
        return Decider("service", f"rule:{name}@{version}", f"the rule “{name}”, version {version}")


class _RuleFailure(NamedTuple):
    rule: Rule
    error: EvaluationError


def validate_draft(draft: RuleSet) -> None:
    """Raise InvalidFieldError if `draft` cannot be saved. `parse` omits these checks so that stored rules load."""
    fixed_steps = 0
    for index, rule in enumerate(draft.rules):
        program, then = conditions.compile_condition(rule.when), rule.then
        if program.errors:
            raise InvalidFieldError(f"rules.{index}.when", program.errors[0])
        fixed_steps += program.fixed_steps
        if fixed_steps > conditions.MAX_FIXED_STEPS:
            message = f"the conditions up to this one exceed {conditions.MAX_FIXED_STEPS:,} evaluation steps"
            raise InvalidFieldError(f"rules.{index}.when", message, code="limit_exceeded")
        if then.has_conflicting_accept:
            raise InvalidFieldError(
                f"rules.{index}.then.{'reviewers' if then.reviewers else 'quorum'}",
                "an accept rule approves without votes, so it cannot have reviewers or a quorum above 1. "
                "Remove them, ask people instead of accepting, or send a sample to people (samplePercent)",
            )


def _evaluate_rules(rules: RuleSet, envelope: Envelope, context: RuleContext) -> tuple[list[_RuleFailure], Rule | None]:
    """Return the rules that fail before the first match, and that match."""
    failures: list[_RuleFailure] = []
    if not rules.rules:
        return failures, None
    programs = [conditions.compile_condition(rule.when) for rule in rules.rules]
    evaluation = conditions.create_evaluation(envelope, programs, context)
    for rule, program in zip(rules.rules, programs, strict=True):
        try:
            if conditions.evaluate_condition(program, evaluation, is_accept_rule=rule.then.decide == "accept"):
                return failures, rule
        except EvaluationError as error:
            failures.append(_RuleFailure(rule, error.with_traceback(None)))
    return failures, None


def apply_rules(
    rules: RuleSet,
    envelope: Envelope,
    context: RuleContext,
    *,
    sample_value: float = 1,
    is_paused: bool = False,
) -> RuleResult:
    """Apply the first matching rule. `sample_value` is in [0, 1]; below `sample_percent` / 100 it is sampled."""
    version, (failures, match) = rules.version or 0, _evaluate_rules(rules, envelope, context)
    if match and match.then.is_rejecting(sample_value):
        if envelope.allows("reject"):
            return _build_rule_result(version, [match], verdict="reject")
        if not failures:
            review_reason = f"The rule “{match.name}” would reject this, which the request does not allow."
            return _build_rule_result(version, [match], review_reason=review_reason, blocked_by=match.name)
    if failures:
        return _build_failure_result(version, failures, match, sample_value)
    if match is None:
        return RuleResult(Routing(version))
    if manual_reason := _get_manual_review_reason(match, envelope, sample_value, is_paused):
        return _build_rule_result(version, [match], review_reason=manual_reason)
    return _build_rule_result(version, [match], verdict=match.then.decide)


def _get_manual_review_reason(rule: Rule, envelope: Envelope, sample_value: float, is_paused: bool) -> str | None:
    then = rule.then
    if then.has_conflicting_accept:
        return f"The rule “{rule.name}” would accept this, but it also requires reviewers or a quorum."
    if then.decide == "accept" and not envelope.allows("accept"):
        return f"The rule “{rule.name}” would accept this, which the request does not allow."
    if then.decide == "accept" and is_paused:
        return f"The rule “{rule.name}” would accept this, but the project is paused."
    if then.decide and then.is_sampled(sample_value):
        return f"The rule “{rule.name}” would {then.decide} this. It is one of the samples that a person checks."
    return None


def _build_failure_result(
    version: int, failures: list[_RuleFailure], match: Rule | None, sample_value: float
) -> RuleResult:
    applied_rules = [failure.rule for failure in failures] + ([match] if match else [])
    # An invalid value may be a disguised form of one that the rule rejects. An absent value cannot be.
    blocking_failures = [
        failure
        for failure in failures
        if failure.rule.then.is_rejecting(sample_value) and not isinstance(failure.error, MissingValueError)
    ]
    failed_rule, error = (blocking_failures or failures)[0]
    blocking_rule = (
        failed_rule if blocking_failures else match if match and match.then.is_rejecting(sample_value) else None
    )
    review_reason = f"The rule “{failed_rule.name}” could not be applied: {error}."
    if other_names := [f"“{rule.name}”" for rule in applied_rules if rule is not failed_rule]:
        omitted_count = len(other_names) - _MAX_NAMES_IN_REVIEW_REASON
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        review_reason += (
            f" The requirements of {', '.join(other_names[:_MAX_NAMES_IN_REVIEW_REASON])}{suffix} also apply."
        )
    blocked_by = blocking_rule.name if blocking_rule else None
    return _build_rule_result(
        version, applied_rules, review_reason=review_reason, blocked_by=blocked_by, has_failed=True
    )


def _build_rule_result(
    version: int,
    applied_rules: Sequence[Rule],
    *,
    verdict: Literal["accept", "reject"] | None = None,
    review_reason: str | None = None,
    blocked_by: str | None = None,
    has_failed: bool = False,
) -> RuleResult:
    """Combine all rules' requirements and channels, the shortest deadline, and the first rule's escalation."""
    consequences = [rule.then for rule in applied_rules]
    first = consequences[0]
    channels = tuple(dict.fromkeys(name for then in consequences for name in then.channels or ()))
    routing = Routing(
        version,
        applied_rules[0].name,
        first.requirement,
        failure_requirements=tuple(dict.fromkeys(then.requirement for then in consequences[1:])),
        review_reason=review_reason,
        channels=None if any(then.channels is None for then in consequences) else channels,
        escalate_after_ms=_convert_minutes_to_ms(first.escalate_after_minutes),
        escalate_to=tuple(first.escalate_to or ()),
        has_failed=has_failed,
        blocked_by=blocked_by,
        requires_passkey=any(then.require_passkey for then in consequences),
    )
    deadline_minutes = min((then.deadline_minutes for then in consequences if then.deadline_minutes), default=None)
    return RuleResult(routing, verdict, _convert_minutes_to_ms(deadline_minutes))


def _convert_minutes_to_ms(minutes: float | None) -> int | None:
    return None if minutes is None else round(minutes * MINUTE)


def compute_deadline(envelope: Envelope, rule_result: RuleResult, default_timeout_ms: int, now: int) -> int:
    """A rule's deadline replaces `default_timeout_ms`, and can only shorten the envelope's `expires_at`."""
    if envelope.expires_at is None:
        return now + (default_timeout_ms if rule_result.deadline_ms is None else rule_result.deadline_ms)
    deadline = from_iso(envelope.expires_at)
    return deadline if rule_result.deadline_ms is None else min(deadline, now + rule_result.deadline_ms)


def recheck_failed_routing(rules: RuleSet, routing: Routing, envelope: Envelope, context: RuleContext) -> Routing:
    """Reapply `rules` and add what `routing` lacks. After a failure, 0.1.0 skipped later rules, even reject rules."""
    rule_result = apply_rules(rules, envelope, context, sample_value=0)
    missing_requirements = [
        requirement for requirement in rule_result.routing.requirements if requirement not in routing.rule_requirements
    ]
    blocked_by = routing.blocked_by or (
        rule_result.routing.rule if rule_result.verdict == "reject" else rule_result.routing.blocked_by
    )
    return replace(
        routing, failure_requirements=(*routing.failure_requirements, *missing_requirements), blocked_by=blocked_by
    )


def apply_rules_to_edit(rules: RuleSet, routing: Routing, edited_envelope: Envelope, context: RuleContext) -> Routing:
    """Add the requirements for the edited args. Raise InvalidFieldError if a reject rule matches or fails on them."""
    failures, match = _evaluate_rules(rules, edited_envelope, context)
    if match and match.then.decide == "reject":
        raise InvalidFieldError("editedArgs", f"would be rejected by the rule “{match.name}”", code="rejected_by_rule")
    for rule, error in failures:
        if rule.then.decide == "reject":
            message = f"cannot be checked against the reject rule “{rule.name}”: {error}"
            raise InvalidFieldError("editedArgs", message, code="rejected_by_rule")
    applied_rules = [failure.rule for failure in failures] + ([match] if match else [])
    # The approval's own rule is already in `routing.requirement`, where its escalation applies.
    requirements = dict.fromkeys(rule.then.requirement for rule in applied_rules if rule.name != routing.rule)
    requires_passkey = routing.requires_passkey or any(rule.then.require_passkey for rule in applied_rules)
    return replace(routing, edit_requirements=tuple(requirements), blocked_by=None, requires_passkey=requires_passkey)
