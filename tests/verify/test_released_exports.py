"""Files that release 0.1.0 exported from its extended dump must still verify. They are never regenerated."""

import json
from pathlib import Path

from harness.evidence import encode_lines, get_problem_kinds, run_verify

RELEASED = Path(__file__).parents[1] / "store" / "released"
DUMP, EXPORTS = RELEASED / "0.1.0-extended", RELEASED / "0.1.0-exports"
OPTIONS = ("--key", DUMP / "verifier.key", "--checkpoint", DUMP / "checkpoint.note")


def read_documents(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_released_period_export_needs_partial_and_proves_no_period():
    exit_code, report = run_verify(EXPORTS / "period.jsonl", *OPTIONS)
    assert (exit_code, get_problem_kinds(report)) == (1, {"deleted"})

    exit_code, report = run_verify(EXPORTS / "period.jsonl", *OPTIONS, "--partial")
    assert (exit_code, report["scope"], report["events"]) == (0, "partial_log", 3)
    assert "--partial proves no period" in " ".join(report["not_checked"])

    truncated_export = encode_lines(read_documents(EXPORTS / "period.jsonl")[:-1])
    assert get_problem_kinds(run_verify("-", *OPTIONS, "--partial", stdin=truncated_export)[1]) == {"not_as_logged"}


def test_released_log_verifies_with_events_from_sink():
    events = [document for document in read_documents(DUMP / "events.jsonl") if "event_id" in document]
    exit_code, report = run_verify(EXPORTS / "log.jsonl", "-", *OPTIONS, stdin=encode_lines(events))
    assert (exit_code, report["scope"], report["events"]) == (0, "complete_log", 6)


def test_released_bundle_with_consistency_proof_verifies():
    exit_code, report = run_verify(EXPORTS / "bundle.json", *OPTIONS)
    assert (exit_code, report["scope"], report["events"], report["skipped"]) == (0, "partial_log", 3, {})
