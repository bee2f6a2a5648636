"""Applies grants to a new request, in the transaction that creates its approval."""

from sayso.domain import grants
from sayso.domain.approval import Approval, Request
from sayso.domain.grants import Grant
from sayso.domain.project import Project
from sayso.protocol.decisions import Decision
from sayso.services.identity import sso_enforcement
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, rosters, runs, users
from sayso.store.queries import grants as grant_queries


def lock_covering_grants(tx: Transaction, lookup_key: str, request: Request) -> list[Grant]:
    if not (candidates := grant_queries.lock_active_grants(tx, lookup_key)):
        return []
    return tx.compute(
        lambda: ("grants", *(grant.scope.id for grant in candidates)),
        lambda _: [grant for grant in candidates if grants.is_covered(request, grant)],
    )


def decide_by_grant(tx: Transaction, candidates: list[Grant], approval: Approval, project: Project) -> Decision | None:
    """Return the decision of the oldest grant whose user could accept `approval` alone now, or None."""
    if approval.progress.routing.requires_passkey:  # Not in `get_refusal`, because a signed accept may create a grant.
        return None
    for grant in _exclude_overruled_grants(tx, candidates, approval):
        user = users.get_decider(tx, grant.scope.user_id, project.id)
        if user is None or sso_enforcement.get_access_error(tx, user.id):
            continue
        roster = rosters.load_voter_roster(tx, approval, user)
        if grants.get_refusal(approval, user, roster, is_paused=project.config.paused) is None:
            return grants.build_decision(grant, user, tx.now)
    return None


def _exclude_overruled_grants(tx: Transaction, candidates: list[Grant], approval: Approval) -> list[Grant]:
    """If a user has objected to the same call in this run, keep only the grants created from that call since."""
    if not candidates or (objected_at := _find_latest_objection_time(tx, approval)) is None:
        return candidates
    return [
        grant
        for grant in candidates
        if (original := approvals.get_approval(tx, grant.scope.approval_id))
        and grants.overrides_objection(original.approval, approval.request, objected_at)
    ]


def _find_latest_objection_time(tx: Transaction, approval: Approval) -> int | None:
    is_shell_command = grants.parse_command_arg(approval.request) is not None
    objection_times = (
        objected_at
        for approval_id in runs.list_unaccepted_ids(tx, approval, any_args=is_shell_command)
        if (previous := approvals.get_approval(tx, approval_id))
        and (objected_at := grants.get_objection_time(previous.approval)) is not None
        and grants.is_same_call(approval.request, previous.approval.request)
    )
    return max(objection_times, default=None)


def record_use(tx: Transaction, approval: Approval) -> None:
    if approval.decision and approval.decision.grant:
        grant_queries.insert_use(tx, approval.decision.grant.id, approval.id)
