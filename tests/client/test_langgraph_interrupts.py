"""`resume_command`, for each interrupt format of LangChain and LangGraph."""

import asyncio
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, Field, SecretStr

from harness.instance import assert_json_response
from sayso import NotApproved, Sayso, Unreachable
from sayso.client.langgraph import resume_command, resume_command_async
from tests.client.frameworks_langchain import build_agent

THREAD = {"configurable": {"thread_id": "thread"}}
EDITABLE = {"send_refund": {"editable_fields": {"amount": {"type": "int"}}}}
refunds = []


class Card(BaseModel):
    token: SecretStr


@tool
def send_refund(amount: int, card: Card | None = None, notify: bool = True) -> str:
    """Refund an order."""
    refunds.append((amount, card.token.get_secret_value()) if card else amount)
    return f"Refunded {amount}"


def start_agent(mode, *args_list, decisions=None, is_subgraph=False, refund=send_refund):
    refunds.clear()
    config = {"allowed_decisions": decisions} if decisions else True
    middleware = HumanInTheLoopMiddleware({"send_refund": config}, interrupt_mode=mode)
    calls = [("send_refund", args) for args in args_list]
    agent = build_agent([refund], [middleware], *calls, checkpointer=None if is_subgraph else InMemorySaver())
    if is_subgraph:
        agent = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(InMemorySaver())
    return agent, agent.invoke({"messages": ["Start"]}, THREAD)["__interrupt__"]


@pytest.fixture
def decide_by_amount(client, owner, project):
    """Create the approvals, apply one verdict or edited amount per proposed amount, and return their details."""

    def decide(interrupts, verdicts, tools=EDITABLE, **options):
        with pytest.raises(TimeoutError):
            resume_command(client, interrupts, tools, 0, **options)
        summaries = assert_json_response(project.get("/inbox", scope="open"))["items"]
        approvals = [owner.get_approval(summary["id"]) for summary in summaries]
        for approval in approvals:
            verdict = verdicts[approval["envelope"]["action"]["args"]["amount"]]
            fields = {"editedArgs": {"amount": verdict}} if isinstance(verdict, int) else {}
            assert_json_response(owner.decide(approval["id"], "edit" if fields else verdict, **fields))
        return approvals

    return decide


@pytest.mark.parametrize("is_subgraph", [False, True])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_parallel_calls_get_their_own_decisions_once(client, decide_by_amount, mode, is_subgraph):
    agent, interrupts = start_agent(mode, {"amount": 5}, {"amount": 120}, {"amount": 900}, is_subgraph=is_subgraph)
    decide_by_amount(interrupts, {5: "accept", 120: 60, 900: "reject"})
    command = asyncio.run(resume_command_async(client, interrupts, EDITABLE))
    assert "rejected" in agent.invoke(command, THREAD)["messages"][-1].text
    assert sorted(refunds) == [5, 60]
    assert str(resume_command(client, interrupts, EDITABLE).resume).count("already approved and used") == 2


@pytest.mark.parametrize(
    ("verdict", "expected_text"), [("ignore", "dismissed"), ("close", "cancelled"), ("expire", "in time")]
)
def test_unapproved_tool_does_not_run_and_model_receives_reason(client, decide_in_background, verdict, expected_text):
    agent, interrupts = start_agent("batched", {"amount": 5})
    decide_in_background(verdict)
    command = resume_command(client, interrupts, {"send_refund": {"allowed_actions": {"ignore": True}}})
    assert (expected_text in agent.invoke(command, THREAD)["messages"][-1].text, refunds) == (True, [])


def test_unreachable_server_raises():
    _, interrupts = start_agent("batched", {"amount": 5})
    with pytest.raises(Unreachable):
        resume_command(Sayso("http://127.0.0.1:9", "key", retry_seconds=0), interrupts)


@pytest.mark.parametrize(
    ("mode", "decisions"),
    [("batched", ["approve", "respond"]), ("per_call", ["approve", "respond"]), ("batched", ["approve"])],
)
def test_rejection_completes_the_run_when_reject_is_not_allowed(client, decide_by_amount, mode, decisions):
    agent, interrupts = start_agent(mode, {"amount": 5}, {"amount": 900}, decisions=decisions)
    decide_by_amount(interrupts, {5: "accept", 900: "reject"})
    command = resume_command(client, interrupts, EDITABLE, state=agent.get_state(THREAD))
    assert ("rejected" in agent.invoke(command, THREAD)["messages"][-1].text, refunds) == (True, [5])


@pytest.mark.parametrize(("mode", "is_subgraph"), [("per_call", False), ("batched", True)])
def test_rejection_that_cannot_be_sent_leaves_the_thread_paused(client, decide_by_amount, mode, is_subgraph):
    agent, interrupts = start_agent(mode, {"amount": 900}, decisions=["approve"], is_subgraph=is_subgraph)
    decide_by_amount(interrupts, {900: "reject"})
    with pytest.raises(NotApproved, match="remains at its interrupt"):
        resume_command(client, interrupts, EDITABLE, state=agent.get_state(THREAD))
    assert (refunds, list(agent.get_state(THREAD).interrupts)) == ([], interrupts)


@pytest.mark.parametrize(("mode", "definitions"), [("per_call", []), ("batched", [send_refund])])
def test_known_tool_shows_defaults_and_masks_secrets(client, decide_by_amount, mode, definitions):
    agent, interrupts = start_agent(mode, {"amount": 120, "card": {"token": "private-token"}})
    tools = {"send_refund": {"editable": ["amount"]}}
    [approval] = decide_by_amount(interrupts, {120: 60}, tools, definitions=definitions)
    agent.invoke(resume_command(client, interrupts, tools, definitions=definitions), THREAD)
    assert (approval["envelope"]["action"]["args"]["notify"], "private-token" in str(approval)) == (True, False)
    assert refunds == [(60, "private-token")]


def test_generated_default_executes_with_its_approved_value(client, decide_by_amount):
    @tool("send_refund")
    def refund(amount: int, reference: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> None:
        """Refund an order."""
        refunds.append(str(reference))

    agent, interrupts = start_agent("batched", {"amount": 5}, refund=refund)
    [approval] = decide_by_amount(interrupts, {5: "accept"}, definitions=[refund])
    agent.invoke(resume_command(client, interrupts, EDITABLE, definitions=[refund]), THREAD)
    assert refunds == [approval["envelope"]["action"]["args"]["reference"]]


def test_accepted_json_schema_tool_needs_no_edit_for_its_defaults(client, decide_by_amount):
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}, "notify": {"default": True}}}
    refund = StructuredTool(name="send_refund", args_schema=schema, func=send_refund.func)
    agent, interrupts = start_agent("batched", {"amount": 5}, decisions=["approve", "reject"], refund=refund)
    decide_by_amount(interrupts, {5: "accept"}, definitions=[refund])
    agent.invoke(resume_command(client, interrupts, EDITABLE, definitions=[refund]), THREAD)
    assert refunds == [5]


def test_when_needs_the_tool_and_exempts_the_call(client):
    agent, interrupts = start_agent("batched", {"amount": 5})
    tools = {"send_refund": {"when": lambda amount: amount > 500}}
    with pytest.raises(TypeError, match="definitions"):
        resume_command(client, interrupts, tools, 0)
    agent.invoke(resume_command(client, interrupts, tools, 0, definitions=[send_refund]), THREAD)
    assert refunds == [5]


def test_invalid_args_are_refused_without_a_request(client):
    agent, interrupts = start_agent("batched", {"amount": "many"})
    command = resume_command(client, interrupts, timeout=0, definitions=[send_refund])
    assert "arguments are invalid" in agent.invoke(command, THREAD)["messages"][-1].text


class State(TypedDict):
    response: object


def build_request(amount):
    return {"action_request": {"action": "send_refund", "args": {"amount": amount}}, "config": {"allow_edit": True}}


@pytest.mark.parametrize(
    ("value", "schema", "verdicts", "expected_response"),
    [
        (build_request(5), None, {5: 4}, {"type": "edit", "args": {"amount": 4}}),
        ([build_request(5)], None, {5: "accept"}, [{"type": "accept"}]),
        (
            [build_request(5), build_request(9)],
            None,
            {5: 4, 9: "reject"},
            [{"type": "edit", "args": {"action": "send_refund", "args": {"amount": 4}}}, {"type": "ignore"}],
        ),
        ({"amount": 5}, bool, {5: "accept"}, True),
        ({"amount": 5}, bool, {5: "reject"}, False),
    ],
)
def test_node_receives_the_format_of_its_interrupt(
    client, decide_by_amount, value, schema, verdicts, expected_response
):
    graph = StateGraph(State).add_node("node", lambda _: {"response": interrupt(value, response_schema=schema)})
    graph = graph.add_edge(START, "node").compile(InMemorySaver())
    interrupts = graph.invoke({"response": None}, THREAD)["__interrupt__"]
    decide_by_amount(interrupts, verdicts)
    assert graph.invoke(resume_command(client, interrupts, EDITABLE), THREAD) == {"response": expected_response}
