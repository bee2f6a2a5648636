"""Finds the rules and open approvals that name a team."""

from collections.abc import Iterator
from functools import cache

import msgspec
from sqlalchemy import bindparam, literal_column, select

from sayso.domain.approval import ApprovalProgress, State
from sayso.domain.rules import RuleSet
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries import projects
from sayso.store.tables import IS_OPEN, approvals

_BATCH_SIZE = 200
_LIST_OPEN = Statement(
    select(approvals.c.id, approvals.c.project_id, approvals.c.state, approvals.c.expires_at, approvals.c.progress)
    .where(literal_column(f"({IS_OPEN})"), approvals.c.id > bindparam("after"))
    .order_by(approvals.c.id)
    .limit(_BATCH_SIZE)
)
_decode_progress = msgspec.json.Decoder(ApprovalProgress).decode


def _find_rule_name(rule_set: RuleSet, reference: str) -> str | None:
    for rule in rule_set.rules:
        if reference in (*(rule.then.reviewers or ()), *(rule.then.escalate_to or ())):
            return rule.name
    return None


def iter_rules_naming_team(tx: Transaction, reference: str) -> Iterator[tuple[str, str]]:
    """Yield the project's name and the first such rule's name, for each project whose current rules name the team."""
    for project in projects.iter_decodable_projects(tx):
        if rule_name := _find_rule_name(project.rules, reference):
            yield project.config.name, rule_name


def iter_approvals_naming_team(tx: Transaction, reference: str) -> Iterator[str]:
    """Yield the ids of the approvals on which the team's members could still vote or confirm.

    An edit is evaluated against the rules of the approval's creation, so every rule of that version counts.
    """

    @cache
    def is_named_in_version(project_id: str, version: int) -> bool:
        project = projects.find_decodable_project(tx, project_id) if version else None
        return bool(project and _find_rule_name(projects.get_rule_set(tx, project, version), reference))

    last_id = ""
    while rows := tx.fetch_all(_LIST_OPEN, after=last_id):
        for approval_id, project_id, state, expires_at, encoded_progress in rows:
            progress = _decode_progress(encoded_progress)
            if (progress.needs_confirmation or (state == State.PENDING and expires_at > tx.now)) and (
                reference in progress.routing.rerouted_to or is_named_in_version(project_id, progress.routing.version)
            ):
                yield approval_id
        last_id = rows[-1][0]
