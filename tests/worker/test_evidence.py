from harness.chains import assert_valid_chain
from harness.deliveries import (
    build_http_sink_config,
    get_receipt_event_types,
    respond_to_event,
    wait_for_approval,
    wait_for_delivery,
)
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.rows import execute_sql, list_jobs
from harness.waiting import wait_until


def test_sink_timeout_resends_identical_event_before_callback(instance, owner, origin, sink):
    project = instance.create_project(**build_http_sink_config(sink))
    sink.response = respond_to_event("decided", sink.hang)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id, wait=False), 202)
    sink.wait_for_events(approval_id, until_event_type="decided")
    assert project.poll(approval_id) == {"id": approval_id, "status": "pending"}
    sink.response = StubResponse()

    approval = wait_for_delivery(owner, approval_id)

    first_request, second_request = (
        request for request in sink.find_requests(approval_id) if request.json["event_type"] == "decided"
    )
    assert first_request.content == second_request.content
    assert "no answer within 5 s" in approval["attempts"][0]["error"]
    [callback] = origin.find_requests(approval_id)
    assert callback.received_at > second_request.received_at
    assert assert_valid_chain(sink.wait_for_events(approval_id, until_event_type="resumed")) == [
        "requested",
        "decided",
        "resumed",
    ]


def test_sink_outage_during_request_ends_with_complete_ordered_chain(instance, owner, origin, sink):
    sink.response = StubResponse(503, headers={"Retry-After": 3600})
    approval_id = instance.create_project(**build_http_sink_config(sink)).create_approval(resumeUrl=origin.url)
    wait_for_approval(owner, approval_id, lambda approval: approval["evidenceError"])
    sink.response = StubResponse()

    assert assert_json_response(owner.decide(approval_id))["status"] == "decided"

    wait_until(lambda: not list_jobs(instance, approval_id))
    stored_events = [request.json for request in sink.find_requests(approval_id) if request.response_status == 200]
    assert assert_valid_chain(stored_events) == ["requested", "decided", "resumed"]


def test_held_decision_requires_manual_retry_after_retry_window(instance, owner, origin, sink):
    project = instance.create_project(**build_http_sink_config(sink), retryWindowHours=0.1)
    sink.response = respond_to_event("decided", StubResponse(503, headers={"Retry-After": 3600}))
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id), 202)

    approval = owner.get_approval(approval_id)
    assert (approval["canRetry"], approval["nextAttemptAt"], list_jobs(instance, approval_id)) == (True, None, [])

    sink.response = StubResponse()
    assert assert_json_response(owner.post(f"/approvals/{approval_id}/retry-resume"))["status"] == "decided"
    assert get_receipt_event_types(wait_for_delivery(owner, approval_id)) == ["requested", "decided", "resumed"]


def test_cancelled_held_decision_is_not_sent_to_origin(instance, owner, origin, sink):
    project = instance.create_project(**build_http_sink_config(sink))
    sink.response = respond_to_event("decided", StubResponse(503, headers={"Retry-After": 3600}))
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id), 202)
    sink.response = StubResponse()

    assert_json_response(owner.post(f"/approvals/{approval_id}/cancel"))

    assert assert_valid_chain(sink.wait_for_events(approval_id, until_event_type="cancelled")) == [
        "requested",
        "decided",
        "cancelled",
    ]
    wait_until(lambda: not list_jobs(instance, approval_id))
    assert (origin.find_requests(approval_id), project.poll(approval_id)) == (
        [],
        {"id": approval_id, "status": "cancelled"},
    )


def test_decision_during_sink_outage_keeps_stuck_timer(instance, owner, sink, origin):
    sink.response = StubResponse(503)
    approval_id = instance.create_project(
        **build_http_sink_config(sink), webhookUrl=origin.url, webhookSecret="whsec_" + "A" * 32
    ).create_approval()
    wait_for_approval(owner, approval_id, lambda approval: approval["evidenceError"])
    owner.decide(approval_id)
    assert ("stuck",) in execute_sql(instance, f"SELECT kind FROM timers WHERE approval_id = '{approval_id}'")
