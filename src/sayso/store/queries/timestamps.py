"""RFC 3161 tokens of timed checkpoints, and the schedule of requests to the authority.

The schedule is leased on the single `instance` row, because the authority's rate limit applies to all nodes together.
"""

from typing import NamedTuple

from sqlalchemy import bindparam, func, select, update

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.queries.leases import LeasedTable, RowKey
from sayso.store.tables import instance, logs, timed_checkpoints

LEASES = LeasedTable(instance.c.timestamp_due_at, "timestamp_failures", "timestamp_error")

_columns = timed_checkpoints.c
_has_token = _columns.timestamp_token.is_not(None)
_this_project = _columns.project_id == bindparam("project")


def _build_backlog_query() -> Statement:
    last_token = select(_columns.size).where(_columns.project_id == logs.c.project_id, _has_token)
    last_token = last_token.order_by(_columns.size.desc()).limit(1)
    covered = select(logs.c.project_id, func.coalesce(last_token.scalar_subquery(), 0).label("size")).subquery()
    signed_at = select(_columns.signed_at).where(_columns.project_id == covered.c.project_id)
    return Statement(
        select(
            covered.c.project_id,
            signed_at.where(_columns.size > covered.c.size).order_by(_columns.size).limit(1).scalar_subquery(),
            signed_at.where(_columns.size == covered.c.size, _has_token).scalar_subquery(),
        )
    )


_LIST_BACKLOG = _build_backlog_query()
_GET_STATE = Statement(
    select(instance.c.id, instance.c.timestamp_due_at, instance.c.timestamp_failures, instance.c.timestamp_error)
)
_GET_LATEST_CHECKPOINT = Statement(
    select(_columns.size, _columns.time, _columns.note).where(_this_project).order_by(_columns.size.desc()).limit(1)
)
_SAVE_TOKEN = Statement(
    update(timed_checkpoints)
    .where(_this_project, _columns.size == bindparam("checkpoint_size"), ~_has_token)
    .values(bind_columns("timestamp_token"))
)
_LIST_TOKENS = Statement(
    select(_columns.size, _columns.note, _columns.timestamp_token)
    .where(_this_project, _has_token, _columns.size > bindparam("above_size"), _columns.size <= bindparam("max_size"))
    .order_by(_columns.size)
    .limit(bindparam("row_count"))
)


class AuthorityState(NamedTuple):
    key: RowKey
    due_at: int
    failure_count: int  # Consecutive.
    error: str | None


class Backlog(NamedTuple):
    """A project with checkpoints that are larger than its last timestamped one."""

    project_id: str
    waiting_since: int
    last_covered_at: int | None  # When the last timestamped checkpoint was signed.


class StoredCheckpoint(NamedTuple):
    size: int
    time: int
    note: str


class StoredToken(NamedTuple):
    size: int
    note: str
    token: bytes


def get_authority_state(tx: Transaction) -> AuthorityState:
    [(instance_id, *state)] = tx.fetch_all(_GET_STATE)
    return AuthorityState((instance_id,), *state)


def list_backlogs(tx: Transaction) -> list[Backlog]:
    """The project that has waited longest is first."""
    backlogs = (Backlog(*row) for row in tx.fetch_all(_LIST_BACKLOG) if row[1] is not None)
    return sorted(backlogs, key=lambda backlog: (backlog.waiting_since, backlog.project_id))


def get_latest_checkpoint(tx: Transaction, project_id: str) -> StoredCheckpoint:
    [row] = tx.fetch_all(_GET_LATEST_CHECKPOINT, project=project_id)
    return StoredCheckpoint(*row)


def save_token(tx: Transaction, project_id: str, size: int, token: bytes) -> None:
    """An existing token is kept, because it is the earlier one."""
    tx.execute(_SAVE_TOKEN, project=project_id, checkpoint_size=size, timestamp_token=token)


def list_tokens(tx: Transaction, project_id: str, above_size: int, max_size: int, row_count: int) -> list[StoredToken]:
    """Return the first `row_count` timestamped checkpoints with a size in (`above_size`, `max_size`]."""
    rows = tx.fetch_all(_LIST_TOKENS, project=project_id, above_size=above_size, max_size=max_size, row_count=row_count)
    return [StoredToken(*row) for row in rows]
