"""Verify RFC 3161 tokens, and compare the time of each event with the earliest token that covers it."""

import sqlite3
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sayso.evidence.checkpoints import VerifierKey, get_log_name
from sayso.evidence.timestamps import MAX_CLOCK_SKEW_MS, TokenError, verify_token
from sayso.protocol.times import SECOND, from_iso, to_iso
from sayso.verify.event_index import EventIndex
from sayso.verify.period_reader import PeriodExport
from sayso.verify.report import Problem, Report
from sayso.verify.timestamp_index import WHOLE_LOG_SCOPE
from sayso.verify.timestamp_report import MAX_EXPECTED_DELAY_MS, CheckedTimestamps, TimestampedSize

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

_MAX_LISTED_AUTHORITIES = 10

# A larger checkpoint also covers the entries of a smaller one, and its token can be the earlier.
_COMPUTE_COVERAGE = f"""
    INSERT INTO token_entries SELECT log, '{WHOLE_LOG_SCOPE}', position, content_sha256, 0 FROM entries;
    CREATE TABLE token_bounds AS
        SELECT log, scope, size, min(issued_at) OVER (PARTITION BY log, scope ORDER BY size DESC) AS existed_by
        FROM valid_tokens;
    CREATE INDEX token_bounds_by_size ON token_bounds (log, scope, size);
    CREATE TABLE token_coverage AS
        SELECT log, content_sha256, min(is_earlier) AS is_earlier, min((
            SELECT existed_by FROM token_bounds
            WHERE log = entry.log AND scope = entry.scope AND size > entry.position ORDER BY size LIMIT 1
        )) AS existed_by
        FROM token_entries AS entry GROUP BY log, content_sha256;
    CREATE INDEX token_coverage_by_hash ON token_coverage (log, content_sha256);
"""
_LIST_EVENTS = """
    SELECT occurred_at, event_id, source, approval_id, seq, existed_by, is_earlier
    FROM links LEFT JOIN token_coverage ON log = :log AND token_coverage.content_sha256 = links.content_sha256
    WHERE :prefix || project_id = :log GROUP BY links.content_sha256
    UNION ALL
    SELECT occurred_at, event_id, source, NULL, NULL, existed_by, is_earlier
    FROM configuration_times JOIN token_coverage USING (content_sha256) WHERE log = :log
"""


def check_timestamps(
    index: EventIndex,
    report: Report,
    keys: Sequence[VerifierKey],
    exports: Sequence[PeriodExport],
    roots: Sequence["Certificate"],
) -> None:
    """Run after the log checks, which tie the entries to the signed heads."""
    db = index.db
    for export in exports:
        # Nothing ties the heads of log records beside a period export to their entries.
        db.execute("DELETE FROM tokens WHERE log = ? AND scope = ?", (export.key.log, WHOLE_LOG_SCOPE))
        if export.is_proven:
            _add_period_tokens(index, export)
    if _verify_tokens(db, report, roots):
        db.executescript(_COMPUTE_COVERAGE)
        if not roots:
            report.record_unchecked(
                "The timestamp authority: each token matches its checkpoint, but anyone could have made it. "
                "Add --timestamp-root with the authority's root certificate."
            )
    for log in dict.fromkeys(key.log for key in keys):
        parameters = {"log": log, "prefix": get_log_name("")}
        if result := _summarize_tokens(db, log, is_authority_checked=bool(roots)):
            for row in db.execute(_LIST_EVENTS, parameters):
                _check_event(report, result, *row)
            report.timestamps.append(result)
            if result.uncovered_events:
                report.record_unchecked(
                    f"The time of events of {log} that no token covers ({result.uncovered_events:,})."
                )
            if result.earlier_events:
                report.record_unchecked(
                    f"How soon the events of {log} before the period were timestamped ({result.earlier_events:,})."
                )
        # Otherwise removing every token from a file would turn the check off.
        query = "SELECT 1 FROM links WHERE :prefix || project_id = :log LIMIT 1"
        if roots and not (result and result.covered_events) and db.execute(query, parameters).fetchone():
            cause = "--timestamp-root was given, but no valid timestamp token covers any of its events"
            report.add_problem(Problem("no_timestamp", cause, log))


def _add_period_tokens(index: EventIndex, export: PeriodExport) -> None:
    """The period reader has tied the export's timed checkpoints and entries to its head."""
    scope, header = f"export {export.id}", export.header
    query = "SELECT note, timestamp_token, source FROM timed_checkpoints WHERE export = ? AND timestamp_token NOT NULL"
    has_tokens = header.next_timestamp is not None
    for note, token, location in index.db.execute(query, (export.id,)):
        index.timestamps.add_token(scope, export.key.verify_checkpoint(note), note, token, location)
        has_tokens = True
    if header.next_timestamp:
        index.timestamps.add_proven_token(export.key, scope, export.head, header.next_timestamp, export.location)
    if has_tokens:
        entries = index.db.execute("SELECT position, content_sha256 FROM period_entries WHERE export = ?", (export.id,))
        index.timestamps.add_entries(header.log, scope, entries, header.first_index)


def _verify_tokens(db: sqlite3.Connection, report: Report, roots: Sequence["Certificate"]) -> bool:
    """Fill `valid_tokens`, and return whether it has a row."""
    db.execute("CREATE TABLE valid_tokens (log, scope, size, issued_at, authority)")
    for log, scope, size, checkpoint_time, note, body, location in db.execute("SELECT * FROM tokens"):
        try:
            token = verify_token(body, note.encode(), roots)
        except TokenError as error:
            report.add_problem(Problem("timestamp", f"the timestamp token of size {size:,} {error}", location))
            continue
        if checkpoint_time is not None and checkpoint_time > token.issued_at + MAX_CLOCK_SKEW_MS:
            cause = f"the checkpoint of size {size:,} {_describe_conflict(checkpoint_time, token.issued_at)}"
            report.add_problem(Problem("postdated", cause, location))
        db.execute(
            "INSERT INTO valid_tokens VALUES (?, ?, ?, ?, ?)", (log, scope, size, token.issued_at, token.authority)
        )
    return db.execute("SELECT 1 FROM valid_tokens LIMIT 1").fetchone() is not None


def _summarize_tokens(db: sqlite3.Connection, log: str, *, is_authority_checked: bool) -> CheckedTimestamps | None:
    distinct_tokens = "(SELECT DISTINCT size, issued_at, authority FROM valid_tokens WHERE log = ?)"
    [(token_count,)] = db.execute(f"SELECT count(*) FROM {distinct_tokens}", (log,))
    if not token_count:
        return None
    query = f"SELECT DISTINCT authority FROM {distinct_tokens} ORDER BY 1 LIMIT {_MAX_LISTED_AUTHORITIES}"
    authorities = [authority for (authority,) in db.execute(query, (log,))]
    earliest, latest = (
        TimestampedSize(size, to_iso(issued_at))
        for order in ("issued_at, size", "size DESC, issued_at")
        for size, issued_at, _ in db.execute(f"SELECT * FROM {distinct_tokens} ORDER BY {order} LIMIT 1", (log,))
    )
    return CheckedTimestamps(log, token_count, authorities, is_authority_checked, earliest, latest)


def _check_event(
    report: Report,
    result: CheckedTimestamps,
    occurred_at: str,
    event_id: str,
    location: str,
    approval_id: str | None,
    seq: int | None,
    existed_by: int | None,
    is_earlier: bool,
) -> None:
    if existed_by is None:
        result.uncovered_events += 1
        return
    try:
        event_time = from_iso(occurred_at)
    except ValueError as error:
        report.add_problem(Problem("timestamp", f"its occurred_at {error}", location, approval_id, event_id, seq))
        return
    delay_ms = existed_by - event_time
    if delay_ms < -MAX_CLOCK_SKEW_MS:
        cause = f"it {_describe_conflict(event_time, existed_by)}"
        report.add_problem(Problem("postdated", cause, location, approval_id, event_id, seq))
    if is_earlier:
        result.earlier_events += 1
        return
    result.covered_events += 1
    result.late_events += delay_ms > MAX_EXPECTED_DELAY_MS
    if delay_ms > result.max_delay_seconds * SECOND:
        result.max_delay_seconds = -(-delay_ms // SECOND)
        result.most_delayed_event_id, result.most_delayed_event_time = event_id, occurred_at


def _describe_conflict(claimed_time: int, issued_at: int) -> str:
    return f"states the time {to_iso(claimed_time)}, but a timestamp token shows that it existed by {to_iso(issued_at)}"
