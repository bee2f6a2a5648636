"""The audit log of changes to settings, keys and roles. An entry is written in the transaction of its change."""

import os
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Integer, bindparam, delete, insert, select

from sayso.domain.access import User
from sayso.protocol.decisions import Decider
from sayso.protocol.ids import generate_id
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.tables import activity, projects

# More than an ordinary request writes, so that the probe does not fit into space that such a request failed to use.
_PROBE_BYTES = 256 * 1024


def _select_page(change: Column[bytes], *conditions: ColumnElement[bool]) -> Statement:
    columns = activity.c
    return Statement(
        select(columns.id, columns.at, columns.actor, columns.project_id, projects.c.name)
        .add_columns(columns.event_id, columns.event_type, change)
        .outerjoin_from(activity, projects, columns.project_id == projects.c.id)
        .where(columns.id < bindparam("before"), change.is_not(None), *conditions)
        .order_by(columns.id.desc())
        .limit(bindparam("row_count", type_=Integer))
    )


_this_project = activity.c.project_id == bindparam("project_id")
_INSERT_PROBE = Statement(insert(activity).values(bind_columns("id", "at", "actor", "change")))
_INSERT = Statement(insert(activity))
_DELETE = Statement(delete(activity).where(activity.c.id == bindparam("id")))
_LIST_ALL = _select_page(activity.c.change, activity.c.is_copy.is_(None))
_LIST_FOR_ADMIN = _select_page(activity.c.change, _this_project)
_LIST_FOR_READER = _select_page(activity.c.reader_change, _this_project)


class Entry(NamedTuple):
    id: str
    at: int
    actor: str
    project_id: str | None
    project_name: str | None
    event_id: str | None
    event_type: str | None
    change: str


def add_entry(tx: Transaction, actor: User | None, change: str) -> None:
    """Record a change that affects no project's configuration. For any other, use `services/core/change_log.py`."""
    insert_entry(tx, actor.decider if actor else None, change)


def insert_entry(
    tx: Transaction,
    actor: Decider | None,
    change: str,
    *,
    project_id: str | None = None,
    reader_change: str | None = None,
    event_id: str | None = None,
    event_type: str | None = None,
    is_copy: bool = False,
) -> None:
    """`actor` is None for an operator with direct database access."""
    tx.execute(
        _INSERT,
        id=generate_id("act"),
        project_id=project_id,
        at=tx.now,
        actor=actor.display if actor else "The operator",
        change=change.encode(),
        reader_change=None if reader_change is None else reader_change.encode(),
        event_id=event_id,
        event_type=event_type,
        is_copy=1 if is_copy else None,
    )


def write_probe(tx: Transaction) -> None:
    """Insert and delete a row, to test that a commit can allocate disk space.

    The bytes are random, because PostgreSQL compresses large values.
    """
    entry_id = generate_id("act")
    tx.execute(_INSERT_PROBE, id=entry_id, at=tx.now, actor="", change=os.urandom(_PROBE_BYTES))
    tx.execute(_DELETE, id=entry_id)


def list_entries(
    tx: Transaction, project_id: str | None, before: str | None, row_count: int, *, for_admin: bool
) -> list[Entry]:
    statement = _LIST_ALL if project_id is None else _LIST_FOR_ADMIN if for_admin else _LIST_FOR_READER
    rows = tx.fetch_all(statement, project_id=project_id, before=before or "b", row_count=row_count)
    return [Entry._make((*row[:-1], row[-1].decode())) for row in rows]
