"""Selects the stored RFC 3161 tokens for an export, and proves that their checkpoints are prefixes of its head."""

from collections.abc import AsyncIterator, Iterable
from functools import partial

from sayso.evidence import merkle
from sayso.evidence.log_record import LOG_SPEC, LogRecord, Timestamp
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import logs, timestamps
from sayso.store.queries.timestamps import StoredToken

_BATCH_SIZE = 50


def list_first_timestamps(tx: Transaction, project_id: str, log_indexes: Iterable[int], size: int) -> list[Timestamp]:
    """Return the earliest token that covers each of `log_indexes`, with its proof to the head of `size` entries."""
    tokens: list[StoredToken] = []
    for log_index in sorted(log_indexes):
        if not tokens or tokens[-1].size <= log_index:
            tokens += timestamps.list_tokens(tx, project_id, log_index, size, 1)
    return _build_timestamps(tx, project_id, tokens, size)


async def iter_timestamp_records(db: Database, project_id: str, size: int, head: LogRecord) -> AsyncIterator[LogRecord]:
    """Yield every token of the log whose checkpoint at `size` is in `head`."""

    def read_batch(tx: Transaction, above_size: int) -> tuple[int, list[Timestamp]]:
        tokens = timestamps.list_tokens(tx, project_id, above_size, size, _BATCH_SIZE)
        return tokens[-1].size if tokens else size, _build_timestamps(tx, project_id, tokens, size)

    last_size = 0
    while last_size < size:
        last_size, batch = await db.read(partial(read_batch, above_size=last_size))
        if batch:
            yield LogRecord(LOG_SPEC, head.log, head.checkpoint, timestamps=batch)


def _build_timestamps(tx: Transaction, project_id: str, tokens: list[StoredToken], size: int) -> list[Timestamp]:
    tree = logs.Tree(tx, project_id)
    return [
        Timestamp(token.note, token.token, merkle.build_consistency_proof(tree.hash_subtree, token.size, size))
        for token in tokens
    ]
