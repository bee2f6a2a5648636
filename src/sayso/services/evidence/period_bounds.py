"""Finds the range of the log that holds a period, and signs the header of its export."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from sayso.evidence import merkle
from sayso.evidence.checkpoints import Signer
from sayso.evidence.configuration_events import read_configuration_event
from sayso.evidence.period_records import PERIOD_SPEC, PeriodHeader, RangeProof, TimedCheckpoint
from sayso.protocol.errors import ConflictError
from sayso.protocol.exact_json import PARSE_ERRORS, loads
from sayso.protocol.periods import ResolvedPeriod
from sayso.protocol.times import to_iso
from sayso.services.evidence import signed_log, timestamp_proofs
from sayso.services.evidence.timed_checkpoints import get_time_span, update_checkpoints
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import log_ranges, logs, timed_checkpoints
from sayso.store.queries.timed_checkpoints import MAX_TIME, StoredCheckpoint

_SINK_TYPE_FIELD = "evidenceSinkType"


@dataclass(frozen=True)
class PeriodBounds:
    header: PeriodHeader
    head_size: int
    start: int
    end: int
    # The entries between the first and the last checkpoint whose time is in the period. The others are the margins.
    inner_indexes: range
    last_sink_change_index: int  # -1 if the project has always had its current type of sink.

    def contains_time(self, time: int) -> bool:
        return self.start <= time < self.end

    def contains_index(self, index: int) -> bool:
        return self.header.first_index <= index < self.header.end_index


async def find_bounds(
    db: Database, project_id: str, sink_name: str, period: ResolvedPeriod, since: int | None
) -> PeriodBounds:
    """Raise ConflictError if a stored checkpoint does not match its signature."""
    # Read before the log is updated, so that the head covers every event that was committed by then.
    exported_at = await db.read(lambda tx: tx.now)
    await signed_log.update_log(db, project_id)
    await update_checkpoints(db, project_id)
    signer = signed_log.create_signer(db, project_id)
    start, end = period.start or 0, MAX_TIME if period.end is None else period.end

    def read_checkpoints(tx: Transaction) -> list[StoredCheckpoint | None]:
        return [
            timed_checkpoints.find_last_before(tx, project_id, start),
            timed_checkpoints.find_first_from(tx, project_id, start),
            timed_checkpoints.find_last_before(tx, project_id, end),
            _find_upper_bound(tx, project_id, end),
            timed_checkpoints.get_last_checkpoint(tx, project_id),
        ]

    checkpoints, (size, head) = await db.read(
        lambda tx: (read_checkpoints(tx), signed_log.get_log_head(tx, project_id, since))
    )
    for checkpoint in filter(None, checkpoints):
        _require_signed_columns(signer, checkpoint)
    lower, first_inner, last_inner, upper, last = checkpoints
    if upper and last and (await get_time_span(db, project_id, last.size, size)).earliest < end:
        upper = None  # An event of the period was logged after the last timed checkpoint.
    first_index, end_index = lower.size if lower else 0, upper.size if upper else size
    prefix, consistency = await db.read(
        lambda tx: merkle.build_range_proof(logs.Tree(tx, project_id).hash_subtree, first_index, end_index, size)
    )
    last_indexes = [end_index - 1] if upper and upper.timestamp_token is None else []
    next_timestamps = await db.read(
        lambda tx: timestamp_proofs.list_first_timestamps(tx, project_id, last_indexes, size)
    )
    header = PeriodHeader(
        PERIOD_SPEC,
        log=head.log,
        start=None if period.start is None else to_iso(period.start),
        end=None if period.end is None else to_iso(period.end),
        exported_at=to_iso(exported_at),
        sink=sink_name,
        first_index=first_index,
        end_index=end_index,
        checkpoint=signer.sign_export_head(head.checkpoint or "", "period"),
        verifier_key=str(signer.key),
        lower_bound=lower and serialize_checkpoint(lower),
        upper_bound=upper and serialize_checkpoint(upper),
        range_proof=RangeProof(prefix, consistency),
        consistency=head.consistency,
        next_timestamp=next(iter(next_timestamps), None),
    )
    inner_start = 0 if period.start is None else first_inner.size if first_inner else size
    inner_indexes = range(inner_start, last_inner.size if last_inner else 0)
    header = replace(header, signature=signer.sign_message(header.build_message()))
    sink_change_index = await db.read(lambda tx: _find_last_sink_change(tx, project_id, signer, header.checkpoint))
    return PeriodBounds(header, size, start, end, inner_indexes, sink_change_index)


def _find_last_sink_change(tx: Transaction, project_id: str, signer: Signer, head_note: str) -> int:
    """Return the log index of the last change of the sink's type, or of the baseline, before which it is unknown.

    A row that is not in the signed tree is ignored, because it would excuse the loss of every earlier event.
    """
    tree, indexes = logs.Tree(tx, project_id), [-1]
    for subject in (project_id, f"setting:{_SINK_TYPE_FIELD}"):
        for stored in log_ranges.list_subject_events(tx, project_id, subject, logs.get_log(tx, project_id).size):
            with suppress(ValueError, *PARSE_ERRORS):
                head = signer.key.verify_checkpoint(head_note)
                event = read_configuration_event(loads(stored.body), stored.body)
                is_change = event.event_type == "baseline_recorded" or event.data.get("field") == _SINK_TYPE_FIELD
                if is_change and 0 <= stored.log_index < head.size:
                    proof = merkle.build_inclusion_proof(tree.hash_subtree, stored.log_index, head.size)
                    leaf = merkle.hash_leaf(event.entry.content_sha256)
                    if merkle.verify_inclusion(proof, leaf, stored.log_index, head.size, head.root):
                        indexes.append(stored.log_index)
    return max(indexes)


def _find_upper_bound(tx: Transaction, project_id: str, end: int) -> StoredCheckpoint | None:
    """A late commit or a clock that was set back can log an event after a checkpoint with a later time."""
    by_time = timed_checkpoints.find_first_from(tx, project_id, end)
    by_entries = timed_checkpoints.find_first_with_next_entries_from(tx, project_id, end)
    return max(by_time, by_entries, key=lambda checkpoint: checkpoint.size) if by_time and by_entries else None


def _require_signed_columns(signer: Signer, stored: StoredCheckpoint) -> None:
    try:
        checkpoint = signer.key.verify_checkpoint(stored.note)
        if (checkpoint.size, checkpoint.time) != (stored.size, stored.time):
            raise ValueError("does not match its signed note")
    except ValueError as error:
        raise ConflictError(f"The timed checkpoint of size {stored.size} {error}.", code="log_altered") from None


def serialize_checkpoint(stored: StoredCheckpoint) -> TimedCheckpoint:
    return TimedCheckpoint(stored.note, stored.timestamp_token)
