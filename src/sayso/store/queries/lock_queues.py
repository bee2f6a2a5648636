"""Makes the shared and exclusive lockers of a row wait in order of arrival.

PostgreSQL grants a shared row lock at once if the row has only shared locks, even while an UPDATE waits for them.
Overlapping uses of a grant could therefore delay its revocation indefinitely. Advisory locks are queued, so each
locker takes one before the row lock.

PostgreSQL's lock table has about 6,400 entries by default, so a transaction must not join thousands of queues.
"""

from typing import Any, Literal

from sqlalchemy import ColumnElement
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

type LockMode = Literal["exclusive", "shared", "try_shared"]

_CONDITIONS: dict[LockMode, str] = {
    "exclusive": "pg_advisory_xact_lock({}) IS NOT NULL",
    "shared": "pg_advisory_xact_lock_shared({}) IS NOT NULL",
    "try_shared": "pg_try_advisory_xact_lock_shared({})",
}


class JoinsLockQueue(ColumnElement[bool]):
    """A condition for a statement that locks rows. It is false only if `try_shared` would have to wait.

    Each value of `key_column` has a queue. PostgreSQL evaluates cheaper conditions first, so only the rows that match
    those join one.
    """

    inherit_cache = False

    def __init__(self, key_column: ColumnElement[Any], mode: LockMode) -> None:
        self.key_column = key_column
        self.mode = mode


@compiles(JoinsLockQueue)
def _compile_joins_lock_queue(element: JoinsLockQueue, compiler: SQLCompiler, **options: Any) -> str:
    if compiler.dialect.name == "sqlite":  # It has one writer.
        return "1"
    column_sql = compiler.process(element.key_column, **options)
    lock_key = f"hashtext('{element.key_column}'), hashtext({column_sql})"
    return _CONDITIONS[element.mode].format(lock_key)
