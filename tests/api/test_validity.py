"""An approval is usable only within its validity, and only until it is revoked or consumed."""

import pytest

from harness.deliveries import BlockingResponder, build_http_sink_config, wait_for_approval, wait_for_delivery
from harness.endpoint import StubResponse
from harness.evidence import run_verify
from harness.instance import assert_json_response
from harness.rows import execute_sql, list_jobs
from harness.waiting import wait_until
from sayso.protocol.times import DAY, MINUTE, from_iso
from tests.api.calls import (
    assert_error_response,
    cancel_approval,
    consume_approval,
    format_time_from_now,
    get_event_types,
    list_approval_ids,
    run_concurrently,
)

BRIEF_VALIDITY_MINUTES = 0.002
RUN = {"runId": "run-1"}


def create_accepted_approval(owner, project, key=None, **fields):
    approval_id = project.create_approval(key, **fields)
    assert owner.decide(approval_id).status_code in (200, 202)
    return approval_id


def wait_for_expiry(owner, approval_id):
    return wait_for_approval(owner, approval_id, lambda approval: approval["usability"] == "expired")


def assert_export_verifies(owner, project):
    key, export = (owner.get(f"/projects/{project.id}/{path}") for path in ("log/key", "export/events"))
    exit_code, report = run_verify("-", "--key", key.text, stdin=export.content)
    assert (exit_code, report["problems"]) == (0, [])


def test_validity_is_one_day_and_ends_at_most_a_minute_after_expires_at(owner, project):
    default = owner.get_approval(create_accepted_approval(owner, project))
    assert from_iso(default["usableUntil"]) == from_iso(default["decisions"][0]["decidedAt"]) + DAY
    expires_at = format_time_from_now(minutes=5)
    explicit = owner.get_approval(create_accepted_approval(owner, project, expiresAt=expires_at))
    assert from_iso(explicit["usableUntil"]) == from_iso(expires_at) + MINUTE


@pytest.mark.parametrize("minutes", [0, -1, "soon", True, 1e12])
def test_invalid_validity_returns_400(owner, project, minutes):
    response = owner.call("PATCH", f"/projects/{project.id}/config", {"approvalValidityMinutes": minutes})
    assert "approvalValidityMinutes" in assert_error_response(response, 400)


def test_expired_approval_is_withheld_everywhere_and_its_record_is_unchanged(owner, project):
    project.configure(approvalValidityMinutes=BRIEF_VALIDITY_MINUTES)
    approval_id = create_accepted_approval(owner, project, "key", **RUN)
    wait_for_expiry(owner, approval_id)
    project.configure(approvalValidityMinutes=60)

    assert assert_error_response(consume_approval(project, approval_id), 409).startswith("approval_expired")
    poll = project.poll(approval_id, args=True)
    assert (poll["status"], set(poll)) == ("expired", {"id", "status", "reason"})
    [row] = assert_json_response(project.get("/inbox"))["items"]
    assert (row["status"], row["decision"]) == ("expired", None)
    approval = owner.get_approval(approval_id)
    assert (approval["decisions"][0]["decision"], get_event_types(owner, approval_id)) == (
        "accept",
        ["requested", "decided"],
    )
    assert list_approval_ids(owner, scope="closed", projectId=project.id) == [approval_id]

    repeat = assert_json_response(project.submit("key", **RUN))
    assert (repeat["replayed"], repeat["status"], "decision" in repeat) == (False, "pending", False)


def test_sweep_removes_expired_approval_from_the_open_index(instance, owner, project):
    project.configure(approvalValidityMinutes=BRIEF_VALIDITY_MINUTES)
    approval_id = create_accepted_approval(owner, project)
    wait_until(
        lambda: execute_sql(instance, f"SELECT usable_until FROM approvals WHERE id = '{approval_id}'") == [(None,)]
    )


def test_consumed_approval_does_not_expire(owner, project):
    project.configure(approvalValidityMinutes=0.04)
    consumed_id = create_accepted_approval(owner, project, "key", **RUN)
    assert_json_response(consume_approval(project, consumed_id, "attempt"))
    wait_for_expiry(owner, create_accepted_approval(owner, project))
    assert assert_json_response(consume_approval(project, consumed_id, "attempt"))["consumed"] is True
    assert assert_json_response(project.submit("key", **RUN))["id"] == consumed_id


def test_unpausing_after_the_validity_releases_nothing_until_a_user_retries(owner, project, origin):
    project.configure(paused=True, approvalValidityMinutes=BRIEF_VALIDITY_MINUTES)
    polled_id, callback_id = (
        create_accepted_approval(owner, project),
        create_accepted_approval(owner, project, resumeUrl=origin.url),
    )
    assert project.poll(polled_id, wait=30)["status"] == "expired"
    wait_for_approval(owner, callback_id, lambda approval: approval["status"] == "failed_resume")
    project.configure(paused=False)

    approval = owner.get_approval(callback_id)
    assert (approval["nextAttemptAt"], "validity" in approval["resumeError"], origin.received) == (None, True, [])
    assert [project.poll(approval_id)["status"] for approval_id in (polled_id, callback_id)] == ["expired", "expired"]

    assert assert_json_response(owner.post(f"/approvals/{callback_id}/retry-resume"))["status"] == "decided"
    assert [callback.json["decision"] for callback in origin.received] == ["accept"]
    assert_json_response(consume_approval(project, callback_id))
    assert_export_verifies(owner, project)


def test_callback_retries_stop_at_the_validity_and_a_failed_manual_retry_starts_none(instance, owner, project, origin):
    project.configure(approvalValidityMinutes=0.02)
    origin.response = StubResponse(503)
    approval_id = create_accepted_approval(owner, project, resumeUrl=origin.url)
    wait_for_approval(
        owner, approval_id, lambda approval: approval["usability"] == "expired" and not approval["nextAttemptAt"]
    )
    attempt_count = len(origin.received)

    assert assert_json_response(owner.post(f"/approvals/{approval_id}/retry-resume"))["status"] == "failed_resume"
    assert (len(origin.received), list_jobs(instance, approval_id)) == (attempt_count + 1, [])
    assert assert_error_response(consume_approval(project, approval_id), 409).startswith("approval_expired")


def test_sink_that_recovers_after_the_validity_releases_nothing(instance, owner, origin, sink):
    project = instance.create_project(**build_http_sink_config(sink), approvalValidityMinutes=BRIEF_VALIDITY_MINUTES)
    sink.response = gate = BlockingResponder()
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id, wait=False)
    wait_for_expiry(owner, approval_id)
    gate.open()
    wait_for_approval(owner, approval_id, lambda approval: approval["status"] == "failed_resume")
    assert origin.received == []


def test_rejection_is_delivered_and_polled_after_the_validity(owner, project, origin):
    project.configure(approvalValidityMinutes=1e-5)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id, "reject"))
    assert (
        origin.wait_for_successful_request(approval_id).json["decision"]
        == project.poll(approval_id)["decision"]
        == "reject"
    )


@pytest.mark.parametrize("by_key", [False, True])
def test_unused_approval_is_open_until_it_is_revoked(owner, project, by_key):
    approval_id = create_accepted_approval(owner, project)
    assert list_approval_ids(owner, scope="open", projectId=project.id) == [approval_id]
    assert (
        list_approval_ids(owner, scope="closed", projectId=project.id) == list_approval_ids(project, scope="open") == []
    )
    assert assert_error_response(cancel_approval(project.add_member("reader"), approval_id), 403)

    assert assert_json_response(cancel_approval(project if by_key else owner, approval_id)) == {
        "id": approval_id,
        "status": "cancelled",
    }

    assert "was revoked by" in assert_error_response(consume_approval(project, approval_id), 409)
    assert project.poll(approval_id, args=True) == {"id": approval_id, "status": "cancelled"}
    assert list_approval_ids(owner, scope="open", projectId=project.id) == []
    assert get_event_types(owner, approval_id) == ["requested", "decided", "cancelled"]
    assert_export_verifies(owner, project)


def test_delivered_approval_cannot_be_revoked_and_its_consume_is_recorded(owner, project, origin):
    approval_id = create_accepted_approval(owner, project, resumeUrl=origin.url)
    wait_for_delivery(owner, approval_id)
    assert assert_error_response(cancel_approval(owner, approval_id), 409).startswith("already_decided")
    assert_json_response(consume_approval(project, approval_id))
    assert get_event_types(owner, approval_id) == ["requested", "decided", "resumed", "consumed"]
    assert_export_verifies(owner, project)


def test_consume_after_a_failed_callback_is_recorded_and_ends_delivery(instance, owner, project, origin):
    origin.response = StubResponse(503, headers={"Retry-After": 3600})
    approval_id = create_accepted_approval(owner, project, "key", resumeUrl=origin.url, **RUN)

    assert assert_json_response(consume_approval(project, approval_id))["status"] == "decided"

    assert get_event_types(owner, approval_id) == ["requested", "decided", "resume_failed", "resumed"]
    assert list_jobs(instance, approval_id) == []
    assert assert_error_response(cancel_approval(project, approval_id), 409).startswith("already_consumed")
    assert assert_error_response(owner.post(f"/approvals/{approval_id}/retry-resume"), 409).startswith(
        "nothing_to_retry"
    )
    repeat = assert_json_response(project.submit("key", resumeUrl=origin.url, **RUN))
    assert (repeat["id"], repeat["consumed"]) == (approval_id, True)
    assert_export_verifies(owner, project)


def test_approval_revoked_during_its_callback_cannot_be_consumed(owner, project, origin):
    origin.response = gate = BlockingResponder()
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id, wait=False)
    wait_until(lambda: origin.received)
    assert_json_response(cancel_approval(owner, approval_id))
    gate.open()
    assert wait_for_delivery(owner, approval_id)["usability"] == "revoked"
    assert "was revoked by" in assert_error_response(consume_approval(project, approval_id), 409)
    assert project.poll(approval_id)["status"] == "cancelled"
    assert_export_verifies(owner, project)


def test_concurrent_revokes_and_consumes_have_one_winner(owner, project):
    for _ in range(5):
        approval_id = create_accepted_approval(owner, project)
        calls = [
            lambda id_=approval_id: cancel_approval(owner, id_),
            lambda id_=approval_id: consume_approval(project, id_),
        ] * 3
        statuses = run_concurrently(len(calls), lambda index, calls=calls: calls[index]().status_code)
        assert sorted(statuses) == [200] + [409] * 5


@pytest.mark.parametrize("verdict", ["accept", "reject"])
def test_repeat_of_a_rule_decided_request_replays_after_delivery(owner, project, origin, verdict):
    project.set_rules(("true", {"decide": verdict}))
    approval_id = project.create_approval("key", resumeUrl=origin.url, **RUN)
    wait_for_delivery(owner, approval_id)
    repeats = [assert_json_response(project.submit("key", resumeUrl=origin.url, **RUN)) for _ in range(2)]
    assert [(repeat["id"], repeat["replayed"]) for repeat in repeats] == [(approval_id, True)] * 2
    assert (list_approval_ids(project), len(origin.received)) == ([approval_id], 1)


def test_repeat_of_a_rule_decided_request_does_not_undo_a_revocation(owner, project):
    project.set_rules(("true", {"decide": "accept"}))
    approval_id = project.create_approval("key", **RUN)
    assert_json_response(cancel_approval(owner, approval_id))
    repeat = assert_json_response(project.submit("key", **RUN))
    assert (repeat["id"], repeat["status"], "decision" in repeat) == (approval_id, "cancelled", False)


def test_project_created_by_api_keeps_events_that_verify(owner, project):
    assert assert_json_response(owner.get(f"/projects/{project.id}/config"))["evidenceSinkType"] == "database"
    assert_json_response(consume_approval(project, create_accepted_approval(owner, project)))
    assert_export_verifies(owner, project)
