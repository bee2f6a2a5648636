"""`sayso.log.v1`: any part of a project's signed log, as one JSON object that is stored with the events."""

from typing import Annotated, Literal

import msgspec

from sayso.evidence.ambiguity import AMBIGUITY_CAUSES, find_ambiguity
from sayso.evidence.checkpoints import VerifierKey, parse_export_type, parse_log_name
from sayso.protocol.exact_json import JsonObject, dumps, loads

LOG_SPEC: Literal["sayso.log.v1"] = "sayso.log.v1"
# A checkpoint's text starts with the log's name, so neither signature can be reused as the other.
_ERASURE_SIGNATURE_CONTEXT = "sayso.erasure.v1"

Hex = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
Position = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Hash = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]  # Base64 in JSON.


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, array_like=True):
    """Only `content_sha256` is in the Merkle tree. `approval_id` and `seq` identify an event that is missing.

    For a configuration event's entry, see `build_configuration_entry`.
    """

    content_sha256: Hex
    approval_id: str
    seq: Position


class Inclusion(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    index: Position
    entry: Entry
    hashes: list[Hash]


class Consistency(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    old_size: Position
    hashes: list[Hash]


class Erasure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The server's signed statement that it has erased the events of these entries."""

    entries: Annotated[list[Entry], msgspec.Meta(min_length=1)]
    signature: str


class Timestamp(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An RFC 3161 token for the UTF-8 of the checkpoint `note`, and the consistency proof from it to the head."""

    note: str
    token: bytes  # Base64 in JSON.
    hashes: list[Hash]


class LogRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    spec: Literal["sayso.log.v1"]
    log: str
    checkpoint: str | None = None
    verifier_key: str | None = None
    first: Position | None = None  # The index of the first of `entries`.
    entries: list[Entry] = []
    proofs: list[Inclusion] = []
    consistency: Consistency | None = None
    events: list[msgspec.Raw] = []
    erasure: Erasure | None = None
    configuration_events: list[msgspec.Raw] = []
    timestamps: list[Timestamp] = []


def build_erasure_message(log: str, entries: list[Entry]) -> bytes:
    """Return the bytes that an erasure statement's signature covers."""
    return dumps([_ERASURE_SIGNATURE_CONTEXT, log, entries])


def parse_log_record(value: JsonObject, raw: bytes) -> LogRecord:
    """Parse a record and run the checks that need no key. `value` is `raw`, parsed. Raise ValueError if invalid."""
    if ambiguity := find_ambiguity(value, raw):
        raise ValueError(AMBIGUITY_CAUSES[ambiguity])
    record = loads(raw, type=LogRecord)
    if (record.first is None) == bool(record.entries):
        raise ValueError("`first` and a non-empty `entries` require each other")
    if record.events and not record.proofs:
        raise ValueError("`events` requires `proofs`")
    if loads(dumps([record.proofs, record.consistency])) != [value.get("proofs", []), value.get("consistency")]:
        raise ValueError("`hashes` must be canonical base64")
    if record.timestamps and (record.checkpoint is None or loads(dumps(record.timestamps)) != value["timestamps"]):
        raise ValueError("`timestamps` requires `checkpoint`, and canonical base64")
    if record.checkpoint is not None:
        _validate_checkpoint(record, record.checkpoint)
    elif record.proofs or record.consistency or record.verifier_key is not None:
        raise ValueError("`proofs`, `consistency` and `verifier_key` require `checkpoint`")
    elif not (record.entries or record.erasure or record.configuration_events):
        raise ValueError("it has no `checkpoint`, `entries`, `erasure` or `configuration_events`")
    return record


def _validate_checkpoint(record: LogRecord, note: str) -> None:
    try:
        key = None if record.verifier_key is None else VerifierKey.parse(record.verifier_key)
    except ValueError as error:
        raise ValueError(f"`verifier_key` {error}") from None
    try:
        if parse_log_name(note) != record.log:
            raise ValueError("has a log name that differs from `log`")
        export_type = parse_export_type(note)
        if export_type == "period" or (export_type and record.proofs):
            raise ValueError(f"was signed for a {export_type} export, and is not valid in this record")
        if key:
            key.verify_checkpoint(note)
    except ValueError as error:
        raise ValueError(f"`checkpoint` {error}") from None
