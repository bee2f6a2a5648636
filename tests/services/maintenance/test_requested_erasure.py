import json

import pytest

from harness import stores
from harness.configuration import export_configuration_events
from harness.deliveries import build_http_sink_config, respond_to_event, wait_for_delivery
from harness.endpoint import StubResponse
from harness.engines import sqlite_only
from harness.evidence import encode_lines, run_verify
from harness.instance import assert_json_response
from harness.leaks import find_leaks
from harness.rows import execute_sql
from harness.tool_definitions import build_tool_call
from harness.waiting import wait_until
from tests.api.grant_calls import build_shell_call, create_grant, list_grants
from tests.services.evidence.test_audit_archive import download_archive, get_boundary_time

ACTION = {"name": "pay", "args": {"iban": "confidential-args"}}


def erase_approval(user, approval_id, **overrides):
    return user.post(f"/approvals/{approval_id}/erase", {"reason": "Request 17", "confirm": True} | overrides)


def assert_blocked(user, approval_id, expected_text):
    error = assert_json_response(erase_approval(user, approval_id), 409)
    assert (error["code"], expected_text in error["error"]) == ("not_erasable", True), error


def list_erasure_events(instance, project):
    query = f"SELECT body FROM configuration_events WHERE project_id = '{project.id}' AND event_type = 'content_erased'"
    return [json.loads(body) for (body,) in execute_sql(instance, query)]


def assert_exports_account_for_erasure(owner, project, approval_id):
    key = owner.get(f"/projects/{project.id}/log/key").text
    export_path = f"/projects/{project.id}/export/events"
    for path in (f"/approvals/{approval_id}/bundle", export_path, f"{export_path}?from=2020-01-01"):
        response = owner.call("GET", path)
        assert (response.status_code, "confidential" in response.text) == (200, False)
        assert "Request 17" in response.text
        exit_code, report = run_verify("-", "--key", key, stdin=response.content)
        assert (exit_code, report["erased_approval_ids"]) == (0, [approval_id]), report


def test_erasure_removes_content_everywhere_and_is_recorded_once(instance, owner):
    project = instance.create_project()
    admin = project.add_member("admin")
    call = build_tool_call(description="confidential-definition") | {"action": ACTION, "agentId": "confidential-agent"}
    approval_id = project.create_approval(**call, runId="confidential-run", contextMarkdown="confidential-context")
    assert_json_response(owner.post(f"/approvals/{approval_id}/comments", {"text": "confidential-comment"}))
    assert_json_response(owner.decide(approval_id))
    assert_json_response(project.post(f"/approvals/{approval_id}/consume"))
    result = {"status": "failed", "summary": "confidential-summary"}
    assert_json_response(project.post(f"/approvals/{approval_id}/result", result))
    assert len(owner.get("/inbox", projectId=project.id, q="confidential-args").json()["items"]) == 1

    for field, value in (("reason", " \r\n"), ("reason", "x" * 501), ("confirm", False), ("confirm", None)):
        assert field in assert_json_response(erase_approval(admin, approval_id, **{field: value}), 400)["error"]
    error = assert_json_response(erase_approval(admin, approval_id, reason="Remove CONFIDENTIAL-ARGS."), 400)
    assert "reason: must not quote" in error["error"]
    record = assert_json_response(erase_approval(admin, approval_id))
    assert (record["erasedBy"]["id"], record["overridesRetention"], record["sinkCopies"]) == (admin.id, True, [])
    assert find_leaks(instance, {b"confidential-"}) == []
    assert owner.get("/inbox", projectId=project.id, q="confidential-args").json()["items"] == []
    assert project.get(f"/approvals/{approval_id}").status_code == 404

    assert assert_json_response(erase_approval(owner, approval_id, reason="Again")) == record
    [event] = list_erasure_events(instance, project)
    expected_data = {"approval_ids": [approval_id], "cause": "request", "reason": "Request 17", "event_count": 4}
    assert event["data"] == expected_data | {"retention_days": 184, "overrides_retention": True}
    assert_exports_account_for_erasure(owner, project, approval_id)


@sqlite_only
def test_erasure_is_refused_with_the_fix_until_approval_is_closed(instance, owner, origin, sink):
    project = instance.create_project()
    approval_id = project.create_approval()
    assert_blocked(owner, approval_id, "Decide or cancel")
    owner.decide(approval_id)
    assert_blocked(owner, approval_id, "Revoke")
    owner.post(f"/approvals/{approval_id}/cancel")
    assert_json_response(erase_approval(owner, approval_id))

    origin.response = StubResponse(503)
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id, "reject")
    assert_blocked(owner, approval_id, "cancel it to stop retrying")
    assert_json_response(owner.post(f"/approvals/{approval_id}/cancel"))
    assert_json_response(erase_approval(owner, approval_id))

    project.configure(**build_http_sink_config(sink))
    sink.response = respond_to_event("decided", StubResponse(503))
    approval_id = project.create_approval()
    owner.decide(approval_id, "reject")
    assert_blocked(owner, approval_id, "fix the sink")
    assert len(list_erasure_events(instance, project)) == 2


@sqlite_only
def test_repeated_request_cannot_run_erased_action_again(instance, owner):
    project = instance.create_project()
    project.set_rules(("true", {"decide": "accept"}))

    def request_and_consume(key):
        return project.post("/approvals?consume=true", {"action": ACTION}, headers={"Idempotency-Key": key})

    first_response = request_and_consume("payment-1").json()
    assert first_response["mayExecute"]
    assert_json_response(erase_approval(owner, first_response["id"]))
    for _ in range(2):
        assert assert_json_response(request_and_consume("payment-1"), 409)["code"] == "erased"
    second_response = request_and_consume("payment-2").json()
    assert second_response["mayExecute"]
    assert_json_response(erase_approval(owner, second_response["id"]))


@sqlite_only
def test_erasure_revokes_grant_and_removes_its_command(instance, owner):
    project, call = instance.create_project(), build_shell_call("confidential-tool status")
    approval_id = create_grant(project, owner, call, match="command", commandPrefix="confidential-tool status")["id"]
    project.post(f"/approvals/{approval_id}/consume")
    assert_json_response(erase_approval(owner, approval_id, reason="It had DB_PASSWORD=confidential-tool-password"))
    assert (list_grants(owner, project), find_leaks(instance, {b"confidential-tool"})) == ([], [])
    revocation, erasure = export_configuration_events(owner, project)[-2:]
    assert (revocation["event_type"], revocation["data"]["reason"]) == ("grant_revoked", "approval_erased")
    assert erasure["data"]["reason"].startswith("It had DB_PASSWORD=")


@sqlite_only
def test_report_of_earlier_period_names_admin_and_reason_of_erasure(instance, owner):
    project = instance.create_project()
    approval_id = project.create_approval()
    owner.decide(approval_id, "reject")
    period_end = get_boundary_time()
    assert_json_response(erase_approval(owner, approval_id, reason="<b>Request 17</b>"))
    report_text = download_archive(owner, project, to=period_end).text
    assert f"{approval_id} Erased by {owner.email} at " in report_text
    assert "overriding the retention. Reason: <b>Request 17</b>" in report_text


@sqlite_only
def test_reason_may_not_quote_email_address_or_number_from_content(instance, owner):
    project = instance.create_project()
    action = {"name": "mail", "args": {"to": ["Jane <jane@example.com>"], "account": 123456789, "type": "request"}}
    approval_id = project.create_approval(action=action, contextMarkdown="Her IBAN is DE89370400440532013000.")
    owner.decide(approval_id, "reject")
    for reason in ("Asked by Jane@example.com.", "Account 123456789", "IBAN (de89370400440532013000)"):
        assert erase_approval(owner, approval_id, reason=reason).status_code == 400, reason
    assert_json_response(erase_approval(owner, approval_id, reason="Request DSR-2027-17 from privacy@example.com"))


@sqlite_only
@pytest.mark.parametrize("sink_type", ["s3", "http", "none"])
def test_exports_account_for_erasure_with_each_sink(instance, owner, origin, sink, sink_type, request, tmp_path):
    config = build_http_sink_config(sink) if sink_type == "http" else {"evidenceSinkType": sink_type}
    if sink_type == "s3":
        store = stores.start_minio(tmp_path)
        request.addfinalizer(store.stop)
        config = store.create_bucket_config(ObjectLockEnabledForBucket=True)
    project = instance.create_project(**config)
    approval_id = project.create_approval(action=ACTION, resumeUrl=origin.url)
    owner.decide(approval_id)
    wait_for_delivery(owner, approval_id)
    wait_until(lambda: erase_approval(owner, approval_id).status_code == 200)
    assert_exports_account_for_erasure(owner, project, approval_id)
    with instance.open_session(owner.email) as browser:
        assert "confidential" not in browser.get(f"/inbox/{approval_id}/evidence").text
    if sink_type == "http":  # The sink's own copies still verify against the log.
        sink_events = encode_lines(sink.wait_for_events(approval_id, "resumed"))
        assert run_verify("-", stdin=owner.get(f"/projects/{project.id}/export/log").content + sink_events)[0] == 0
    if sink_type == "s3":
        client, bucket = store.create_client(), config["evidenceSinkS3Bucket"]
        versions = client.list_object_versions(Bucket=bucket)["Versions"]
        copies = erase_approval(owner, approval_id).json()["sinkCopies"]
        assert {copy["storeUri"] for copy in copies} == {f"s3://{bucket}/{version['Key']}" for version in versions}
        for version in versions:
            client.delete_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])
        assert_exports_account_for_erasure(owner, project, approval_id)


@sqlite_only
def test_page_explains_blocker_requires_confirmation_and_shows_record(instance, owner):
    project = instance.create_project()
    approval_id = project.create_approval()
    path = f"/inbox/{approval_id}/erase"
    with instance.open_session(owner.email) as browser:
        assert path in browser.get(f"/inbox/{approval_id}").text
        assert "Decide or cancel it first" in browser.get(path).text
        owner.decide(approval_id, "reject")
        assert all(text in browser.get(path).text for text in ("retention of 184 days", "Backups made before"))
        form = {"csrf": browser.headers["X-CSRF-Token"], "reason": "<b>Request 17</b>"}
        response = browser.post(path, data=form)
        assert (response.status_code, "confirm-problem" in response.text) == (400, True)
        html = browser.get(browser.post(path, data=form | {"confirm": "true"}).headers["Location"]).text
        assert all(text in html for text in ("Content erased", "&lt;b&gt;Request 17", "overrode"))
