import asyncio
import csv
import hashlib
import io
import json
import re
import time
import zipfile
from collections import defaultdict
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from html import unescape
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from harness.deliveries import build_http_sink_config, wait_for_approval
from harness.endpoint import Endpoint, StubResponse
from harness.engines import sqlite_only
from harness.evidence import run_verify
from harness.in_process_database import run_with_database
from harness.instance import assert_json_response
from harness.rows import execute_sql
from sayso.cli import app
from sayso.evidence.audit_manifest import parse_manifest
from sayso.evidence.checkpoints import VerifierKey
from sayso.evidence.decision_rows import COLUMNS, build_row, list_mismatched_columns
from sayso.protocol.errors import RateLimitedError, UnavailableError
from sayso.protocol.times import get_time_ms, to_iso
from sayso.runtime import downloads
from sayso.services.core.context import create_outbound_client
from sayso.services.evidence import audit_archive, audit_summary, zip_stream
from sayso.services.evidence.audit_query import AuditQuery
from sayso.services.evidence.audit_scan import ProjectScan
from sayso.settings import Settings
from sayso.store.queries import users

MARKUP = "=<script>alert(1)</script>\u202e"
SECRET = "hunter2-hunter2"


def download_archive(user, *projects, **query):
    response = user.get("/audit/archive", project=[project.id for project in projects], **query)
    assert response.status_code == 200, response.text
    with zipfile.ZipFile(io.BytesIO(response.content)) as zip_file:
        members = {name: zip_file.read(name) for name in zip_file.namelist()}
    rows = csv.DictReader(io.StringIO(members["decisions.csv"].decode("utf-8-sig"), newline=""))
    html = members["report.html"].decode()
    text = " ".join(unescape(re.sub(r"<[^>]+>", " ", html.partition("<body>")[2])).split())
    return SimpleNamespace(
        content=response.content, members=members, rows={row["approval_id"]: row for row in rows}, html=html, text=text
    )


def get_boundary_time():
    """Return a time that is after every earlier event and before every later one."""
    time.sleep(0.003)
    boundary = to_iso(get_time_ms())
    time.sleep(0.003)
    return boundary


def use_approval(project, approval_id, **result):
    assert_json_response(project.post(f"/approvals/{approval_id}/consume", params={"report": "true"}))
    if result:
        assert_json_response(project.post(f"/approvals/{approval_id}/result", result))


@pytest.fixture(scope="module")
def history(shared_instances):
    """A period with each type of decision and exception, and with events of its chains before and after it."""
    instance = shared_instances("sqlite")
    project, owner, ids = instance.create_project(evidenceSinkType="database"), instance.owner, SimpleNamespace()
    reader, reviewer = project.add_member("reader"), project.add_member("user")
    project.set_rules(('action == "read"', {"decide": "accept"}), ('action == "wire"', {"quorum": 2}))

    def decide(decision="accept", decider=owner, body=None, **fields):
        approval_id = project.create_approval(**fields)
        assert decider.decide(approval_id, decision, **(body or {})).is_success
        return approval_id

    editable = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}
    ids.edited, earlier_failed, earlier_revoked = project.create_approval(**editable), decide(), decide()
    start = get_boundary_time()
    assert_json_response(owner.decide(ids.edited, "edit", editedArgs={"amount": 5}, editReason="other"))
    use_approval(project, ids.edited)
    use_approval(project, earlier_failed, status="failed", summary="Card declined")
    assert_json_response(owner.post(f"/approvals/{earlier_revoked}/cancel", {"reason": "Wrong customer"}))
    ids.rejected = decide("reject", reviewer, {"reason": MARKUP}, action={"name": MARKUP}, agentId="Billing")
    ids.secret = decide(action={"name": "login", "args": {"password": SECRET}}, systemId="erp")
    ids.ruled = project.create_approval(action={"name": "read"})
    ids.quorum = decide(action={"name": "wire"})
    assert_json_response(reviewer.decide(ids.quorum))
    ids.granting = decide(body={"grant": {"match": "action"}}, runId="run-1")
    ids.granted = project.create_approval(runId="run-1")
    pending = project.create_approval()
    assert_json_response(owner.post(f"/approvals/{pending}/reroute", {"reviewers": [owner.id], "reason": "On leave"}))
    assert_json_response(project.post(f"/approvals/{project.create_approval()}/cancel"))
    period = {"from": start, "to": get_boundary_time()}
    assert_json_response(project.post(f"/approvals/{ids.edited}/result", {"status": "succeeded"}))
    assert_json_response(owner.post(f"/approvals/{ids.secret}/cancel"))
    assert_json_response(owner.decide(pending))
    return SimpleNamespace(project=project, owner=owner, reader=reader, reviewer=reviewer, ids=ids, period=period)


def test_csv_states_decisions_as_of_period_end_and_agrees_with_signed_evidence(history):
    project, ids = history.project, history.ids
    archive = download_archive(history.owner, project, **history.period)
    evidence_name = f"{project.id}/evidence.jsonl"
    assert list(archive.members) == [evidence_name, "decisions.csv", "report.html", "manifest.json"]
    manifest = parse_manifest(archive.members.pop("manifest.json"))
    assert manifest.is_signed_by(VerifierKey.parse(history.owner.get(f"/projects/{project.id}/log/key").text))
    assert {name: member.sha256 for name, member in manifest.members.items()} == {
        name: hashlib.sha256(content).hexdigest() for name, content in archive.members.items()
    }

    assert list(archive.rows) == list(vars(ids).values())
    chains = defaultdict(list)
    for event in map(json.loads, archive.members[evidence_name].splitlines()):
        chains[event.get("approval_id")].append(event)
    for approval_id, row in archive.rows.items():
        expected = build_row(sorted(chains[approval_id], key=lambda event: event["seq"]))
        assert list_mismatched_columns(expected, row) == []
        altered_row = row | {"args": "{ }", "redacted": "", "rule": "Other"}
        assert list_mismatched_columns(expected, altered_row) == ["args", "rule"]
    expected_cells = {
        ids.edited: {"changes": '{"amount":5}', "execution": "unknown"},
        ids.rejected: {"action": f"'{MARKUP}", "reason": f"'{MARKUP}", "agent_id": "Billing"},
        ids.secret: {"status": "decided", "args": '{"password":"⟦redacted 15 characters⟧"}', "redacted": "args"},
        ids.ruled: {"rule": "Rule 1", "rule_version": "1"},
        ids.quorum: {"rule": "Rule 2", "decided_by_id": f"{history.owner.id},{history.reviewer.id}"},
        ids.granted: {"grant_approval_id": ids.granting, "grant_user_id": history.owner.id},
    }
    for approval_id, cells in expected_cells.items():
        assert {column: archive.rows[approval_id][column] for column in cells} == cells


def test_report_for_reader_lists_exceptions_without_secrets_or_markup(history):
    archive = download_archive(history.reader, **history.period, timeZone=" asia/tokyo")
    assert not any(SECRET.encode() in content for content in archive.members.values())
    assert "<script" not in archive.html
    assert "\u202e" not in archive.html
    for expected in (
        "Asia/Tokyo in this report",
        "Decisions 7 Accepted 5 Approved with edits 1 Rejected 1",
        "By reviewers 5 By a rule 1 By a grant 1",
        "Expired 0 Cancelled 1",
        """Reviewer's changes: {"amount":5}. Proposed: {""",
        "Gaps in the evidence 0 Failed executions 1 Executions with an unknown result 1",
        "Revocations 1 Reroutes 1 Erased approvals 0 Withheld approvals 1",
        f"{history.ids.secret} It holds a redacted secret",
        *("Card declined", "Wrong customer", "@example.com. On leave", "=<script>alert(1)</script> U+202E"),
        f"grant_created {history.owner.email} grant_id: grt_",
        f".zip \\ --key sayso/{history.project.id}+",
    ):
        assert expected in archive.text


def test_filters_narrow_csv_and_not_evidence(history):
    ids = history.ids
    for filters, expected_ids in (
        ({"agentId": " billing "}, [ids.rejected]),
        ({"systemId": "ERP", "outcome": "Approved"}, [ids.secret]),
        ({"action": "read"}, [ids.ruled]),
        ({"reviewer": history.reviewer.email.upper()}, [ids.rejected, ids.quorum]),
        ({"reviewer": history.owner.id, "action": "send_refund"}, [ids.edited, ids.granting, ids.granted]),
        ({"outcome": "revoked"}, []),
    ):
        archive = download_archive(history.owner, history.project, **history.period, **filters)
        assert list(archive.rows) == expected_ids
        assert archive.members[f"{history.project.id}/evidence.jsonl"].count(b'"event_type":"decided"') == 9


@sqlite_only
def test_archive_reveals_no_secret_to_reader_through_filters(instance, owner, tmp_path):
    project = instance.create_project(evidenceSinkType="database", redactPatterns=[SECRET])
    reader, key = project.add_member("reader"), owner.get(f"/projects/{project.id}/log/key").text
    project.set_rules((f"action == '{SECRET}'", {"decide": "accept"}))
    approval_id = project.create_approval(action={"name": f"use {SECRET}"}, agentId=SECRET, runId=SECRET)
    assert_json_response(owner.post(f"/approvals/{approval_id}/reroute", {"reviewers": [owner.id], "reason": SECRET}))
    assert_json_response(owner.decide(approval_id, reason=SECRET))
    use_approval(project, approval_id, status="failed", summary=SECRET)
    assert list(download_archive(owner, project, action=f"use {SECRET}").rows) == [approval_id]
    archive = download_archive(reader, project, action=f"use {SECRET}")
    assert archive.rows == {}
    (tmp_path / "audit.zip").write_bytes(archive.content)
    assert run_verify(tmp_path / "audit.zip", "--key", key)[0] == 0
    assert not any(SECRET.encode() in content for content in download_archive(reader, project).members.values())


def test_csv_rows_continue_after_batch_that_reaches_byte_limit(owner, project):
    action = {"name": "store", "args": {"text": "a b " * 200_000}}
    approval_ids = [project.create_approval(action=action) for _ in range(3)] + [project.create_approval()]
    for approval_id in approval_ids:
        assert_json_response(owner.decide(approval_id, "reject"))
    response = owner.get("/audit/archive", project=project.id)
    with zipfile.ZipFile(io.BytesIO(response.content)) as zip_file:
        contents = [zip_file.read("decisions.csv"), owner.get(f"/projects/{project.id}/export/decisions").content]
    for content in contents:
        assert re.findall(r'^"(apr_\w+)"', content.decode(), re.MULTILINE) == approval_ids


def test_member_without_new_content_keeps_download_active(monkeypatch):
    monkeypatch.setattr(zip_stream, "MAX_IDLE_SECONDS", 0)
    chunks, stream = [], zip_stream.ZipStream(datetime.now(UTC))

    async def iter_content():
        for content in (b"header", b"", b"", b"row"):
            byte_count = sum(map(len, chunks))
            yield content
            assert sum(map(len, chunks)) > byte_count

    async def write_member():
        async for chunk in stream.write_member("decisions.csv", iter_content()):
            chunks.append(chunk)

    asyncio.run(write_member())
    with zipfile.ZipFile(io.BytesIO(b"".join(chunks) + stream.finish())) as zip_file:
        assert zip_file.read("decisions.csv") == b"headerrow"


def test_invalid_request_is_rejected_before_streaming(history):
    other_project = history.owner.instance.create_project()
    for query, status, message in (
        ({"project": other_project.id}, 404, "There is no such project"),
        ({"agent": "x"}, 400, "agent: is not a known query parameter"),
        ({"agentId": ["a", "b"]}, 400, "agentId: must be given only once"),
        ({"outcome": "fine"}, 400, "outcome: must be"),
        ({"from": "soon"}, 400, "from: "),
        ({"period": "2999-01"}, 400, "period: must not start in the future"),
    ):
        assert assert_json_response(history.reader.get("/audit/archive", **query), status)["error"].startswith(message)


def test_report_names_sink_files_and_gaps_of_several_projects(instance, owner, sink):
    configs = (build_http_sink_config(sink), {"evidenceSinkType": "none"}, {"evidenceSinkType": "database"})
    projects = [instance.create_project(**config) for config in configs]
    approval_ids = [project.create_approval() for project in projects]
    for approval_id in approval_ids:
        assert_json_response(owner.decide(approval_id))
        wait_for_approval(owner, approval_id, lambda approval: approval["status"] == "decided")
    assert owner.get(f"/projects/{projects[2].id}/log/checkpoint").is_success
    execute_sql(instance, f"DELETE FROM events WHERE approval_id = '{approval_ids[2]}' AND seq = 1")
    archive = download_archive(owner, *projects, to="2999")
    assert list(archive.rows) == approval_ids
    for expected in (
        ".zip SINK_DIRECTORY \\ --key",
        "http sink, which Sayso cannot read",
        "stores no events, because its sink is none",
        "The evidence lacks 1 event of the signed log",
        "of the signed log was deleted from the database",
        "The period had not ended",
    ):
        assert expected in archive.text


def test_erased_decision_keeps_its_row_under_any_agent_filter_and_verifies(instance, owner, project, tmp_path):
    erased_id, other_id = project.create_approval(agentId="billing"), project.create_approval(agentId="support")
    for approval_id in (erased_id, other_id):
        assert_json_response(owner.decide(approval_id, "reject", reason="Ada's card"))
    assert_json_response(owner.post(f"/approvals/{erased_id}/erase", {"reason": "Request 17", "confirm": True}))
    archive = download_archive(owner, project, agentId="billing")
    [row] = archive.rows.values()
    assert (row["approval_id"], row["erased"], row["args"], row["reason"]) == (erased_id, "true", "", "")
    assert "Erased approvals 1" in archive.text
    assert f"by {owner.email} Erased" in archive.text
    assert "Request 17" in archive.text
    (tmp_path / "audit.zip").write_bytes(archive.content)
    exit_code, report = run_verify(tmp_path / "audit.zip", "--key", owner.get(f"/projects/{project.id}/log/key").text)
    assert exit_code == 0, report


def test_failed_or_stalled_export_is_no_zip_file_and_frees_its_slot(history):
    async def run_exports(db):
        async with aclosing(create_outbound_client(Settings.load())) as outbound:
            user = await db.read(lambda tx: users.get_user(tx, history.reader.id))

            async def open_archive():
                return await audit_archive.open_archive(
                    SimpleNamespace(db=db, outbound=outbound, settings=SimpleNamespace(timestamp_url=None)),
                    user,
                    AuditQuery(),
                )

            failing, stalled = await open_archive(), await open_archive()
            with pytest.raises(RateLimitedError, match="already downloading 2 archives"):
                await open_archive()
            content = io.BytesIO()
            error = UnavailableError("Database unavailable.", 1)
            with patch.object(ProjectScan, "_read_batch", side_effect=error), suppress(UnavailableError):
                async for chunk in failing.chunks:
                    content.write(chunk)
            assert content.getvalue().startswith(b"PK")
            assert not zipfile.is_zipfile(content)

            response = downloads.build_download_response(stalled.chunks, "application/zip", stalled.filename)
            with patch.object(downloads, "DOWNLOAD_SEND_TIMEOUT_SECONDS", 0.01), pytest.raises(TimeoutError):
                await response({"type": "http"}, asyncio.Event().wait, lambda _: asyncio.Event().wait())
            for archive in [await open_archive(), await open_archive()]:
                await archive.chunks.aclose()

    run_with_database(history.owner.instance, run_exports)


def test_summary_keeps_exact_totals_in_bounded_lists():
    summary, count = audit_summary.AuditSummary(), 2 * audit_summary.MAX_GROUPS
    row = dict.fromkeys(COLUMNS, "") | {"decision": "accept", "decided_at": to_iso(0), "args": "x" * 1000}
    for index in range(count):
        summary.add_decision(row | {"decided_by": "Ada", "action": f"action-{index}"})
    summary.add_decision(row | {"decided_by": "Bob"})
    assert (summary.decisions.total_count, len(summary.decisions.items)) == (count + 1, audit_summary.MAX_LISTED_ITEMS)
    assert summary.decisions.items[0].detail == "x" * audit_summary.MAX_TEXT_LENGTH + "…"
    assert summary.groups["Ada", None] == {"accept": audit_summary.MAX_GROUPS}
    assert summary.groups["Bob", None] == {"accept": 1}


def test_command_writes_only_complete_archives(history, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_audit(*arguments, url=history.owner.instance.url):
        environment = {"SAYSO_TOKEN": history.reader.secret, "SAYSO_URL": url}
        return CliRunner().invoke(app, ["audit", *arguments], env=environment, catch_exceptions=False)

    arguments = (history.project.id.upper(), "--from", "2020-01-01", "--to", "2998-12-31", "--action", "read")
    assert run_audit(*arguments).stdout == "sayso-audit-2020-01-01-to-2998-12-31.zip\n"
    [path] = tmp_path.iterdir()
    content = path.read_bytes()
    with zipfile.ZipFile(path) as zip_file:
        assert zip_file.read("decisions.csv").count(b'"apr_') == 1
    assert "exists. Pass --output" in run_audit(*arguments).stderr
    assert "from: " in run_audit("--from", "soon").stderr

    with Endpoint() as proxy:
        proxy.response = StubResponse(200, content[:-100], {"Content-Type": "application/zip"})
        result = run_audit("-o", path.name, url=proxy.url)
    assert (result.exit_code, "The download broke off" in result.stderr) == (2, True)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)
