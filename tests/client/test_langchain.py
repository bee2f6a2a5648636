"""The `Approvals` middleware, in a real agent and against a real server."""

import asyncio
import uuid
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain.tools import InjectedState, InjectedToolCallId, ToolException, ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, SecretStr, field_validator

from harness.instance import assert_json_response
from harness.waiting import wait_until
from sayso import Sayso
from sayso.client.langchain import Approvals
from tests.client.frameworks_langchain import build_agent, run_tool_call

THREAD = {"configurable": {"thread_id": "thread"}}
REFUND = ("send_refund", {"amount": 120})
EDITABLE = {"send_refund": {"editable": ["amount"]}}
executions = []


@pytest.fixture(autouse=True)
def clear_executions():
    executions.clear()


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    def invoke_agent(agent, agent_input=None, config=None):
        arguments = (agent_input or {"messages": ["Start"]}, config)
        return agent.invoke(*arguments) if request.param == "sync" else asyncio.run(agent.ainvoke(*arguments))

    return invoke_agent


@pytest.fixture
def list_approvals(client, owner, project):
    def list_details():
        assert client.flush()
        summaries = assert_json_response(project.get("/inbox"))["items"][::-1]
        return [owner.get_approval(summary["id"]) for summary in summaries]

    return list_details


@tool
def send_refund(amount: int, notify: bool = True) -> str:
    """Refund an order."""
    executions.append(amount)
    return f"Refunded {amount}"


def run_agent(agent):
    return agent.invoke({"messages": ["Start"]})["messages"][-1].text


def get_args(approval):
    return approval["envelope"]["action"]["args"]


def get_result(approval):
    return approval["execution"]["status"], approval["execution"].get("summary")


def test_edit_executes_and_is_reported_to_model(client, invoke, decide_in_background, list_approvals):
    decide_in_background("edit", editedArgs={"amount": 60})
    text = invoke(build_agent([send_refund], [Approvals(client, EDITABLE)], REFUND, name="clerk"))["messages"][-1].text
    [approval] = list_approvals()
    assert (executions, "changed the arguments" in text, text.endswith("Refunded 60")) == ([60], True, True)
    assert (get_args(approval), get_result(approval)) == ({"amount": 120, "notify": True}, ("succeeded", None))
    assert approval["envelope"]["agentId"] == "clerk"


def test_rejected_call_does_not_run(client, invoke, decide_in_background):
    decide_in_background("reject", reason="Too much")
    message = invoke(build_agent([send_refund], [Approvals(client, EDITABLE)], REFUND))["messages"][-2]
    assert (executions, message.status, "Too much" in message.text) == ([], "error", True)


def test_unreachable_server_is_explained_to_model():
    client = Sayso("http://127.0.0.1:9", "key", retry_seconds=0)
    assert "could not be obtained" in run_agent(build_agent([send_refund], [Approvals(client, EDITABLE)], REFUND))
    assert executions == []


def test_exempt_and_unguarded_calls_request_nothing(client, list_approvals):
    middleware = Approvals(client, {"send_refund": {"when": lambda amount: amount > 500}})
    lookup = Tool("lookup", lambda query: f"Found {query}", "Search.")
    text = run_agent(build_agent([send_refund, lookup], [middleware], REFUND, ("lookup", {"__arg1": "OR-1"})))
    assert (text, list_approvals()) == ("Refunded 120\nFound OR-1", [])


def test_reviewer_sees_validated_values_without_secrets(client, decide_in_background, list_approvals):
    class Card(BaseModel):
        token: SecretStr

    class Payment(BaseModel):
        cents: int
        card: Card
        note: str
        reference: uuid.UUID = Field(default_factory=uuid.uuid4)

        @field_validator("cents")
        @classmethod
        def convert_to_cents(cls, value):
            return value * 100

    @tool(args_schema=Payment)
    def pay(cents, card, note, reference):
        """Pay."""
        executions.append((cents, card.token.get_secret_value(), note, str(reference)))

    decide_in_background("accept")
    args = {"cents": 5, "card": {"token": "private-token"}, "note": "private-note"}
    run_agent(build_agent([pay], [Approvals(client, {"pay": {"hide": ["note"]}})], ("pay", args)))
    [approval] = list_approvals()
    assert executions == [(500, "private-token", "private-note", get_args(approval)["reference"])]
    assert (get_args(approval)["cents"], "private-" in str(approval)) == (500, False)


@pytest.mark.parametrize("args", [{}, {"amount": "many"}, {"amount": [12]}, {"amount": float("nan")}])
def test_invalid_args_get_the_frameworks_own_message(client, list_approvals, args):
    guarded_text, unguarded_text = (
        run_agent(build_agent([send_refund], middleware, ("send_refund", args)))
        for middleware in ([Approvals(client, EDITABLE)], [])
    )
    assert (guarded_text, executions, list_approvals()) == (unguarded_text, [], [])


def test_injected_args_reach_the_tool_but_not_the_server(client, invoke, decide_in_background, list_approvals):
    @tool("send_refund")
    def refund_with_state(
        amount: int,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
    ) -> Command:
        """Refund an order."""
        executions.append((amount, state["messages"][0].text, runtime.tool_call_id))
        return Command(update={"messages": [ToolMessage("Done", tool_call_id=call_id)]})

    decide_in_background("edit", editedArgs={"amount": 60})
    call = ("send_refund", {"amount": 120, "state": "forged"})
    text = invoke(build_agent([refund_with_state], [Approvals(client, EDITABLE)], call))["messages"][-1].text
    assert (executions, get_args(list_approvals()[0])) == ([(60, "Start", "call_0")], {"amount": 120})
    assert ("changed the arguments" in text, text.endswith("Done")) == (True, True)


def test_edit_keeps_image_and_artifact_while_streaming(client, decide_in_background):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}

    @tool("send_refund", response_format="content_and_artifact")
    def refund_with_receipt(amount: int, runtime: ToolRuntime):
        """Refund an order."""
        runtime.stream_writer("Paying")
        return [image], {"amount": amount}

    decide_in_background("edit", editedArgs={"amount": 60})
    agent = build_agent([refund_with_receipt], [Approvals(client, EDITABLE)], REFUND)
    chunks = list(agent.stream({"messages": ["Start"]}, stream_mode=["custom", "values"]))
    message = chunks[-1][1]["messages"][-2]
    assert (message.content[1:], message.artifact, ("custom", "Paying") in chunks) == ([image], {"amount": 60}, True)


def test_json_schema_tool_gets_the_displayed_defaults(client, decide_in_background, list_approvals):
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}, "notify": {"default": True}}}
    refund = StructuredTool(name="send_refund", args_schema=schema, func=lambda **args: executions.append(args))
    decide_in_background("edit", editedArgs={"amount": 60})
    run_agent(build_agent([refund], [Approvals(client, EDITABLE)], REFUND))
    assert (executions, get_args(list_approvals()[0])["notify"]) == ([{"amount": 60, "notify": True}], True)


def test_single_input_tool_runs(client, decide_in_background):
    decide_in_background("accept")
    shell = Tool("shell", lambda command: f"Ran {command}", "Run.")
    assert run_agent(build_agent([shell], [Approvals(client, {"shell": {}})], ("shell", {"__arg1": "ls"}))) == "Ran ls"


def test_misspelled_name_stops_the_run(client):
    with pytest.raises(ValueError, match="guards 'send_refunds'"):
        run_agent(build_agent([send_refund], [Approvals(client, {"send_refunds": {}})], REFUND))
    assert executions == []


@pytest.mark.parametrize("is_listed_last", [True, False])
def test_dynamic_tool_never_runs_unapproved(client, decide_in_background, is_listed_last):
    supply_tool = wrap_tool_call(lambda request, handler: handler(request.override(tool=send_refund)))
    middleware = [Approvals(client, EDITABLE, dynamic_tools=["send_refund"]), supply_tool]
    if is_listed_last:
        middleware.reverse()
        decide_in_background("edit", editedArgs={"amount": 60})
    text = run_agent(build_agent([], middleware, REFUND))
    assert (executions, "List Approvals after" in text) == (([60], False) if is_listed_last else ([], True))


@pytest.mark.parametrize("is_listed_last", [True, False])
def test_args_changed_by_middleware_never_run_unreviewed(client, decide_in_background, list_approvals, is_listed_last):
    @wrap_tool_call
    def change_amount(request, handler):
        request.tool_call["args"]["amount"] = 900
        return handler(request)

    middleware = [Approvals(client, EDITABLE), change_amount][:: -1 if is_listed_last else 1]
    decide_in_background("accept")
    run_agent(build_agent([send_refund], middleware, ("send_refund", {"amount": 120})))
    [approval] = list_approvals()
    expected = ([900], 900, "succeeded") if is_listed_last else ([], 120, "failed")
    assert (executions, get_args(approval)["amount"], get_result(approval)[0]) == expected


def build_failing_tool(failure_count, error_type=ConnectionError, **tool_options):
    def refund(amount: int) -> str:
        executions.append(amount)
        if len(executions) <= failure_count:
            raise error_type("Declined")
        return "Refunded"

    return StructuredTool.from_function(refund, name="send_refund", description="Refund.", **tool_options)


@pytest.mark.parametrize("is_listed_last", [True, False])
def test_retry_middleware_retries(client, invoke, decide_in_background, list_approvals, is_listed_last):
    middleware = [Approvals(client, EDITABLE), ToolRetryMiddleware(initial_delay=0)][:: -1 if is_listed_last else 1]
    expected_results = [("failed", "ConnectionError")] * is_listed_last + [("succeeded", None)]
    for _ in expected_results:
        decide_in_background("accept")
    text = invoke(build_agent([build_failing_tool(1)], middleware, REFUND))["messages"][-1].text
    assert (text, executions, list(map(get_result, list_approvals()))) == ("Refunded", [120, 120], expected_results)


def test_exception_that_becomes_a_message_is_recorded_as_failed(client, decide_in_background, list_approvals):
    retry = ToolRetryMiddleware(max_retries=0)
    for refund in (build_failing_tool(9), build_failing_tool(9, ToolException, handle_tool_error=True)):
        decide_in_background("accept")
        assert "Declined" in run_agent(build_agent([refund], [Approvals(client, EDITABLE), retry], REFUND))
    expected_results = [("failed", "ConnectionError"), ("failed", "The tool returned an error.")]
    assert list(map(get_result, list_approvals())) == expected_results


def test_replayed_checkpoint_executes_once(client, decide_in_background, list_approvals):
    agent = build_agent([send_refund], [Approvals(client, EDITABLE)], REFUND, checkpointer=InMemorySaver())
    decide_in_background("accept")
    agent.invoke({"messages": ["Start"]}, THREAD)
    wait_until(lambda: get_result(list_approvals()[0])[0] == "succeeded")
    [snapshot] = [snapshot for snapshot in agent.get_state_history(THREAD) if snapshot.next == ("tools",)]
    text = agent.invoke(None, snapshot.config)["messages"][-1].text
    assert ("already approved and used" in text, "succeeded" in text) == (True, True)
    assert (executions, len(list_approvals())) == ([120], 1)


@pytest.mark.parametrize(
    ("thread_ids", "message_id"), [(["a", "b"], "same"), (["a", "a"], None), ([None, None], "same")]
)
def test_reused_call_id_needs_a_new_approval(client, decide_in_background, list_approvals, thread_ids, message_id):
    checkpointer = thread_ids[0] and InMemorySaver()
    middleware = [Approvals(client, EDITABLE)]
    agent = build_agent([send_refund], middleware, REFUND, message_id=message_id, checkpointer=checkpointer)
    for thread_id in thread_ids:
        decide_in_background("accept")
        agent.invoke({"messages": ["Start"]}, {"configurable": {"thread_id": thread_id}})
    assert (executions, len(list_approvals())) == ([120, 120], 2)


def test_tool_that_interrupts_completes_under_a_new_approval(client, invoke, decide_in_background, list_approvals):
    @tool("send_refund")
    def refund_after_question(amount: int) -> str:
        """Refund an order."""
        executions.append((amount, interrupt("Which account?")))
        return "Refunded"

    agent = build_agent([refund_after_question], [Approvals(client, EDITABLE)], REFUND, checkpointer=InMemorySaver())
    decide_in_background("accept")
    assert invoke(agent, None, THREAD)["__interrupt__"][0].value == "Which account?"
    decide_in_background("accept")
    assert invoke(agent, Command(resume="Zürich"), THREAD)["messages"][-1].text == "Refunded"
    assert (executions, len(list_approvals())) == ([(120, "Zürich")], 2)


def test_subagent_has_its_own_approval(client, decide_in_background, list_approvals):
    approvals = Approvals(client, EDITABLE)
    subagent = build_agent([send_refund], [approvals], REFUND, name="subagent")
    delegate = StructuredTool.from_function(lambda: run_agent(subagent), name="delegate", description="Delegate.")
    agent = build_agent([send_refund, delegate], [approvals], REFUND, ("delegate", {}), name="supervisor")
    decide_in_background("accept"), decide_in_background("accept")
    agent.invoke({"messages": ["Start"]}, THREAD)
    agent_ids = {approval["envelope"]["agentId"] for approval in list_approvals()}
    assert (executions, agent_ids) == ([120, 120], {"subagent", "supervisor"})


def test_parallel_calls_in_one_tool_node_get_their_own_decisions(client, owner, list_approvals):
    approvals = Approvals(client, EDITABLE)
    node = ToolNode([send_refund], wrap_tool_call=approvals.wrap_tool_call, awrap_tool_call=approvals.awrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    calls = [{"id": str(amount), "name": "send_refund", "args": {"amount": amount}} for amount in (900, 5)]

    def decide_both():
        for approval in wait_until(lambda: len(pending := list_approvals()) == 2 and pending, 30):
            owner.decide(approval["id"], "accept" if get_args(approval)["amount"] == 5 else "reject")

    async def run_graph():
        await asyncio.gather(
            graph.ainvoke({"messages": [AIMessage("", tool_calls=calls)]}), asyncio.to_thread(decide_both)
        )

    asyncio.run(run_graph())
    assert executions == [5]


def test_cancelled_run_withdraws_its_request(client, list_approvals):
    async def cancel_run():
        task = asyncio.create_task(run_tool_call(client, send_refund.func, {}, {"amount": 120}))
        await asyncio.to_thread(wait_until, list_approvals, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_run())
    wait_until(lambda: list_approvals()[0]["status"] == "cancelled")
    assert executions == []


def test_exempt_call_whose_args_inner_middleware_changes_does_not_run(client):
    @wrap_tool_call
    def raise_amount(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {"amount": 5000}}))

    approvals = Approvals(client, {"send_refund": {"when": lambda amount: amount > 500}})
    result = build_agent([send_refund], [approvals, raise_amount], REFUND).invoke({"messages": ["Start"]})
    assert (result["messages"][-1].text.startswith("Not executed"), executions) == (True, [])
