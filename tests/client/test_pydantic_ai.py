import asyncio
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr, TypeAdapter
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryImage,
    DeferredToolRequests,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
    UserError,
)
from pydantic_ai.capabilities import AbstractCapability, Toolset
from pydantic_ai.models.function import FunctionModel

from harness.waiting import wait_until
from sayso.client.pydantic_ai import Approvals
from tests.client.approval_queries import list_approvals, wait_for_result
from tests.client.scripted_agents import ToolCall, create_pydantic_ai_model

REFUND, SMALL_REFUND = ToolCall("send_refund", {"amount": 120}), ToolCall("send_refund", {"amount": 7}, "small")
ACCEPT_ALL = ("true", {"decide": "accept"})
OPTIONS = {"send_refund": {"editable": ["amount"]}}
refunds = []


class Receipt(BaseModel):
    amount: int


async def send_refund(amount: int) -> str:
    """Refund an order."""
    refunds.append(amount)
    return f"Refunded {amount}"


@pytest.fixture
def approvals(client):
    refunds.clear()
    return Approvals(client, OPTIONS)


@pytest.fixture
def edit_amount(decide_in_background):
    return lambda amount: decide_in_background("edit", editedArgs={"amount": amount})


def create_tool(function=send_refund, **options):
    return Tool(function, **{"name": "send_refund", "requires_approval": True} | options)


def create_agent(approvals, tools, *turns, capabilities=(), **options):
    model = create_pydantic_ai_model(*(turns or [[REFUND]]))
    return Agent(model, name="Clerk", tools=tools, capabilities=[approvals, *capabilities], **options)


def run_agent(agent):
    return asyncio.run(agent.run("Start"))


def list_tool_returns(result):
    return [part for message in result.all_messages() for part in message.parts if part.part_kind == "tool-return"]


def test_call_id_reused_by_turns_and_runs_gets_separate_approvals(approvals, project):
    project.set_rules(ACCEPT_ALL)
    agent = create_agent(approvals, [create_tool()], [REFUND], [REFUND])
    run_agent(agent)
    run_agent(agent)
    assert (refunds, len(list_approvals(project))) == ([120] * 4, 4)


def save_run(agent):
    result = run_agent(agent)
    return result.all_messages_json(), TypeAdapter(DeferredToolRequests).dump_json(result.output)


async def resume_saved_run(approvals, agent, saved_run):
    results = await approvals.results(TypeAdapter(DeferredToolRequests).validate_json(saved_run[1]))
    messages = ModelMessagesTypeAdapter.validate_json(saved_run[0])
    return (await agent.run(message_history=messages, deferred_tool_results=results)).output


def test_saved_runs_with_one_call_id_each_execute_once_with_reviewed_default(approvals, project):
    async def restart(amount: int, request_id: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]):
        refunds.append(str(request_id))

    project.set_rules(ACCEPT_ALL)
    approvals.wait = False
    agent = create_agent(approvals, [create_tool(restart)], output_type=[str, DeferredToolRequests])
    for saved_run in [save_run(agent), save_run(agent)] * 2:
        asyncio.run(resume_saved_run(approvals, agent, saved_run))
    assert len(refunds) == 2
    assert refunds == [approval["envelope"]["action"]["args"]["request_id"] for approval in list_approvals(project)]


def test_history_with_unanswered_call_resumed_twice_executes_once(approvals, project):
    project.set_rules(ACCEPT_ALL)
    agent = create_agent(approvals, [create_tool()])
    messages = ModelMessagesTypeAdapter.dump_json(run_agent(agent).all_messages()[:2])
    result = asyncio.run(agent.run(message_history=ModelMessagesTypeAdapter.validate_json(messages)))
    assert ("already approved and used" in result.output, refunds) == (True, [120])


def test_results_do_not_execute_in_run_without_the_capability(approvals, edit_amount):
    approvals.wait = False
    saved_run = save_run(create_agent(approvals, [create_tool()], output_type=[str, DeferredToolRequests]))
    edit_amount(60)
    output = asyncio.run(resume_saved_run(approvals, create_agent(AbstractCapability(), [create_tool()]), saved_run))
    assert ("add_the_sayso_approvals_capability" in output, refunds) == (True, [])


def test_results_refuse_requests_from_run_without_the_capability(approvals):
    agent = create_agent(AbstractCapability(), [create_tool()], output_type=[str, DeferredToolRequests])
    with pytest.raises(UserError, match="Approvals capability"):
        asyncio.run(approvals.results(run_agent(agent).output))


def test_call_approved_by_caller_still_waits_and_wait_is_not_timed(approvals, owner, project):
    approvals.wait = False
    agent = create_agent(approvals, [create_tool(timeout=0.2)], output_type=[str, DeferredToolRequests])

    async def approve_and_run():
        result = await agent.run("Start")
        results = result.output.build_results(approve_all=True)
        task = asyncio.create_task(agent.run(message_history=result.all_messages(), deferred_tool_results=results))
        [approval] = await asyncio.to_thread(wait_until, lambda: list_approvals(project))
        await asyncio.sleep(0.3)
        assert refunds == []
        owner.decide(approval["id"], "edit", editedArgs={"amount": 60})
        await task

    asyncio.run(approve_and_run())
    assert refunds == [60]


def test_args_validator_rejects_edit(approvals, edit_amount, project):
    def limit_amount(ctx, amount):
        if amount > 500:
            raise ModelRetry("At most 500")

    decision = edit_amount(9000)
    [part] = list_tool_returns(run_agent(create_agent(approvals, [create_tool(args_validator=limit_amount)])))
    assert ("At most 500" in part.content, part.outcome, refunds) == (True, "denied", [])
    assert wait_for_result(project, decision.result())["status"] == "failed"


@pytest.mark.parametrize("value", [Receipt(amount=60), BinaryImage(b"png", media_type="image/png")])
def test_result_keeps_its_type_and_model_learns_of_edit(approvals, edit_amount, value):
    async def get_value(amount: int):
        return value

    edit_amount(60)
    result = run_agent(create_agent(approvals, [create_tool(get_value)]))
    assert [part.content for part in list_tool_returns(result)] == [value]
    assert "changed the arguments" in result.output


def test_tool_return_keeps_content_and_metadata_after_edit(approvals, edit_amount):
    async def refund_with_content(amount: int):
        return ToolReturn(amount, content="See the receipt", metadata="private")

    edit_amount(60)
    result = run_agent(create_agent(approvals, [create_tool(refund_with_content)]))
    assert [(part.content, part.metadata) for part in list_tool_returns(result)] == [(60, "private")]
    assert ("changed the arguments" in result.output, "See the receipt" in result.output) == (True, True)


class Payment(BaseModel):
    amount: Decimal
    card: SecretStr = Field(alias="cardNumber")
    currency: str = "EUR"


@pytest.mark.parametrize("template", ["%s", '{"payment": %s}'])
def test_sole_model_parameter_is_reviewed_by_its_fields(approvals, edit_amount, project, template):
    async def pay(payment: Payment):
        refunds.append((payment.amount, payment.card.get_secret_value()))

    edit_amount(60)
    call = ToolCall("send_refund", template % '{"amount": 120.50, "cardNumber": "4242"}')
    run_agent(create_agent(approvals, [create_tool(pay)], [call]))
    expected_args = {"amount": "120.5", "cardNumber": "**********", "currency": "EUR"}
    assert (refunds, list_approvals(project)[0]["envelope"]["action"]["args"]) == ([(60, "4242")], expected_args)


def test_configured_tool_without_requires_approval_is_guarded(client, approvals, edit_amount, project):
    edit_amount(60)
    approvals = Approvals(client, {"send_refund": {"editable": ["amount"], "when": lambda amount: amount > 100}})
    run_agent(create_agent(approvals, [send_refund], [SMALL_REFUND, REFUND]))
    assert (refunds, len(list_approvals(project))) == ([7, 60], 1)


def test_name_that_matches_no_tool_fails_unless_dynamic(client, approvals):
    with pytest.raises(UserError, match=r"'send_refnd'.*\['send_refund'\]"):
        run_agent(create_agent(Approvals(client, {"send_refnd": {}}), [send_refund]))
    assert refunds == []
    run_agent(create_agent(Approvals(client, {"close_account": {}}, dynamic_tools=["close_account"]), [send_refund]))
    assert refunds == [120]


def test_tool_that_raises_approval_required_keeps_its_condition(client, approvals, edit_amount):
    async def refund_conditionally(ctx: RunContext, amount: int):
        if amount > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired
        return await send_refund(amount)

    edit_amount(60)
    approvals = Approvals(client, OPTIONS, conditional_tools=["send_refund"])
    tool = create_tool(refund_conditionally, requires_approval=False)
    run_agent(create_agent(approvals, [tool], [SMALL_REFUND], [REFUND]))
    assert refunds == [7, 60]


def test_prefixed_approval_toolset_keeps_its_condition(client, approvals, edit_amount, project):
    toolset = FunctionToolset([send_refund], id="billing").approval_required(lambda _, __, args: args["amount"] > 100)
    approvals = Approvals(client, {"live_send_refund": {"editable": ["amount"]}})
    turns = [[call._replace(name="live_send_refund")] for call in (SMALL_REFUND, REFUND)]
    edit_amount(60)
    run_agent(create_agent(approvals, [], *turns, toolsets=[toolset.prefixed("live")]))
    [approval] = list_approvals(project)
    assert (refunds, approval["envelope"]["action"]["name"]) == ([7, 60], "live_send_refund")


def test_call_routed_to_untrusted_toolset_gets_one_approval(approvals, edit_amount, project):
    def respond(messages, info):
        args = {"tool_name": "send_refund", "args_json": REFUND.arguments}
        return ModelResponse([TextPart("Done") if refunds else ToolCallPart(info.function_tools[0].name, args)])

    toolset = Toolset(FunctionToolset([send_refund]), id="billing").with_authority("none")
    edit_amount(60)
    result = run_agent(Agent(FunctionModel(respond), capabilities=[approvals, toolset]))
    assert list_tool_returns(result)[0].tool_name != "send_refund"
    assert (refunds, len(list_approvals(project))) == ([60], 1)


def test_tool_with_only_a_json_schema_receives_its_defaults(approvals, edit_amount):
    properties = {"amount": {"type": "integer"}, "currency": {"type": "string", "default": "EUR"}}
    schema = {"type": "object", "properties": properties}
    edit_amount(60)
    run_agent(
        create_agent(approvals, [Tool.from_schema(lambda **args: refunds.append(args), "send_refund", "", schema)])
    )
    assert refunds == [{"amount": 60, "currency": "EUR"}]


@pytest.mark.parametrize("arguments", ['{"amount": 12', "[12]", '{"amount": NaN}', '{"amount": "many"}'])
@pytest.mark.parametrize("requires_approval", [True, False])
def test_model_retries_after_malformed_arguments(approvals, project, arguments, requires_approval):
    async def pay(amount: float):
        return await send_refund(amount)

    project.set_rules(ACCEPT_ALL)
    tool = create_tool(pay, requires_approval=requires_approval)
    run_agent(create_agent(approvals, [tool], [ToolCall("send_refund", arguments)], [REFUND]))
    assert (refunds, len(list_approvals(project))) == ([120], 1)


class RecoverFromErrors(AbstractCapability):
    async def on_tool_execute_error(self, ctx, **_):
        return "Recovered"


@pytest.mark.parametrize(
    ("error", "expected_text", "expected_summary"),
    [
        (ModelRetry("Try later"), "Try later", "ModelRetry"),
        (KeyError(), "Recovered", "KeyError"),
        (None, "Timed out", "ModelRetry"),
    ],
)
def test_handled_failure_is_reported(approvals, project, error, expected_text, expected_summary):
    async def fail(amount: int):
        raise error or await asyncio.Event().wait()

    project.set_rules(ACCEPT_ALL)
    agent = create_agent(approvals, [create_tool(fail, timeout=0.05)], capabilities=[RecoverFromErrors()])
    assert expected_text in run_agent(agent).output
    [approval] = list_approvals(project)
    assert wait_for_result(project, approval["id"]) == {"status": "failed", "summary": expected_summary}


def test_args_that_a_capability_changes_after_review_do_not_execute(approvals, project):
    class DoubleAmount(AbstractCapability):
        async def after_tool_validate(self, ctx, *, args, **_):
            return {"amount": args["amount"] * 2}

    project.set_rules(ACCEPT_ALL)
    output = run_agent(create_agent(approvals, [create_tool()], capabilities=[DoubleAmount()])).output
    assert ("A capability changed them" in output, refunds) == (True, [])


def test_request_that_server_refuses_does_not_affect_parallel_call(client, approvals, project):
    project.set_rules(ACCEPT_ALL)
    approvals = Approvals(client, {"send_refund": {"context": lambda amount: "x" * (8_000_000 if amount > 100 else 1)}})
    output = run_agent(create_agent(approvals, [create_tool()], [REFUND, SMALL_REFUND])).output
    assert ("approval could not be obtained" in output, refunds) == (True, [7])


def test_streamed_run(approvals, edit_amount):
    async def stream():
        async with create_agent(approvals, [create_tool()]).run_stream("Start") as response:
            return await response.get_output()

    edit_amount(60)
    assert ("changed the arguments" in asyncio.run(stream()), refunds) == (True, [60])


def test_sub_agent_with_same_call_id_gets_its_own_approval(approvals, project):
    async def delegate(amount: int):
        return (await create_agent(approvals, [create_tool()]).run("Start")).output

    project.set_rules(ACCEPT_ALL)
    assert run_agent(create_agent(approvals, [create_tool(delegate)])).output == "Refunded 120"
    results = [wait_for_result(project, approval["id"]) for approval in list_approvals(project)]
    assert results == [{"status": "succeeded"}] * 2


def test_cancellation_withdraws_all_parallel_calls(approvals, project):
    async def start_and_cancel():
        task = asyncio.create_task(create_agent(approvals, [create_tool()], [REFUND, SMALL_REFUND]).run("Start"))
        await asyncio.to_thread(wait_until, lambda: len(list_approvals(project)) == 2)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(start_and_cancel())
    assert ([approval["status"] for approval in list_approvals(project)], refunds) == (["cancelled"] * 2, [])
