"""The OpenAI Agents SDK adapter.

A guarded tool interrupts the run, and `Approvals.resolve` waits for the decision. The tool itself consumes the approval
and applies an edit, so approving an interruption by any other means does not bypass the gate.
"""

import copy
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

from sayso.client.call_batch import wait_for_refusals
from sayso.client.core import BaseClient
from sayso.client.errors import InvalidArguments, explain_refusal, require_extra
from sayso.client.gate import CallIdentity, Gate, GatedCall, GateOptions
from sayso.protocol.errors import SaysoError
from sayso.protocol.exact_json import dumps

with require_extra("The OpenAI Agents SDK", "openai-agents"):
    from agents import (
        Agent,
        AgentBase,
        FunctionTool,
        ModelBehaviorError,
        RunContextWrapper,
        Runner,
        RunResult,
        RunState,
        ToolApprovalItem,
        ToolInputGuardrailData,
        ToolInputGuardrailTripwireTriggered,
        ToolTimeoutError,
        UserError,
    )
    from agents.tool_context import ToolContext

    from sayso.client import openai_agents_internals as internals


class Approvals:
    def __init__(self, client: BaseClient) -> None:
        self._client = client

    def guard(self, tool: FunctionTool, **options: Unpack[GateOptions]) -> FunctionTool:
        """Return a copy of `tool` that interrupts the run, and executes only after it consumes an approval.

        If the tool's `needs_approval` is a function, only the calls that it selects need approval.
        """
        if not isinstance(tool, FunctionTool):
            raise TypeError(f"tool must be a FunctionTool, not {type(tool).__name__}. Wrap it with function_tool().")
        gate = Gate(self._client, tool.name, internals.get_parameters(tool), description=tool.description, **options)
        guarded_tool = copy.copy(tool)
        invoker = _GuardedInvoker(gate, tool, guarded_tool)
        guarded_tool.on_invoke_tool, guarded_tool.needs_approval = invoker, invoker.needs_approval
        guarded_tool.is_enabled = invoker.is_enabled
        guarded_tool.timeout_seconds = None  # The invoker applies it to the execution alone.
        return guarded_tool

    async def resolve(self, state: RunState[Any, Any], timeout: float | None = None) -> None:
        """Request approval for the guarded tools' interruptions, wait, and record each decision in `state`."""
        pending_calls = []
        for interruption in state.get_interruptions():
            if not (invoker := _find_invoker(interruption)):
                continue
            owner, context = internals.find_owner(state, interruption)
            try:
                call = invoker.prepare(context, interruption.agent, interruption.call_id, interruption.arguments)
            except InvalidArguments:
                state.approve(interruption)  # The invoker passes the error to the tool's error handler.
            else:
                pending_calls.append((call, interruption, invoker, owner))
        refusals = await wait_for_refusals([call for call, *_ in pending_calls], timeout)
        for (call, interruption, invoker, owner), refusal in zip(pending_calls, refusals, strict=True):
            if refusal is not None:
                state.reject(interruption, rejection_message=refusal)
                continue
            state.approve(interruption)
            if call.edit_notice and not internals.declares_text_result(invoker.tool):
                _add_edit_notice(owner, interruption, call.edit_notice)

    async def run(self, agent: Agent[Any], run_input: Any, **options: Any) -> RunResult:
        """Call `Runner.run` until no guarded tool interrupts it. `run_input` may be a RunState."""
        result = await Runner.run(agent, run_input, **options)
        while any(map(_find_invoker, result.interruptions)):
            await self.resolve(state := result.to_state())
            result = await Runner.run(agent, state, **options)
        return result


@dataclass(frozen=True, eq=False)
class _GuardedInvoker:
    """The `on_invoke_tool` of `guarded_tool`."""

    gate: Gate
    tool: FunctionTool
    guarded_tool: FunctionTool

    def __agents_bind_function_tool__(self, guarded_tool: FunctionTool) -> Self:
        """The SDK calls this for each copy of the tool, such as the one that `tool_namespace` makes."""
        return replace(self, guarded_tool=guarded_tool)

    @property
    def _namespace(self) -> str:
        return self.guarded_tool.qualified_name.removesuffix(self.guarded_tool.name).removesuffix(".")

    def prepare(
        self, context: RunContextWrapper[Any], agent: AgentBase[Any] | None, call_id: str | None, arguments: str | None
    ) -> GatedCall:
        try:
            args = json.loads(arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise InvalidArguments("The arguments are not valid JSON.") from error
        agent_name = agent.name if agent else ""
        identity = CallIdentity(internals.get_run_id(context), agent_name, self._namespace, call_id or "")
        # The SDK returns an MCP error result like any other, so success could not be told from failure.
        return self.gate.prepare(args, identity, reports_result=not internals.is_mcp_tool(self.tool))

    async def is_enabled(self, context: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        # This is the only callback that precedes every interruption, so the run's id is in each saved state.
        internals.get_run_id(context)
        is_enabled = self.tool.is_enabled(context, agent) if callable(self.tool.is_enabled) else self.tool.is_enabled
        return bool(await is_enabled if inspect.isawaitable(is_enabled) else is_enabled)

    async def needs_approval(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        arguments = json.dumps(args)
        try:
            call = self.prepare(context, None, call_id, arguments)
        except InvalidArguments:
            return False
        return not call.is_exempt and await self._evaluate_condition(context, arguments, call_id)

    async def _evaluate_condition(self, context: RunContextWrapper[Any], arguments: str, call_id: str) -> bool:
        if not callable(self.tool.needs_approval):
            return True
        return await internals.evaluate_condition(self.tool, context, arguments, call_id)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        call_id = context.tool_call_id
        try:
            call = self.prepare(context, context.agent, call_id, arguments)
        except InvalidArguments as error:
            message = f"Invalid JSON input for tool {self.tool.name}: {error}"
            return await internals.handle_error(self.tool, context, ModelBehaviorError(message))
        # A call that interrupted the run stays gated, even if the condition has changed since.
        was_interrupted = internals.was_interrupted(self.guarded_tool, context)
        if not call.is_exempt and (was_interrupted or await self._evaluate_condition(context, arguments, call_id)):
            try:
                await (call.arejoin() if internals.is_resuming_agent_run(context) else call.aauthorize())
                arguments = await self._apply_approved_args(call, context, arguments)
            except SaysoError as error:
                internals.mark_as_error_text(context)
                return explain_refusal(error)
        result = await self._execute_tool(call, context, arguments)
        if call.edit_notice and isinstance(result, str) and self.tool.output_json_schema is None:
            return f"{call.edit_notice}\n{result}"
        return result

    async def _apply_approved_args(self, call: GatedCall, context: ToolContext[Any], arguments: str) -> str:
        """Return the arguments to execute. The SDK has run the input guardrails on the model's arguments only."""
        approved_arguments = dumps(call.input_args).decode()
        if approved_arguments == dumps(json.loads(arguments or "{}")).decode():
            return arguments
        context.tool_arguments = approved_arguments
        guardrail_context = copy.copy(context)  # The SDK tracks `context.tool_call` by identity.
        if context.tool_call:
            guardrail_context.tool_call = context.tool_call.model_copy(update={"arguments": approved_arguments})
        agent: Any = context.agent
        for guardrail in self.guarded_tool.tool_input_guardrails or ():
            with call.record_failure():
                output = await guardrail.run(ToolInputGuardrailData(guardrail_context, agent))
            if output.behavior["type"] == "reject_content":
                raise call.refuse(output.behavior["message"])
            if output.behavior["type"] == "raise_exception":
                call.refuse(guardrail.get_name())
                raise ToolInputGuardrailTripwireTriggered(guardrail, output)
        return approved_arguments

    async def _execute_tool(self, call: GatedCall, context: ToolContext[Any], arguments: str) -> Any:
        has_returned = False

        @contextmanager
        def observe_execution() -> Iterator[None]:
            nonlocal has_returned
            with call.record_failure():
                yield
            has_returned = True

        with call.record_failure():
            result = await internals.invoke_tool(self.tool, context, arguments, observe_execution)
        if not has_returned:  # An exception is already reported, so only a timeout remains.
            call.report("failed", ToolTimeoutError.__name__)
        elif not internals.is_agent_run_interrupted(context):
            call.report("succeeded")
        return result


def _find_invoker(interruption: ToolApprovalItem) -> _GuardedInvoker | None:
    for tool in reversed(interruption.agent.tools):  # Of two tools with one name, the SDK calls the last.
        if isinstance(tool, FunctionTool) and tool.qualified_name == interruption.qualified_name:
            return tool.on_invoke_tool if isinstance(tool.on_invoke_tool, _GuardedInvoker) else None
    return None


def _add_edit_notice(state: RunState[Any, Any], interruption: ToolApprovalItem, notice: str) -> None:
    """Tell the model in a message that follows the result, because a typed result has no room for text."""
    message: Any = {"role": "user", "content": f"{interruption.qualified_name} ({interruption.call_id}): {notice}"}
    if message not in state.pending_input:
        with suppress(UserError):  # The tool's result ends the run, so there is no model call to add it to.
            state.add_input([message])
