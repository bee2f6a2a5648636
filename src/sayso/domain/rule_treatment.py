"""Describes how a rule set treats one request, in terms that can be compared and shown."""

from collections.abc import Mapping
from typing import NamedTuple

from sayso.domain import rules
from sayso.domain.approval import Approval
from sayso.domain.conditions import RuleContext
from sayso.domain.project import Project
from sayso.domain.routing import Routing
from sayso.domain.rules import RuleResult, RuleSet
from sayso.domain.teams import TEAM_PREFIX, is_team_reference
from sayso.domain.tool_definitions import Baseline, apply_baseline
from sayso.protocol.ids import is_id
from sayso.protocol.times import DAY, HOUR, MINUTE, SECOND


class DisplayNames(NamedTuple):
    users: Mapping[str, str]
    channels: Mapping[str, str]
    teams: Mapping[str, str] = {}  # The teams with a deciding role in the project, by reference.

    def format_reviewer(self, reference: str) -> str:
        """`reference` can be any text that was typed into a draft."""
        if is_team_reference(reference):
            return f"the team {self.teams.get(reference, reference.removeprefix(TEAM_PREFIX))}"
        return self.users.get(reference, "someone who has left" if is_id(reference) else reference)

    def format_users(self, references: tuple[str, ...] | list[str]) -> str:
        return ", ".join(sorted(map(self.format_reviewer, references)))

    def format_channels(self, names: tuple[str, ...] | list[str] | None) -> str:
        if names is None or set(names) == set(self.channels):
            return "every channel"
        return ", ".join(sorted({self.channels.get(name, name) for name in names})) or "no channel"


def format_exact_duration(duration_ms: int) -> str:
    """Return the duration without rounding, so that two different durations never read the same."""
    for unit, unit_ms in (("day", DAY), ("hour", HOUR), ("minute", MINUTE)):
        count, remainder = divmod(duration_ms, unit_ms)
        if not remainder:
            return f"{count:,} {unit}{'' if count == 1 else 's'}"
    return f"{duration_ms / SECOND:,.15g} seconds"


def describe_treatment(
    rule_set: RuleSet, project: Project, approval: Approval, baseline: Baseline | None, names: DisplayNames
) -> dict[str, str]:
    """Return a text for each aspect that applies if `approval` is requested again under `rule_set`."""
    envelope, context = approval.envelope, RuleContext(approval.request.pause.run_id, approval.created_at)

    def compute_result(sample_value: float) -> RuleResult:
        result = rules.apply_rules(
            rule_set, envelope, context, sample_value=sample_value, is_paused=project.config.paused
        )
        return apply_baseline(result, envelope, baseline)

    # A real request draws a random sample value. The two extremes give the unsampled and the sampled result.
    result = compute_result(1)
    sample_percents = {rule.name: rule.then.sample_percent for rule in rule_set.rules if rule.then.sample_percent}
    sampled_result = compute_result(0) if sample_percents else result
    routing, aspects = result.routing, {"Decision": _describe_decision(result)}
    if _describe_decision(sampled_result) != aspects["Decision"]:
        percent = sample_percents.get(routing.blocked_by or routing.rule or "", 0)
        aspects["Decision"] += f" {100 - percent:.10g}% of the time"
        aspects["Sampling"] = f"{percent:.10g}% sent to people"
    if not result.verdict and routing.review_reason:
        aspects["Failure" if routing.has_failed else "Reason"] = routing.review_reason
    if not sampled_result.verdict:
        deadline = rules.compute_deadline(envelope, sampled_result, project.config.sla_ms, approval.created_at)
        aspects |= _describe_review(sampled_result.routing, deadline - approval.created_at, names)
    return aspects


def _describe_decision(result: RuleResult) -> str:
    if result.verdict:
        return f"{result.verdict.capitalize()}ed by a rule"
    return "Blocked by a reject rule" if result.routing.blocked_by else "Sent to people"


def _describe_review(routing: Routing, timeout_ms: int, names: DisplayNames) -> dict[str, str]:
    quorum = routing.count_missing_votes([])
    reviewer_groups = {
        f"{requirement.quorum} of " * (len(routing.requirements) > 1) + names.format_users(requirement.reviewers)
        for requirement in routing.requirements
        if requirement.reviewers
    }
    aspects = {
        "Quorum": "1 person" if quorum == 1 else f"{quorum} people",
        "Reviewers": "; ".join(sorted(reviewer_groups)) or "anyone who can decide",
        "Deadline": format_exact_duration(timeout_ms),
        "Channels": names.format_channels(routing.channels),
    }
    if routing.requires_passkey:
        aspects["Passkey"] = "required"
    if routing.escalate_after_ms is not None:
        recipients = names.format_users(routing.escalate_to) or "the admins"
        aspects["Escalation"] = f"to {recipients} after {format_exact_duration(routing.escalate_after_ms)}"
    return aspects
