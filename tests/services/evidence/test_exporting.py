import csv
import io
import json
from contextlib import aclosing
from datetime import UTC

import jsonschema_rs
import pytest

from harness.deliveries import build_http_sink_config, wait_for_approval, wait_for_delivery
from harness.evidence import encode_lines, get_problem_kinds, run_verify
from harness.in_process_database import run_with_database
from harness.instance import assert_json_response
from harness.rows import execute_sql
from sayso.evidence.decision_rows import escape_formula
from sayso.protocol.periods import ResolvedPeriod
from sayso.services.core.context import create_outbound_client
from sayso.services.evidence import decisions_csv, exporting, period_export
from sayso.settings import Settings
from sayso.store.queries.batching import MAX_BATCH_BYTES

ALL_TIME = ResolvedPeriod(None, None, UTC)
EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}


@pytest.fixture
def project(instance):
    return instance.create_project(evidenceSinkType="database")


@pytest.fixture
def verifier_key(owner, project):
    return owner.get(f"/projects/{project.id}/log/key").text


@pytest.fixture
def edited_id(owner, project, origin):
    approval_id = project.create_approval(
        **EDITABLE, resumeUrl=origin.url, externalUrls=["https://example.com"], riskTier="low"
    )
    assert_json_response(
        owner.decide(approval_id, "edit", editedArgs={"amount": 50}, editReason="other", reason="=1+1")
    )
    wait_for_delivery(owner, approval_id)
    return approval_id


def parse_events(export):
    return [record for record in map(json.loads, export.splitlines()) if "event_id" in record]


def test_export_verifies_and_matches_published_schema(instance, owner, project, verifier_key, edited_id):
    assert_json_response(owner.post(f"/approvals/{project.create_approval()}/cancel"))
    for _ in range(35):
        project.create_approval()
    export = owner.get(f"/projects/{project.id}/export/events").content
    exit_code, report = run_verify("-", "--key", verifier_key, stdin=export)
    assert (exit_code, report["events"], report["logs"][0]["complete"]) == (0, 40, True)
    assert run_verify("-", "--key", verifier_key, stdin=export.rsplit(b"\n", 2)[0])[0] == 1
    schema = jsonschema_rs.validator_for(
        assert_json_response(instance.http.get(f"{instance.url}/api/v1/evidence.schema.json"))
    )
    assert all(map(schema.is_valid, parse_events(export)))
    assert not schema.is_valid(parse_events(export)[0] | {"seq": 0})


def test_export_loads_large_approvals_in_small_batches(instance, owner, project):
    arg_bytes = MAX_BATCH_BYTES // 3
    for _ in range(5):
        assert_json_response(
            owner.decide(project.create_approval(action={"name": "upload", "args": {"text": "x" * arg_bytes}}))
        )

    async def measure_chunks(db):
        async with aclosing(create_outbound_client(Settings.load())) as outbound:
            stored_project = await exporting.get_exportable_project(db, None, project.id)
            streams = [
                await exporting.export_history(db, outbound, stored_project),
                decisions_csv.stream_csv(db, project.id, ALL_TIME),
                (await period_export.prepare_export(db, outbound, None, stored_project, ALL_TIME)).iter_chunks(),
            ]
            return [[len(chunk) // arg_bytes async for chunk in stream if len(chunk) > arg_bytes] for stream in streams]

    assert run_with_database(instance, measure_chunks) == [[2] * 5, [2, 2, 1], [2] * 5]


def test_export_fails_verification_after_events_are_deleted_from_database(
    instance, owner, project, verifier_key, edited_id
):
    project.create_approval()
    assert owner.get(f"/projects/{project.id}/log/checkpoint").is_success
    execute_sql(instance, f"DELETE FROM events WHERE approval_id = '{edited_id}'")
    assert (
        run_verify("-", "--key", verifier_key, stdin=owner.get(f"/projects/{project.id}/export/events").content)[0] == 1
    )


def test_bundle_verifies_alone_and_against_older_checkpoint(owner, project, verifier_key, edited_id, tmp_path):
    old_checkpoint_path = tmp_path / "older.txt"
    old_checkpoint_path.write_text(owner.get(f"/projects/{project.id}/log/checkpoint").text)
    other_bundle = assert_json_response(owner.get(f"/approvals/{project.create_approval()}/bundle"))
    old_size = int(old_checkpoint_path.read_text().splitlines()[1])
    bundle = assert_json_response(owner.get(f"/approvals/{edited_id}/bundle", since=old_size))

    def verify_documents(*documents):
        return run_verify(
            "-", "--key", verifier_key, "--checkpoint", old_checkpoint_path, stdin=encode_lines(documents)
        )

    exit_code, report = verify_documents(bundle)
    assert (exit_code, report["events"], report["logs"][0]["grew_from"]) == (0, 3, [old_size])
    assert get_problem_kinds(verify_documents(bundle | {"events": bundle["events"][:2]})[1]) == {"not_as_logged"}
    assert get_problem_kinds(verify_documents(bundle | {"consistency": None})[1]) == {"rewritten"}
    assert get_problem_kinds(
        verify_documents(bundle | {"proofs": [proof | {"index": old_size} for proof in bundle["proofs"]]})[1]
    ) == {"proof"}
    assert get_problem_kinds(verify_documents(bundle, other_bundle)[1]) == {"log_cut"}


def test_http_sink_events_verify_with_bundle_or_log(owner, project, verifier_key, sink):
    project.configure(**build_http_sink_config(sink))
    approval_id = project.create_approval()
    events = sink.wait_for_events(approval_id, "requested")
    wait_for_approval(owner, approval_id, lambda approval: approval["receipts"])
    for proofs_path in (f"/approvals/{approval_id}/bundle", f"/projects/{project.id}/export/log"):
        assert (
            run_verify("-", "--key", verifier_key, stdin=encode_lines(events) + owner.get(proofs_path).content)[0] == 0
        )


def test_evidence_routes_allow_only_project_members(instance, project, edited_id):
    reader, non_member = project.add_member("reader"), instance.create_user()
    suffixes = ("log", "log/checkpoint", "export/log", "export/events", "export/decisions")
    for path in (f"/approvals/{edited_id}/bundle", *(f"/projects/{project.id}/{suffix}" for suffix in suffixes)):
        assert [client.get(path).status_code for client in (reader, non_member, project)] == [200, 404, 403]


def test_export_command_output_matches_api(instance, owner, project, edited_id, tmp_path):
    project.create_approval()
    paths = {"events": "export/events", "decisions": "export/decisions", "log": "export/log"}
    for command, path in (paths | {"checkpoint": "log/checkpoint", "key": "log/key"}).items():
        assert instance.run_command("export", command, project.id, "-o", tmp_path / command).returncode == 0
        assert (tmp_path / command).read_bytes() == owner.get(f"/projects/{project.id}/{path}").content
    assert json.loads(instance.run_command("export", "bundle", edited_id).stdout) == assert_json_response(
        owner.get(f"/approvals/{edited_id}/bundle")
    )
    [row] = csv.DictReader(io.StringIO((tmp_path / "decisions").read_text("utf-8-sig")))
    assert (row["decision"], row["changes"], row["reason"]) == ("edit", '{"amount":50}', "'=1+1")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("=A1", "'=A1"),
        ("  +1", "'  +1"),
        ("\t@SUM(1)", "\t'@SUM(1)"),
        ("a;-1\r\n＝2", "a;'-1\r\n'＝2"),
        ('x;"=1"', 'x;\'"=1"'),
        ('{"amount":-5} OR-123 a@b', '{"amount":-5} OR-123 a@b'),
    ],
)
def test_escape_formula_prefixes_formula_starts_with_apostrophe(cell, expected):
    assert escape_formula(cell) == expected
