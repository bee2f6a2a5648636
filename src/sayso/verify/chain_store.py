"""The events that archives' log entries name, in a temporary SQLite database, for rebuilding the CSV's rows."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from sayso.evidence.events import SPEC
from sayso.evidence.log_record import LOG_SPEC, Entry
from sayso.evidence.period_records import ContextRecord, EntriesRecord, OmissionRecord, PeriodRecord
from sayso.protocol.exact_json import JsonObject, dumps, loads
from sayso.protocol.times import from_iso
from sayso.verify.documents import Document


class StoredChain(NamedTuple):
    events: list[JsonObject]  # Those before the end of the period, in `seq` order.
    decision_index: int | None  # The log index of its `decided` event, if that is in the period.
    is_complete: bool  # False if the input lacks an event that can be from before the end of the period.
    omission_reasons: set[str]


class ChainStore:
    """An `export_id` identifies one project's evidence in one archive. Add its records before their events."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -4000;
            CREATE TABLE entries (
                export_id, approval_id, seq, content_sha256, log_index, omission_reason, has_row,
                PRIMARY KEY (approval_id, seq, export_id)
            ) WITHOUT ROWID;
            CREATE TABLE events (approval_id, seq, content_sha256, is_decision, occurred_at, body);
            CREATE UNIQUE INDEX events_by_entry ON events (approval_id, seq, content_sha256);
            """
        )

    def add_record(self, export_id: int, record: PeriodRecord) -> None:
        match record:
            case EntriesRecord():
                self._insert_entries(export_id, enumerate(record.entries, record.first))
            case ContextRecord():
                self._insert_entries(export_id, ((proof.index, proof.entry) for proof in record.proofs))
            case OmissionRecord():
                self._db.executemany(
                    "UPDATE entries SET omission_reason = ? WHERE (export_id, approval_id, seq) = (?, ?, ?)",
                    ((record.reason, export_id, entry.approval_id, entry.seq) for entry in record.entries),
                )

    def _insert_entries(self, export_id: int, entries: Iterable[tuple[int, Entry]]) -> None:
        self._db.executemany(
            "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, NULL, 0)",
            ((export_id, entry.approval_id, entry.seq, entry.content_sha256, index) for index, entry in entries),
        )

    def add_events(self, document: Document) -> None:
        """Store the document if it is an event, or its events if it is a bundle."""
        if document.value.get("spec") == SPEC:
            self._add_event(document.value, document.raw)
        elif document.value.get("spec") == LOG_SPEC and isinstance(events := document.value.get("events"), list):
            for event in events:
                self._add_event(event, dumps(event))

    def _add_event(self, event: Any, body: bytes) -> None:
        """A sink's files also hold other periods, whose events are not stored."""
        query = """
            INSERT OR IGNORE INTO events SELECT approval_id, seq, content_sha256, ?, ?, ? FROM entries
            WHERE (approval_id, seq, content_sha256) = (?, ?, ?)
        """
        # The checks of the evidence report a malformed event.
        with suppress(LookupError, TypeError, AttributeError, ValueError, OverflowError, sqlite3.ProgrammingError):
            identity = (event["approval_id"], event["seq"], event["integrity"]["content_sha256"])
            self._db.execute(query, (event["event_type"] == "decided", from_iso(event["occurred_at"]), body, *identity))

    def load_chain(self, export_id: int, approval_id: str, period: range) -> StoredChain:
        query = """
            SELECT log_index, omission_reason, is_decision, occurred_at, body
            FROM entries LEFT JOIN events USING (approval_id, seq, content_sha256)
            WHERE export_id = ? AND approval_id = ? AND seq > 0 ORDER BY seq
        """
        events, decision_index, is_complete, reasons = [], None, True, set()
        for log_index, reason, is_decision, occurred_at, body in self._db.execute(query, (export_id, approval_id)):
            reasons |= {reason} if reason else set()
            if body is None:
                is_complete &= reason == "outside"
            elif occurred_at < period.stop:
                events.append(loads(body))
                if is_decision and occurred_at in period:
                    decision_index = log_index
        return StoredChain(events, decision_index, is_complete, reasons)

    def record_row(self, export_id: int, approval_id: str) -> bool:
        """Mark the approval as having a row. Return False if it already had one, or has no entry."""
        query = "UPDATE entries SET has_row = 1 WHERE export_id = ? AND approval_id = ? AND NOT has_row"
        return self._db.execute(query, (export_id, approval_id)).rowcount > 0

    def iter_approvals_without_row(self, export_id: int) -> Iterator[str]:
        query = "SELECT DISTINCT approval_id FROM entries WHERE export_id = ? AND seq > 0 AND NOT has_row"
        return (approval_id for (approval_id,) in self._db.execute(query, (export_id,)))

    def close(self) -> None:
        self._db.close()
