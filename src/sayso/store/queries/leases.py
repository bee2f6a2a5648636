"""The lease mechanism of all background work: jobs, notification queues and log publishing.

A leased row holds a random token in `lease`, and its due time is the lease's expiry. So an expired lease is simply due
again. Every write by a holder is conditional on its token, and a reschedule skips leased rows.
"""

import random
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, and_, bindparam, delete, null, update

from sayso.protocol.times import SECOND
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns

LEASE_DURATION_MS = 10 * SECOND

type RowKey = tuple[str, ...]  # The values of the primary key, in column order.


class RowLease(NamedTuple):
    key: RowKey
    token: int


def generate_token() -> int:
    return random.getrandbits(62)


class LeasedTable:
    """`result_columns` are the columns that `release` writes besides `due_column`."""

    def __init__(self, due_column: Column[Any], *result_columns: str) -> None:
        table = self._table = due_column.table
        self._key_names = [f"key_{column.name}" for column in table.primary_key]
        self._set_due: dict[str, Any] = {due_column.name: bindparam("new_due_at")}
        is_row = and_(*(column == bindparam(f"key_{column.name}") for column in table.primary_key))
        is_held = and_(is_row, table.c.lease == bindparam("token"))
        set_due = update(table).values(self._set_due)
        self._acquire = Statement(
            set_due.where(is_row, due_column <= bindparam("now")).values(lease=bindparam("token"))
        )
        self._renew = Statement(set_due.where(is_held))
        self._release = Statement(set_due.where(is_held).values(lease=null(), **bind_columns(*result_columns)))
        self._delete = Statement(delete(table).where(is_held))
        self._expire_all = Statement(set_due.where(table.c.lease.is_not(None)))

    def acquire(self, tx: Transaction, key: RowKey) -> RowLease | None:
        """Return None if the row is not due, which includes a row with an unexpired lease."""
        lease = RowLease(key, generate_token())
        is_acquired = self._execute(tx, self._acquire, lease, now=tx.now, new_due_at=tx.now + LEASE_DURATION_MS)
        return lease if is_acquired else None

    def renew(self, tx: Transaction, lease: RowLease) -> bool:
        """Like `release` and `delete`, return False and write nothing if another holder has taken the row over."""
        return self._execute(tx, self._renew, lease, new_due_at=tx.now + LEASE_DURATION_MS)

    def release(self, tx: Transaction, lease: RowLease, due_at: int | None, **results: Any) -> bool:
        return self._execute(tx, self._release, lease, new_due_at=due_at, **results)

    def delete(self, tx: Transaction, lease: RowLease) -> bool:
        return self._execute(tx, self._delete, lease)

    def expire_all(self, tx: Transaction) -> None:
        tx.execute(self._expire_all, new_due_at=tx.now)

    def build_reschedule(self, *conditions: ColumnElement[bool], **values: Any) -> Statement:
        """Build an update that sets the due time of the matching unleased rows to the parameter `new_due_at`."""
        unleased = update(self._table).where(*conditions, self._table.c.lease.is_(None))
        return Statement(unleased.values(self._set_due | values))

    def _execute(self, tx: Transaction, statement: Statement, lease: RowLease, **values: Any) -> bool:
        key = dict(zip(self._key_names, lease.key, strict=True))
        return tx.execute_and_check_affected(statement, **key, token=lease.token, **values)
