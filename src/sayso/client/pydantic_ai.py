"""The Pydantic AI adapter.

A guarded call is deferred, and `Approvals` waits for the decision. The approval is consumed, and an edit is applied,
just before the tool executes, so approving a deferred call by any other means does not bypass the gate.
"""

import json
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from sayso.client.call_batch import wait_for_refusals
from sayso.client.core import BaseClient
from sayso.client.errors import InvalidArguments, explain_refusal, format_validation_error, require_extra
from sayso.client.gate import CallIdentity, Gate, GatedCall, GateOptions, check_options
from sayso.protocol.errors import SaysoError
from sayso.protocol.exact_json import dumps

with require_extra("Pydantic AI", "pydantic-ai"):
    from pydantic import ValidationError
    from pydantic_ai import (
        ApprovalRequired,
        CallDeferred,
        DeferredToolRequests,
        DeferredToolResults,
        ModelResponse,
        ModelRetry,
        RunContext,
        ToolApproved,
        ToolCallPart,
        ToolDefinition,
        ToolDenied,
        ToolReturn,
        UserError,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetriesExceeded, ToolRetryError

    from sayso.client.pydantic_ai_tools import ToolDescription

_METADATA_KEY = "sayso"
# An extra arg that makes validation fail in a run that lacks the capability, and so would not consume the approval.
_CAPABILITY_MARKER = "add_the_sayso_approvals_capability_to_this_run"
_executing_call: ContextVar[tuple[ToolCallPart, GatedCall] | None] = ContextVar("sayso_executing_call", default=None)


@dataclass
class Approvals(AbstractCapability[Any]):
    """Guards the tools named in `tools`, and every other call that Pydantic AI defers for approval.

    With `wait=False` the run ends with its `DeferredToolRequests`, which you pass to `results`.
    """

    client: BaseClient
    tools: Mapping[str, GateOptions] = field(default_factory=dict)
    wait: bool = True
    dynamic_tools: Collection[str] = ()  # Names in `tools` that can be absent from a run step.
    conditional_tools: Collection[str] = ()  # Names in `tools` that raise ApprovalRequired when they need approval.

    def __post_init__(self) -> None:
        for options in self.tools.values():
            check_options(options)
        if isinstance(self.dynamic_tools, str) or isinstance(self.conditional_tools, str):
            raise TypeError("dynamic_tools and conditional_tools must be lists of names, not strings.")

    async def results(
        self, requests: DeferredToolRequests, run_id: str = "", timeout: float | None = None
    ) -> DeferredToolResults:
        """Request the approvals and wait for them. The run that receives the results consumes them.

        `run_id` is not needed, because `requests` identifies its run.
        """
        calls = {}
        for part in requests.approvals:
            if not (metadata := requests.metadata.get(part.tool_call_id, {}).get(_METADATA_KEY)):
                raise UserError(
                    f"requests.metadata has no {_METADATA_KEY!r} entry for the call to {part.tool_name}. Run the agent "
                    "with the Approvals capability, and save its DeferredToolRequests whole."
                )
            calls[part.tool_call_id] = GatedCall.restore_request(self.client, metadata["request"])
        results = await _wait_for_results(requests, calls, timeout)
        for part in requests.approvals:
            # Pydantic AI refuses override_args for a call that it routes through another tool, and marks such a call.
            is_routed = len(results.metadata[part.tool_call_id]) > 1
            if isinstance(results.approvals[part.tool_call_id], ToolApproved) and not is_routed:
                marked_args = {**part.args_as_dict(), _CAPABILITY_MARKER: True}
                results.approvals[part.tool_call_id] = ToolApproved(override_args=marked_args)
        return results

    def get_ordering(self) -> CapabilityOrdering:
        """Run last, to see the args as other capabilities leave them, and a failure before they recover from it."""
        return CapabilityOrdering(position="innermost")

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        kinds = {tool_def.name: tool_def.kind for tool_def in tool_defs}
        for name in self.tools:
            if name not in kinds and name not in self.dynamic_tools:
                raise UserError(
                    f"Approvals names the tool {name!r}, but the agent's tools are {sorted(kinds)}. Correct the name, "
                    "or list it in dynamic_tools if the tool is not always available."
                )
            if kinds.get(name) == "external":
                raise UserError(f"Approvals cannot guard {name!r}, because an external tool executes outside the run.")
        return tool_defs

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        calls, immediate_results = {}, DeferredToolResults()
        for part in requests.approvals:
            identity = _get_identity(ctx, part)
            try:
                call = self._build_gate(ctx, part).prepare(ToolDescription.find(ctx, part).parse_args(part), identity)
            except InvalidArguments as error:
                immediate_results.approvals[part.tool_call_id] = ToolDenied(explain_refusal(error))
                continue
            if call.is_exempt:
                immediate_results.approvals[part.tool_call_id] = ToolApproved()
                continue
            calls[part.tool_call_id] = call
            # The run's output is this object, so `results` can submit the request in a process that lacks the tool.
            metadata = {"identity": list(identity), "request": call.serialize_request()}
            requests.metadata[part.tool_call_id] = {
                **requests.metadata.get(part.tool_call_id, {}),
                _METADATA_KEY: metadata,
            }
        if self.wait:
            immediate_results.update(await _wait_for_results(requests, calls, None))
        return immediate_results if immediate_results.approvals else None

    async def before_tool_validate(self, ctx: RunContext[Any], *, args: Any, **_: Any) -> Any:
        return json.dumps(_remove_marker(args)) if isinstance(args, dict) and _CAPABILITY_MARKER in args else args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: dict[str, Any], handler: Any, **_: Any
    ) -> Any:
        part, tool = call, ToolDescription.find(ctx, call)
        if tool.is_router or not (ctx.tool_call_approved or self._is_unmarked(part, tool)):
            return await handler(args)
        gate, raw_args = self._build_gate(ctx, part), _remove_marker(tool.parse_args(part))
        try:
            gated_call = gate.prepare(raw_args, _get_identity(ctx, part))
        except InvalidArguments as error:
            raise ModelRetry(explain_refusal(error)) from error
        if gated_call.is_exempt:
            return await handler(args)
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        try:
            await gated_call.aauthorize()
            if not gate.has_same_visible_args(tool.get_values(args), gated_call.values):
                args = await _validate_approved_args(ctx, part, gated_call)
            if not gate.has_same_visible_args(tool.get_values(args), gated_call.values):
                raise gated_call.refuse("A capability changed them. To allow that for an arg, add it to hide.")
        except SaysoError as error:
            return ToolDenied(explain_refusal(error))
        return _add_edit_notice(await _execute_tool(part, gated_call, handler, args), gated_call.edit_notice)

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, error: Exception, **_: Any
    ) -> NoReturn:
        """Report the failure now, because another capability can turn it into a result."""
        if (executing := _executing_call.get()) and executing[0] is call:
            _report_failure(executing[1], error)
        raise error

    def _is_unmarked(self, part: ToolCallPart, tool: ToolDescription) -> bool:
        """Return whether the tool is named in `tools`, and nothing else decides which of its calls need approval."""
        name = part.tool_name
        return name in self.tools and name not in self.conditional_tools and not tool.has_approval_toolset

    def _build_gate(self, ctx: RunContext[Any], part: ToolCallPart) -> Gate:
        tool, options = ToolDescription.find(ctx, part), self.tools.get(part.tool_name, {})
        return Gate(self.client, part.tool_name, tool.parameters, description=tool.definition.description, **options)


def _get_identity(ctx: RunContext[Any], part: ToolCallPart) -> CallIdentity:
    """A resumed run has a new `run_id` and `run_step`, so use the model response that made the call."""
    metadata = ctx.tool_call_metadata
    if isinstance(metadata, dict) and _METADATA_KEY in metadata:
        return CallIdentity(*metadata[_METADATA_KEY]["identity"])
    responses = [message for message in ctx.messages if isinstance(message, ModelResponse)]
    run_id = (responses[-1].run_id if responses else None) or ctx.run_id or ""
    turn = f"{len(responses)} {responses[-1].timestamp.timestamp()}" if responses else ""
    agent_name = (ctx.agent and ctx.agent.name) or ""
    return CallIdentity(run_id, agent_name, ToolDescription.find(ctx, part).namespace, f"{turn} {part.tool_call_id}")


async def _wait_for_results(
    requests: DeferredToolRequests, calls: Mapping[str, GatedCall], timeout: float | None
) -> DeferredToolResults:
    refusals = await wait_for_refusals(list(calls.values()), timeout)
    return requests.build_results(
        approvals={
            call_id: ToolApproved() if refusal is None else ToolDenied(refusal)
            for call_id, refusal in zip(calls, refusals, strict=True)
        },
        metadata={
            call_id: {_METADATA_KEY: {"identity": requests.metadata[call_id][_METADATA_KEY]["identity"]}}
            for call_id in calls
        },
    )


def _remove_marker(args: Any) -> Any:
    if not isinstance(args, dict):
        return args
    return {name: value for name, value in args.items() if name != _CAPABILITY_MARKER}


async def _validate_approved_args(ctx: RunContext[Any], part: ToolCallPart, call: GatedCall) -> dict[str, Any]:
    """Run the tool's args validator and the validation hooks, which have seen the model's args only."""
    assert ctx.tool_manager is not None
    approved_part = replace(part, args=dumps(call.input_args).decode())
    with call.record_failure():
        try:
            validated = await ctx.tool_manager.validate_tool_call(
                approved_part, approved=True, metadata=ctx.tool_call_metadata, wrap_validation_errors=False
            )
        except (ValidationError, ModelRetry, ToolFailed) as error:
            raise call.refuse(format_validation_error(error)) from error
    if validated.deferral is not None or validated.validated_args is None:
        raise call.refuse("Its args validator deferred the call again.")
    return validated.validated_args


async def _execute_tool(part: ToolCallPart, call: GatedCall, handler: Any, args: dict[str, Any]) -> Any:
    token = _executing_call.set((part, call))
    try:
        result = await handler(args)
    except CallDeferred:
        raise  # The tool finishes outside the run, so its outcome is unknown.
    except Exception as error:
        _report_failure(call, error)
        raise
    finally:
        _executing_call.reset(token)
    call.report("succeeded")
    return result


def _report_failure(call: GatedCall, error: Exception) -> None:
    is_wrapper = isinstance(error, ToolRetryError | ToolFailedError | ToolRetriesExceeded)
    call.report("failed", type((is_wrapper and error.__cause__) or error).__name__)


def _add_edit_notice(result: Any, notice: str | None) -> Any:
    """Keep the result's type. Beside anything but text, the notice reaches the model as `ToolReturn.content`."""
    if notice is None:
        return result
    if type(result) is str:
        return f"{notice}\n{result}"
    if not isinstance(result, ToolReturn):
        return ToolReturn(result, content=notice)
    content = [result.content] if isinstance(result.content, str) else result.content or []
    return replace(result, content=[notice, *content])
