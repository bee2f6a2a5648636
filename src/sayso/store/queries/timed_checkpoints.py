"""Timed checkpoints, which map a time to an index of a project's log."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, insert, select, union_all, update

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import configuration_events, events, logs, timed_checkpoints

# The `next_entries_from` of the last checkpoint, and an open end of a period.
MAX_TIME = 2**62

_columns = timed_checkpoints.c
_this_project = _columns.project_id == bindparam("project")
_select = select(_columns.size, _columns.time, _columns.signed_at, _columns.note, _columns.timestamp_token).where(
    _this_project
)
_entry_times = union_all(
    *(
        select(table.c.occurred_at).where(
            table.c.project_id == bindparam("project"),
            table.c.log_index >= bindparam("start"),
            table.c.log_index < bindparam("end"),
        )
        for table in (events, configuration_events)
    )
).subquery()


def _build_first_from(column: ColumnElement[Any]) -> Statement:
    return Statement(_select.where(column >= bindparam("time")).order_by(column, _columns.size).limit(1))


_INSERT = Statement(insert(timed_checkpoints))
_LOWER_NEXT_ENTRIES_FROM = Statement(
    update(timed_checkpoints)
    .where(_this_project, _columns.next_entries_from > bindparam("earliest"))
    .values(next_entries_from=bindparam("earliest"))
)
_GET_LAST = Statement(_select.order_by(_columns.size.desc()).limit(1))
_FIND_LAST_BEFORE = Statement(
    _select.where(_columns.time < bindparam("time")).order_by(_columns.time.desc(), _columns.size.desc()).limit(1)
)
_FIND_FIRST_FROM = _build_first_from(_columns.time)
_FIND_FIRST_WITH_NEXT_ENTRIES_FROM = _build_first_from(_columns.next_entries_from)
_LIST_RANGE = Statement(
    _select.where(_columns.size > bindparam("start"), _columns.size <= bindparam("end")).order_by(_columns.size)
)
_GET_TIME_SPAN = Statement(select(func.min(_entry_times.c.occurred_at), func.max(_entry_times.c.occurred_at)))
_last_size = select(_columns.size).where(_columns.project_id == logs.c.project_id).order_by(_columns.size.desc())
_LIST_UNCOVERED_PROJECTS = Statement(
    select(logs.c.project_id).where(logs.c.size > func.coalesce(_last_size.limit(1).scalar_subquery(), 0))
)


class StoredCheckpoint(NamedTuple):
    size: int
    time: int
    signed_at: int
    note: str
    timestamp_token: bytes | None


class TimeSpan(NamedTuple):
    """The earliest and the latest `occurred_at` of some entries. The defaults describe no entries."""

    earliest: int = MAX_TIME
    latest: int = 0


def insert_checkpoint(tx: Transaction, project_id: str, size: int, time: int, note: str, earliest: int) -> None:
    """`earliest` is the earliest `occurred_at` of the entries that no previous checkpoint covers."""
    tx.execute(_LOWER_NEXT_ENTRIES_FROM, project=project_id, earliest=earliest)
    tx.execute(
        _INSERT,
        **dict.fromkeys(_columns.keys())
        | {"project_id": project_id, "size": size, "time": time, "signed_at": tx.now, "note": note}
        | {"next_entries_from": MAX_TIME},
    )


def _fetch_checkpoint(tx: Transaction, statement: Statement, **values: object) -> StoredCheckpoint | None:
    row = tx.fetch_one(statement, **values)
    return StoredCheckpoint(*row) if row else None


def get_last_checkpoint(tx: Transaction, project_id: str) -> StoredCheckpoint | None:
    return _fetch_checkpoint(tx, _GET_LAST, project=project_id)


def find_last_before(tx: Transaction, project_id: str, time: int) -> StoredCheckpoint | None:
    return _fetch_checkpoint(tx, _FIND_LAST_BEFORE, project=project_id, time=time)


def find_first_from(tx: Transaction, project_id: str, time: int) -> StoredCheckpoint | None:
    return _fetch_checkpoint(tx, _FIND_FIRST_FROM, project=project_id, time=time)


def find_first_with_next_entries_from(tx: Transaction, project_id: str, time: int) -> StoredCheckpoint | None:
    """Return the first checkpoint after which no other one adds an entry that occurred before `time`."""
    return _fetch_checkpoint(tx, _FIND_FIRST_WITH_NEXT_ENTRIES_FROM, project=project_id, time=time)


def list_checkpoints(tx: Transaction, project_id: str, start: int, end: int) -> list[StoredCheckpoint]:
    """Return the checkpoints with `start` < size <= `end`."""
    return [StoredCheckpoint(*row) for row in tx.fetch_all(_LIST_RANGE, project=project_id, start=start, end=end)]


def get_time_span(tx: Transaction, project_id: str, start: int, end: int) -> TimeSpan:
    """Return the span of the entries in [`start`, `end`)."""
    [(earliest, latest)] = tx.fetch_all(_GET_TIME_SPAN, project=project_id, start=start, end=end)
    return TimeSpan() if earliest is None else TimeSpan(earliest, latest)


def list_projects_with_uncovered_entries(tx: Transaction) -> list[str]:
    return [project_id for (project_id,) in tx.fetch_all(_LIST_UNCOVERED_PROJECTS)]
