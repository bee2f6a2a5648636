"""Read period exports as streams, and verify their signatures, their proofs and that no line was changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sayso.evidence import merkle
from sayso.evidence.checkpoints import Checkpoint, VerifierKey
from sayso.evidence.log_record import Entry
from sayso.evidence.period_records import (
    PERIOD_SPEC,
    CheckpointRecord,
    ContextRecord,
    EntriesRecord,
    LineDigest,
    OmissionRecord,
    PeriodHeader,
    PeriodRecord,
    PeriodTrailer,
    TimedCheckpoint,
    parse_period_record,
)
from sayso.protocol.exact_json import PARSE_ERRORS
from sayso.protocol.times import from_iso, to_iso
from sayso.verify.documents import Document
from sayso.verify.event_index import EventIndex
from sayso.verify.report import Problem, Report

_CREATE_TABLES = """
    CREATE TABLE period_entries (export, position, content_sha256, approval_id, seq);
    CREATE TABLE omissions (export, content_sha256, approval_id, seq, reason, source);
    CREATE TABLE timed_checkpoints (export, log, size, root, time, is_retroactive, note, timestamp_token, source);
"""
# The tables of `EventIndex` that hold event bodies.
BODY_TABLES = ("links", "configuration_events")


class _ProofError(Exception):
    """The export cannot be trusted from this record on."""

    def __init__(self, kind: str, cause: str) -> None:
        super().__init__(cause)
        self.kind = kind


@dataclass
class PeriodExport:
    """An export whose header is signed by `key`."""

    id: int  # The value of the `export` columns.
    location: str
    header: PeriodHeader
    key: VerifierKey
    head: Checkpoint
    # By size: the roots that the export proves at its bounds and at the sizes of the auditor's checkpoints.
    roots: dict[int, bytes] = field(default_factory=dict)
    rowids: dict[str, range] = field(default_factory=dict)  # By table of BODY_TABLES: the rows that came from it.
    is_proven: bool = False  # Whether its proofs are valid, and its entries were read up to `end_index`.


class PeriodReader:
    """Passes each document to the event index or, if it is a period record, to the checks of its export."""

    def __init__(
        self, index: EventIndex, report: Report, keys: Sequence[VerifierKey], auditor_notes: Sequence[tuple[str, str]]
    ) -> None:
        self.exports: list[PeriodExport] = []  # Only those of a log whose key was given.
        self.logs: set[str] = set()  # Every log that a header names, even an invalid one.
        self._index = index
        self._report = report
        self._keys = {key.log: key for key in keys}
        self._checkpoint_sizes = frozenset(_iter_signed_sizes(keys, auditor_notes))
        self._header_count = 0
        index.db.executescript(_CREATE_TABLES)

    def add_documents(self, documents: Iterable[Document]) -> None:
        """`documents` are those of one file."""
        checker: _ExportChecker | None = None
        has_period_records = is_in_export = False
        stray_location = None
        for document in documents:
            record = self._parse_record(document)
            has_period_records |= record is not None
            if isinstance(record, PeriodHeader):
                if checker:
                    checker.finish(None, document.location)
                checker, is_in_export = self._start_export(record, document.location), True
            elif not is_in_export:
                stray_location = stray_location or document.location
            if isinstance(record, PeriodTrailer):
                if checker:
                    checker.finish(record, document.location)
                checker, is_in_export = None, False
            elif checker:
                checker.add_line(document, record)
        if checker:
            checker.finish(None, checker.export.location)
        if has_period_records and stray_location:
            cause = "is not between a period export's header and its trailer; pass other evidence as separate files"
            self._report.add_problem(Problem("outside_export", cause, stray_location))

    def _parse_record(self, document: Document) -> PeriodRecord | None:
        if not (isinstance(document.value, dict) and document.value.get("spec") == PERIOD_SPEC):
            self._index.add_document(document)
            return None
        self._report.has_evidence = True
        try:
            return parse_period_record(document.raw)
        except PARSE_ERRORS as error:
            cause = f"is not a valid {PERIOD_SPEC} record: {error}"
            self._report.add_problem(Problem("invalid_record", cause, document.location))
            return None

    def _start_export(self, header: PeriodHeader, location: str) -> "_ExportChecker | None":
        """Without the log's key, the header's own key is used. That still detects a truncated or damaged file."""
        self.logs.add(header.log)
        self._header_count += 1
        if header.log not in self._keys:
            self._index.db.execute("INSERT INTO keyless_records VALUES (?, ?)", (header.log, location))
        try:
            key, head = _verify_header(header, self._keys)
        except ValueError as error:
            self._report.add_problem(Problem("signature", f"the period's header is invalid: {error}", location))
            return None
        export = PeriodExport(self._header_count, location, header, key, head)
        if header.log in self._keys:
            self.exports.append(export)
        return _ExportChecker(export, self._index, self._report, self._checkpoint_sizes)


def _iter_signed_sizes(keys: Sequence[VerifierKey], notes: Sequence[tuple[str, str]]) -> Iterator[int]:
    for _, note in notes:
        for key in keys:
            with suppress(ValueError):  # A note that no key has signed is reported after the input is read.
                yield key.verify_checkpoint(note).size


def _verify_header(header: PeriodHeader, keys: Mapping[str, VerifierKey]) -> tuple[VerifierKey, Checkpoint]:
    """Return the key that signed `header`, and the log's head. Raise ValueError if the header is invalid."""
    key = keys.get(header.log) or VerifierKey.parse(header.verifier_key)
    if key.log != header.log or not key.has_signed(header.build_message(), header.signature):
        raise ValueError("it is not signed by the key")
    # Times are compared as strings, with each other and with `occurred_at`.
    for time in (header.start, header.end, header.exported_at):
        if time is not None and not ("1970" <= time < "9999" and to_iso(from_iso(time)) == time):
            raise ValueError("its times must be in UTC, in the form 2030-01-31T17:00:00.000Z")
    try:
        head = key.verify_checkpoint(header.checkpoint)
    except ValueError as error:
        raise ValueError(f"its checkpoint {error}") from None
    if not header.first_index <= header.end_index <= head.size:
        raise ValueError(f"first_index and end_index must be ordered, and at most the log's size {head.size:,}")
    return key, head


class _ExportChecker:
    """Checks one export's lines, in order."""

    def __init__(
        self, export: PeriodExport, index: EventIndex, report: Report, checkpoint_sizes: frozenset[int]
    ) -> None:
        self.export = export
        self._header = export.header
        self._index = index
        self._report = report
        self._root_sizes = checkpoint_sizes | {export.header.first_index, export.header.end_index}
        self._digest = LineDigest()
        self._tree = merkle.Frontier()
        self._first_rowids = self._get_next_rowids()
        self._has_proof_error = False

    def _get_next_rowids(self) -> dict[str, int]:
        self._index.flush()
        query = "SELECT coalesce(max(rowid), 0) + 1 FROM {}"
        return {table: self._index.db.execute(query.format(table)).fetchone()[0] for table in BODY_TABLES}

    def add_line(self, document: Document, record: PeriodRecord | None) -> None:
        self._digest.add_line(document.raw)
        if record is not None:
            self._check_record(record, document.location)

    def finish(self, trailer: PeriodTrailer | None, location: str) -> None:
        for table, end in self._get_next_rowids().items():
            self.export.rowids[table] = range(self._first_rowids[table], end)
        if trailer is None:
            cause = "the export has no trailer: it failed midway or was cut off. Export the period again"
            self._report.add_problem(Problem("truncated", cause, self.export.location))
            return
        self._check_record(trailer, location)
        self.export.is_proven = not self._has_proof_error
        if not self.export.key.has_signed(trailer.build_message(self._header), trailer.signature):
            cause = "the trailer is not signed by the key, or belongs to another export"
            self._report.add_problem(Problem("signature", cause, location))
        elif (trailer.line_count, trailer.sha256) != (self._digest.line_count, self._digest.compute_sha256()):
            cause = (
                "lines were removed, added, reordered, reformatted or altered: the trailer signs the SHA-256 of "
                f"{trailer.line_count:,} lines, and the {self._digest.line_count:,} lines before it have another"
            )
            self._report.add_problem(Problem("export_altered", cause, location))

    def _check_record(self, record: PeriodRecord, location: str) -> None:
        """Report only the first proof error, because later ones would follow from it."""
        if self._has_proof_error:
            return
        try:
            match record:
                case PeriodHeader():
                    self._check_lower_bound(location)
                case EntriesRecord():
                    self._add_entries(record)
                case ContextRecord():
                    self._add_context(record)
                case OmissionRecord():
                    self._add_omission(record, location)
                case CheckpointRecord():
                    self._add_timed_checkpoint(record.checkpoint, location)
                case PeriodTrailer():
                    self._check_upper_bound()
        except _ProofError as error:
            self._has_proof_error = True
            self._report.add_problem(Problem(error.kind, str(error), location))

    def _check_lower_bound(self, location: str) -> None:
        header = self._header
        try:
            self._tree = merkle.Frontier.from_prefix(header.first_index, header.range_proof.prefix)
        except ValueError as error:
            raise _ProofError("proof", f"the range proof is invalid: {error}") from None
        self.export.roots = {0: merkle.Frontier().compute_root(), header.first_index: self._tree.compute_root()}
        time = header.lower_bound and self._add_timed_checkpoint(header.lower_bound, location)
        if header.first_index and not (time and header.start and time < header.start):
            cause = f"no timed checkpoint shows that the first {header.first_index:,} entries precede the period"
            raise _ProofError("period_bound", cause)

    def _check_upper_bound(self) -> None:
        header, head = self._header, self.export.head
        if self._tree.size != header.end_index:
            cause = f"the period's entries end at index {header.end_index:,}, but the export's at {self._tree.size:,}"
            raise _ProofError("log_cut", cause)
        if not merkle.verify_range(self._tree, header.range_proof.consistency, head.size, head.root):
            raise _ProofError("rewritten", "the period's entries are not those that the log's checkpoint signed")
        self.export.roots[head.size] = head.root
        time = header.upper_bound and self._add_timed_checkpoint(header.upper_bound, self.export.location)
        if header.end_index < head.size and not (time and header.end and time >= header.end):
            cause = f"no timed checkpoint shows that the entries from index {header.end_index:,} follow the period"
            raise _ProofError("period_bound", cause)
        if proof := header.consistency:
            self._check_consistency_proof(proof.old_size, proof.hashes)

    def _check_consistency_proof(self, old_size: int, hashes: list[bytes]) -> None:
        """A proof that omits the old root is checked later, against the auditor's checkpoint."""
        head = self.export.head
        if 0 < old_size <= head.size and not merkle.omits_old_root(old_size, head.size):
            roots = merkle.compute_consistency_roots(hashes, old_size, head.size)
            if roots is None or roots[1] != head.root:
                cause = f"the consistency proof from size {old_size:,} does not lead to the checkpoint"
                raise _ProofError("proof", cause)

    def _add_entries(self, record: EntriesRecord) -> None:
        tree = self._tree
        if record.first != tree.size:
            cause = f"its entries start at index {record.first:,}, but the next index is {tree.size:,}"
            raise _ProofError("log_cut", f"{cause}: entries are missing, repeated or reordered")
        for entry in record.entries:
            tree.add(merkle.hash_leaf(entry.content_sha256))
            if tree.size in self._root_sizes:
                self.export.roots[tree.size] = tree.compute_root()
        self._insert_entries(enumerate(record.entries, record.first))

    def _add_context(self, record: ContextRecord) -> None:
        head = self.export.head
        for proof in record.proofs:
            leaf = merkle.hash_leaf(proof.entry.content_sha256)
            if not merkle.verify_inclusion(proof.hashes, leaf, proof.index, head.size, head.root):
                raise _ProofError("proof", f"the proof for entry {proof.index:,} does not lead to the checkpoint")
        self._insert_entries((proof.index, proof.entry) for proof in record.proofs)

    def _insert_entries(self, entries: Iterable[tuple[int, Entry]]) -> None:
        rows = ((self.export.id, index, entry.content_sha256, entry.approval_id, entry.seq) for index, entry in entries)
        self._index.db.executemany("INSERT INTO period_entries VALUES (?, ?, ?, ?, ?)", rows)

    def _add_omission(self, record: OmissionRecord, location: str) -> None:
        if not self.export.key.has_signed(record.build_message(self._header), record.signature):
            raise _ProofError("signature", "the omission is not signed by the key, or belongs to another export")
        rows = (
            (self.export.id, entry.content_sha256, entry.approval_id, entry.seq, record.reason, location)
            for entry in record.entries
        )
        self._index.db.executemany("INSERT INTO omissions VALUES (?, ?, ?, ?, ?, ?)", rows)
        for entry in record.entries if record.reason == "missing" else ():
            cause = "the server reports a gap: its database or its sink has lost or altered this event"
            self._report.add_problem(Problem("gap", cause, location, entry.approval_id, None, entry.seq))

    def _add_timed_checkpoint(self, timed_checkpoint: TimedCheckpoint, location: str) -> str:
        """Return the time of `timed_checkpoint`, which must sign the tree at its current size."""
        try:
            checkpoint = self.export.key.verify_checkpoint(timed_checkpoint.note)
        except ValueError as error:
            raise _ProofError("signature", f"the timed checkpoint {error}") from None
        if checkpoint.time is None:
            raise _ProofError("period_bound", f"the checkpoint of size {checkpoint.size:,} has no time")
        if checkpoint.size != self._tree.size:
            cause = f"a timed checkpoint of size {checkpoint.size:,} follows the entries up to {self._tree.size:,}"
            raise _ProofError("log_cut", cause)
        if checkpoint.root != self._tree.compute_root():
            cause = f"the log's first {checkpoint.size:,} entries are not those that this timed checkpoint signed"
            raise _ProofError("rewritten", cause)
        time = to_iso(checkpoint.time)
        fields = (checkpoint.log, checkpoint.size, checkpoint.root, time, checkpoint.is_retroactive)
        row = (self.export.id, *fields, timed_checkpoint.note, timed_checkpoint.timestamp_token, location)
        self._index.db.execute("INSERT INTO timed_checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return time
