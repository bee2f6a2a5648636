"""`sayso.period.v1`: the records that prove an export of one period complete.

An export is JSON Lines: a `PeriodHeader`, any number of batches, and a `PeriodTrailer`. A batch has, in this order:

1. an `EntriesRecord` with the next entries of the range;
2. a `ContextRecord`, if the batch needs entries from outside the range;
3. an `OmissionRecord` for each reason for which events of those two records are absent;
4. the other events and configuration events of those two records, one on each line;
5. a `CheckpointRecord`, if a timed checkpoint has the size at which the batch ends.
"""

import hashlib
from typing import Annotated, Literal

import msgspec

from sayso.evidence.log_record import Consistency, Entry, Hash, Hex, Inclusion, Position, Timestamp
from sayso.protocol.exact_json import dumps

PERIOD_SPEC: Literal["sayso.period.v1"] = "sayso.period.v1"
_OMISSION_SIGNATURE_CONTEXT = "sayso.omission.v1"
_TRAILER_SIGNATURE_CONTEXT = "sayso.trailer.v1"

# outside: the event did not occur in the period, and no later event of its chain did.
# erased: the approval's content was erased.
# withheld: the approval holds a secret that is redacted for the user who exported it.
# external: the server cannot read the event back from its sink. The verifier needs it from the sink's files.
# missing: the database or the sink has lost or altered the event. Verification fails.
OmissionReason = Literal["outside", "erased", "withheld", "external", "missing"]


class TimedCheckpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    note: str
    timestamp_token: bytes | None = None  # A DER-encoded RFC 3161 token for the UTF-8 of `note`. Base64 in JSON.


class RangeProof(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """See `merkle.build_range_proof`."""

    prefix: list[Hash]
    consistency: list[Hash]


class _Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="record"):
    spec: Literal["sayso.period.v1"]


class PeriodHeader(_Record, frozen=True, tag="header"):
    """States that each entry of `checkpoint` that occurred in [`start`, `end`) is in [`first_index`, `end_index`).

    Times have the form of an event's `occurred_at`. A bound of None is open.
    """

    log: str
    start: str | None = msgspec.field(name="from")
    end: str | None = msgspec.field(name="to")
    exported_at: str
    sink: str
    first_index: Position
    end_index: Position
    checkpoint: str  # The log's head at `exported_at`. Every proof leads to its root.
    verifier_key: str
    lower_bound: TimedCheckpoint | None  # Of size `first_index`, with a time before `start`. None if that index is 0.
    upper_bound: TimedCheckpoint | None  # Of size `end_index`, with a time from `end` on. None to end at the head.
    range_proof: RangeProof
    consistency: Consistency | None = None  # From an older checkpoint's size to the head, if it was requested.
    next_timestamp: Timestamp | None = None  # The first token that covers the range, if `upper_bound` has none.
    signature: str = ""

    def build_message(self) -> bytes:
        times = (self.start, self.end, self.exported_at)
        return dumps([PERIOD_SPEC, self.log, *times, self.sink, self.first_index, self.end_index, self.checkpoint])


class EntriesRecord(_Record, frozen=True, tag="entries"):
    first: Position
    entries: Annotated[list[Entry], msgspec.Meta(min_length=1)]


class ContextRecord(_Record, frozen=True, tag="context"):
    """Entries outside the range: earlier events of the period's chains, and the configuration that they refer to."""

    proofs: Annotated[list[Inclusion], msgspec.Meta(min_length=1)]


class OmissionRecord(_Record, frozen=True, tag="omission"):
    reason: OmissionReason
    entries: Annotated[list[Entry], msgspec.Meta(min_length=1)]
    signature: str = ""

    def build_message(self, header: PeriodHeader) -> bytes:
        """The message includes the header's signature, so that the record is valid in no other export."""
        return dumps([_OMISSION_SIGNATURE_CONTEXT, header.signature, self.reason, self.entries])


class CheckpointRecord(_Record, frozen=True, tag="checkpoint"):
    checkpoint: TimedCheckpoint


class PeriodTrailer(_Record, frozen=True, tag="trailer"):
    line_count: Position  # Of the lines before this one, which `sha256` covers. See `LineDigest`.
    sha256: Hex
    signature: str = ""

    def build_message(self, header: PeriodHeader) -> bytes:
        return dumps([_TRAILER_SIGNATURE_CONTEXT, header.signature, self.line_count, self.sha256])


PeriodRecord = PeriodHeader | EntriesRecord | ContextRecord | OmissionRecord | CheckpointRecord | PeriodTrailer
_DECODER: msgspec.json.Decoder[PeriodRecord] = msgspec.json.Decoder(PeriodRecord)


class LineDigest:
    """The SHA-256 of an export's lines, each without surrounding whitespace and followed by one LF."""

    def __init__(self) -> None:
        self.line_count = 0
        self._hash = hashlib.sha256()

    def add_line(self, line: bytes) -> None:
        self._hash.update(line.strip() + b"\n")
        self.line_count += 1

    def compute_sha256(self) -> str:
        return self._hash.hexdigest()


def parse_period_record(raw: bytes) -> PeriodRecord:
    """Raise ValueError if `raw` is malformed. No signature is checked."""
    record = _DECODER.decode(raw)
    # No digest covers the trailer itself, so a duplicate key in it would otherwise go unnoticed.
    if isinstance(record, PeriodTrailer) and dumps(record) != raw.strip():
        raise ValueError("the trailer must be compact JSON with each member once, in the documented order")
    return record
