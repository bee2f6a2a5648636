"""PostgreSQL: reads, locks and diagnostics. `postgres_writer.py` runs the writes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Engine, NullPool, create_engine, event
from sqlalchemy.dialects.postgresql.psycopg import dialect as Psycopg

from sayso.protocol.errors import SetupError
from sayso.store.engine.database import Database, Transaction, TransactionFunction
from sayso.store.engine.pipeline import Pipeline
from sayso.store.engine.postgres_notifications import NotificationRelay
from sayso.store.engine.postgres_pool import PipelinePool
from sayso.store.engine.postgres_setup import USABLE_ENCODINGS, read_schema_revision
from sayso.store.engine.postgres_writer import PostgresWriter
from sayso.store.engine.statement import Row

_MIGRATION_LOCK = int.from_bytes(b"sayso")
_SERVING_LOCK = _MIGRATION_LOCK + 1  # Every running server holds it in shared mode.

_DIAGNOSTICS_QUERY = f"""SELECT
    CASE WHEN current_setting('fsync') = 'off' THEN 'PostgreSQL has fsync off, so a power cut can lose decisions.' END,
    CASE WHEN abs(extract(epoch FROM now()) - $1) > 5 THEN 'This clock and the database''s differ by over 5 s.' END,
    CASE WHEN current_setting('server_encoding') NOT IN {USABLE_ENCODINGS} THEN
        'The database''s encoding is ' || current_setting('server_encoding') || ', so requests with other characters '
        'fail. Run `sayso backup`, then `sayso restore` into a UTF8 database.' END,
    CASE WHEN to_regclass('search_index') IS NULL THEN
        'The search index is missing, so searches scan. As a superuser, run: ' || coalesce(
            (SELECT 'CREATE INDEX CONCURRENTLY search_index ON ' || requests || ' USING gin (search_text '
                || extnamespace::regnamespace || '.gin_trgm_ops)' FROM pg_extension WHERE extname = 'pg_trgm'),
            'CREATE EXTENSION pg_trgm; CREATE INDEX search_index ON ' || requests
                || ' USING gin (search_text gin_trgm_ops)'
        ) END
    FROM (SELECT relnamespace::regnamespace || '.requests' FROM pg_class WHERE oid = 'requests'::regclass) t(requests)
"""


class Postgres(Database):
    dialect = Psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            url_options = conninfo_to_dict(url)
        except psycopg.Error:  # Its message quotes the URL, with the password.
            raise SetupError("SAYSO_DATABASE_URL is not a valid PostgreSQL URL.") from None
        defaults = {"connect_timeout": 5, "keepalives_idle": 15, "tcp_user_timeout": 15000, "application_name": "sayso"}
        self._options: dict[str, Any] = defaults | url_options | {"client_encoding": "utf8"}
        self._pool = PipelinePool(self._options, self._record_failure)
        self._relay = NotificationRelay(self.changes, self._fetch_rows)
        self._writer = PostgresWriter(self, self._pool, self._relay.publish)
        self._listener_task: asyncio.Task[None] | None = None

    def _record_failure(self) -> None:
        self.has_failed_write = True

    async def write[Value](self, function: TransactionFunction[Value]) -> Value:
        with self._load_shedder:
            return await self._writer.write(function)

    async def read[Value](self, function: TransactionFunction[Value]) -> Value:
        def read_snapshot(pipeline: Pipeline) -> Value:
            with pipeline.run_transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"):
                # The best plan for an inbox query depends on its project and search words.
                pipeline.execute("SET LOCAL plan_cache_mode = force_custom_plan")
                return self._run_queries(pipeline, function)

        return await self._run_in_thread(read_snapshot)

    async def read_without_snapshot[Value](self, function: TransactionFunction[Value]) -> Value:
        return await self._run_in_thread(self._run_queries, function)

    def _run_queries[Value](self, pipeline: Pipeline, function: TransactionFunction[Value]) -> Value:
        return function(Transaction(self, pipeline, self._pool.get_database_time(pipeline)))

    async def _fetch_rows(self, sql: str, values: list[Any]) -> list[Row]:
        rows: list[Row] = await self._run_in_thread(lambda pipeline: pipeline.execute(sql, values).fetchall())
        return rows

    async def _run_in_thread[Value](self, operation: Callable[..., Value], *arguments: Any) -> Value:
        with self._load_shedder:
            return await self._pool.run(operation, *arguments)

    async def acquire_server_lock(self) -> bool:
        self.changes.is_subscribed = False
        self._listener_task = asyncio.create_task(self._hold_lock_and_listen())
        return False

    async def _hold_lock_and_listen(self) -> None:
        while True:
            with suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(autocommit=True, **self._options) as connection:
                    await connection.execute(f"SELECT pg_advisory_lock_shared({_SERVING_LOCK})")
                    await self._relay.listen(connection)
            await asyncio.sleep(1)

    async def exclude_servers(self) -> None:
        [(is_acquired,)] = await self._fetch_rows(f"SELECT pg_try_advisory_lock({_SERVING_LOCK})", [])
        if not is_acquired:
            raise SetupError("A Sayso server is using the database of SAYSO_DATABASE_URL. Stop every node first.")

    async def purge_deleted_data(self) -> None:
        """Do nothing: autovacuum reclaims deleted rows."""

    async def run_diagnostics(self) -> list[str]:
        [messages] = await self._fetch_rows(_DIAGNOSTICS_QUERY, [time.time()])
        return [message for message in messages if message]

    def get_schema_revision(self) -> str | None:
        return read_schema_revision(self._options)

    def create_migration_engine(self) -> Engine:
        engine = create_engine("postgresql+psycopg://", connect_args=self._options, poolclass=NullPool)
        lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(lock))
        return engine

    async def aclose(self) -> None:
        self.changes.close()
        if self._listener_task:
            self._listener_task.cancel()
            await asyncio.gather(self._listener_task, return_exceptions=True)
        await self._writer.flush()
        await self._relay.flush()
        self._pool.close()
