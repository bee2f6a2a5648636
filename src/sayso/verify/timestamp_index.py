"""Collects the input's RFC 3161 tokens, each with the entries that it can vouch for.

A token covers the entries below its checkpoint's size only within one tree, and a server can sign several. So tokens
and entries are grouped by `scope`: a record or an export whose proofs all lead to one root, or the whole log.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from sayso.evidence import merkle
from sayso.evidence.checkpoints import Checkpoint, VerifierKey
from sayso.evidence.log_record import LogRecord, Timestamp
from sayso.verify.report import Problem, Report

WHOLE_LOG_SCOPE = ""


class TimestampIndex:
    def __init__(self, db: sqlite3.Connection, report: Report) -> None:
        self._db = db
        self._report = report
        db.executescript(
            """
            CREATE TABLE tokens (log, scope, size, checkpoint_time, note, token, source);
            CREATE TABLE token_entries (log, scope, position, content_sha256, is_earlier);
            CREATE TABLE configuration_times (content_sha256 PRIMARY KEY, event_id, occurred_at, source);
            """
        )

    def add_record(self, key: VerifierKey, record: LogRecord, location: str) -> None:
        with suppress(ValueError):  # The log checks report an invalid head.
            head = key.verify_checkpoint(record.checkpoint or "")
            scope = head.root.hex() if record.proofs else WHOLE_LOG_SCOPE
            self.add_entries(key.log, scope, ((proof.index, proof.entry.content_sha256) for proof in record.proofs))
            for timestamp in record.timestamps:
                self.add_proven_token(key, scope, head, timestamp, location)

    def add_proven_token(
        self, key: VerifierKey, scope: str, head: Checkpoint, timestamp: Timestamp, location: str
    ) -> None:
        """Add a token whose own proof leads to `head`."""
        try:
            checkpoint = key.verify_checkpoint(timestamp.note)
        except ValueError as error:
            self._report.add_problem(Problem("signature", f"a timestamped checkpoint {error}", location))
            return
        if merkle.verify_consistency(timestamp.hashes, checkpoint.size, checkpoint.root, head.size, head.root):
            self.add_token(scope, checkpoint, timestamp.note, timestamp.token, location)
        else:
            cause = f"the timestamped checkpoint of size {checkpoint.size:,} is not a prefix of this log"
            self._report.add_problem(Problem("rewritten", cause, location))

    def add_token(self, scope: str, checkpoint: Checkpoint, note: str, token: bytes, location: str) -> None:
        """The caller verifies the signature of `note`, and that `checkpoint` belongs to the tree of `scope`."""
        row = (checkpoint.log, scope, checkpoint.size, checkpoint.time, note, token, location)
        self._db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def add_entries(self, log: str, scope: str, entries: Iterable[tuple[int, str]], first_index: int = 0) -> None:
        """`entries` are (log index, content hash) pairs, which the caller verifies against the tree of `scope`.

        The input is not expected to hold the first token of an entry below `first_index`.
        """
        rows = ((log, scope, position, digest, position < first_index) for position, digest in entries)
        self._db.executemany("INSERT INTO token_entries VALUES (?, ?, ?, ?, ?)", rows)

    def add_configuration_time(self, content_sha256: str, event_id: str, occurred_at: str, location: str) -> None:
        row = (content_sha256, event_id, occurred_at, location)
        self._db.execute("INSERT OR IGNORE INTO configuration_times VALUES (?, ?, ?, ?)", row)
