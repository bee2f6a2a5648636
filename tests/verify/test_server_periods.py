"""`sayso verify` on the period exports of a real server."""

import json
import time

from harness.checkpoints import add_timed_checkpoint
from harness.engines import sqlite_only
from harness.evidence import encode_lines, get_problem_kinds, run_verify
from harness.instance import assert_json_response
from sayso.protocol.times import get_time_ms, to_iso


def create_time_boundary():
    """Return a time that is later than every event so far, and earlier than every future one."""
    time.sleep(0.002)
    boundary = to_iso(get_time_ms())
    time.sleep(0.002)
    return boundary


def export_period(user, project, path, start, end):
    """Write the export to `path`, and return the arguments that verify it."""
    response = user.get(f"/projects/{project.id}/export/events", **{"from": start, "to": end})
    path.write_bytes(response.raise_for_status().content)
    return path, "--key", user.get(f"/projects/{project.id}/log/key").text


@sqlite_only
def test_honest_period_verifies_and_deleted_approval_fails_even_with_partial(instance, owner, tmp_path):
    project = instance.create_project(evidenceSinkType="database")
    project.create_approval()
    earlier_id = project.create_approval()
    start = create_time_boundary()
    assert_json_response(owner.decide(earlier_id))
    deleted_id = project.create_approval()
    project.create_approval(action={"name": "log_in", "args": {"password": "hunter2"}})
    end = create_time_boundary()
    assert_json_response(owner.decide(deleted_id))

    exit_code, report = run_verify(*export_period(project.add_member("reader"), project, tmp_path / "a", start, end))
    assert (exit_code, report["events"], report["periods"][0]["withheld_entries"]) == (0, 3, 1)

    path, *options = export_period(owner, project, tmp_path / "period.jsonl", start, end)
    exit_code, report = run_verify(path, *options)
    [period] = report["periods"]
    assert (exit_code, report["scope"], period["from"], period["proven_until"]) == (0, "period", start, end)
    assert (period["events"], period["approvals"], period["margin_entries"]) == (3, 3, 2)

    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(line for line in lines if json.loads(line).get("approval_id") != deleted_id))
    for extra_options in ([], ["--partial"]):
        exit_code, report = run_verify(path, *options, *extra_options)
        assert (exit_code, get_problem_kinds(report)) == (1, {"deleted", "export_altered"})
        assert report["problems"][-1]["approval_id"] == deleted_id


@sqlite_only
def test_export_without_configuration_or_repackaged_as_log_records_fails(instance, owner, tmp_path):
    project = instance.create_project(evidenceSinkType="database")
    kept_id = project.create_approval()
    add_timed_checkpoint(project)
    project.set_rules(("action == 'read'", {"decide": "accept"}))
    project.create_approval()
    path, *options = export_period(owner, project, tmp_path / "period.jsonl", "2020-01-01", "")
    lines = path.read_bytes().splitlines(keepends=True)
    header, *documents = map(json.loads, lines)

    def list_problem_kinds(content):
        return get_problem_kinds(run_verify("-", *options, stdin=content)[1])

    content = b"".join(line for line in lines if json.loads(line).get("event_type") != "rules_saved")
    assert list_problem_kinds(content) == {"missing_configuration", "export_altered"}

    history = list(map(json.loads, owner.get(f"/projects/{project.id}/export/events").content.splitlines()))
    assert run_verify("-", *options, stdin=encode_lines(history))[1]["scope"] == "complete_log"
    content = encode_lines(document for document in history if "configuration_events" not in document)
    assert list_problem_kinds(content) == {"missing_configuration"}

    # The export's entries determine the same proofs that the server puts in a bundle.
    bundle = owner.get(f"/approvals/{kept_id}/bundle").json()
    assert list_problem_kinds(encode_lines([bundle])) == set()
    for note in (header["checkpoint"], history[0]["checkpoint"]):
        assert "invalid_record" in list_problem_kinds(encode_lines([bundle | {"checkpoint": note}]))

    # The entries up to a timed checkpoint would pass for a whole log.
    note = next(document["checkpoint"]["note"] for document in documents if document.get("record") == "checkpoint")
    entries = [entry for document in documents if document.get("record") == "entries" for entry in document["entries"]]
    record = {"spec": "sayso.log.v1", "log": header["log"], "checkpoint": note, "first": 0}
    record["entries"] = entries[: int(note.splitlines()[1])]
    assert "invalid_record" in list_problem_kinds(encode_lines([record, *bundle["events"]]))
