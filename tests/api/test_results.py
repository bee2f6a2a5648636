"""The result that an agent reports for an approved action, and where it appears."""

import csv
import io
import json

import jsonschema
import pytest

from harness.deliveries import BlockingResponder, build_http_sink_config, wait_for_approval, wait_for_delivery
from harness.endpoint import StubResponse
from harness.erasure import ERASURE_CONFIG, backdate_approval, run_erasure
from harness.instance import assert_json_response, run_sayso
from harness.rows import execute_sql
from harness.waiting import wait_until
from tests.api.calls import (
    EDITABLE,
    assert_error_response,
    cancel_approval,
    consume_approval,
    create_executed_approval,
    create_expired_approval,
    get_event_types,
    list_approval_ids,
    report_result,
    run_concurrently,
)
from tests.api.test_validity import (
    BRIEF_VALIDITY_MINUTES,
    assert_export_verifies,
    create_accepted_approval,
    wait_for_expiry,
)
from tests.web.site import parse_page

DETAILS = {"summary": "=TimeoutError in Zürich", "url": "https://ci.example.com/runs/7"}
STATUSES = ("succeeded", "failed", "unknown")


def get_conflict_code(response):
    return assert_error_response(response, 409).partition(":")[0]


def test_result_is_in_the_poll_the_detail_and_a_verifiable_event(owner, project):
    approval_id, expected = project.create_approval(**EDITABLE), {"status": "failed"} | DETAILS
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 5}))
    consumed = assert_json_response(project.post(f"/approvals/{approval_id}/consume?report=true"))
    assert consumed["execution"] == owner.get_approval(approval_id)["execution"] == {"status": "unknown"}

    assert assert_json_response(report_result(project, approval_id, " Failed", **DETAILS))["execution"] == expected

    assert project.poll(approval_id)["execution"] == owner.get_approval(approval_id)["execution"] == expected
    documents = map(json.loads, owner.get(f"/projects/{project.id}/export/events").text.splitlines())
    [event] = [document for document in documents if "execution" in document]
    assert (event["event_type"], event["execution"], event["action"]["args"]["amount"]) == ("executed", expected, 5)
    jsonschema.validate(event, assert_json_response(owner.get("/evidence.schema.json")))
    assert_export_verifies(owner, project)


def test_client_that_does_not_report_has_no_execution(owner, project):
    approval_id = create_accepted_approval(owner, project)
    assert "execution" not in assert_json_response(consume_approval(project, approval_id))
    assert "execution" not in owner.get_approval(approval_id)


def test_first_of_concurrent_results_wins_and_only_its_repeat_gets_200(owner, project):
    approval_id = create_executed_approval(project, "unknown")
    responses = run_concurrently(8, lambda index: report_result(project, approval_id, summary=str(index % 4)))
    summary = project.poll(approval_id)["execution"]["summary"]
    assert [response.status_code for response in responses] == [
        200 if str(index % 4) == summary else 409 for index in range(8)
    ]
    assert get_conflict_code(report_result(project, approval_id, "failed", summary=summary)) == "already_reported"
    assert get_event_types(owner, approval_id) == ["requested", "decided", "resumed", "executed"]


@pytest.mark.parametrize("is_paused", [False, True])
def test_result_without_consume_uses_up_the_approval(owner, project, is_paused):
    approval_id = create_accepted_approval(owner, project)
    project.configure(paused=is_paused)
    assert_json_response(report_result(project, approval_id))
    project.configure(paused=False)
    assert get_conflict_code(consume_approval(project, approval_id)) == "already_consumed"
    assert get_conflict_code(cancel_approval(owner, approval_id)) == "already_consumed"
    assert list_approval_ids(owner, projectId=project.id, scope="open") == []
    assert_export_verifies(owner, project)


def test_result_is_refused_unless_the_request_is_approved(owner, project, sink):
    pending, rejected = project.create_approval(), project.create_approval()
    assert_json_response(owner.decide(rejected, "reject"))
    revoked, expired = create_accepted_approval(owner, project), create_expired_approval(project)
    assert_json_response(cancel_approval(owner, revoked))
    sink.response = StubResponse(503)
    project.configure(**build_http_sink_config(sink))
    for approval_id in (pending, rejected, revoked, expired, create_accepted_approval(owner, project)):
        assert get_conflict_code(report_result(project, approval_id)) == "not_approved"
        assert "execution" not in owner.get_approval(approval_id)


def test_result_after_the_validity_period_needs_an_earlier_consume(instance, owner, project):
    consumed = create_executed_approval(project, "unknown")
    project.configure(approvalValidityMinutes=BRIEF_VALIDITY_MINUTES)
    unused = create_accepted_approval(owner, project)
    wait_for_expiry(owner, unused)
    assert get_conflict_code(report_result(project, unused)) == "approval_expired"
    assert_error_response(report_result(instance.create_project(), consumed), 404)
    assert_json_response(report_result(project, consumed))


def test_delivered_callback_has_an_unknown_outcome_until_its_result(owner, project, origin):
    project.set_rules(("true", {"decide": "accept"}))
    body = {"actionName": "deploy", "runId": "run-1", "resumeUrl": origin.url}
    approval_id = assert_json_response(project.post("/approvals?report=true", body))["id"]
    assert wait_for_delivery(owner, approval_id)["execution"] == {"status": "unknown"}
    assert list_approval_ids(project, execution="unknown") == [approval_id]
    assert_json_response(report_result(project, approval_id))
    assert get_conflict_code(consume_approval(project, approval_id)) == "already_consumed"
    assert get_event_types(owner, approval_id) == ["requested", "decided", "resumed", "executed"]


def test_result_during_a_callback_is_recorded_once(owner, project, origin):
    origin.response = responder = BlockingResponder()
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id, wait=False)
    wait_until(lambda: origin.received)
    assert_json_response(report_result(project, approval_id))
    responder.open()
    wait_for_approval(owner, approval_id, lambda approval: approval["attempts"])
    assert get_event_types(owner, approval_id) == ["requested", "decided", "resumed", "executed"]


def test_remote_sink_receives_the_executed_event(project, sink):
    project.configure(**build_http_sink_config(sink))
    create_executed_approval(project, "succeeded")
    wait_until(lambda: {"status": "succeeded"} in [request.json.get("execution") for request in sink.received])


def test_invalid_result_returns_400_and_blank_fields_count_as_absent(project):
    approval_id = create_executed_approval(project, "unknown")
    invalid_urls = ["javascript:alert(1)", "//example.com", "https://", "https://a:b@example.com", "http://a\nb", 7]
    invalid_urls += ["http://[", "http://example.com:x", "https://example.com/" + "x" * 2000]
    for fields in [
        *({"url": url} for url in invalid_urls),
        *({"status": "unknown"}, {"status": None}, {"summary": "x" * 2001}, {"summary": 7}, {"output": "x"}),
    ]:
        error = assert_error_response(report_result(project, approval_id, **fields), 400)
        assert error.startswith(f"invalid_input: {next(iter(fields))}")
    response = report_result(project, approval_id, summary=" \r\n", url="")
    assert assert_json_response(response)["execution"] == {"status": "succeeded"}


def test_batch_records_each_valid_entry_and_can_be_repeated(instance, project):
    project.set_rules(("true", {"decide": "accept"}))
    approval_ids = [project.create_approval() for _ in range(20)]
    refused_entries = [
        {"id": create_executed_approval(instance.create_project(), "unknown"), "status": "failed"},
        {"id": approval_ids[0], "status": "failed", "url": "ftp://example.com"},
        {"status": "failed"},
    ]
    entries = [*({"id": approval_id, "status": "succeeded"} for approval_id in approval_ids), *refused_entries]
    for _ in range(2):
        errors = assert_json_response(project.post("/results", {"results": entries}))["errors"]
        assert [(error["index"], error["code"]) for error in errors] == [
            (20, "not_found"),
            (21, "invalid_input"),
            (22, "invalid_input"),
        ]
    assert list_approval_ids(project, execution="succeeded") == approval_ids[::-1]
    response = project.post("/results", {"results": [entries[0] | {"status": "failed"}]})
    assert assert_json_response(response)["errors"][0]["code"] == "already_reported"
    assert "at most 100" in assert_error_response(project.post("/results", {"results": entries * 5}), 400)


def test_list_filters_by_execution_within_visible_projects(instance, owner, project):
    member = project.add_member("reader")
    create_executed_approval(instance.create_project(), "failed")
    project.create_approval()
    ids = {status: [create_executed_approval(project, status) for _ in range(2)][::-1] for status in STATUSES}
    for status, expected_ids in ids.items():
        for caller, query in ((project, {}), (member, {"q": "refund"}), (owner, {"projectId": project.id})):
            assert list_approval_ids(caller, execution=status.upper(), **query) == expected_ids
    page = assert_json_response(member.get("/inbox", execution="failed", limit=1))
    assert page["items"][0]["execution"] == {"status": "failed"}
    assert list_approval_ids(member, execution="failed", cursor=page["nextCursor"]) == ids["failed"][1:]
    assert list_approval_ids(member, execution="failed", scope="open") == []
    assert "execution" in assert_error_response(member.get("/inbox", execution="done"), 400)


def test_csv_and_insights_show_each_status(instance, owner, project):
    _, _, unknown_id = (create_executed_approval(project, status, **DETAILS) for status in STATUSES)
    rows = list(csv.DictReader(io.StringIO(owner.get(f"/projects/{project.id}/export/decisions").text)))
    assert tuple(row["execution"] for row in rows) == STATUSES
    assert (rows[1]["execution_summary"], rows[1]["execution_url"]) == ("'" + DETAILS["summary"], DETAILS["url"])
    with instance.open_session(owner.email) as browser:
        text = parse_page(browser.get(f"/projects/{project.id}/insights")).text
        assert "Action succeeded1 Action failed1 Outcome unknown1" in text
        assert_json_response(report_result(project, unknown_id, "failed"))
        text = parse_page(browser.get(f"/projects/{project.id}/insights")).text
    assert "Action succeeded1 Action failed2 Outcome unknown0" in text
    assert "Closed requests3" in text


def test_cli_lists_and_shows_a_failure(instance, project):
    approval_id = create_executed_approval(project, "failed", summary="boom\x1b[2J\naccept by root")
    create_executed_approval(project, "succeeded")
    settings = {"SAYSO_URL": instance.url, "SAYSO_TOKEN": project.add_member("reader").secret}
    [line] = run_sayso("inbox", "--execution", "failed", **settings).stdout.splitlines()
    assert line.split()[:2] == [approval_id, "decided:failed"]
    output = run_sayso("show", approval_id, **settings).stdout
    assert 'Execution: failed\n  summary: "boom\\u001b[2J\\naccept by root"' in output


def test_erasure_keeps_only_the_status(isolated_server, origin):
    project, owner = isolated_server.create_project(**ERASURE_CONFIG), isolated_server.owner
    approval_id = create_accepted_approval(owner, project, resumeUrl=origin.url)
    wait_for_delivery(owner, approval_id)
    assert_json_response(report_result(project, approval_id, "failed", **DETAILS))
    backdate_approval(isolated_server, approval_id)
    run_erasure(isolated_server, approval_id)
    assert owner.get_approval(approval_id)["execution"] == {"status": "failed"}
    assert list_approval_ids(owner, execution="failed") == [approval_id]
    assert execute_sql(isolated_server, "SELECT seq FROM events WHERE body IS NOT NULL") == []
    assert_error_response(report_result(project, approval_id, "failed"), 404)
