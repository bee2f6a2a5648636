import json

import pytest

from harness.deliveries import wait_for_approval, wait_for_delivery
from harness.instance import assert_json_response
from harness.rows import list_jobs
from sayso.protocol.interrupts import parse_interrupt
from sayso.protocol.signatures import verify_claim
from tests.origins import real
from tests.origins.scenarios import (
    BlockingResumeScenarios,
    DecisionScenarios,
    PauseScenarios,
    decide_approval,
    wait_for_finish,
    wait_for_permanent_failure,
)


@pytest.fixture(scope="module")
def origin_server(tmp_path_factory):
    with real.start_origin_server(real.LangGraph, tmp_path_factory) as server:
        yield server


@pytest.fixture(params=["start_example", "start_agent_example"])
def start_run(request, origin_server):
    return getattr(origin_server, request.param)


class TestRealServer(DecisionScenarios, PauseScenarios, BlockingResumeScenarios):
    def has_retried(self, origin_server, order, approval):
        return any(lease for _, _, lease in list_jobs(origin_server.instance, approval))


def request_approvals(origin_server, graph, order, state):
    """Create an approval for each tool call of the paused run, as a program without the SDK's helpers does."""
    approval_ids = {}
    for interrupt in state["__interrupt__"]:
        calls = parse_interrupt(interrupt["value"], interrupt["response_schema"]).tool_calls
        run = {"threadId": origin_server.run_ids[order], "graphId": graph, "interruptId": interrupt["id"]}
        for index, call in enumerate(calls):
            approval_ids[call.args.get("amount")] = origin_server.project.create_approval(
                action={"name": call.name, "args": call.args},
                callIndex=index,
                callCount=len(calls),
                allowedActions={"edit": "amount" in call.args},
                editableFields={"amount": {"type": "int"}} if "amount" in call.args else {},
                **run,
            )
    return approval_ids


def start_agent(origin_server, graph, *amounts):
    order = origin_server.generate_order_id()
    content = json.dumps([{"order_id": order, "amount": amount} for amount in amounts])
    state = origin_server.start_run(graph, order, {"messages": [{"role": "user", "content": content}]})
    return order, request_approvals(origin_server, graph, order, state)


def get_last_message(origin_server, order):
    return origin_server.get_state(order)["values"]["messages"][-1]["content"]


def test_middleware_resumes_each_call_and_records_its_result(origin_server):
    origin_server.start_agent_example(order := origin_server.generate_order_id(), 10, 20, 30)
    approval_ids = origin_server.get_approval_ids_by_amount(order, 3)
    origin_server.owner.decide(approval_ids[30], "edit", editedArgs={"amount": 25})
    origin_server.owner.decide(approval_ids[10], "reject", reason="Use the Zürich account")
    origin_server.owner.decide(approval_ids[20])
    assert sorted(wait_for_finish(origin_server, order)) == [20, 25]
    assert all(text in get_last_message(origin_server, order) for text in ("Zürich", "changed the arguments"))
    detail = wait_for_approval(origin_server.owner, approval_ids[30], lambda detail: detail["execution"])
    assert (detail["execution"]["status"], len(origin_server.list_approval_ids(order))) == ("succeeded", 3)


def test_decision_does_not_approve_a_call_that_overtakes_it_on_resume(origin_server):
    order = origin_server.generate_order_id()
    calls = [
        {"id": str(amount), "name": "send_refund", "args": {"order_id": order, "amount": amount}} for amount in (5, 900)
    ]
    origin_server.start_run("tool_node", order, {"messages": [{"type": "ai", "content": "", "tool_calls": calls}]})
    decide_approval(origin_server, origin_server.get_approval_ids_by_amount(order, 1)[5])
    assert origin_server.list_paid_amounts(order) == []
    decide_approval(origin_server, origin_server.list_approval_ids(order, 2)[-1])
    assert wait_for_finish(origin_server, order) == [5]
    assert "without Sayso's decision for this call" in get_last_message(origin_server, order)


def test_tool_that_interrupts_continues_under_the_same_approval(origin_server):
    content = json.dumps([{"order_id": (order := origin_server.generate_order_id()), "amount": 5}])
    origin_server.start_run("interrupting_tool", order, {"messages": [{"role": "user", "content": content}]})
    decide_approval(origin_server, origin_server.list_approval_ids(order, 1)[0])
    body = {"assistant_id": "interrupting_tool", "command": {"resume": "Yes"}}
    assert_json_response(origin_server.http.post(f"/threads/{origin_server.run_ids[order]}/runs/wait", json=body))
    assert (wait_for_finish(origin_server, order), len(origin_server.list_approval_ids(order))) == ([5], 1)


def test_resume_value_from_another_sender_does_not_run_the_tool(origin_server):
    origin_server.start_agent_example(order := origin_server.generate_order_id(), 900)
    body = {"assistant_id": "clerk", "command": {"resume": {"type": "accept"}}}
    assert_json_response(origin_server.http.post(f"/threads/{origin_server.run_ids[order]}/runs/wait", json=body))
    assert (wait_for_finish(origin_server, order), "did not run" in get_last_message(origin_server, order)) == (
        [],
        True,
    )


def test_per_call_interrupts_of_a_subgraph_resume_separately(origin_server):
    order, approval_ids = start_agent(origin_server, "per_call", 10, 30)
    origin_server.owner.decide(approval_ids[30], "edit", editedArgs={"amount": 25})
    origin_server.owner.decide(approval_ids[10], "reject", reason="Use the Zürich account")
    assert (wait_for_finish(origin_server, order), "Zürich" in get_last_message(origin_server, order)) == ([25], True)


def test_rejection_completes_the_run_when_only_approve_is_allowed(origin_server):
    order, approval_ids = start_agent(origin_server, "approve_only", 10, 900)
    origin_server.owner.decide(approval_ids[900], "reject", reason="Use the Zürich account")
    origin_server.owner.decide(approval_ids[10])
    assert (wait_for_finish(origin_server, order), "Zürich" in get_last_message(origin_server, order)) == ([10], True)


def test_disallowed_edit_is_not_sent(origin_server):
    order, approval_ids = start_agent(origin_server, "approve_only", 900)
    origin_server.owner.decide(approval_ids[900], "edit", editedArgs={"amount": 25})
    detail = wait_for_approval(
        origin_server.owner, approval_ids[900], lambda detail: "allowed_decisions" in str(detail)
    )
    assert (detail["status"], origin_server.is_waiting(order)) == ("failed_resume", True)
    assert origin_server.list_paid_amounts(order) == []


def test_list_and_boolean_interrupts_receive_their_own_formats(origin_server):
    state = origin_server.start_run("formats", order := origin_server.generate_order_id(), {"amounts": [5, 900]})
    approval_ids = request_approvals(origin_server, "formats", order, state)
    origin_server.owner.decide(approval_ids[900], "reject")
    decide_approval(origin_server, approval_ids[5])
    state = {"__interrupt__": origin_server.get_state(order)["interrupts"]}
    decide_approval(origin_server, request_approvals(origin_server, "formats", order, state)[None], "reject")
    responses, may_continue = origin_server.get_state(order)["values"]["answers"]
    assert ([response["type"] for response in responses], may_continue) == (["accept", "ignore"], False)
    claim = verify_claim(origin_server.project.resume_secret, responses[1], run_id=origin_server.run_ids[order])
    assert claim["approvalId"] == approval_ids[900]


def test_tool_calls_of_one_interrupt_resume_together_after_last_decision(origin_server):
    order, approval_ids = start_agent(origin_server, "batched", 10, 20, 30)
    assert origin_server.owner.decide(approval_ids[30], "edit", editedArgs={"amount": 25}).status_code == 202
    origin_server.owner.decide(approval_ids[10], "reject", reason="Use the Zürich account")
    deferred = wait_for_approval(origin_server.owner, approval_ids[10], lambda detail: detail["waitingFor"])
    assert (
        "1 still to be decided" in deferred["waitingFor"],
        deferred["status"],
        origin_server.list_paid_amounts(order),
    ) == (
        True,
        "decided",
        [],
    )
    decide_approval(origin_server, approval_ids[20])
    for approval in approval_ids.values():
        wait_for_delivery(origin_server.owner, approval, 10)
    assert sorted(wait_for_finish(origin_server, order)) == [20, 25]
    assert "Use the Zürich account" in origin_server.get_state(order)["values"]["messages"][-1]["content"]
    assert len(assert_json_response(origin_server.http.get(f"/threads/{origin_server.run_ids[order]}/runs"))) == 2


def test_interrupt_without_id_is_matched_by_value_and_gets_claim(origin_server):
    origin_server.start_run("first", order := origin_server.generate_order_id(), {"order": order, "amounts": [40, 900]})
    approval_ids = origin_server.get_approval_ids_by_amount(order, 2)
    decide_approval(origin_server, approval_ids[900], "reject")
    decide_approval(origin_server, approval_ids[40])
    answers = origin_server.get_state(order)["values"]["answers"]
    claims = [
        verify_claim(origin_server.project.resume_secret, answer, run_id=origin_server.run_ids[order])
        for answer in answers
    ]
    answer_types = {claim["approvalId"]: answer["type"] for claim, answer in zip(claims, answers, strict=True)}
    assert (answer_types, len(origin_server.list_approval_ids(order))) == (
        {approval_ids[40]: "accept", approval_ids[900]: "ignore"},
        2,
    )


def test_stale_approval_does_not_resume_next_run(origin_server):
    origin_server.start_example(order := origin_server.generate_order_id(), 5)
    origin_server.start_example(order, 900)
    assert "not at this interrupt" in wait_for_permanent_failure(
        origin_server, origin_server.get_approval_ids_by_amount(order, 2)[5]
    )
    assert (origin_server.list_paid_amounts(order), origin_server.is_waiting(order)) == ([], True)


def test_resume_for_another_graph_is_not_sent(origin_server):
    origin_server.start_example(order := origin_server.generate_order_id(), 5)
    action = origin_server.owner.get_approval(origin_server.list_approval_ids(order, 1)[0])["envelope"]["action"]
    mismatched_approval = origin_server.project.create_approval(
        threadId=origin_server.run_ids[order], graphId="planned", action=action
    )
    assert "belongs to the graph refund" in wait_for_permanent_failure(origin_server, mismatched_approval)
    assert origin_server.is_waiting(order)


def test_approval_does_not_cover_args_changed_after_request(origin_server):
    (origin_server.directory / (order := origin_server.generate_order_id())).write_text("100")
    origin_server.start_run("changing_args", order, {"order": order})
    (origin_server.directory / order).write_text("9000")
    decide_approval(origin_server, origin_server.list_approval_ids(order, 1)[0])
    assert wait_for_finish(origin_server, order) == []
