"""Finds the grants and pending votes that depend on a user's right to decide."""

from typing import NamedTuple

from sqlalchemy import bindparam, exists, select, text

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import IS_PENDING, approvals, events, grants

_LIST_ACTIVE_GRANTS = Statement(
    select(grants.c.id, grants.c.user_id, grants.c.project_id)
    .where(grants.c.revoked_at.is_(None), grants.c.expires_at > bindparam("now"))
    .order_by(grants.c.id + "")  # The concatenation keeps the planner from scanning every expired grant.
)
_LIST_VOTED_APPROVALS = Statement(
    select(approvals.c.id, approvals.c.project_id, approvals.c.progress)
    .where(text(IS_PENDING), approvals.c.expires_at > bindparam("now"))
    .where(exists().where(events.c.approval_id == approvals.c.id, events.c.event_type == "voted"))
)


class ActiveGrant(NamedTuple):
    id: str
    user_id: str
    project_id: str


class VotedApproval(NamedTuple):
    id: str
    project_id: str
    encoded_progress: bytes


def list_active_grants(tx: Transaction) -> list[ActiveGrant]:
    return [ActiveGrant(*row) for row in tx.fetch_all(_LIST_ACTIVE_GRANTS, now=tx.now)]


def list_voted_approvals(tx: Transaction) -> list[VotedApproval]:
    """Return the undecided approvals that have a vote, in id order, which is the lock order."""
    return sorted(VotedApproval(*row) for row in tx.fetch_all(_LIST_VOTED_APPROVALS, now=tx.now))
