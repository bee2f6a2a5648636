"""Finds the approvals that a sweep is due to process, one project at a time."""

from typing import Any, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from sqlalchemy import Column, bindparam, or_, select, text

from sayso.protocol.errors import InvalidFieldError
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import IS_PENDING, approvals, jobs, projects, timers

PAGE_SIZE = 1000
# What decoding a stored approval or project can raise. No database error is among them, so a transaction that catches
# one is still usable.
DECODE_ERRORS = (ValueError, TypeError, LookupError, msgspec.DecodeError, InvalidTag, InvalidFieldError)

_LIST_PROJECT_NAMES = Statement(select(projects.c.id, projects.c.name).order_by(projects.c.id))


class DueRow(NamedTuple):
    due_at: int
    approval_id: str


FIRST_CURSOR = DueRow(-(2**63), "")


class DueQuery:
    """The table needs an index that starts with `due_column` and includes `project_id`."""

    def __init__(self, due_column: Column[Any], approval_column: Column[Any], *conditions: Any) -> None:
        project_column = due_column.table.c.project_id
        is_due = (*conditions, due_column <= bindparam("now"))
        # The concatenation keeps the planner from using an index of all the project's rows instead.
        project_id = project_column + ""
        self._projects = Statement(select(project_id).where(*is_due).distinct())
        self._page = Statement(
            select(due_column, approval_column)
            .where(*is_due, project_id == bindparam("project"), due_column >= bindparam("due_at"))
            .where(or_(due_column > bindparam("due_at"), approval_column > bindparam("approval_id")))
            .order_by(due_column, approval_column)
            .limit(PAGE_SIZE)
        )

    def list_projects(self, tx: Transaction) -> list[str]:
        return [project_id for (project_id,) in tx.fetch_all(self._projects, now=tx.now)]

    def fetch_page(self, tx: Transaction, project_id: str, cursor: DueRow = FIRST_CURSOR) -> list[DueRow]:
        """Return the due rows that sort after `cursor`."""
        return [DueRow(*row) for row in tx.fetch_all(self._page, project=project_id, now=tx.now, **cursor._asdict())]


OVERDUE_APPROVALS = DueQuery(approvals.c.expires_at, approvals.c.id, text(IS_PENDING))
UNUSED_APPROVALS = DueQuery(approvals.c.usable_until, approvals.c.id)
DUE_TIMERS = DueQuery(timers.c.due_at, timers.c.approval_id)
_LIST_IDS_WITH_JOBS = Statement(
    select(jobs.c.approval_id).where(jobs.c.project_id == bindparam("project")).limit(PAGE_SIZE)
)


def list_project_names(tx: Transaction) -> dict[str, str]:
    """Return project names by id. No settings are decoded, so a corrupt project is listed too."""
    return dict(tx.fetch_all(_LIST_PROJECT_NAMES))


def list_approvals_with_work(tx: Transaction, project_id: str) -> list[str]:
    """Return up to PAGE_SIZE ids for each of: overdue approvals, due timers and jobs."""
    due_rows = OVERDUE_APPROVALS.fetch_page(tx, project_id) + DUE_TIMERS.fetch_page(tx, project_id)
    job_rows = tx.fetch_all(_LIST_IDS_WITH_JOBS, project=project_id)
    return sorted({row.approval_id for row in due_rows} | {approval_id for (approval_id,) in job_rows})
