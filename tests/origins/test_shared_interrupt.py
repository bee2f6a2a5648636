"""One LangGraph interrupt can hold several tool calls, whose decisions are sent in a single resume."""

import pytest

from harness.deliveries import get_receipt_event_types, wait_for_approval, wait_for_delivery
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.waiting import wait_until

INTERRUPT = {"id": "pause", "value": {"action_requests": [{"name": name, "args": {}} for name in ("first", "second")]}}


@pytest.fixture
def hooks(origin):
    """A stand-in for the server, because a real one cannot be stopped between two requests of one attempt."""
    callbacks = {}

    def respond(request):
        route = request.target.partition("?")[0].rpartition("/")[2]
        callbacks.pop(route, lambda: None)()
        bodies = {"wait": {}, "runs": [], "state": {"interrupts": [INTERRUPT]}}
        return StubResponse(200, bodies.get(route, {"status": "interrupted"}))

    origin.response = respond
    return callbacks


def create_pair_and_accept_first(owner, project, origin):
    run = {"threadId": "thread", "graphId": "graph", "deploymentUrl": origin.url, "interruptId": "pause"}
    approval_ids = [
        project.create_approval(action=action, callIndex=index, callCount=2, **run)
        for index, action in enumerate(INTERRUPT["value"]["action_requests"])
    ]
    owner.decide(approval_ids[0])
    wait_for_approval(owner, approval_ids[0], lambda detail: detail["waitingFor"])
    return approval_ids


def list_sent_decisions(origin):
    resumes = [request.json["command"]["resume"]["pause"] for request in origin.received if request.method == "POST"]
    return [[decision["type"] for decision in resume["decisions"]] for resume in resumes]


def test_peer_revoked_while_the_thread_is_inspected_is_sent_as_a_rejection(instance, owner, origin, hooks):
    first, second = create_pair_and_accept_first(owner, instance.create_project("langgraph"), origin)
    hooks["state"] = lambda: assert_json_response(owner.post(f"/approvals/{first}/cancel"))
    owner.decide(second)
    wait_for_delivery(owner, second)
    assert list_sent_decisions(origin) == [["reject", "approve"]]


def test_peer_revoked_during_the_resume_is_recorded_as_delivered(instance, owner, origin, hooks):
    first, second = create_pair_and_accept_first(owner, instance.create_project("langgraph"), origin)
    hooks["wait"] = lambda: assert_json_response(owner.post(f"/approvals/{first}/cancel"))
    owner.decide(second)
    assert get_receipt_event_types(wait_for_delivery(owner, first)) == ["requested", "decided", "cancelled", "resumed"]
    assert list_sent_decisions(origin) == [["approve", "approve"]]


def test_peer_that_expires_during_the_resume_is_recorded_as_delivered(instance, owner, origin, hooks):
    project = instance.create_project("langgraph", approvalValidityMinutes=0.05)
    first, second = create_pair_and_accept_first(owner, project, origin)
    hooks["wait"] = lambda: wait_until(lambda: owner.get_approval(first)["usability"] == "expired")
    owner.decide(second, wait=False)
    assert wait_for_delivery(owner, first)["status"] == project.poll(first)["status"] == "decided"
