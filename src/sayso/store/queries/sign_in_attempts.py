"""Counts sign-in attempts. The count is stored in the database, so that it is shared by nodes and survives restarts."""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import sign_in_attempts

_DELETE_EXPIRED = Statement(delete(sign_in_attempts).where(sign_in_attempts.c.resets_at <= bindparam("now")))
_DELETE = Statement(delete(sign_in_attempts).where(sign_in_attempts.c.subject == bindparam("subject")))
# Not BETWEEN, whose lower bound cannot have the COLLATE clause that SQLAlchemy adds on PostgreSQL.
_DELETE_RANGE = Statement(
    delete(sign_in_attempts).where(
        sign_in_attempts.c.subject >= bindparam("first"), sign_in_attempts.c.subject <= bindparam("last")
    )
)
_GET_WINDOW = Statement(
    select(sign_in_attempts.c.attempts, sign_in_attempts.c.resets_at).where(
        sign_in_attempts.c.subject == bindparam("subject"), sign_in_attempts.c.resets_at > bindparam("now")
    )
)
_INCREMENT = Statement(
    lambda insert: (
        insert(sign_in_attempts)
        .on_conflict_do_update(
            index_elements=[sign_in_attempts.c.subject], set_={"attempts": sign_in_attempts.c.attempts + 1}
        )
        .returning(sign_in_attempts.c.attempts, sign_in_attempts.c.resets_at)
    )
)


class AttemptWindow(NamedTuple):
    attempt_count: int
    resets_at: int


def get_window(tx: Transaction, subject: str) -> AttemptWindow | None:
    row = tx.fetch_one(_GET_WINDOW, subject=subject, now=tx.now)
    return AttemptWindow(*row) if row else None


def record_attempt(tx: Transaction, subject: str, window_ms: int) -> AttemptWindow:
    """Count an attempt in the current window of `subject`, or start a window of `window_ms`."""
    tx.execute(_DELETE_EXPIRED, now=tx.now)
    [(attempt_count, resets_at)] = tx.fetch_all(_INCREMENT, subject=subject, attempts=1, resets_at=tx.now + window_ms)
    return AttemptWindow(attempt_count, resets_at)


def delete_attempts_by_prefix(tx: Transaction, prefix: str) -> None:
    """The rest of each subject must be hexadecimal, so that it sorts before "g"."""
    tx.execute(_DELETE_RANGE, first=prefix, last=prefix + "g")


def delete_attempts(tx: Transaction, subject: str) -> None:
    tx.execute(_DELETE, subject=subject)
