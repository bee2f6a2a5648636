"""The directory of event files. The files are authoritative; the SQLite index is a cache built from them."""

import os
import re
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sayso.evidence.chain import Event
from sayso.evidence.configuration_events import ConfigurationEvent
from sayso.protocol.errors import ConflictError, InvalidFieldError, SetupError, UnavailableError
from sayso.protocol.exact_json import PARSE_ERRORS, loads
from sayso.receiver.configuration_records import read_configuration_events
from sayso.runtime.atomic_files import create_file_atomically

PAGE_SIZE = 50

# Prevents path traversal: only a name that matches is joined to the directory path.
_NAME_PATTERN = re.compile(r"(evt|log)_[0-9a-f]{32}")


class IndexedRequest(NamedTuple):
    approval_id: str
    action_name: str
    occurred_at: str
    row_id: int


class IndexedConfigurationEvent(NamedTuple):
    content_sha256: str
    file_name: str
    event_type: str
    occurred_at: str
    row_id: int


class EventStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            (directory / ".index.db").touch(0o600)
            self._index = sqlite3.connect(directory / ".index.db", check_same_thread=False)
            # An index file from a previous version is reused, so this schema must stay compatible.
            self._index.executescript(
                """
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS events (name UNIQUE, approval_id, seq, action_name, occurred_at);
                CREATE INDEX IF NOT EXISTS by_approval ON events (approval_id);
                CREATE TABLE IF NOT EXISTS log_records (name PRIMARY KEY);
                CREATE TABLE IF NOT EXISTS configuration_events (content_sha256 UNIQUE, name, event_type, occurred_at);
                """
            )
            self._index_new_files()
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"{directory} cannot be used: {error}. Its .index.db is safe to delete.") from None

    def _index_new_files(self) -> None:
        query = "SELECT name FROM events UNION ALL SELECT name FROM log_records"
        indexed_names = {name for (name,) in self._index.execute(query)}
        with os.scandir(self._directory) as files:
            names = {file.name.removesuffix(".json") for file in files if file.name.startswith(("evt_", "log_"))}
        with self._index:
            for name in sorted(names - indexed_names):
                with suppress(*PARSE_ERRORS):
                    body = self.read_file(name) or b""
                    if name.startswith("log_"):
                        self._index_record(name, [event for event, _ in read_configuration_events(body)])
                    else:
                        self._index_event(name, loads(body, type=Event))

    def _index_record(self, name: str, events: Sequence[ConfigurationEvent]) -> None:
        self._index.execute("INSERT OR IGNORE INTO log_records VALUES (?)", (name,))
        rows = ((event.integrity.content_sha256, name, event.event_type, event.occurred_at) for event in events)
        self._index.executemany("INSERT OR IGNORE INTO configuration_events VALUES (?, ?, ?, ?)", rows)

    def _index_event(self, name: str, event: Event) -> None:
        row = (name, event.approval_id, event.seq, event.action.name[:200], event.occurred_at)
        self._index.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)", row)

    def save_file(self, name: str, body: bytes, content: Event | Sequence[ConfigurationEvent]) -> int:
        """Write `body` durably, and return the time in milliseconds at which it was first stored.

        `content` is the parsed event, or the configuration events of a log record.
        """
        if not _NAME_PATTERN.fullmatch(name):
            raise InvalidFieldError("event_id", "must be evt_ and 32 hex digits")
        path = self._directory / f"{name}.json"
        try:
            if not create_file_atomically(path, body) and path.read_bytes() != body:
                raise ConflictError(f"Different content is already stored as {name}.", code="event_differs")
            with self._lock, self._index:
                if isinstance(content, Event):
                    self._index_event(name, content)
                else:
                    self._index_record(name, content)
            return path.stat().st_mtime_ns // 1_000_000
        except (OSError, sqlite3.OperationalError) as error:
            raise UnavailableError(f"The event could not be stored: {getattr(error, 'strerror', error)}.", 5) from None

    def read_file(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._directory / f"{name}.json").read_bytes() if _NAME_PATTERN.fullmatch(name) else None
        return None

    def get_approval_id(self, name: str) -> str | None:
        with self._lock:
            row = self._index.execute("SELECT approval_id FROM events WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def read_chain(self, approval_id: str) -> dict[str, bytes | None]:
        """Return the approval's event files by name. The value is None for an indexed file that was deleted."""
        with self._lock:
            rows = self._index.execute("SELECT name FROM events WHERE approval_id = ?", (approval_id,)).fetchall()
        return {name: self.read_file(name) for (name,) in rows}

    def list_requests(self, before_row_id: int) -> list[IndexedRequest]:
        query = """
            SELECT approval_id, action_name, occurred_at, rowid FROM events
            WHERE seq = 1 AND rowid < ? ORDER BY rowid DESC LIMIT ?
        """
        with self._lock:
            return [IndexedRequest(*row) for row in self._index.execute(query, (before_row_id, PAGE_SIZE))]

    def list_configuration_events(self, before_row_id: int) -> list[IndexedConfigurationEvent]:
        query = "SELECT *, rowid FROM configuration_events WHERE rowid < ? ORDER BY rowid DESC LIMIT ?"
        with self._lock:
            return [IndexedConfigurationEvent(*row) for row in self._index.execute(query, (before_row_id, PAGE_SIZE))]

    def close(self) -> None:
        self._index.close()
