"""Queue depth gauges, and the list of failing deliveries."""

from typing import Any, NamedTuple

from sqlalchemy import Table, func, or_, select, text, union

from sayso.domain.access import User
from sayso.domain.approval import ApprovalProgress, Pause, State
from sayso.domain.retries import RetryState
from sayso.domain.usability import is_past_validity
from sayso.protocol.envelope import APPROVING
from sayso.protocol.exact_json import loads
from sayso.protocol.times import SECOND
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.roles import project_roles, select_joined_project_ids
from sayso.store.tables import IS_PENDING, approvals, jobs, notifications, projects, requests

MAX_LISTED_DELIVERIES = 200
# By metric name, without the prefix `sayso_`.
GAUGE_DESCRIPTIONS = {
    "pending_items": "Approvals that are waiting for a decision",
    "queued_jobs": "Queued calls to origins and sinks",
    "queued_notices": "Queued notifications to channels",
    "stuck_items": "Approvals whose delivery or evidence is failing",
    "oldest_undelivered_seconds": "Age of the oldest decision that has not reached its origin",
}
_is_stuck = approvals.c.failing_since.is_not(None)
_ids_with_work = union(select(jobs.c.approval_id), select(approvals.c.id).where(_is_stuck))
_is_undelivered = or_(
    *(approvals.c.state == state.value for state in (State.RECORDING, State.RESUMING, State.RESUME_FAILED))
)


def _build_count_subquery(table: Table, *conditions: Any) -> Any:
    return select(func.count()).select_from(table).where(*conditions).scalar_subquery()


_READ_GAUGES = Statement(
    select(
        _build_count_subquery(approvals, text(IS_PENDING)),
        _build_count_subquery(jobs),
        _build_count_subquery(notifications),
        _build_count_subquery(approvals, _is_stuck),
        select(func.min(approvals.c.decided_at + 0))
        .where(approvals.c.id.in_(_ids_with_work), _is_undelivered)
        .scalar_subquery(),
    )
)
_select_stuck = (
    select(
        approvals.c.id,
        approvals.c.action_name,
        approvals.c.project_id,
        projects.c.name,
        approvals.c.verdict,
        approvals.c.progress,
        requests.c.pause,
    )
    .join_from(approvals, requests)
    .join_from(approvals, projects)
    .where(_is_stuck)
    .order_by(approvals.c.failing_since)
    .limit(MAX_LISTED_DELIVERIES)
)
_administered_project_ids = select_joined_project_ids("user_id").where(project_roles.c.role == "admin")
_COUNT_STUCK = Statement(
    select(approvals.c.project_id, approvals.c.state, func.count())
    .where(_is_stuck)
    .group_by(approvals.c.state, approvals.c.project_id)
)
_LIST_ALL_STUCK = Statement(_select_stuck)
_LIST_ADMINISTERED_STUCK = Statement(_select_stuck.where(approvals.c.project_id.in_(_administered_project_ids)))


class QueueGauges(NamedTuple):
    """The field names are the metric names in GAUGE_DESCRIPTIONS."""

    pending_items: int
    queued_jobs: int
    queued_notices: int
    stuck_items: int
    oldest_undelivered_seconds: float


class StuckDelivery(NamedTuple):
    approval_id: str
    action: str
    project_id: str
    project: str
    is_evidence: bool
    retries: RetryState
    is_unusable: bool  # An approval that is past its validity, or restored and unconfirmed.
    destination: str | None  # The URL origin of the agent. For a sink, `redact_stuck_delivery` sets it.

    @property
    def needs_manual_review(self) -> bool:
        """A user's retry overrides the duplicate check and the validity, so it is done one approval at a time."""
        return (self.retries.is_outcome_unknown or self.is_unusable) and not self.is_evidence


def read_gauges(tx: Transaction) -> QueueGauges:
    [(pending_count, job_count, notification_count, stuck_count, oldest_decided_at)] = tx.fetch_all(_READ_GAUGES)
    return QueueGauges(
        pending_items=pending_count,
        queued_jobs=job_count,
        queued_notices=notification_count,
        stuck_items=stuck_count,
        oldest_undelivered_seconds=(tx.now - oldest_decided_at) / SECOND if oldest_decided_at else 0,
    )


def count_stuck_deliveries(tx: Transaction) -> dict[tuple[str, str], int]:
    """Return the number of approvals with a failing delivery, by project id and state."""
    return {(project_id, state): count for project_id, state, count in tx.fetch_all(_COUNT_STUCK)}


def list_stuck_deliveries(tx: Transaction, user: User) -> list[StuckDelivery]:
    """Return the failing deliveries of the projects that `user` administers, oldest first."""
    deliveries = []
    for approval_id, action, project_id, project, verdict, encoded_progress, pause in tx.fetch_all(
        _LIST_ALL_STUCK if user.is_admin else _LIST_ADMINISTERED_STUCK, user_id=user.id
    ):
        progress = loads(encoded_progress, type=ApprovalProgress)
        if progress.retries:
            is_unusable = verdict in APPROVING and (progress.needs_confirmation or is_past_validity(progress, tx.now))
            is_evidence = progress.resume_retries is None
            destination = None if is_evidence else loads(pause, type=Pause).destination
            deliveries.append(
                StuckDelivery(
                    approval_id,
                    action.decode(),
                    project_id,
                    project,
                    is_evidence,
                    progress.retries,
                    is_unusable,
                    destination,
                )
            )
    return deliveries
