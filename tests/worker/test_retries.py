import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from harness.deliveries import (
    BlockingResponder,
    get_receipt_event_types,
    respond_in_sequence,
    wait_for_approval,
    wait_for_delivery,
)
from harness.endpoint import Endpoint, StubResponse
from harness.instance import assert_json_response
from harness.rows import list_jobs
from harness.waiting import wait_until

RETRY_AFTER_ONE_HOUR = {"Retry-After": 3600}


def retry_resume(owner, approval_id, **options):
    return owner.post(f"/approvals/{approval_id}/retry-resume", **options)


def cancel_approval(owner, approval_id):
    return assert_json_response(owner.post(f"/approvals/{approval_id}/cancel"))


def test_decision_is_retried_until_origin_has_paused(project, owner, origin):
    origin.response = respond_in_sequence(StubResponse(409, b"Not paused yet"), StubResponse(409))
    approval_id = project.create_approval(resumeUrl=origin.url)

    response = assert_json_response(owner.decide(approval_id))

    assert (response["status"], response["resumeError"]) == ("failed_resume", "The origin answered 409. Not paused yet")
    approval = wait_for_delivery(owner, approval_id)
    requests = origin.find_requests(approval_id)
    assert [request.response_status for request in requests] == [409, 409, 200]
    assert len({(request.headers["webhook-id"], request.content) for request in requests}) == 1
    assert get_receipt_event_types(approval) == ["requested", "decided", "resume_failed", "resumed"]
    assert (approval["status"], approval["resumeError"], approval["nextAttemptAt"]) == ("decided", None, None)


def test_accept_with_unknown_outcome_cannot_be_followed_by_reject(project, owner, origin):
    origin.response = respond_in_sequence(StubResponse(504))
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id))

    assert assert_json_response(owner.decide(approval_id, "reject"), 409)["code"] == "already_decided"

    assert wait_for_delivery(owner, approval_id)["attempts"][0]["mayHaveArrived"]
    assert [request.json["decision"] for request in origin.find_requests(approval_id)] == ["accept", "accept"]


def test_only_transient_http_statuses_are_retried(instance, project, owner, origin):
    retryable_statuses, permanent_statuses = (
        [404, 408, 409, 425, 429, 500, 502, 503, 504],
        [301, 400, 401, 403, 405, 410, 413, 422],
    )
    retried_statuses = []
    for status in retryable_statuses + permanent_statuses:
        origin.response = StubResponse(status, headers=RETRY_AFTER_ONE_HOUR)
        approval_id = project.create_approval(resumeUrl=origin.url)
        assert assert_json_response(owner.decide(approval_id))["status"] == "failed_resume"
        queued_jobs = list_jobs(instance, approval_id)
        assert bool(owner.get_approval(approval_id)["nextAttemptAt"]) == bool(queued_jobs)
        retried_statuses += [status] * len(queued_jobs)
    assert retried_statuses == retryable_statuses


def test_refused_connection_is_retried_even_for_n8n(project, owner):
    with socket.socket() as closed_port_socket:
        closed_port_socket.bind(("127.0.0.1", 0))
        approval_id = project.create_approval(
            resumeUrl=f"http://127.0.0.1:{closed_port_socket.getsockname()[1]}/webhook-waiting/7"
        )
        assert assert_json_response(owner.decide(approval_id))["resumeError"] == "No connection could be made."
        approval = wait_for_approval(owner, approval_id, lambda approval: len(approval["attempts"]) > 1)
        cancel_approval(owner, approval_id)
    assert {(attempt["outcome"], attempt["mayHaveArrived"]) for attempt in approval["attempts"]} == {
        ("try_again", False)
    }


@pytest.mark.parametrize("status", [302, 307])
def test_redirect_fails_attempt_and_is_not_followed(project, owner, origin, status):
    with Endpoint() as redirect_target:
        origin.response = StubResponse(status, headers={"Location": redirect_target.url})
        response = assert_json_response(owner.decide(project.create_approval(resumeUrl=origin.url)))
    assert (response["status"], redirect_target.received) == ("failed_resume", [])
    assert "Redirects are not followed" in response["resumeError"]


def test_retry_after_header_sets_next_attempt_time(project, owner, origin):
    def get_attempt_times(retry_after):
        origin.response = StubResponse(429, headers={"Retry-After": retry_after})
        approval_id = project.create_approval(resumeUrl=origin.url)
        assert_json_response(owner.decide(approval_id))
        approval = owner.get_approval(approval_id)
        return datetime.fromisoformat(approval["attempts"][0]["at"]), datetime.fromisoformat(approval["nextAttemptAt"])

    failed_at, next_attempt_at = get_attempt_times(900)
    assert next_attempt_at - failed_at == timedelta(seconds=900)
    date = datetime.now(UTC).replace(microsecond=0) + timedelta(minutes=30)
    _, next_attempt_at = get_attempt_times(format_datetime(date, usegmt=True))
    assert date - timedelta(minutes=1) < next_attempt_at < date + timedelta(minutes=1)


def test_manual_retry_runs_before_scheduled_attempt(project, owner, origin):
    origin.response = respond_in_sequence(StubResponse(503, headers=RETRY_AFTER_ONE_HOUR))
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id))

    assert assert_json_response(retry_resume(owner, approval_id))["status"] == "decided"
    assert assert_json_response(retry_resume(owner, approval_id), 409)["code"] == "nothing_to_retry"
    assert [request.response_status for request in origin.find_requests(approval_id)] == [503, 200]


def test_delivery_requires_manual_retry_after_retry_window(instance, project, owner, origin):
    project.configure(retryWindowHours=1.2 / 3600)
    origin.response = StubResponse(503)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id))

    approval = wait_for_approval(owner, approval_id, lambda approval: approval["nextAttemptAt"] is None)
    assert (approval["status"], approval["canRetry"], list_jobs(instance, approval_id)) == ("failed_resume", True, [])

    origin.response = StubResponse()
    assert assert_json_response(retry_resume(owner, approval_id))["status"] == "decided"
    assert get_receipt_event_types(owner.get_approval(approval_id)) == [
        "requested",
        "decided",
        "resume_failed",
        "resume_failed",
        "resumed",
    ]
    assert len({request.headers["webhook-id"] for request in origin.find_requests(approval_id)}) == 1


def test_cancel_stops_retries_without_further_callback(instance, project, owner, origin):
    origin.response = StubResponse(503, headers=RETRY_AFTER_ONE_HOUR)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id))

    assert cancel_approval(owner, approval_id)["status"] == "cancelled"

    assert list_jobs(instance, approval_id) == []
    assert retry_resume(owner, approval_id).status_code == 409
    assert [request.json["decision"] for request in origin.find_requests(approval_id)] == ["accept"]


@pytest.mark.parametrize(("status", "expected_status"), [(503, "cancelled"), (200, "decided")])
def test_call_in_flight_during_cancel_is_last_attempt(instance, project, owner, origin, status, expected_status):
    origin.response = StubResponse(503, headers=RETRY_AFTER_ONE_HOUR)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id))
    origin.response = gate = BlockingResponder(StubResponse(status))
    assert_json_response(retry_resume(owner, approval_id, headers={"Prefer": "respond-async"}), 202)
    wait_until(lambda: len(origin.find_requests(approval_id)) == 2)

    cancel_approval(owner, approval_id)
    gate.open()

    approval = wait_for_approval(owner, approval_id, lambda approval: len(approval["attempts"]) == 2)
    assert (approval["status"], list_jobs(instance, approval_id)) == (expected_status, [])


def test_lost_connection_is_retried_with_identical_request(project, owner, origin):
    origin.response = respond_in_sequence(None)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id))

    assert wait_for_delivery(owner, approval_id)["attempts"][0]["mayHaveArrived"]
    first_request, second_request = origin.find_requests(approval_id)
    assert (first_request.headers["webhook-id"], first_request.content) == (
        second_request.headers["webhook-id"],
        second_request.content,
    )


@pytest.mark.parametrize("origin_response", [None, StubResponse(502), StubResponse(504)], ids=["dropped", "502", "504"])
def test_n8n_resume_with_unknown_outcome_requires_manual_retry(instance, project, owner, origin, origin_response):
    origin.response = respond_in_sequence(origin_response)
    approval_id = project.create_approval(resumeUrl=f"{origin.url}/webhook-waiting/7")

    assert "may have arrived" in assert_json_response(owner.decide(approval_id))["resumeError"]

    approval = owner.get_approval(approval_id)
    assert (approval["status"], approval["attempts"][0]["outcome"]) == ("failed_resume", "unknown")
    assert (approval["nextAttemptAt"], list_jobs(instance, approval_id)) == (None, [])
    assert assert_json_response(retry_resume(owner, approval_id))["status"] == "decided"


def test_manual_retry_of_n8n_resume_with_unknown_outcome_sends_one_request(project, owner, origin):
    """The 409 may mean that the first call arrived, and a later one would then approve the next Wait node."""
    origin.response = respond_in_sequence(StubResponse(504), StubResponse(409))
    approval_id = project.create_approval(resumeUrl=f"{origin.url}/webhook-waiting/7")
    assert_json_response(owner.decide(approval_id))

    assert_json_response(retry_resume(owner, approval_id))

    approval = wait_for_approval(owner, approval_id, lambda approval: approval["nextAttemptAt"] is None)
    assert (approval["status"], len(origin.find_requests(approval_id))) == ("failed_resume", 2)


def test_decision_is_withheld_from_n8n_run_with_newer_approval(owner, project, origin):
    run_fields = {"runId": "77", "resumeUrl": f"{origin.url}/webhook-waiting/77"}
    first_id, second_id = project.create_approval(**run_fields), project.create_approval(**run_fields)
    response = assert_json_response(owner.decide(first_id))
    assert (response["status"], origin.received) == ("failed_resume", [])
    assert "asked again" in response["resumeError"]
    assert assert_json_response(owner.decide(second_id, "reject"))["status"] == "decided"
    assert [request.json["id"] for request in origin.received] == [second_id]


def test_cancel_reason_appears_in_callback_and_poll(owner, project, origin):
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.post(f"/approvals/{approval_id}/cancel", {"reason": "A duplicate"}))
    assert (
        origin.wait_for_successful_request(approval_id).json["reason"]
        == project.poll(approval_id)["reason"]
        == "A duplicate"
    )
