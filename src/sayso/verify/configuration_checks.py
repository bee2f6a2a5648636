"""Match the configuration events in the input with the entries of a signed log."""

import sqlite3

from sayso.verify.report import Problem, Report

_LIST_UNLOGGED = """
    SELECT source, event_id FROM configuration_events
    WHERE log = :log AND NOT EXISTS (SELECT 1 FROM proven WHERE (log, content_sha256) = (:log, entry_sha256))
"""
_LIST_MISSING = """
    SELECT DISTINCT position, approval_id FROM proven
    WHERE log = :log AND seq = 0 AND is_configuration_entry(content_sha256, approval_id)
        AND NOT EXISTS (SELECT 1 FROM configuration_events WHERE (log, entry_sha256) = (:log, content_sha256))
"""
_ARE_REQUIRED = """
    SELECT EXISTS (SELECT 1 FROM logs_with_configuration WHERE log = :log)
        OR EXISTS (SELECT 1 FROM votes WHERE log = :log AND has_assertion)
"""


def check_configuration_events(db: sqlite3.Connection, report: Report, log: str, *, allow_unlogged: bool) -> None:
    """A sink holds no configuration event, so the input may lack all of them, unless a signature depends on them."""
    parameters, unlogged_count, missing_count = {"log": log}, 0, 0
    for source, event_id in db.execute(_LIST_UNLOGGED, parameters):
        if allow_unlogged:
            unlogged_count += 1
        else:
            report.add_problem(Problem("not_logged", f"{event_id} is not in the signed log", source))
    [(are_required,)] = db.execute(_ARE_REQUIRED, parameters)
    for position, label in db.execute(_LIST_MISSING, parameters):
        if are_required:
            cause = f"entry {position} of the signed log has no {label.partition(':')[0]} event"
            report.add_problem(Problem("missing_configuration", f"{cause}; add a fresh `sayso export log`", log))
        else:
            missing_count += 1
    report.record_skipped("configuration_events", unlogged_count, "Configuration events that no checkpoint covers")
    report.record_skipped("configuration_events", missing_count, "Configuration events, which `sayso export log` holds")
