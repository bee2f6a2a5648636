import json

from harness.deliveries import BlockingResponder, wait_for_approval
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.rows import execute_sql, list_jobs
from tests.api.calls import (
    EDITABLE,
    assert_error_response,
    cancel_approval,
    create_expired_approval,
    create_short_lived_approval,
    get_event_types,
    run_concurrently,
)


def test_decide_returns_first_delivery_result_without_resume_url(owner, project, origin):
    origin.response = StubResponse(201, b"Thanks")
    approval_id = project.create_approval(resumeUrl=f"{origin.url}/hush-hush", metadata={"ticket": 7})
    expected_resume_data = {"decision": "accept", "id": approval_id, "metadata": {"ticket": 7}}
    assert assert_json_response(owner.decide(approval_id)) == {
        "id": approval_id,
        "status": "decided",
        "decision": "accept",
        "resumeError": None,
        "resumeResponse": {"resumeData": expected_resume_data, "status": 201, "body": "Thanks"},
    }
    approval = owner.get_approval(approval_id)
    assert (approval["canAct"], approval["canCancel"], len(approval["attempts"])) == (False, False, 1)
    assert "hush-hush" not in json.dumps(approval)


def test_decide_with_respond_async_returns_202(owner, project, origin):
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert assert_json_response(owner.decide(approval_id, wait=False), 202)["resumeResponse"] is None
    assert origin.wait_for_successful_request(approval_id).json["decision"] == "accept"


def test_invalid_decision_leaves_approval_pending(owner, project):
    approval_id = project.create_approval(**EDITABLE)
    edit = {"decision": "edit", "editedArgs": {"amount": 50}}
    cases = {
        "invalid_input: decision: must be": {"decision": "approve"},
        "decision_not_allowed: decision: ignore": {"decision": "ignore"},
        "invalid_input: editedArgs.amount: must be at most 500": edit | {"editedArgs": {"amount": 501}},
        "hash_mismatch: final_sha256": edit | {"final_sha256": "0" * 64},
    }
    for message, fields in cases.items():
        assert assert_error_response(owner.decide(approval_id, **fields), 400).startswith(message)
    assert_json_response(owner.decide(approval_id, **edit, editReason="other", editReasonText="a\0b"))
    (record,) = owner.get_approval(approval_id)["decisions"]
    assert (record["delta"], record["editReason"], record["editReasonText"]) == ({"amount": 50}, "other", "a\0b")
    assert get_event_types(owner, approval_id) == ["requested", "decided"]


def test_second_decision_returns_409_naming_first_decider(owner, project):
    approval_id, other_user = project.create_approval(), project.add_member("user")
    assert_json_response(other_user.decide(approval_id, "reject"))
    message = assert_error_response(owner.decide(approval_id), 409)
    assert message.startswith("already_decided") and other_user.email in message
    assert project.poll(approval_id)["decision"] == "reject"


def test_concurrent_decisions_have_one_winner(owner, project, origin):
    approval_id = project.create_approval(resumeUrl=origin.url)
    responses = run_concurrently(
        20, lambda index: owner.decide(approval_id, ["accept", "reject"][index % 2], reason=str(index))
    )
    statuses = [response.status_code for response in responses]
    assert sorted(statuses) == [200] + [409] * 19
    winner_index = statuses.index(200)
    (callback,) = origin.received
    for payload in (callback.json, project.poll(approval_id)):
        assert (payload["decision"], payload["reason"]) == (["accept", "reject"][winner_index % 2], str(winner_index))
    assert get_event_types(owner, approval_id) == ["requested", "decided", "resumed"]


def test_concurrent_decisions_and_cancels_have_one_winner(owner, project):
    approval_id = project.create_approval()
    responses = run_concurrently(
        10, lambda index: cancel_approval(project, approval_id) if index % 2 else owner.decide(approval_id, "reject")
    )
    (winning_result,) = [response.json() for response in responses if response.status_code != 409]
    assert get_event_types(owner, approval_id) == ["requested", winning_result["status"]]


def test_requester_cannot_accept_or_edit_own_request(owner, project):
    first, second = (project.create_approval(**EDITABLE, requestedBy=f" {owner.email.upper()}") for _ in range(2))
    assert assert_error_response(owner.decide(first), 403).startswith("own_request")
    assert assert_error_response(owner.decide(first, "edit", editedArgs={"amount": 1}), 403).startswith("own_request")
    assert_json_response(project.add_member("user").decide(first))
    assert_json_response(owner.decide(second, "reject"))


def test_closed_approval_returns_409_on_decide_and_cancel(owner, project):
    cancelled_id, decided_id = project.create_approval(), project.create_approval()
    assert_json_response(cancel_approval(project, cancelled_id))
    assert_json_response(owner.decide(decided_id, "reject"))
    for code, approval_id in {
        "expired": create_expired_approval(project),
        "cancelled": cancelled_id,
        "already_decided": decided_id,
    }.items():
        for response in (
            owner.decide(approval_id),
            cancel_approval(owner, approval_id),
            cancel_approval(project, approval_id),
        ):
            assert assert_error_response(response, 409).startswith(code)


def test_origin_is_notified_of_cancel_by_user_but_not_by_key(owner, project, origin):
    cancelled_by_key_id, cancelled_by_user_id = (
        project.create_approval(resumeUrl=origin.url, runId="run-1") for _ in range(2)
    )
    assert assert_json_response(cancel_approval(project, cancelled_by_key_id)) == {
        "id": cancelled_by_key_id,
        "status": "cancelled",
    }
    assert assert_json_response(cancel_approval(owner, cancelled_by_user_id))["status"] == "cancelled"
    payload = origin.wait_for_successful_request(cancelled_by_user_id).json
    assert (payload["decision"], payload["outcome"]) == ("reject", "cancelled")
    assert origin.find_requests(cancelled_by_key_id) == []
    assert get_event_types(owner, cancelled_by_key_id) == ["requested", "cancelled"]


def test_cancel_of_failed_resume_only_stops_retries(owner, project, origin):
    origin.response = StubResponse(503, headers={"Retry-After": 600})
    approval_id = project.create_approval(resumeUrl=origin.url)
    result = assert_json_response(owner.decide(approval_id))
    assert result["status"] == "failed_resume" and "503" in result["resumeError"]
    assert owner.get_approval(approval_id)["nextAttemptAt"]
    assert assert_error_response(owner.decide(approval_id, "reject"), 409).startswith("already_decided")
    assert assert_json_response(cancel_approval(owner, approval_id)) == {"id": approval_id, "status": "cancelled"}
    assert owner.get_approval(approval_id)["nextAttemptAt"] is None
    assert assert_error_response(owner.post(f"/approvals/{approval_id}/retry-resume"), 409).startswith(
        "nothing_to_retry"
    )
    assert [callback.json["decision"] for callback in origin.received] == ["accept"]


def test_retry_sends_same_payload_and_records_no_second_decision(owner, project, origin):
    origin.response = StubResponse(400)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert assert_error_response(owner.post(f"/approvals/{approval_id}/retry-resume"), 409).startswith(
        "nothing_to_retry"
    )
    assert_json_response(owner.decide(approval_id))
    origin.response = StubResponse()
    assert assert_json_response(owner.post(f"/approvals/{approval_id}/retry-resume"))["status"] == "decided"
    first, second = origin.received
    assert first.content == second.content
    assert get_event_types(owner, approval_id) == ["requested", "decided", "resume_failed", "resumed"]


def test_decide_returns_202_after_delivery_wait_timeout(owner, project, origin):
    origin.response = gate = BlockingResponder()
    response = owner.decide(project.create_approval(resumeUrl=origin.url))
    gate.open()
    assert (assert_json_response(response, 202)["resumeResponse"], response.elapsed.total_seconds() > 4.9) == (
        None,
        True,
    )


def test_user_can_cancel_failing_delivery_of_expiry(instance, owner, project, origin):
    origin.response = StubResponse(503, headers={"Retry-After": 600})
    approval_id = create_short_lived_approval(project, resumeUrl=origin.url)
    assert wait_for_approval(owner, approval_id, lambda approval: approval["resumeError"])["canCancel"]
    assert_error_response(project.post(f"/approvals/{approval_id}/cancel"), 409)
    assert assert_json_response(owner.post(f"/approvals/{approval_id}/cancel"))["status"] == "expired"
    assert (list_jobs(instance, approval_id), owner.get_approval(approval_id)["canCancel"]) == ([], False)
    assert execute_sql(instance, f"SELECT failing_since FROM approvals WHERE id = '{approval_id}'") == [(None,)]
