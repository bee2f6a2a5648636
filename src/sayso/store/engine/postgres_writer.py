"""Runs queued transaction functions on PostgreSQL, several in one transaction.

The functions of a batch run one after the other, so each sees what it would see after the commits of those before it.
A batch takes row locks in no fixed order, so it waits only briefly for one. After any rollback, each of its functions
is rerun in a transaction of its own.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import Context
from typing import Any

import psycopg
from psycopg import errors

from sayso.protocol.errors import UnavailableError
from sayso.protocol.times import SECOND
from sayso.store.engine import write_batches
from sayso.store.engine.database import Database, Transaction, TransactionFunction
from sayso.store.engine.pipeline import Pipeline
from sayso.store.engine.postgres_pool import POOL_SIZE, PipelinePool
from sayso.store.engine.write_batches import ExecutedWrite, Failure, QueuedWrite, resolve_future

# Each round of conflicts has one winner, so this must exceed the number of transactions that race for one row.
_MAX_ATTEMPTS = 32
_CONFLICT_ERRORS = (errors.UniqueViolation, errors.DeadlockDetected, errors.SerializationFailure)
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# A slow function delays the commit of those before it, whose unlocked reads, such as of a project's pause, get stale.
_MAX_BATCH_AGE_MS = 250
_SET_BATCH_TIMEOUTS = "SELECT set_config('lock_timeout', '50', true), set_config('statement_timeout', $1, true)"
# Few writers make large batches, and two keep a core busy while one of them waits for a nearby database.
_MIN_WRITER_COUNT = 2
_ROUND_TRIP_SECONDS_PER_EXTRA_WRITER = 0.001
# After this long, a transaction no longer counts against the writers, so that a lock wait delays no other function.
_SLOW_TRANSACTION_SECONDS = 0.1

type _Executor = Callable[[Pipeline, list[QueuedWrite]], list[ExecutedWrite] | None]


class PostgresWriter:
    def __init__(self, database: Database, pool: PipelinePool, publish: Callable[[Iterable[str]], None]) -> None:
        self._database = database
        self._pool = pool
        self._publish = publish
        self._queue: deque[QueuedWrite] = deque()  # The event loop appends, and the pool's threads pop.
        self._writer_count = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def write[Value](self, function: TransactionFunction[Value]) -> asyncio.Future[Value]:
        future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self._queue.append(QueuedWrite(function, future))
        extra_writer_count = self._pool.min_round_trip_seconds / _ROUND_TRIP_SECONDS_PER_EXTRA_WRITER
        if self._writer_count + 1 <= min(_MIN_WRITER_COUNT + extra_writer_count, POOL_SIZE):
            self._writer_count += 1
            self._start_task(self._drain_queue())
        return future

    async def flush(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # The task serves many requests, so it must not inherit this request's logging context.
        task = asyncio.create_task(coroutine, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _drain_queue(self) -> None:
        try:
            while write := self._pop_write():
                commit = self._commit(self._execute_batch if self._queue else self._execute_alone, write)
                await asyncio.wait([self._start_task(commit)], timeout=_SLOW_TRANSACTION_SECONDS)
        finally:
            self._writer_count -= 1

    def _pop_write(self) -> QueuedWrite | None:
        with suppress(IndexError):
            return self._queue.popleft()
        return None

    async def _commit(self, execute: _Executor, first_write: QueuedWrite) -> None:
        writes = [first_write]
        try:
            batch = await self._pool.run(execute, writes)
        except Exception as error:  # The commit may have succeeded, so no function may be rerun.
            for write in writes:
                resolve_future(write.future, Failure(error))
            return
        if batch is None:
            for write in writes:
                self._start_task(self._commit(self._execute_alone, write))
        else:
            write_batches.report_commit(batch)
            self._publish(topic for _, tx, _ in batch if tx for topic in tx.changed_topics)

    def _execute_batch(self, pipeline: Pipeline, writes: list[QueuedWrite]) -> list[ExecutedWrite] | None:
        """Extend `writes` from the queue while running them. Return None if the database confirmed a rollback."""
        batch: list[ExecutedWrite] = []
        started_at = time.monotonic()
        try:
            pipeline.execute(_BEGIN).execute(_SET_BATCH_TIMEOUTS, [str(_MAX_BATCH_AGE_MS)])
            for write in writes:
                batch.append(self._execute_in_batch(pipeline, write))
                age_seconds = time.monotonic() - started_at
                if len(batch) > 1 and age_seconds * SECOND > _MAX_BATCH_AGE_MS:
                    raise TimeoutError
                if age_seconds < write_batches.MAX_BATCH_SECONDS and (next_write := self._pop_write()):
                    writes.append(next_write)
            pipeline.commit()
        except Exception:
            write_batches.run_rollback_hooks(batch)
            pipeline.rollback()
            return None
        return batch

    def _execute_in_batch(self, pipeline: Pipeline, write: QueuedWrite) -> ExecutedWrite:
        tx = Transaction(self._database, pipeline, self._pool.get_database_time(pipeline))
        previous_write_count = pipeline.write_count
        try:
            return ExecutedWrite(write, tx, write.function(tx))
        except Exception as error:
            tx.run_rollback_hooks()
            if isinstance(error, psycopg.Error) or pipeline.write_count != previous_write_count:
                raise
            return ExecutedWrite(write, None, Failure(error))

    def _execute_alone(self, pipeline: Pipeline, writes: list[QueuedWrite]) -> list[ExecutedWrite]:
        [write] = writes
        attempt_count = 0
        while True:
            tx = Transaction(self._database, pipeline, self._pool.get_database_time(pipeline))
            try:
                with pipeline.run_transaction(_BEGIN):
                    return [ExecutedWrite(write, tx, write.function(tx))]
            except Exception as error:
                tx.run_rollback_hooks()
                attempt_count += 1
                # On a retry, the function sees the row that the conflicting transaction wrote.
                if not isinstance(error, _CONFLICT_ERRORS):
                    raise
                if attempt_count == _MAX_ATTEMPTS:
                    raise UnavailableError("The request kept conflicting with others. Try again.", 1) from error
