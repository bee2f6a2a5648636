"""Examines a draft of the rules against a project's recent approvals. Writes nothing."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from sayso.channels import CHANNELS
from sayso.domain.access import User, can_decide
from sayso.domain.conditions import RuleContext
from sayso.domain.listing import build_headline
from sayso.domain.redaction import Redactor
from sayso.domain.rule_builder import Comparison, build_action_comparison
from sayso.domain.rule_fields import FieldCatalog, suggest_comparisons
from sayso.domain.rule_treatment import DisplayNames, describe_treatment
from sayso.domain.rule_warnings import RuleAnalysis
from sayso.domain.rules import Rule, RuleSet
from sayso.protocol.errors import NotFoundError
from sayso.services.core import authorization
from sayso.services.projects import rule_management
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import approvals, teams, tool_definitions, users

MAX_REPLAYED_APPROVALS = 200
# An inspection runs after every input in the editor, so it skips the requests that exceed this total size.
MAX_INSPECTED_BYTES = 4 * 1024 * 1024


class DraftInspection(NamedTuple):
    catalog: FieldCatalog
    warnings: list[list[str]]  # For each rule.
    names: DisplayNames


class Difference(NamedTuple):
    aspect: str
    before: str | None  # None if the aspect does not apply.
    after: str | None


class ChangedApproval(NamedTuple):
    approval_id: str
    action: str
    preview: str
    verdict: str | None  # The actual verdict, or None if there was no decision.


class ReplayResult(NamedTuple):
    approval_count: int
    changes: dict[tuple[Difference, ...], list[ChangedApproval]]

    @property
    def change_count(self) -> int:
        return sum(map(len, self.changes.values()))


def _get_display_names(tx: Transaction, project_id: str) -> DisplayNames:
    return DisplayNames(
        {user.id: user.decider.display for user in users.list_deciders(tx, project_id)},
        {name: channel.title for name, channel in CHANNELS.items()},
        {team.reference: team.name for team, role in teams.list_project_teams(tx, project_id) if can_decide(role)},
    )


def _expand_reviewers(tx: Transaction, rule_list: Sequence[Rule]) -> list[Rule]:
    """Add the user ids behind each email and team, so that the analysis can count the reviewers."""

    @cache
    def list_user_ids(reference: str) -> set[str]:
        user = users.get_user_by_email(tx, reference)
        return {user.id} if user else teams.list_member_ids(tx, [reference])

    def expand_rule(rule: Rule) -> Rule:
        references = rule.then.reviewers or []
        then = rule.then.model_copy(update={"reviewers": list(set(references).union(*map(list_user_ids, references)))})
        return rule.model_copy(update={"then": then})

    return list(map(expand_rule, rule_list))


async def inspect_draft(
    db: Database, user: User, project_id: str, draft_rules: Sequence[Rule], source_approval_id: str = ""
) -> DraftInspection:
    """The catalog also has the fields of `source_approval_id`, which may be older than the recent approvals."""

    def inspect_rules(tx: Transaction) -> DraftInspection:
        project = authorization.get_administered_project(tx, user, project_id)
        redactor, names = Redactor(project, for_page=True), _get_display_names(tx, project.id)
        catalog, analysis = FieldCatalog(redactor), RuleAnalysis(_expand_reviewers(tx, draft_rules))
        if source_approval_id:
            source, source_project = authorization.get_approval_or_raise(tx, source_approval_id)
            if source_project.id != project.id:
                raise NotFoundError("approval")
            if not source.progress.is_erased:
                catalog.add_request(source.envelope)
        remaining_bytes = MAX_INSPECTED_BYTES
        for approval in approvals.iter_latest_approvals(tx, project.id, MAX_REPLAYED_APPROVALS):
            if not approval.progress.is_erased and approval.request.byte_count <= remaining_bytes:
                remaining_bytes -= approval.request.byte_count
                catalog.add_request(approval.envelope)
                analysis.add_request(approval.envelope, RuleContext(approval.request.pause.run_id, approval.created_at))
        warnings = [
            list(map(redactor.redact_text, analysis.iter_warnings(index, names.users)))
            for index in range(len(draft_rules))
        ]
        return DraftInspection(catalog, warnings, names)

    return await db.read(inspect_rules)


async def suggest_condition(db: Database, user: User, project_id: str, approval_id: str) -> list[Comparison]:
    """Return comparisons that the approval satisfies, or none if its action is erased or contains a secret."""

    def read_comparisons(tx: Transaction) -> list[Comparison]:
        project = authorization.get_administered_project(tx, user, project_id)
        approval, _ = authorization.get_approval_or_raise(tx, approval_id)
        if approval.project_id != project.id:
            raise NotFoundError("approval")
        redactor, action = Redactor(project, for_page=True), approval.envelope.action.name
        if approval.progress.is_erased or redactor.redact_text(action) != action:
            return []
        return [build_action_comparison(action), *suggest_comparisons(approval.envelope, redactor)]

    return await db.read(read_comparisons)


async def replay_rules(db: Database, user: User, project_id: str, draft: RuleSet) -> ReplayResult:
    """Return the recent approvals that `draft` treats differently from the saved rules, grouped by the differences."""

    def compare_rule_sets(tx: Transaction) -> ReplayResult:
        project, approval_count = authorization.get_administered_project(tx, user, project_id), 0
        resolved_draft = rule_management.resolve_draft(tx, project.id, draft)
        redactor, names = Redactor(project, for_page=True), _get_display_names(tx, project.id)
        changes = defaultdict(list)
        for approval in approvals.iter_latest_approvals(tx, project.id, MAX_REPLAYED_APPROVALS):
            if approval.progress.is_erased:
                continue
            envelope, approval_count = approval.envelope, approval_count + 1
            tool = envelope.tool_definition
            baseline = tool_definitions.get_baseline(tx, project.id, envelope, tool) if tool else None
            before, after = (
                describe_treatment(rule_set, project, approval, baseline, names)
                for rule_set in (project.rules, resolved_draft)
            )
            differences = tuple(
                Difference(aspect, *(redactor.redact_optional(side.get(aspect)) for side in (before, after)))
                for aspect in after | before
                # If a rule now decides, or no longer does, the review's other aspects appear or disappear with it.
                if before.get(aspect) != after.get(aspect) and (aspect in after or "Quorum" in after)
            )
            if differences:
                envelope = redactor.redact_envelope(envelope)
                verdict = approval.decision.verdict if approval.decision else None
                changes[differences].append(
                    ChangedApproval(approval.id, envelope.action.name, build_headline(envelope).preview, verdict)
                )
        return ReplayResult(approval_count, dict(changes))

    return await db.read(compare_rule_sets)
