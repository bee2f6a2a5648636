from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.chains import compute_digest
from harness.endpoint import StubResponse
from harness.instance import Instance, assert_json_response
from sayso.services.approvals import polling
from tests.api.calls import (
    EDITABLE,
    UNKNOWN_ID_SUFFIX,
    assert_error_response,
    consume_approval,
    create_expired_approval,
    create_short_lived_approval,
    get_event_types,
    run_concurrently,
)


def test_poll_returns_merged_args_hash_and_decider(owner, project):
    approval_id = project.create_approval(**EDITABLE)
    assert project.poll(approval_id) == {"id": approval_id, "status": "pending"}
    assert_json_response(
        owner.decide(approval_id, "edit", editedArgs={"amount": 60.0}, reason="Use the Zürich account")
    )
    poll_result, merged_args = project.poll(approval_id, wait=60), {"orderId": "OR-123", "amount": 60}
    assert repr(poll_result.pop("editedArgs")) == repr(merged_args)
    assert poll_result == {
        "id": approval_id,
        "status": "decided",
        "decision": "edit",
        "reason": "Use the Zürich account",
        "final_sha256": compute_digest(merged_args),
        "decidedBy": {"kind": "human", "id": owner.id, "display": owner.email},
        "consumed": False,
    }


def test_long_poll_timeout_returns_pending(project):
    approval_id = project.create_approval()
    response = project.get(f"/approvals/{approval_id}", wait=0.2)
    assert assert_json_response(response)["status"] == "pending"
    assert response.elapsed.total_seconds() >= 0.2


@pytest.mark.parametrize(("operation", "status"), [("decide", "decided"), ("cancel", "cancelled")])
def test_all_long_polls_wake_on_outcome(owner, project, operation, status):
    # The client's timeout is shorter than `wait`, so a poll that is not woken fails.
    approval_id = project.create_approval()
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(project.poll, approval_id, wait=600) for _ in range(3)]
        project.poll(approval_id, wait=0.1)
        assert not any(poll.done() for poll in polls)
        assert_json_response(owner.post(f"/approvals/{approval_id}/{operation}", {"decision": "accept"}))
        assert [poll.result()["status"] for poll in polls] == [status] * 3


def test_long_poll_wakes_on_expiry(project):
    approval_id = create_short_lived_approval(project)
    assert project.poll(approval_id, wait=60) == {"id": approval_id, "status": "expired"}


def test_invalid_wait_returns_400(project):
    approval_id = project.create_approval()
    for wait in ("soon", "-1", "nan"):
        assert assert_error_response(project.get(f"/approvals/{approval_id}", wait=wait), 400).startswith(
            "invalid_input: wait: must"
        )


def test_decision_is_withheld_until_evidence_is_stored(instance, owner, sink):
    sink.response = StubResponse(500)
    project = instance.create_project(evidenceSinkType="http", evidenceSinkUrl=sink.url)
    approval_id = project.create_approval()
    decide_result = assert_json_response(owner.decide(approval_id), 202)
    assert decide_result["status"] == "pending" and "500" in decide_result["evidenceError"]
    assert project.poll(approval_id) == {"id": approval_id, "status": "pending"}
    assert assert_json_response(project.get("/inbox"))["items"][0]["decision"] is None
    assert "accept" not in assert_error_response(consume_approval(project, approval_id), 409)
    sink.response = StubResponse()
    assert project.poll(approval_id, wait=20)["decision"] == "accept"


def test_other_project_approval_returns_same_404_as_unknown_id(instance, project):
    other_project_approval_id = instance.create_project().create_approval()
    for approval_id in (other_project_approval_id, f"apr_{UNKNOWN_ID_SUFFIX}", "%00"):
        for method, suffix in (("GET", ""), ("POST", "/cancel"), ("POST", "/consume")):
            response = project.call(method, f"/approvals/{approval_id}{suffix}")
            assert assert_error_response(response, 404) == "not_found: There is no such approval."


def test_concurrent_consumes_succeed_once_and_record_resumed_event(owner, project):
    approval_id = project.create_approval()
    assert_json_response(owner.decide(approval_id))
    responses = run_concurrently(10, lambda _: consume_approval(project, approval_id))
    assert sorted(response.status_code for response in responses) == [200] + [409] * 9
    assert project.poll(approval_id)["consumed"] is True
    assert get_event_types(owner, approval_id) == ["requested", "decided", "resumed"]


def test_repeated_consume_succeeds_only_with_same_idempotency_key(owner, project):
    approval_id = project.create_approval()
    assert_json_response(owner.decide(approval_id))
    assert assert_json_response(consume_approval(project, approval_id, "mine")) == assert_json_response(
        consume_approval(project, approval_id, "mine")
    )
    for key in ("theirs", None):
        assert assert_error_response(consume_approval(project, approval_id, key), 409).startswith("already_consumed")
    assert get_event_types(owner, approval_id).count("resumed") == 1


def test_consume_without_approval_returns_409(owner, project):
    approval_ids = [project.create_approval(), create_expired_approval(project)]
    for verdict in ("reject", "respond", "ignore", "cancel"):
        approval_ids.append(project.create_approval(allowedActions={verdict: True}))
        assert_json_response(owner.decide(approval_ids[-1], verdict, response="No"))
        assert project.poll(approval_ids[-1])["decision"] == verdict
    for approval_id in approval_ids:
        assert assert_error_response(consume_approval(project, approval_id), 409).startswith("not_approved")


def test_wait_is_capped_at_max_wait_seconds(tmp_path):
    assert polling.MAX_WAIT_SECONDS == 60
    with Instance(tmp_path, prelude="import sayso.services.approvals.polling as p; p.MAX_WAIT_SECONDS = 0.2") as server:
        project = server.create_project()
        assert project.poll(project.create_approval(), wait=600)["status"] == "pending"
