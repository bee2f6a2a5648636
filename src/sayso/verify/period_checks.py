"""Match the events in the input with the entries of period exports.

1. Every entry has its event, or a signed omission that says why it has none.
2. Every event of the period has its entry.
3. Events that a sink holds for other periods are removed from the index, and counted as not checked.
"""

import sqlite3
from collections.abc import Sequence
from itertools import groupby

from sayso.evidence.checkpoints import get_log_name
from sayso.protocol.times import from_iso, to_iso
from sayso.verify.event_index import EventIndex
from sayso.verify.log_checks import MAX_REORDERING_MS, VerificationOptions
from sayso.verify.period_history import check_history
from sayso.verify.period_reader import PeriodExport
from sayso.verify.report import CheckedLog, CheckedPeriod, Problem, Report

_CREATE_INDEXES = """
    CREATE INDEX IF NOT EXISTS by_hash ON links (content_sha256, approval_id, seq);
    CREATE INDEX IF NOT EXISTS by_approval ON links (approval_id);
    CREATE INDEX omissions_by_hash ON omissions (export, content_sha256);
    CREATE TABLE accounted (export, log, position, content_sha256, approval_id, seq, reason, is_required);
    CREATE INDEX accounted_by_export ON accounted (export);
    CREATE INDEX accounted_by_hash ON accounted (content_sha256, export);
"""
# An entry requires its event unless an omission excuses it. `external` only says where the event is.
_ACCOUNT_FOR_ENTRIES = """
    INSERT INTO accounted
    SELECT export, :log, position, content_sha256, approval_id, seq, reason, coalesce(reason = 'external', 1)
    FROM period_entries LEFT JOIN omissions USING (export, content_sha256, approval_id, seq)
    WHERE export = :export GROUP BY position
"""
_ADD_PROVEN_ENTRIES = """
    INSERT INTO proven SELECT log, position, content_sha256, approval_id, seq FROM accounted WHERE export = :export
"""
_LIST_STRAY_OMISSIONS = """
    SELECT source, approval_id, NULL, seq FROM omissions WHERE export = :export AND NOT EXISTS (
        SELECT 1 FROM accounted INDEXED BY accounted_by_hash WHERE (content_sha256, export, approval_id, seq, reason)
            = (omissions.content_sha256, :export, omissions.approval_id, omissions.seq, omissions.reason)
    )
"""
_ABSENT_EVENTS = """
    accounted WHERE export = :export AND is_required AND NOT EXISTS (
        SELECT 1 FROM links INDEXED BY by_hash
        WHERE (content_sha256, approval_id, seq) = (accounted.content_sha256, accounted.approval_id, accounted.seq)
    ) AND NOT (
        seq = 0 AND is_configuration_entry(content_sha256, approval_id)
        AND EXISTS (SELECT 1 FROM configuration_events WHERE (log, entry_sha256) = (:log, accounted.content_sha256))
    )
"""
_LIST_PARTLY_OMITTED_CHAINS = """
    SELECT approval_id FROM accounted WHERE export = :export AND seq > 0
    GROUP BY 1 HAVING max(reason IS NULL) AND max(reason IN ('erased', 'withheld'))
"""
_IS_IN_PERIOD = "occurred_at >= :start AND occurred_at < :end"
_LIST_MISPLACED_EVENTS = f"""
    SELECT source, links.approval_id, event_id, links.seq FROM accounted CROSS JOIN links USING (content_sha256)
    WHERE export = :export AND (reason = 'outside' OR position < :first_index OR position >= :end_index)
        AND {_IS_IN_PERIOD}
"""
_COUNT_PERIOD_EVENTS = f"""
    SELECT count(*), count(DISTINCT approval_id) FROM accounted WHERE export = :export AND is_required
        AND EXISTS (SELECT 1 FROM links WHERE content_sha256 = accounted.content_sha256 AND {_IS_IN_PERIOD})
"""
_COUNT_INTERIOR_MARGIN = """
    SELECT count(*), min(approval_id) FROM accounted WHERE export = :export AND reason = 'outside'
        AND position >= (SELECT min(size) FROM timed_checkpoints WHERE export = :export AND time >= :settled_start)
        AND position < (SELECT max(size) FROM timed_checkpoints WHERE export = :export AND time < :end)
"""
# The server cannot read an external event's time, so near a bound it lists one that the period does not need.
_RELEASE_EXTERNAL_MARGIN = f"""
    UPDATE accounted SET reason = 'outside', is_required = 0
    WHERE export = :export AND reason = 'external' AND EXISTS (
        SELECT 1 FROM links WHERE content_sha256 = accounted.content_sha256
    ) AND NOT EXISTS (
        SELECT 1 FROM links INDEXED BY by_approval
        WHERE approval_id = accounted.approval_id AND seq >= accounted.seq AND {_IS_IN_PERIOD}
    )
"""
_LIST_ABSENT_RULE_VERSIONS = """
    SELECT DISTINCT rules_version FROM rule_references CROSS JOIN links USING (content_sha256)
    WHERE :prefix || project_id = :log AND rules_version NOT IN (
        SELECT rules_version FROM configuration_events WHERE log = :log AND rules_version IS NOT NULL
    )
    ORDER BY 1 LIMIT 20
"""
_LIST_ERASED_APPROVALS = """
    SELECT approval_id, count(DISTINCT content_sha256) FROM accounted WHERE log = :log AND reason = 'erased'
        AND NOT EXISTS (SELECT 1 FROM links WHERE approval_id = accounted.approval_id) GROUP BY 1
"""
_IS_ACCOUNTED = "EXISTS (SELECT 1 FROM accounted WHERE content_sha256 = {} AND log = :log AND {})"
_UNREQUIRED_EVENTS = f"""
    links WHERE :prefix || project_id = :log AND error_kind IS NULL
        AND NOT {_IS_ACCOUNTED.format("links.content_sha256", "is_required")}
"""
_UNREQUIRED_CONFIGURATION = f"""
    configuration_events WHERE log = :log AND NOT {_IS_ACCOUNTED.format("entry_sha256", "is_required")}
"""
_LIST_UNREQUIRED_EVENTS = f"""
    SELECT rowid, occurred_at, {_IS_ACCOUNTED.format("links.content_sha256", "1")}, source, approval_id, event_id, seq
    FROM {_UNREQUIRED_EVENTS}
"""
_LIST_UNREQUIRED_CONFIGURATION = f"""
    SELECT rowid, occurred_at, {_IS_ACCOUNTED.format("entry_sha256", "1")}, source, event_id, NULL, NULL
    FROM {_UNREQUIRED_CONFIGURATION}
"""
_MAX_TIME = "9999"
# These sinks produce no files, so other events beside an export are unexpected.
_SINKS_WITHOUT_FILES = ("database", "none")


def check_periods(
    index: EventIndex,
    report: Report,
    exports: Sequence[PeriodExport],
    auditor_notes: Sequence[tuple[str, str]],
    options: VerificationOptions,
) -> None:
    """Run this before the chains are checked. `options.partial` has no effect on a period export."""
    if not exports:
        return
    index.db.executescript(_CREATE_INDEXES)
    for _, group in groupby(sorted(exports, key=lambda export: export.key.log), lambda export: export.key.log):
        log_exports = list(group)
        # Missing events in an invalid export would only be follow-on errors.
        if all(export.is_proven for export in log_exports):
            _check_log(index, report, log_exports, auditor_notes, options)


def _check_log(
    index: EventIndex,
    report: Report,
    exports: list[PeriodExport],
    auditor_notes: Sequence[tuple[str, str]],
    options: VerificationOptions,
) -> None:
    db, log = index.db, exports[0].key.log
    parameters = {"log": log, "prefix": get_log_name("")}
    periods = [_check_export(db, report, export) for export in exports]
    query = "SELECT 1 FROM omissions WHERE reason = 'external' AND export = ? LIMIT 1"
    has_sink_files = any(
        export.header.sink not in _SINKS_WITHOUT_FILES or db.execute(query, (export.id,)).fetchone()
        for export in exports
    )
    _remove_unrequired_events(db, report, exports, allow_other_events=has_sink_files or options.unlogged)
    for approval_id, event_count in db.execute(_LIST_ERASED_APPROVALS, parameters):
        report.record_erasure(approval_id, event_count)
    if versions := ", ".join(str(version) for (version,) in db.execute(_LIST_ABSENT_RULE_VERSIONS, parameters)):
        report.record_unchecked(f"The text of the rule versions that events name, but the input lacks: {versions}.")
    checkpoint_sizes = check_history(index, report, exports, auditor_notes)
    size = max(export.head.size for export in exports)
    query = "SELECT count(DISTINCT content_sha256) FROM links WHERE :prefix || project_id = :log"
    [(event_count,)] = db.execute(query, parameters)
    is_complete = any(period.is_whole_log and period.end_index == size for period in periods)
    older_sizes = [checkpoint_size for checkpoint_size in checkpoint_sizes if checkpoint_size < size]
    report.periods += periods
    report.logs.append(CheckedLog(log, size, event_count, is_complete, older_sizes))
    [(entry_count,)] = db.execute("SELECT count(DISTINCT position) FROM entries WHERE log = :log", parameters)
    report.record_skipped("log_entries", entry_count, "The events of entries in log records beside a period export")
    if not checkpoint_sizes:
        report.record_unchecked_history()


def _check_export(db: sqlite3.Connection, report: Report, export: PeriodExport) -> CheckedPeriod:
    header = export.header
    parameters = {
        "export": export.id,
        "log": header.log,
        "start": header.start or "",
        "settled_start": to_iso(from_iso(header.start) + MAX_REORDERING_MS) if header.start else "",
        "end": header.end or _MAX_TIME,
        "first_index": header.first_index,
        "end_index": header.end_index,
    }
    db.execute(_ACCOUNT_FOR_ENTRIES, parameters)
    db.execute(_ADD_PROVEN_ENTRIES, parameters)
    _report_absent_events(db, report, export)
    for identifiers in db.execute(_LIST_STRAY_OMISSIONS, parameters):
        cause = "the omission names an entry that is not in the export, or that has another omission"
        report.add_problem(Problem("not_logged", cause, *identifiers))
    for (approval_id,) in db.execute(_LIST_PARTLY_OMITTED_CHAINS, parameters):
        cause = "only a part of its chain is erased or withheld; if it was erased during the export, export again"
        report.add_problem(Problem("not_as_logged", cause, export.location, approval_id))
    for identifiers in db.execute(_LIST_MISPLACED_EVENTS, parameters):
        cause = "it occurred in the period, but the export states that its entry is outside the period"
        report.add_problem(Problem("period_bound", cause, *identifiers))
    [(interior_count, approval_id)] = db.execute(_COUNT_INTERIOR_MARGIN, parameters)
    if interior_count:  # Not an error: a log that lagged appends old events late.
        report.record_unchecked(
            f"Margin entries that were logged well inside the period ({interior_count:,}), e.g. of {approval_id}. "
            "Request their bundles to confirm their times."
        )
    db.execute(_RELEASE_EXTERNAL_MARGIN, parameters)
    counts = dict(db.execute("SELECT reason, count(*) FROM accounted WHERE export = :export GROUP BY 1", parameters))
    [(event_count, approval_count)] = db.execute(_COUNT_PERIOD_EVENTS, parameters)
    query = "SELECT count(*) FROM timed_checkpoints WHERE export = :export AND is_retroactive"
    if db.execute(query, parameters).fetchone()[0]:
        report.record_unchecked(
            f"When the entries in {export.location} were logged: their checkpoints' times were derived retroactively."
        )
    return CheckedPeriod(
        log=header.log,
        where=export.location,
        start=header.start,
        end=header.end,
        proven_until=min(header.end or _MAX_TIME, header.exported_at),
        exported_at=header.exported_at,
        sink=header.sink,
        first_index=header.first_index,
        end_index=header.end_index,
        events=event_count,
        approvals=approval_count,
        external_events=counts.get("external", 0),
        erased_entries=counts.get("erased", 0),
        withheld_entries=counts.get("withheld", 0),
        margin_entries=counts.get("outside", 0),
    )


def _report_absent_events(db: sqlite3.Connection, report: Report, export: PeriodExport) -> None:
    parameters, sink = {"export": export.id, "log": export.key.log}, export.header.sink
    [(absent_count,)] = db.execute(f"SELECT count(*) FROM {_ABSENT_EVENTS} AND reason = 'external'", parameters)
    query = "SELECT count(*) FROM accounted WHERE export = :export AND reason = 'external'"
    [(external_count,)] = db.execute(query, parameters)
    lacks_sink_files = 0 < absent_count == external_count
    if lacks_sink_files:
        remedy = {
            "none": "the project's sink is `none`, so only its log can be verified, unless a previous sink has them",
            "database": "pass the files of the project's previous sink beside the export",
        }.get(sink, f"pass the files of the project's {sink} sink beside the export")
        cause = f"the period's entries are proven, but the server does not hold {absent_count:,} of their events"
        report.add_problem(Problem("external_events", f"{cause}: {remedy}", export.location))
    query = f"SELECT position, approval_id, seq, reason FROM {_ABSENT_EVENTS}"
    for position, approval_id, seq, reason in db.execute(query, parameters):
        if not (reason and lacks_sink_files):
            explanation = "it is not among the sink's files" if reason else "it was removed or altered"
            cause = f"entry {position} of the signed log has no event: {explanation}"
            kind = "deleted" if seq else "missing_configuration"
            report.add_problem(Problem(kind, cause, export.location, approval_id, None, seq))


def _remove_unrequired_events(
    db: sqlite3.Connection, report: Report, exports: list[PeriodExport], *, allow_other_events: bool
) -> None:
    """Report or skip the events that no entry requires, and delete them, so that no later check counts them."""
    parameters = {"log": exports[0].key.log, "prefix": get_log_name("")}
    # An event that occurred shortly before an export can be committed after it.
    periods = [
        (header.start or "", min(header.end or _MAX_TIME, to_iso(from_iso(header.exported_at) - MAX_REORDERING_MS)))
        for header in (export.header for export in exports)
    ]

    def count_skipped_events(table: str, query: str, *, allow_other: bool) -> int:
        skipped_count = 0
        for rowid, occurred_at, is_logged, *identifiers in db.execute(query, parameters):
            if any(rowid in export.rowids[table] for export in exports):
                cause = "it is in the export, but no entry of the export requires it"
            elif not is_logged and any(start <= occurred_at < end for start, end in periods):
                cause = "it claims to have occurred in the period, but is not in the signed log"
            elif not allow_other:
                cause = "no period export in the input covers it; verify it separately, or add --allow-unlogged"
            else:
                skipped_count += 1
                continue
            report.add_problem(Problem("not_logged", cause, *identifiers))
        return skipped_count

    description = "beside the export that are outside its period, erased or withheld"
    count = count_skipped_events("links", _LIST_UNREQUIRED_EVENTS, allow_other=allow_other_events)
    report.record_skipped("events", count, f"Events {description}")
    # `sayso export log`, which ties an auditor's checkpoint to an export, holds every configuration event.
    count = count_skipped_events("configuration_events", _LIST_UNREQUIRED_CONFIGURATION, allow_other=True)
    report.record_skipped("configuration_events", count, f"Configuration events {description}")
    db.execute(f"DELETE FROM {_UNREQUIRED_EVENTS}", parameters)
    report.configuration_events -= db.execute(f"DELETE FROM {_UNREQUIRED_CONFIGURATION}", parameters).rowcount
