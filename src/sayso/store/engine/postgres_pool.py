"""A thread pool with one PostgreSQL connection per thread, and the database's clock."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg
import structlog
from psycopg import errors

from sayso.protocol.times import SECOND, get_time_ms
from sayso.store.engine.database import build_unavailable_error
from sayso.store.engine.pipeline import Pipeline

log = structlog.get_logger()

POOL_SIZE = 10

_CLOCK_QUERY = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint"
# Commits must be durable whatever the server's default, and a frozen node must not keep its row locks.
# JIT compilation is repeated at each execution, and takes far longer than the worker's recursive query itself.
_SESSION_SETUP = """
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '10s';
    SET jit = off
"""
_UNAVAILABLE_ERRORS = (psycopg.OperationalError, errors.ReadOnlySqlTransaction, errors.IdleInTransactionSessionTimeout)


class PipelinePool:
    def __init__(self, options: dict[str, Any], on_failure: Callable[[], None]) -> None:
        self.min_round_trip_seconds = math.inf  # Of the clock queries since the last failure.
        self._options = options
        self._on_failure = on_failure
        self._executor = ThreadPoolExecutor(POOL_SIZE, "postgres")
        self._pipelines: dict[int, tuple[Pipeline, float]] = {}  # By thread id: the pipeline and its connection time.
        self._clock_offset = self._clock_read_at = 0
        self._failed_at = self._unavailable_until = 0.0

    def run[Value](self, operation: Callable[..., Value], *arguments: Any) -> asyncio.Future[Value]:
        """Call `operation` with a pipeline and `arguments`. Raise UnavailableError if the database cannot serve it."""
        return asyncio.get_running_loop().run_in_executor(self._executor, self._run_with_pipeline, operation, arguments)

    def _run_with_pipeline[Value](self, operation: Callable[..., Value], arguments: tuple[Any, ...]) -> Value:
        # Fail fast. Otherwise each queued transaction would wait for its own connection timeout.
        if time.monotonic() < self._unavailable_until:
            raise build_unavailable_error()
        try:
            return operation(self._get_pipeline(), *arguments)
        except _UNAVAILABLE_ERRORS as error:
            log.error("The database is not available.", cause=str(error).partition("\n")[0])
            self._failed_at, self.min_round_trip_seconds = time.monotonic(), math.inf
            self._on_failure()
            raise build_unavailable_error() from None

    def _get_pipeline(self) -> Pipeline:
        """Return this thread's pipeline. After a failure all threads reconnect: a restart closes every connection."""
        pipeline, connected_at = self._pipelines.get(thread_id := threading.get_ident(), (None, 0))
        if pipeline and connected_at > self._failed_at and not pipeline.is_full:
            return pipeline
        if pipeline:
            pipeline.close()
        try:
            connection = psycopg.connect(autocommit=True, **self._options)
        except psycopg.OperationalError:
            self._unavailable_until = time.monotonic() + 0.5
            raise
        connection.execute(_SESSION_SETUP)
        pipeline = Pipeline(connection)
        self._pipelines[thread_id] = pipeline, time.monotonic()
        return pipeline

    def get_database_time(self, pipeline: Pipeline) -> int:
        """Return the database's time, so that all nodes agree on leases and deadlines. It is sampled once a second."""
        if abs((local_time := get_time_ms()) - self._clock_read_at) > SECOND:
            sent_at = time.monotonic()
            [(database_time,)] = pipeline.execute(_CLOCK_QUERY).fetchall()
            offset = database_time - get_time_ms()
            self.min_round_trip_seconds = min(self.min_round_trip_seconds, time.monotonic() - sent_at)
            # A decrease of under 100 ms is response latency, and must not move the clock backwards.
            if not 0 < self._clock_offset - offset < 100:
                self._clock_offset = offset
            self._clock_read_at = local_time
        return get_time_ms() + self._clock_offset

    def close(self) -> None:
        self._executor.shutdown()
        for pipeline, _ in self._pipelines.values():
            pipeline.close()
