"""Signs and stores timed checkpoints. No entry that one covers occurred after its time."""

from functools import partial

from sayso.protocol.errors import ConflictError
from sayso.protocol.times import MINUTE
from sayso.services.core.failure_log import isolate_failure
from sayso.services.evidence import signed_log
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import logs, timed_checkpoints
from sayso.store.queries.timed_checkpoints import StoredCheckpoint, TimeSpan

CHECKPOINT_INTERVAL_MS = MINUTE
# Entries older than this were logged without timed checkpoints. A single one for all of them would make every export
# of an earlier period read the whole backlog, so each RETROACTIVE_STEP entries get their own.
_MIN_BACKLOG_AGE_MS = 5 * MINUTE
RETROACTIVE_STEP = 1000


async def update_all_checkpoints(db: Database) -> None:
    for project_id in await db.read(timed_checkpoints.list_projects_with_uncovered_entries):
        with isolate_failure("Signing a timed checkpoint failed.", project_id):
            await update_checkpoints(db, project_id)


async def update_checkpoints(db: Database, project_id: str) -> None:
    """Cover the log's entries, unless the last checkpoint was signed less than CHECKPOINT_INTERVAL_MS ago."""
    if await db.read(lambda tx: _is_due(timed_checkpoints.get_last_checkpoint(tx, project_id), tx.now)):
        # A checkpoint with the current time in the middle of a backlog would be no bound for the rest of it.
        await signed_log.update_log(db, project_id)
    while await _add_next_checkpoint(db, project_id):
        pass


def _is_due(last: StoredCheckpoint | None, now: int) -> bool:
    # The absolute value keeps a clock that was set back from suspending checkpoints.
    return last is None or abs(now - last.signed_at) >= CHECKPOINT_INTERVAL_MS


async def _add_next_checkpoint(db: Database, project_id: str) -> bool:
    """Return whether another checkpoint may be due."""
    last, size, now = await db.read(
        lambda tx: (timed_checkpoints.get_last_checkpoint(tx, project_id), logs.get_log(tx, project_id).size, tx.now)
    )
    start = last.size if last else 0
    if size - start > RETROACTIVE_STEP:
        end = start + RETROACTIVE_STEP
        span = await get_time_span(db, project_id, start, end)
        if span.latest < now - _MIN_BACKLOG_AGE_MS:
            await db.write(lambda tx: _save_checkpoint(tx, project_id, last, end, span, is_retroactive=True))
            return True
    if _is_due(last, now) and size > start:
        span = await get_time_span(db, project_id, start, size)
        await db.write(lambda tx: _save_checkpoint(tx, project_id, last, size, span, is_retroactive=False))
    return False


async def get_time_span(db: Database, project_id: str, start: int, end: int) -> TimeSpan:
    """Return the span of the entries in [`start`, `end`), read in short transactions."""
    total = TimeSpan()
    for batch_start in range(start, end, logs.BATCH_SIZE):
        batch_end = min(batch_start + logs.BATCH_SIZE, end)
        span = await db.read(
            partial(timed_checkpoints.get_time_span, project_id=project_id, start=batch_start, end=batch_end)
        )
        total = TimeSpan(min(total.earliest, span.earliest), max(total.latest, span.latest))
    return total


def _save_checkpoint(
    tx: Transaction, project_id: str, last: StoredCheckpoint | None, size: int, span: TimeSpan, *, is_retroactive: bool
) -> None:
    """Do nothing if another node has stored a checkpoint after `last`."""
    log_state = logs.get_log(tx, project_id, lock=True)
    current = timed_checkpoints.get_last_checkpoint(tx, project_id)
    if (current and current.size) != (last and last.size):
        return
    signer = signed_log.create_signer(tx.database, project_id)
    root = signed_log.get_verified_root(tx, project_id, log_state, size)
    try:  # The time comes from the note, because the column is not signed.
        last_time = (signer.key.verify_checkpoint(last.note).time or 0) if last else 0
    except ValueError as error:
        raise ConflictError(f"The last timed checkpoint {error}.", code="log_altered") from None
    time = max(last_time, span.latest, 0 if is_retroactive else tx.now)
    note = signer.sign(size, root, time, is_retroactive=is_retroactive)
    timed_checkpoints.insert_checkpoint(tx, project_id, size, time, note, span.earliest)
