"""Lists a project's approvals in the order of their decisions."""

from typing import NamedTuple

from sqlalchemy import bindparam, or_, select

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.approvals import MAX_IDS_PER_QUERY
from sayso.store.queries.timed_checkpoints import MAX_TIME
from sayso.store.tables import approvals

_columns = approvals.c
_LIST_NEXT = Statement(
    select(_columns.decided_at, _columns.id)
    .where(_columns.decided_at >= bindparam("decided_at"), _columns.decided_at < bindparam("end"))
    .where(or_(_columns.decided_at > bindparam("decided_at"), _columns.id > bindparam("approval_id")))
    # The concatenation keeps the planner on the index of decision times, and off the project's whole history.
    .where(_columns.project_id.concat("") == bindparam("project"))
    .order_by(_columns.decided_at, _columns.id)
    .limit(MAX_IDS_PER_QUERY)
)


class Cursor(NamedTuple):
    decided_at: int
    approval_id: str


def list_next_decisions(tx: Transaction, project_id: str, after: Cursor, end: int | None) -> list[Cursor]:
    """Return the next page of decisions that were made before `end`."""
    rows = tx.fetch_all(_LIST_NEXT, project=project_id, end=MAX_TIME if end is None else end, **after._asdict())
    return [Cursor(*row) for row in rows]
