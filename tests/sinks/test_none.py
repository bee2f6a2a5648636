from harness.deliveries import build_http_sink_config, get_receipt_event_types, wait_for_delivery
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.rows import execute_sql, list_jobs


def count_stored_bodies(instance, approval_id):
    [(body_count,)] = execute_sql(instance, f"SELECT count(body) FROM events WHERE approval_id = '{approval_id}'")
    return body_count


def test_without_sink_decision_is_released_immediately_and_only_receipts_are_stored(instance, owner):
    project = instance.create_project(evidenceSinkType="none")
    approval_id = project.create_approval()
    assert_json_response(owner.decide(approval_id, wait=False))

    assert project.poll(approval_id)["decision"] == "accept"
    approval = owner.get_approval(approval_id)
    assert get_receipt_event_types(approval) == ["requested", "decided"]
    assert [set(receipt) for receipt in approval["receipts"]] == [
        {"event_id", "event_type", "seq", "content_sha256"}
    ] * 2
    assert (count_stored_bodies(instance, approval_id), list_jobs(instance, approval_id)) == (0, [])
    assert assert_json_response(owner.post(f"/projects/{project.id}/test-evidence-sink"))["ok"] is False


def test_disabling_failing_sink_releases_decision_and_retains_unsent_events(instance, owner, origin, sink):
    project = instance.create_project(**build_http_sink_config(sink))
    sink.response = StubResponse(503, headers={"Retry-After": 3600})
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id), 202)

    project.configure(evidenceSinkType="none")

    assert wait_for_delivery(owner, approval_id)["evidenceError"] is None
    assert count_stored_bodies(instance, approval_id) == 2
