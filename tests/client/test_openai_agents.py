import asyncio
import json
import sys
import uuid
from typing import Annotated

import pytest
from agents import (
    Agent,
    FunctionTool,
    ModelBehaviorError,
    RunConfig,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputImage,
    function_tool,
    tool_input_guardrail,
    tool_namespace,
    tool_output_guardrail,
)
from agents.mcp import MCPServerStdio, MCPUtil
from pydantic import AfterValidator, BaseModel, Field

from harness.waiting import wait_until
from sayso.client.openai_agents import Approvals
from tests.client.approval_queries import list_approvals, wait_for_result
from tests.client.scripted_agents import ToolCall, create_openai_model

REFUND = ToolCall("send_refund", {"amount": 120})
ACCEPT_ALL = ("true", {"decide": "accept"})
refunds = []


class Receipt(BaseModel):
    amount: int


async def send_refund(amount: int) -> str:
    """Refund an order."""
    refunds.append(amount)
    return f"Refunded {amount}"


async def create_receipt(amount: int) -> Receipt:
    refunds.append(amount)
    return Receipt(amount=amount)


@pytest.fixture
def approvals(client):
    refunds.clear()
    return Approvals(client)


@pytest.fixture
def guard(approvals):
    return lambda function=send_refund, **tool_options: approvals.guard(
        function_tool(function, name_override="send_refund", **tool_options), editable=["amount"]
    )


@pytest.fixture
def run(approvals):
    return lambda agent, **options: asyncio.run(approvals.run(agent, "Start", **options))


@pytest.fixture
def edit_amount(decide_in_background):
    return lambda amount: decide_in_background("edit", editedArgs={"amount": amount})


def create_agent(tools, *turns, name="Clerk", **options):
    return Agent(name=name, model=create_openai_model(*(turns or [[REFUND]])), tools=tools, **options)


async def resume_saved_run(approvals, agent, saved_state):
    return (await approvals.run(agent, await RunState.from_string(agent, saved_state))).final_output


def save_run(agent):
    return asyncio.run(Runner.run(agent, "Start")).to_state().to_string()


def list_tool_outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def test_namespaced_tools_with_one_name_keep_their_own_options(approvals, run, project):
    project.set_rules(ACCEPT_ALL)
    tools = [
        *tool_namespace(
            name="live", description="Live", tools=[approvals.guard(function_tool(send_refund), risk_tier="high")]
        ),
        approvals.guard(
            tool_namespace(name="sandbox", description="Test", tools=[function_tool(send_refund)])[0], risk_tier="low"
        ),
    ]
    run(create_agent(tools, [REFUND._replace(namespace="live")], [ToolCall(*REFUND[:2], "call_1", "sandbox")]))
    envelopes = [approval["envelope"] for approval in list_approvals(project)]
    assert [(envelope["toolName"], envelope["riskTier"]) for envelope in envelopes] == [
        ("live.send_refund", "high"),
        ("sandbox.send_refund", "low"),
    ]
    assert refunds == [120, 120]


def test_interruption_of_unguarded_tool_with_same_name_is_left_to_the_caller(guard, run, project):
    target = create_agent([function_tool(send_refund, needs_approval=True)], name="Billing")
    result = run(create_agent([guard()], [ToolCall("transfer_to_billing", {}, "handoff")], handoffs=[target]))
    assert ([item.agent for item in result.interruptions], list_approvals(project), refunds) == ([target], [], [])


def test_handoff_target_executes_edit_once(approvals, guard, edit_amount, project):
    target = create_agent([guard()], name="Billing")
    agent = create_agent([], [ToolCall("transfer_to_billing", {}, "handoff")], handoffs=[target])
    saved_state = save_run(agent)
    edit_amount(60)
    outputs = [asyncio.run(resume_saved_run(approvals, agent, saved_state)) for _ in range(2)]
    assert (refunds, "already approved and used" in outputs[1]) == ([60], True)
    assert [approval["envelope"]["agentId"] for approval in list_approvals(project)] == ["Billing"]


@pytest.mark.parametrize("arguments", ["", "{}"])
def test_saved_runs_with_one_call_id_get_separate_approvals(approvals, project, arguments):
    async def restart(request_id: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> str:
        refunds.append(str(request_id))
        return "Restarted"

    project.set_rules(ACCEPT_ALL)
    agent = create_agent([approvals.guard(function_tool(restart))], [ToolCall("restart", arguments)])
    for saved_state in [save_run(agent), save_run(agent)] * 2:
        asyncio.run(resume_saved_run(approvals, agent, saved_state))
    assert len(refunds) == 2
    assert refunds == [approval["envelope"]["action"]["args"]["request_id"] for approval in list_approvals(project)]


def test_sdk_refuses_call_id_that_a_later_turn_reuses(guard, run, project):
    project.set_rules(ACCEPT_ALL)
    with pytest.raises(ModelBehaviorError, match="reused a completed tool call ID"):
        run(create_agent([guard()], [REFUND], [ToolCall("send_refund", {"amount": 900})]))
    assert refunds == [120]


def create_amount_guardrail(create_violation):
    @tool_input_guardrail
    def limit_amount(data):
        assert data.context.tool_call.arguments == data.context.tool_arguments
        is_allowed = json.loads(data.context.tool_arguments)["amount"] <= 500
        return ToolGuardrailFunctionOutput.allow() if is_allowed else create_violation()

    return limit_amount


@pytest.mark.parametrize("checks_before_approval", [False, True])
def test_input_guardrail_rejects_edit(guard, run, edit_amount, project, checks_before_approval):
    guardrail = create_amount_guardrail(lambda: ToolGuardrailFunctionOutput.reject_content("At most 500"))
    tool, decision = guard(create_receipt, output_type=Receipt), edit_amount(9000)
    tool.tool_input_guardrails = [guardrail]
    config = RunConfig(tool_execution={"pre_approval_tool_input_guardrails": checks_before_approval})
    assert ("At most 500" in run(create_agent([tool]), run_config=config).final_output, refunds) == (True, [])
    assert wait_for_result(project, decision.result())["status"] == "failed"


def test_input_guardrail_tripwire_on_edit_ends_run(guard, run, edit_amount, project):
    guardrail, decision = create_amount_guardrail(ToolGuardrailFunctionOutput.raise_exception), edit_amount(9000)
    with pytest.raises(ToolInputGuardrailTripwireTriggered):
        run(create_agent([guard(tool_input_guardrails=[guardrail])]))
    assert (wait_for_result(project, decision.result())["status"], refunds) == ("failed", [])


def test_output_guardrail_sees_edited_args_and_replaces_result(guard, run, edit_amount):
    @tool_output_guardrail
    def replace_output(data):
        return ToolGuardrailFunctionOutput.reject_content(f"Withheld for {data.context.tool_arguments}")

    edit_amount(60)
    assert run(create_agent([guard(tool_output_guardrails=[replace_output])])).final_output == (
        'Withheld for {"amount":60}'
    )


def test_typed_result_keeps_its_type_and_model_learns_of_edit(guard, run, edit_amount):
    edit_amount(60)
    result = run(create_agent([guard(create_receipt, output_type=Receipt)]))
    assert list_tool_outputs(result) == [Receipt(amount=60)]
    assert result.final_output.count("changed the arguments") == 1


def test_edit_of_typed_result_that_ends_the_run(guard, run, edit_amount):
    edit_amount(60)
    agent = create_agent([guard(create_receipt)], tool_use_behavior="stop_on_first_tool", output_type=Receipt)
    assert run(agent).final_output == Receipt(amount=60)


def test_image_result_stays_an_image_after_edit(guard, run, edit_amount):
    async def draw_receipt(amount: int):
        return ToolOutputImage(image_url=f"data:image/png;base64,{amount}")

    edit_amount(60)
    result = run(create_agent([guard(draw_receipt)]))
    assert list_tool_outputs(result) == [ToolOutputImage(image_url="data:image/png;base64,60")]
    assert ("input_image" in result.final_output, "changed the arguments" in result.final_output) == (True, True)


def test_condition_selects_calls_and_cannot_release_an_interrupted_one(guard, run, edit_amount, project):
    async def is_large(context, args, call_id):
        return args["amount"] > 100 and not list_approvals(project)

    edit_amount(60)
    run(create_agent([guard(needs_approval=is_large)], [ToolCall("send_refund", {"amount": 7}, "small")], [REFUND]))
    assert (refunds, len(list_approvals(project))) == ([7, 60], 1)


def test_disabled_tool_stays_disabled(guard, run):
    with pytest.raises(ModelBehaviorError, match="not found"):
        run(create_agent([guard(is_enabled=lambda context, agent: False)]))


@pytest.mark.parametrize("arguments", ['{"amount": 12', "[12]", '{"amount": NaN}', '{"amount": "many"}'])
def test_malformed_arguments_reach_error_handler_and_model_retries(guard, run, project, arguments):
    async def pay(amount: float) -> str:
        return await send_refund(amount)

    project.set_rules(ACCEPT_ALL)
    tool = guard(pay, failure_error_function=lambda context, error: f"Handled {type(error).__name__}")
    result = run(create_agent([tool], [ToolCall("send_refund", arguments, "malformed")], [REFUND]))
    assert (result.final_output, len(list_approvals(project))) == ("Handled ModelBehaviorError\nRefunded 120.0", 1)


def test_validator_that_raises_any_exception_reaches_error_handler(guard, run, project):
    async def pay(amount: Annotated[int, AfterValidator(lambda amount: {}[amount])]):
        refunds.append(amount)

    assert ("An error occurred" in run(create_agent([guard(pay)])).final_output, refunds) == (True, [])


async def fail(amount: int):
    raise LookupError("secret detail")


async def hang(amount: int):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("function", "tool_options", "expected_text", "expected_summary"),
    [
        (fail, {"output_type": Receipt}, "An error occurred", "LookupError"),
        (fail, {"failure_error_function": lambda context, error: "Handled"}, "Handled", "LookupError"),
        (hang, {"timeout": 0.01, "output_type": Receipt}, "timed out", "ToolTimeoutError"),
        (hang, {"timeout": 0.01, "timeout_error_function": lambda context, error: "Late"}, "Late", "ToolTimeoutError"),
    ],
)
def test_handled_failure_is_reported(guard, run, project, function, tool_options, expected_text, expected_summary):
    project.set_rules(ACCEPT_ALL)
    assert expected_text in run(create_agent([guard(function, **tool_options)])).final_output
    [approval] = list_approvals(project)
    assert wait_for_result(project, approval["id"]) == {"status": "failed", "summary": expected_summary}


def test_interruption_approved_by_caller_still_waits_and_wait_is_not_timed(guard, owner, project):
    agent = create_agent([guard(timeout=0.2)])

    async def approve_and_run():
        state = (await Runner.run(agent, "Start")).to_state()
        state.approve(state.get_interruptions()[0], always_approve=True)
        task = asyncio.create_task(Runner.run(agent, state))
        [approval] = await asyncio.to_thread(wait_until, lambda: list_approvals(project))
        await asyncio.sleep(0.3)
        assert refunds == []
        owner.decide(approval["id"], "edit", editedArgs={"amount": 60})
        return (await task).final_output

    assert ("changed the arguments" in asyncio.run(approve_and_run()), refunds) == (True, [60])


def test_streamed_run(approvals, guard, edit_amount):
    agent = create_agent([guard()])

    async def stream(run_input):
        result = Runner.run_streamed(agent, run_input)
        outputs = [
            event.item.output async for event in result.stream_events() if getattr(event, "name", "") == "tool_output"
        ]
        if not result.interruptions:
            return outputs
        await approvals.resolve(state := result.to_state())
        return await stream(state)

    edit_amount(60)
    [output] = asyncio.run(stream("Start"))
    assert (output.endswith("Refunded 60"), refunds) == (True, [60])


def test_saved_run_of_sub_agent_executes_edit_once(approvals, guard, edit_amount, project):
    sub_agent = create_agent([guard(create_receipt, output_type=Receipt)], name="Billing")
    agent = create_agent([sub_agent.as_tool("billing", "Billing")], [ToolCall("billing", {"input": "Refund"})])
    saved_state = save_run(agent)
    edit_amount(60)
    outputs = [asyncio.run(resume_saved_run(approvals, agent, saved_state)) for _ in range(2)]
    assert ("changed the arguments" in outputs[0], "already approved and used" in outputs[1]) == (True, True)
    assert (refunds, len(list_approvals(project))) == ([60], 1)


def test_guarded_agent_tool_continues_after_its_own_tool_is_approved(approvals, guard, run, project):
    project.set_rules(ACCEPT_ALL)
    agent_tool = approvals.guard(create_agent([guard()], name="Billing").as_tool("billing", "Billing"))
    result = run(create_agent([agent_tool], [ToolCall("billing", {"input": "Refund"}, "outer")]))
    assert (result.final_output, refunds) == ("Refunded 120", [120])
    results = [wait_for_result(project, approval["id"]) for approval in list_approvals(project)]
    assert results == [{"status": "succeeded"}] * 2


def test_tool_with_only_a_json_schema_receives_its_defaults(approvals, run, project):
    async def echo_arguments(context, arguments):
        return arguments

    project.set_rules(ACCEPT_ALL)
    schema = {"type": "object", "properties": {"force": {"type": "boolean", "default": True}}}
    tool = approvals.guard(FunctionTool("delete", "Delete", schema, echo_arguments, strict_json_schema=False))
    assert run(create_agent([tool], [ToolCall("delete", {})])).final_output == '{"force":true}'


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("billing")

@server.tool()
def send_refund(amount: int, currency: str = "EUR") -> str:
    return f"Refunded {amount} {currency}"

server.run()
"""


def test_mcp_tool_executes_edit(approvals, edit_amount, project):
    async def run_with_server():
        parameters = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
        async with MCPServerStdio(parameters, client_session_timeout_seconds=60) as server:
            tools = [MCPUtil.to_function_tool(tool, server, False) for tool in await server.list_tools()]
            edit_amount(60)
            agent = create_agent([approvals.guard(tool, editable=["amount"]) for tool in tools])
            return (await approvals.run(agent, "Start")).final_output

    output = asyncio.run(run_with_server())
    assert ("Refunded 60 EUR" in output, "changed the arguments" in output) == (True, True)
    assert list_approvals(project)[0]["envelope"]["action"]["args"] == {"amount": 120, "currency": "EUR"}


def test_cancellation_withdraws_all_parallel_calls(approvals, guard, project):
    async def start_and_cancel():
        agent = create_agent([guard()], [REFUND, REFUND._replace(call_id="call_1")])
        task = asyncio.create_task(approvals.run(agent, "Start"))
        await asyncio.to_thread(wait_until, lambda: len(list_approvals(project)) == 2)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(start_and_cancel())
    assert ([approval["status"] for approval in list_approvals(project)], refunds) == (["cancelled"] * 2, [])


def test_guard_refuses_plain_function_and_unknown_parameter(approvals):
    with pytest.raises(TypeError, match="function_tool"):
        approvals.guard(send_refund)
    with pytest.raises(TypeError, match="amuont"):
        approvals.guard(function_tool(send_refund), hide=["amuont"])
