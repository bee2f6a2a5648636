"""Appends events to their project's Merkle log and signs it, off the request path, and builds proofs from it."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import groupby

import msgspec

from sayso.evidence import merkle
from sayso.evidence.checkpoints import Checkpoint, Signer, VerifierKey, get_log_name
from sayso.evidence.log_record import LOG_SPEC, Consistency, Erasure, Inclusion, LogRecord, build_erasure_message
from sayso.protocol.errors import ConflictError, InvalidFieldError, NotFoundError
from sayso.protocol.ids import is_id
from sayso.services.core.failure_log import isolate_failure
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import configuration_events, logs, projects
from sayso.store.queries.configuration_events import LoggedConfigurationEvent
from sayso.store.queries.exports import StoredEvent

# Changing this label changes every project's signing key, which invalidates its existing checkpoints.
_SIGNING_KEY_LABEL = "log key {project_id}"


def create_signer(db: Database, project_id: str) -> Signer:
    """The key is derived, never stored, so a copy of the database is not enough to sign."""
    return Signer(get_log_name(project_id), db.cipher.derive_key(_SIGNING_KEY_LABEL.format(project_id=project_id)))


async def get_verifier_key(db: Database, project_id: str) -> VerifierKey:
    if not is_id(project_id) or await db.read_without_snapshot(lambda tx: projects.get_project(tx, project_id)) is None:
        raise NotFoundError("project")
    return create_signer(db, project_id).key


async def update_all_logs(db: Database) -> None:
    for project_id in await db.read(logs.list_projects_with_unlogged_events):
        with isolate_failure("Signing the log failed.", project_id):
            await update_log(db, project_id)


async def update_log(db: Database, project_id: str) -> None:
    """Append every event that was committed before this call, and sign a new checkpoint."""
    while await db.write(lambda tx: _append_batch(tx, project_id)):
        pass


def _append_batch(tx: Transaction, project_id: str) -> bool:
    """Return whether more events may be waiting."""
    log_state, tree = logs.get_log(tx, project_id, lock=True), logs.Tree(tx, project_id)
    signer = create_signer(tx.database, project_id)
    hashes, is_full = logs.assign_log_indexes(tx, project_id, log_state.size)
    if hashes or log_state.checkpoint is None:
        _require_unaltered_log(log_state, tree, signer.key)
        size = log_state.size + len(hashes)
        tree.append(log_state.size, [merkle.hash_leaf(content_hash) for content_hash in hashes])
        logs.update_log(tx, project_id, size, signer.sign(size, tree.hash_subtree(0, size)))
    return is_full


def _require_unaltered_log(log_state: logs.Log, tree: logs.Tree, key: VerifierKey) -> None:
    """Raise ConflictError unless the stored tree matches the last signed checkpoint.

    Without this check, the next checkpoint would sign hashes that were altered in the database.
    """
    try:
        checkpoint = key.verify_checkpoint(log_state.checkpoint or "")
    except ValueError:
        checkpoint = Checkpoint(key.log, 0, merkle.Frontier().compute_root())
    if checkpoint != Checkpoint(key.log, log_state.size, tree.hash_subtree(0, log_state.size)):
        raise _build_altered_error()


def get_verified_root(tx: Transaction, project_id: str, log_state: logs.Log, size: int) -> bytes:
    """Return the root at `size`. Raise ConflictError unless it is consistent with the last signed checkpoint."""
    tree = logs.Tree(tx, project_id)
    _require_unaltered_log(log_state, tree, create_signer(tx.database, project_id).key)
    root, head_root = tree.hash_subtree(0, size), tree.hash_subtree(0, log_state.size)
    proof = merkle.build_consistency_proof(tree.hash_subtree, size, log_state.size)
    if not merkle.verify_consistency(proof, size, root, log_state.size, head_root):
        raise _build_altered_error()
    return root


def _build_altered_error() -> ConflictError:
    return ConflictError(
        "The stored log does not match its last checkpoint, so it is not signed again.", code="log_altered"
    )


def get_log_head(
    tx: Transaction,
    project_id: str,
    since: int | None = None,
    events_to_prove: Sequence[StoredEvent | LoggedConfigurationEvent] = (),
) -> tuple[int, LogRecord]:
    """Return the log's size and a record with its checkpoint.

    The record includes a consistency proof from size `since`, and an inclusion proof for each logged event in
    `events_to_prove`.
    """
    log_state, tree = logs.get_log(tx, project_id), logs.Tree(tx, project_id)
    if since is not None and not 0 <= since <= log_state.size:
        raise InvalidFieldError("since", f"must be at most {log_state.size}, the size of the log")
    consistency = (
        None
        if since is None
        else Consistency(since, merkle.build_consistency_proof(tree.hash_subtree, since, log_state.size))
    )
    proofs = [
        Inclusion(
            event.log_index,
            event.entry,
            merkle.build_inclusion_proof(tree.hash_subtree, event.log_index, log_state.size),
        )
        for event in events_to_prove
        if event.log_index is not None
    ]
    key = create_signer(tx.database, project_id).key
    return log_state.size, LogRecord(
        LOG_SPEC, key.log, log_state.checkpoint, str(key), proofs=proofs, consistency=consistency
    )


def sign_erasure(db: Database, project_id: str, erased_events: list[StoredEvent]) -> Erasure:
    signer, erased_entries = create_signer(db, project_id), [event.entry for event in erased_events]
    return Erasure(erased_entries, signer.sign_message(build_erasure_message(signer.key.log, erased_entries)))


async def iter_log_entries(db: Database, project_id: str, start: int, end: int) -> AsyncIterator[LogRecord]:
    """Yield records of consecutive entries in [`start`, `end`). A deleted row leaves a gap for the verifier."""
    for batch_start in range(start, end, logs.BATCH_SIZE):
        entries = await db.read(
            partial(
                logs.get_entries, project_id=project_id, start=batch_start, end=min(batch_start + logs.BATCH_SIZE, end)
            )
        )
        for _, run in groupby(enumerate(entries), key=lambda pair: pair[1] - pair[0]):
            indexes = [index for _, index in run]
            yield LogRecord(
                LOG_SPEC, get_log_name(project_id), first=indexes[0], entries=[entries[index] for index in indexes]
            )


async def iter_configuration_records(db: Database, project_id: str, start: int, end: int) -> AsyncIterator[LogRecord]:
    """Yield records that hold the configuration events with a log index in [`start`, `end`)."""
    while events := await db.read(
        partial(configuration_events.list_next_events, project_id=project_id, start=start, end=end)
    ):
        bodies = [msgspec.Raw(event.body) for event in events]
        yield LogRecord(LOG_SPEC, get_log_name(project_id), configuration_events=bodies)
        start = events[-1].log_index + 1
