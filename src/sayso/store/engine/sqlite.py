"""SQLite: one writer connection that commits queued transaction functions in batches, and concurrent readers."""

import asyncio
import shutil
import sqlite3
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy import Engine, NullPool, create_engine, event
from sqlalchemy.dialects import sqlite

from sayso.protocol.errors import SetupError
from sayso.protocol.times import get_time_ms
from sayso.runtime.atomic_files import create_private_file
from sayso.store.engine import write_batches
from sayso.store.engine.database import Database, Transaction, TransactionFunction, build_unavailable_error
from sayso.store.engine.write_batches import ExecutedWrite, Failure, QueuedWrite, resolve_future

log = structlog.get_logger()

LOCK_FILE = "server.lock"

_BUSY_TIMEOUT_SECONDS = 10
# Half of SQLite's default. Each reader thread has its own cache, which every commit invalidates.
_READER_CACHE_KIB = 1000
_MIN_FREE_BYTES = 1024 * 1024


class Sqlite(Database):
    dialect = sqlite.dialect()

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        create_private_file(path)  # The journal files inherit the mode and the owner.
        self._connections: list[sqlite3.Connection] = []
        self._writer = self._track_connection(self._connect(busy_timeout_seconds=0))
        self._thread_local = threading.local()
        self._commit_executor = ThreadPoolExecutor(1, "sqlite-commit")
        self._read_executor = ThreadPoolExecutor(8, "sqlite-read")
        self._write_queue: deque[QueuedWrite] = deque()
        self._drain_task: asyncio.Task[None] | None = None

    def _connect(self, busy_timeout_seconds: float = _BUSY_TIMEOUT_SECONDS) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path,
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        _retry_while_busy(partial(connection.execute, "PRAGMA journal_mode = WAL"))
        connection.executescript(
            f"""
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA foreign_keys = ON;
            PRAGMA secure_delete = ON;
            PRAGMA temp_store = MEMORY;
            PRAGMA journal_size_limit = {64 << 20};
            PRAGMA busy_timeout = {busy_timeout_seconds * 1000};
            """
        )
        return connection

    def _track_connection(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        self._connections.append(connection)
        return connection

    async def write[Value](self, function: TransactionFunction[Value]) -> Value:
        with self._load_shedder:
            future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
            self._write_queue.append(QueuedWrite(function, future))
            if self._drain_task is None:
                # The task serves many requests, so it must not inherit this request's logging context.
                self._drain_task = asyncio.create_task(self._drain_write_queue(), context=Context())
            return await future

    async def _drain_write_queue(self) -> None:
        """Commit batches until the queue is empty.

        Savepoints cost a twelfth of an approval's lifecycle, so a batch uses them only when it is rerun because one of
        its functions failed after writing.
        """
        try:
            while self._write_queue:
                try:
                    await self._commit_batch(with_savepoints=False)
                except _SavepointRequiredError:
                    await self._commit_batch(with_savepoints=True)
        finally:
            self._drain_task = None

    async def _commit_batch(self, *, with_savepoints: bool) -> None:
        batch: list[ExecutedWrite] = []
        try:
            await self._begin_transaction()
            deadline = time.monotonic() + write_batches.MAX_BATCH_SECONDS
            while self._write_queue and time.monotonic() < deadline:
                self._execute_write(self._write_queue.popleft(), batch, with_savepoints)
            await asyncio.get_running_loop().run_in_executor(self._commit_executor, self._writer.commit)
        except sqlite3.Error as error:
            self._fail_batch(batch, error)
            return
        write_batches.report_commit(batch)

    async def _begin_transaction(self) -> None:
        begin = partial(self._writer.execute, "BEGIN IMMEDIATE")
        try:
            begin()
        except sqlite3.OperationalError:  # A command such as `sayso user add` is writing.
            await asyncio.get_running_loop().run_in_executor(self._commit_executor, _retry_while_busy, begin)

    def _execute_write(self, write: QueuedWrite, batch: list[ExecutedWrite], with_savepoint: bool) -> None:
        cursor, previous_change_count = self._writer.cursor(), self._writer.total_changes
        tx = Transaction(self, cursor, get_time_ms())
        batch.append(ExecutedWrite(write, tx, None))
        if with_savepoint:
            cursor.execute("SAVEPOINT queued_write")
        try:
            batch[-1] = ExecutedWrite(write, tx, write.function(tx))
        except Exception as error:
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise  # After a full disk or an I/O error, SQLite may have rolled back the whole batch.
            tx.run_rollback_hooks()
            batch[-1] = ExecutedWrite(write, None, Failure(error))
            if with_savepoint:
                cursor.execute("ROLLBACK TO queued_write")
            elif self._writer.total_changes != previous_change_count:
                self._requeue_batch(batch)
                raise _SavepointRequiredError from None
        if with_savepoint:
            cursor.execute("RELEASE queued_write")

    def _requeue_batch(self, batch: list[ExecutedWrite]) -> None:
        self._writer.rollback()
        write_batches.run_rollback_hooks(batch)
        self._write_queue.extendleft(write for write, _, _ in reversed(batch))

    def _fail_batch(self, batch: list[ExecutedWrite], error: sqlite3.Error) -> None:
        log.error("A database write failed.", cause=str(error))
        self.has_failed_write = True
        if not batch:
            while self._write_queue:
                resolve_future(self._write_queue.popleft().future, Failure(build_unavailable_error()))
        write_batches.run_rollback_hooks(batch)
        for write, _, _ in batch:
            resolve_future(write.future, Failure(build_unavailable_error()))
        self._writer.rollback()

    async def read[Value](self, function: TransactionFunction[Value]) -> Value:
        with self._load_shedder:
            return await asyncio.get_running_loop().run_in_executor(
                self._read_executor, self._run_queries, function, True
            )

    async def read_without_snapshot[Value](self, function: TransactionFunction[Value]) -> Value:
        # An indexed lookup is faster than dispatching it to a thread.
        return self._run_queries(function, False)

    def _run_queries[Value](self, function: TransactionFunction[Value], use_snapshot: bool) -> Value:
        try:
            if not hasattr(self._thread_local, "reader"):
                self._thread_local.reader = self._track_connection(self._connect())
                self._thread_local.reader.execute("PRAGMA query_only = ON")
                self._thread_local.reader.execute(f"PRAGMA cache_size = -{_READER_CACHE_KIB}")
            cursor = self._thread_local.reader.cursor()
            if use_snapshot:
                cursor.execute("BEGIN")
            try:
                return function(Transaction(self, cursor, get_time_ms()))
            finally:
                self._thread_local.reader.rollback()
        except sqlite3.OperationalError as error:
            log.error("A database read failed.", cause=str(error))
            raise build_unavailable_error() from None

    async def acquire_server_lock(self) -> bool:
        # The operating system releases this lock when the process exits, even after a crash.
        path = self._path.with_name(LOCK_FILE)
        create_private_file(path)
        lock = self._track_connection(sqlite3.connect(path, timeout=1, isolation_level=None))
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise SetupError(
                f"Another Sayso server is using {self._path.parent}. SQLite supports one server; "
                "to run several, set SAYSO_DATABASE_URL to a PostgreSQL database."
            ) from None
        return True

    async def exclude_servers(self) -> None:
        try:
            await self.acquire_server_lock()
        except SetupError:
            raise SetupError(f"A Sayso server is using {self._path.parent}. Stop it first.") from None

    async def purge_deleted_data(self) -> None:
        def truncate_wal() -> None:
            with closing(self._connect(busy_timeout_seconds=1)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        await asyncio.to_thread(truncate_wal)

    def is_disk_full(self) -> bool:
        return shutil.disk_usage(self._path).free < _MIN_FREE_BYTES

    async def run_diagnostics(self) -> list[str]:
        problems = [
            f"The database is damaged: {text}"
            for (text,) in self._writer.execute("PRAGMA quick_check(3)")
            if text != "ok"
        ]
        if (free_bytes := shutil.disk_usage(self._path).free) < 1e9:
            problems.append(f"Only {free_bytes / 1e6:.0f} MB are free on the database's disk.")
        return problems

    def get_schema_revision(self) -> str | None:
        with closing(self._connect()) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall():
                return None
            (revision,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
            return str(revision)

    def create_migration_engine(self) -> Engine:
        engine = create_engine("sqlite://", creator=self._connect, poolclass=NullPool)
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        return engine

    async def aclose(self) -> None:
        if self._drain_task:
            await self._drain_task
        self._commit_executor.shutdown()
        self._read_executor.shutdown()
        for connection in self._connections:
            connection.close()


class _SavepointRequiredError(Exception):
    """A transaction function raised after it had written, in a batch without savepoints."""


def _retry_while_busy(operation: partial[Any]) -> None:
    """Retry `operation` while another process holds the lock, where SQLite's busy handler is off or does not apply."""
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    while True:
        try:
            operation()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.002)
