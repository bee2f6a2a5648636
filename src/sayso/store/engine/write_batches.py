"""What both engines need to run queued transaction functions in batches that share one commit."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from sayso.store.engine.database import Transaction, TransactionFunction

# A batch takes no more functions after this long. It holds its locks, and on SQLite the event loop, until it commits.
MAX_BATCH_SECONDS = 0.02


class QueuedWrite(NamedTuple):
    function: TransactionFunction[Any]
    future: asyncio.Future[Any]


class Failure:
    def __init__(self, error: Exception) -> None:
        self.error = error


class ExecutedWrite(NamedTuple):
    """Even a `Failure` is reported only after the commit, since it may depend on an earlier write in the batch."""

    write: QueuedWrite
    tx: Transaction | None  # None once its rollback hooks have run.
    outcome: Any  # The function's return value, or a `Failure`.


def report_commit(batch: Iterable[ExecutedWrite]) -> None:
    for write, tx, outcome in batch:
        if tx:
            tx.run_commit_hooks()
        resolve_future(write.future, outcome)


def run_rollback_hooks(batch: Iterable[ExecutedWrite]) -> None:
    for _, tx, _ in batch:
        if tx:
            tx.run_rollback_hooks()


def resolve_future(future: asyncio.Future[Any], outcome: object) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Failure):
        future.set_exception(outcome.error)
    else:
        future.set_result(outcome)
