"""A PostgreSQL connection that sends statements in batches, and blocks only when a result is requested.

It uses libpq's pipeline mode through `psycopg.pq`. A psycopg cursor takes five times the CPU for the same transaction.
"""

import itertools
import select
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import InFailedSqlTransaction, error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from sayso.store.engine.statement import Row

_MAX_PREPARED_STATEMENTS = 500

type _StatementKey = tuple[str, tuple[int, ...] | None]  # The SQL text and the type OIDs of its parameters.


class Pipeline:
    """Like a cursor, except that a statement's error is raised by the next call that waits for a result."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.close = connection.close
        self.write_count = 0  # Of the statements that may have changed a row.
        self._libpq = connection.pgconn
        self._libpq.enter_pipeline_mode()
        self._adapter = Transformer(connection)
        self._poller = select.poll()
        self._prepared: dict[_StatementKey, bytes] = {}
        self._statement_names = (f"sayso_{number}".encode() for number in itertools.count())
        # One entry for each outstanding result: its key if it is a PREPARE, otherwise None.
        self._pending_results: list[_StatementKey | None] = []

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Self:
        self.write_count += not sql.startswith("SELECT")
        encoded_values = self._adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        if (statement_key := (sql, self._adapter.types)) not in self._prepared:
            self._prepared[statement_key] = next(self._statement_names)
            self._libpq.send_prepare(self._prepared[statement_key], sql.encode(), self._adapter.types)
            self._pending_results.append(statement_key)
        self._libpq.send_query_prepared(
            self._prepared[statement_key], encoded_values, self._adapter.formats, Format.BINARY
        )
        self._pending_results.append(None)
        return self

    @property
    def is_full(self) -> bool:
        """Inbox queries have many variants, and the server retains prepared statements until the connection closes."""
        return len(self._prepared) > _MAX_PREPARED_STATEMENTS

    @property
    def rowcount(self) -> int:
        return self.wait().command_tuples or 0

    def fetchall(self) -> list[Row]:
        self._adapter.set_pgresult(result := self.wait())
        return self._adapter.load_rows(0, result.ntuples, tuple)

    def wait(self) -> PGresult:
        """Return the last statement's result, or raise the first error. Statements after an error are not run."""
        self._libpq.pipeline_sync()
        batch, self._pending_results, first_error = self._pending_results, [], None
        for prepared_key in batch:
            result = self._read_next_result()
            if result.status == ExecStatus.FATAL_ERROR:
                first_error = first_error or error_from_result(result)
            if first_error and prepared_key:
                del self._prepared[prepared_key]
        self._read_next_result()  # The sync result that ends the batch.
        if first_error:
            raise first_error
        return result

    @contextmanager
    def run_transaction(self, begin_sql: str) -> Iterator[None]:
        self.execute(begin_sql)
        try:
            yield
            self.commit()
        except Exception:
            self.rollback()
            raise

    def commit(self) -> None:
        """After an error that a caller has suppressed, PostgreSQL answers COMMIT with a successful ROLLBACK."""
        if self.execute("COMMIT").wait().command_status != b"COMMIT":
            raise InFailedSqlTransaction("the transaction was rolled back, because one of its statements failed")

    def rollback(self) -> None:
        """Drain the outstanding results first, because an error among them would make the server skip the ROLLBACK."""
        if self._pending_results:
            with suppress(psycopg.DatabaseError):
                self.wait()
        self.execute("ROLLBACK").wait()

    def _read_next_result(self) -> PGresult:
        for _ in range(2):  # libpq returns None between the results of two statements.
            while (is_sending := self._libpq.flush()) or self._libpq.is_busy():
                self._poller.register(self._libpq.socket, select.POLLIN | (select.POLLOUT if is_sending else 0))
                self._poller.poll()
                self._libpq.consume_input()
            if result := self._libpq.get_result():
                return result
        raise psycopg.OperationalError("the connection was lost")
