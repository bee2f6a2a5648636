import json

import pytest

from harness.deliveries import wait_for_approval, wait_for_delivery
from harness.instance import assert_json_response
from tests.origins import real
from tests.origins.scenarios import (
    BlockingResumeScenarios,
    DecisionScenarios,
    PauseScenarios,
    backdate_request,
    decide_approval,
    wait_for_finish,
    wait_for_permanent_failure,
)


@pytest.fixture(scope="module", params=["mastra", "mastra-old"])
def origin_server(request, tmp_path_factory):
    with real.start_origin_server(real.Mastra, tmp_path_factory, version=request.param) as server:
        yield server


@pytest.fixture(params=["start_example", "start_agent_example"])
def start_run(request, origin_server):
    return getattr(origin_server, request.param)


class TestRealServer(DecisionScenarios, PauseScenarios, BlockingResumeScenarios):
    def has_retried(self, origin_server, order, approval):
        return origin_server.owner.get_approval(approval)["attempts"]


def start_planner_chat(origin_server, order, *amounts, **fields):
    origin_server.start_chat("planner", order, [{"order": order, "amount": amount} | fields for amount in amounts])


def test_nested_step_is_resolved_by_own_id(origin_server):
    origin_server.start_run("nested", order := origin_server.generate_order_id(), {"order": order, "amounts": [5]})
    decide_approval(origin_server, origin_server.list_approval_ids(order, 1)[0])
    assert wait_for_finish(origin_server, order) == [5]


def test_concurrent_foreach_iterations_are_not_resumed(origin_server):
    order = origin_server.generate_order_id()
    origin_server.start_run("each", order, [{"order": order, "amounts": [5]}] * 2)
    assert "Several iterations" in wait_for_permanent_failure(
        origin_server, origin_server.list_approval_ids(order, 1)[0]
    )


def test_stale_approval_does_not_resume_later_pause(origin_server):
    origin_server.start_plan(order := origin_server.generate_order_id(), [5, 900])
    direct_resume = {"step": "again", "resumeData": {"approved": False}}
    assert_json_response(
        origin_server.http.post(f"/api/workflows/in-turn/resume-async?runId={order}", json=direct_resume)
    )
    assert "asked again" in wait_for_permanent_failure(
        origin_server, origin_server.get_approval_ids_by_amount(order, 2)[5]
    )
    assert origin_server.list_paid_amounts(order) == []


def test_out_of_order_decisions_reach_their_own_tool_calls(origin_server):
    start_planner_chat(origin_server, order := origin_server.generate_order_id(), 1, 2, 3, silent=True)
    approval_ids = [
        origin_server.project.create_approval(runId=order, agentId="planner", toolCallId=f"call-{n}") for n in range(3)
    ]
    for index, verdict in ((2, "accept"), (0, "reject"), (1, "accept")):
        origin_server.owner.decide(approval_ids[index], verdict, wait=False)
    for approval in approval_ids:
        wait_for_delivery(origin_server.owner, approval, 40)
    assert origin_server.list_paid_amounts(order) == [2, 3]


def test_error_in_agent_stream_is_reported(origin_server):
    start_planner_chat(origin_server, order := origin_server.generate_order_id("boom"), 5)
    assert "the card was declined" in wait_for_permanent_failure(
        origin_server, origin_server.list_approval_ids(order, 1)[0]
    )


def test_agent_run_that_is_not_suspended_is_reported_as_gone(origin_server):
    approval = origin_server.project.create_approval(agentId="planner", toolCallId="call-0")
    backdate_request(origin_server, approval)
    assert "The run is gone" in wait_for_permanent_failure(origin_server, approval)


def test_kill_during_agent_stream_gives_unknown_outcome_without_resend(origin_server):
    start_planner_chat(origin_server, order := origin_server.generate_order_id(), 5)
    [approval] = origin_server.list_approval_ids(order, 1)
    with origin_server.block_payment(order) as wait_for_payment:
        origin_server.owner.decide(approval, wait=False)
        wait_for_payment()
        origin_server.instance.restart()
        detail = wait_for_approval(origin_server.owner, approval, lambda detail: detail["resumeError"])
    assert ("outcome is unknown" in detail["resumeError"], detail["nextAttemptAt"]) == (True, None)
    assert origin_server.workflow_process.log.count(f"Paying {order}") == 1


def test_hitly_config_fields_reach_evidence(origin_server):
    origin_server.project.configure(evidenceSinkType="database")
    system = {"systemId": "refunds-prod", "inventoryId": "inventory-2"}
    policy = {"policyId": "over-100", "policyRationale": "A manager approves these", "riskTier": "medium"}
    action = {"name": "send_refund", "args": {"orderId": "OR-123", "amount": 150}}
    config = {
        "apiUrl": origin_server.instance.url,
        "apiKey": origin_server.project.secret,
        "projectId": origin_server.project.id,
    }
    config |= {"mastraBaseUrl": origin_server.url, "agentId": "planner", "action": action, "toolName": "send_refund"}
    links = [{"url": "https://example.com/order", "label": "Order"}, "https://example.com/ticket"]
    payload = {"reason": "Approval required", "externalUrls": links}
    order = origin_server.generate_order_id()
    origin_server.start_chat(
        "planner", order, [{"tool": "documented", "config": config | system | policy, "suspendPayload": payload}]
    )

    [approval] = origin_server.list_approval_ids(order, 1)
    assert decide_approval(origin_server, approval)["envelope"]["contextMarkdown"] == "Approval required"

    event = json.loads(origin_server.owner.get(f"/approvals/{approval}/bundle").text)["events"][1]
    assert (event["system"], event["policy"], event["agent"]) == (system, policy, {"agentId": "planner"})
    assert event["origin"] == {"plugin": "mastra", "projectId": origin_server.project.id, "runId": order}
    assert (event["toolName"], event["action"]["args"]) == ("send_refund", action["args"])
    assert (event["externalUrls"], origin_server.list_paid_amounts(order)) == ([links[0], {"url": links[1]}], [1])
