"""An index of the input in a temporary SQLite database, which sorts on disk to bound memory."""

import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec

from sayso.evidence.chain import Link, read_event
from sayso.evidence.checkpoints import VerifierKey, get_log_name, parse_export_type
from sayso.evidence.configuration_events import CONFIGURATION_SPEC, is_configuration_entry, read_configuration_event
from sayso.evidence.events import SPEC
from sayso.evidence.log_record import LOG_SPEC, Erasure, LogRecord, build_erasure_message, parse_log_record
from sayso.evidence.passkey_registrations import PasskeyRegistration
from sayso.protocol.exact_json import PARSE_ERRORS, dumps
from sayso.protocol.times import from_iso
from sayso.verify.documents import Document
from sayso.verify.report import Problem, Report
from sayso.verify.timestamp_index import TimestampIndex
from sayso.verify.votes import read_vote

_INSERT_BATCH_SIZE = 2000
_LINK_COLUMNS = (*Link._fields, "source")


class EventIndex:
    def __init__(self, report: Report, keys: Sequence[VerifierKey]) -> None:
        self.checkpoint_records: list[tuple[str, LogRecord]] = []  # (location, record) pairs.
        self.db = sqlite3.connect("")
        self.db.executescript(
            f"""
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -16000;
            CREATE TABLE links ({", ".join(_LINK_COLUMNS)});
            CREATE TABLE entries (log, position, content_sha256, approval_id, seq);
            CREATE TABLE proven (log, position, content_sha256, approval_id, seq);
            CREATE TABLE erased (log, content_sha256, approval_id, seq, source);
            CREATE TABLE keyless_records (log, source);
            CREATE TABLE configuration_events (
                log, entry_sha256, event_id, source, occurred_at, rules_version, PRIMARY KEY (log, entry_sha256)
            );
            CREATE TABLE rule_references (content_sha256, rules_version);
            CREATE TABLE logs_with_configuration (log PRIMARY KEY);
            CREATE TABLE passkeys (
                log, entry_sha256, event_type, user_id, credential_id, registration, user_display, occurred_at
            );
            CREATE TABLE votes (approval_id, content_sha256, log, has_assertion, vote);
            """
        )
        self.db.create_function("is_configuration_entry", 2, is_configuration_entry, deterministic=True)
        self.timestamps = TimestampIndex(self.db, report)
        self._report = report
        self._keys = {key.log: key for key in keys}
        self._pending_links: list[tuple[Any, ...]] = []

    def add_document(self, document: Document) -> None:
        spec = document.value.get("spec") if isinstance(document.value, dict) else None
        self._report.has_evidence |= spec in (SPEC, LOG_SPEC)
        if spec == LOG_SPEC:
            self._add_record(document)
        elif spec == CONFIGURATION_SPEC:
            log = get_log_name(str(document.value.get("project_id")))
            self._try_add_configuration_event(log, document)
            if log not in self._keys:
                self.db.execute("INSERT INTO keyless_records VALUES (?, ?)", (log, document.location))
        else:
            self._add_event(document)

    def _add_event(self, document: Document) -> Link | None:
        location, raw, value = document
        try:
            event, link = read_event(value, raw)
            vote = read_vote(event, value)
        except PARSE_ERRORS as error:
            self._report.add_problem(Problem("unreadable", f"is not an evidence event ({error})", location))
            return None
        if vote:
            row = (link.approval_id, link.content_sha256, get_log_name(link.project_id), bool(vote.assertion))
            self.db.execute("INSERT INTO votes VALUES (?, ?, ?, ?, ?)", (*row, dumps(vote)))
        if link.seq == 1 and (version := _get_version(value.get("routing"), "rulesVersion")):
            self.db.execute("INSERT INTO rule_references VALUES (?, ?)", (link.content_sha256, version))
        self._pending_links.append((*link, location))
        if len(self._pending_links) >= _INSERT_BATCH_SIZE:
            self.flush()
        return link

    def _add_record(self, document: Document) -> None:
        location, raw, value = document
        try:
            record = parse_log_record(value, raw)
        except (ValueError, RecursionError) as error:
            self._report.add_problem(Problem("invalid_record", f"is not a valid {LOG_SPEC} record: {error}", location))
            return
        proven_hashes = {proof.entry.content_sha256 for proof in record.proofs}
        for index, raw_event in enumerate(record.events):
            event = Document(f"{location}, event {index + 1}", bytes(raw_event), value["events"][index])
            if (link := self._add_event(event)) and link.content_sha256 not in proven_hashes:
                self._report.add_problem(Problem("proof", "its record has no inclusion proof for it", event.location))
        for index, raw_event in enumerate(record.configuration_events):
            event_location = f"{location}, configuration event {index + 1}"
            event = Document(event_location, bytes(raw_event), value["configuration_events"][index])
            self._try_add_configuration_event(record.log, event)
        is_history_head = record.checkpoint and parse_export_type(record.checkpoint) == "history"
        if is_history_head or (record.configuration_events and not record.proofs):  # A bundle has only its approval's.
            self.db.execute("INSERT OR IGNORE INTO logs_with_configuration VALUES (?)", (record.log,))
        if (key := self._keys.get(record.log)) is None:
            self.db.execute("INSERT INTO keyless_records VALUES (?, ?)", (record.log, location))
            return
        entries = enumerate(record.entries, record.first or 0)
        rows = ((record.log, index, entry.content_sha256, entry.approval_id, entry.seq) for index, entry in entries)
        self.db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", rows)
        if record.erasure:
            self._add_erasure(location, key, record.erasure)
        if record.checkpoint:
            self.timestamps.add_record(key, record, location)
            head = msgspec.structs.replace(
                record, entries=[], events=[], erasure=None, configuration_events=[], timestamps=[]
            )
            self.checkpoint_records.append((location, head))

    def _try_add_configuration_event(self, log: str, document: Document) -> None:
        try:
            self._add_configuration_event(log, document)
        except (ValueError, RecursionError) as error:
            self._report.add_problem(Problem("invalid_configuration", f"is invalid: {error}", document.location))

    def _add_configuration_event(self, log: str, document: Document) -> None:
        """Raise ValueError if the event is invalid."""
        event = read_configuration_event(document.value, document.raw)
        if get_log_name(event.project_id) != log:
            raise ValueError("its project_id is not that of its record's log")
        identity = (log, event.entry.content_sha256)
        query = "INSERT OR IGNORE INTO configuration_events VALUES (?, ?, ?, ?, ?, ?)"
        version = _get_version(event.data, "version") if event.event_type == "rules_saved" else None
        row = (*identity, event.event_id, document.location, event.occurred_at, version)
        if not self.db.execute(query, row).rowcount:
            return
        self._report.configuration_events += 1
        self.timestamps.add_configuration_time(identity[1], event.event_id, event.occurred_at, document.location)
        if event.event_type in ("passkey_registered", "passkey_removed"):
            passkey = msgspec.convert(event.data, PasskeyRegistration)
            display = event.actor.display if event.actor and event.actor.id == passkey.user_id else passkey.user_id
            fields = (passkey.user_id, passkey.credential_id, dumps(passkey), display, from_iso(event.occurred_at))
            self.db.execute(
                "INSERT INTO passkeys VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*identity, event.event_type, *fields)
            )

    def has_log_entries(self) -> bool:
        return self.db.execute("SELECT 1 FROM entries LIMIT 1").fetchone() is not None

    def _add_erasure(self, location: str, key: VerifierKey, erasure: Erasure) -> None:
        if not key.has_signed(build_erasure_message(key.log, erasure.entries), erasure.signature):
            self._report.add_problem(Problem("signature", "the erasure statement is not signed by the key", location))
            return
        rows = ((key.log, entry.content_sha256, entry.approval_id, entry.seq, location) for entry in erasure.entries)
        self.db.executemany("INSERT INTO erased VALUES (?, ?, ?, ?, ?)", rows)

    def flush(self) -> None:
        self.db.executemany(f"INSERT INTO links VALUES ({', '.join('?' * len(_LINK_COLUMNS))})", self._pending_links)
        self._pending_links.clear()

    def close(self) -> None:
        self.db.close()


def _get_version(parent: object, name: str) -> int | None:
    """Return the member `name` of `parent`, or None unless it is a positive integer that SQLite can store."""
    version = parent.get(name) if isinstance(parent, dict) else None
    return version if isinstance(version, int) and 0 < version < 2**63 else None
