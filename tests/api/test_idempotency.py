import pytest

from harness.endpoint import StubResponse
from harness.instance import REFUND, assert_json_response
from tests.api.calls import (
    assert_error_response,
    create_expired_approval,
    format_time_from_now,
    get_event_types,
    list_approval_ids,
    run_concurrently,
)
from tests.origins.samples import ORIGIN_FIELDS_BY_PLUGIN

ORIGINAL_BODY = {"runId": "run-1"}
DIFFERENT_BODY = ORIGINAL_BODY | {"action": {"name": "send_refund", "args": {"amount": 900}}}


def test_repeated_request_replays_approval_ignoring_trace_and_expiry_fields(owner, project):
    first_id = project.create_approval(
        "key", **ORIGINAL_BODY, traceId="a", spanId="a", expiresAt=format_time_from_now(hours=1)
    )
    replay = assert_json_response(
        project.submit(
            "key", **ORIGINAL_BODY, traceId="b", spanId="b", expiresAt=format_time_from_now(hours=-1), metadata=None
        )
    )
    assert (replay["id"], replay["replayed"], replay["status"], replay["consumed"]) == (
        first_id,
        True,
        "pending",
        False,
    )
    assert replay["envelope"]["traceId"] == "a"
    assert get_event_types(owner, first_id) == ["requested"]


def test_different_body_for_undecided_approval_returns_409(project):
    first_id = project.create_approval("key", **ORIGINAL_BODY)
    assert assert_error_response(project.submit("key", **DIFFERENT_BODY), 409).startswith(
        f"idempotency_conflict: Idempotency-Key: {first_id}"
    )
    assert list_approval_ids(project) == [first_id]


def test_idempotency_key_is_per_project_and_required_for_replay(instance, project):
    approval_ids = [
        project.create_approval("key", **ORIGINAL_BODY),
        instance.create_project().create_approval("key", **ORIGINAL_BODY),
        project.create_approval(**ORIGINAL_BODY),
        project.create_approval(**ORIGINAL_BODY),
    ]
    assert len(set(approval_ids)) == 4


def test_undelivered_decision_is_replayed_only_for_same_body(owner, project, origin):
    origin.response = StubResponse(400)
    first_id = project.create_approval("key", **ORIGINAL_BODY, resumeUrl=origin.url)
    assert assert_json_response(owner.decide(first_id))["status"] == "failed_resume"
    replay = assert_json_response(project.submit("key", **ORIGINAL_BODY, resumeUrl=origin.url))
    assert (replay["id"], replay["decision"]) == (first_id, "accept")
    assert project.create_approval("key", **DIFFERENT_BODY, resumeUrl=origin.url) != first_id


def test_replay_withholds_decision_until_evidence_is_stored(instance, owner, sink):
    sink.response = StubResponse(500)
    project = instance.create_project(evidenceSinkType="http", evidenceSinkUrl=sink.url)
    first_id = project.create_approval("key", **ORIGINAL_BODY)
    assert_json_response(owner.decide(first_id, wait=False), 202)
    replay = assert_json_response(project.submit("key", **ORIGINAL_BODY))
    assert (replay["id"], replay["status"], replay.get("decision")) == (first_id, "pending", None)
    project.configure(evidenceSinkType="none")


def test_replay_reports_whether_approval_was_consumed(owner, project):
    first_id = project.create_approval("key", **ORIGINAL_BODY)
    assert_json_response(owner.decide(first_id))
    assert project.create_approval("key", **DIFFERENT_BODY) != first_id
    for consumed in (False, True):
        replay = assert_json_response(project.submit("key", **ORIGINAL_BODY))
        assert (replay["id"], replay["replayed"], replay["decision"], replay["consumed"]) == (
            first_id,
            True,
            "accept",
            consumed,
        )
        project.post(f"/approvals/{first_id}/consume")


@pytest.mark.parametrize("body", [ORIGINAL_BODY, DIFFERENT_BODY], ids=["same body", "other body"])
def test_same_key_after_delivery_creates_new_approval(owner, project, origin, body):
    first_id = project.create_approval("key", **ORIGINAL_BODY, resumeUrl=origin.url)
    assert_json_response(owner.decide(first_id))
    second = assert_json_response(project.submit("key", **body, resumeUrl=origin.url))
    assert (second["status"], second["replayed"]) == ("pending", False)
    assert project.create_approval("key", **body, resumeUrl=origin.url) == second["id"]
    assert_json_response(owner.decide(second["id"], "reject"))
    callbacks = [(callback.json["id"], callback.json["decision"]) for callback in origin.received]
    assert callbacks == [(first_id, "accept"), (second["id"], "reject")]


@pytest.mark.parametrize("body", [ORIGINAL_BODY, DIFFERENT_BODY], ids=["same body", "other body"])
def test_same_key_after_expiry_or_cancel_creates_new_approval(project, body):
    cancelled_id = project.create_approval("cancelled", **ORIGINAL_BODY)
    assert_json_response(project.post(f"/approvals/{cancelled_id}/cancel"))
    assert project.create_approval("cancelled", **body) != cancelled_id
    assert create_expired_approval(project, "expired", **ORIGINAL_BODY) != project.create_approval("expired", **body)


@pytest.mark.parametrize(
    ("plugin", "pause_fields", "other_pause_fields"),
    [
        ("mastra", {"kind": "agent", "agentId": "clerk", "toolCallId": "1"}, {"toolCallId": "2"}),
        ("langgraph", {"interruptId": "i", "callCount": 2}, {"callIndex": 1}),
    ],
)
def test_resume_handle_with_pause_id_deduplicates_without_key(instance, plugin, pause_fields, other_pause_fields):
    project, body = instance.create_project(plugin), ORIGIN_FIELDS_BY_PLUGIN[plugin] | pause_fields | ORIGINAL_BODY
    first_id = project.create_approval(**body)
    assert project.create_approval(**body) == first_id
    assert project.create_approval(**body | other_pause_fields) != first_id
    assert project.create_approval(**body | {"runId": "run-2", "threadId": "run-2"}) != first_id
    assert assert_error_response(project.submit(**body | DIFFERENT_BODY), 409).startswith("idempotency_conflict")


@pytest.mark.parametrize("is_after_cancel", [False, True])
def test_concurrent_repeats_create_one_approval(project, is_after_cancel):
    if is_after_cancel:
        assert_json_response(project.post(f"/approvals/{project.create_approval('key', **ORIGINAL_BODY)}/cancel"))
    results = [
        assert_json_response(response)
        for response in run_concurrently(20, lambda _: project.submit("key", **ORIGINAL_BODY))
    ]
    assert sorted(result["replayed"] for result in results) == [False] + [True] * 19
    assert [*{result["id"] for result in results}] == list_approval_ids(project, scope="open")


def test_concurrent_different_bodies_with_one_key_have_one_winner(project):
    responses = run_concurrently(
        20, lambda index: project.submit("key", **ORIGINAL_BODY, action=REFUND | {"args": {"amount": index}})
    )
    assert sorted(response.status_code for response in responses) == [200] + [409] * 19
    assert len(list_approval_ids(project)) == 1
