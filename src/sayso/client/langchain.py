"""LangChain middleware that passes tool calls through the gate.

`Approvals` waits in the agent's process. `SaysoMiddleware` interrupts a run on a LangGraph server, which Sayso resumes.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sayso.client import shutdown
from sayso.client.core import BaseClient
from sayso.client.errors import InvalidArguments, NotApproved, require_extra
from sayso.client.gate import CallIdentity, Gate, GatedCall, GateOptions, check_options, explain_refusal
from sayso.client.langchain_execution import ToolExecution, build_error_message, get_failure_count
from sayso.client.langchain_tools import ToolParameters, explain_invalid_arguments
from sayso.client.langgraph import get_approval_id, submit_and_interrupt
from sayso.client.operations import Operation
from sayso.protocol.canonical import hash_json
from sayso.protocol.errors import SaysoError

with require_extra("LangChain", "langchain"):
    from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.errors import GraphBubbleUp

# A resumed run recognizes this summary, so it is a stored value.
_INTERRUPTED_SUMMARY = "Interrupted: the graph paused inside the tool."


class _GateMiddleware(AgentMiddleware[Any, Any, Any]):
    def __init__(
        self, client: BaseClient, tools: Mapping[str, GateOptions], *, dynamic_tools: Collection[str] = ()
    ) -> None:
        """`tools` maps the name of each tool that needs approval to its options.

        Each name must be a tool of the agent, unless `dynamic_tools` lists it as one that a middleware supplies.
        """
        super().__init__()
        for options in tools.values():
            check_options(options)
        self._client, self._options = client, dict(tools)
        self._registered_names = self._options.keys() - set(dynamic_tools)
        shutdown.install_signal_handlers()  # The gates are created in worker threads, which cannot install them.

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if not self._is_guarded(request):
            return handler(request)
        try:
            call = self._authorize(request)
        except SaysoError as error:
            return _build_refusal(request, error)
        execution = ToolExecution(request, call)
        try:
            with execution.record_failure():
                return execution.complete(handler(execution.request))
        except GraphBubbleUp:
            self._record_interrupt(call)
            raise

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if not self._is_guarded(request):
            return await handler(request)
        try:
            call = await self._aauthorize(request)
        except SaysoError as error:
            return _build_refusal(request, error)
        execution = ToolExecution(request, call)
        try:
            with execution.record_failure():
                return execution.complete(await handler(execution.request))
        except GraphBubbleUp:
            await asyncio.to_thread(self._record_interrupt, call)
            raise

    def _is_guarded(self, request: ToolCallRequest) -> bool:
        """Check the names on every call, because the unguarded call may be the one whose name was misspelled."""
        tool_names = {tool.name for tool in request.runtime.tools}
        if unknown_names := sorted(self._registered_names - tool_names):
            raise ValueError(
                f"{self.name} guards {unknown_names[0]!r}, but the agent's tools are {sorted(tool_names)}. "
                "If a middleware supplies that tool, list its name in dynamic_tools."
            )
        return self._get_guarded_name(request) in self._options

    def _get_guarded_name(self, request: ToolCallRequest) -> str:
        """The two names differ if an outer middleware has replaced the tool."""
        return request.tool.name if request.tool and request.tool.name in self._options else request.tool_call["name"]

    def _prepare(self, request: ToolCallRequest, attempt: str = "") -> GatedCall:
        if (tool := request.tool) is None:
            raise SaysoError(f"The tool is not available. List {self.name} after the middleware that supplies it.")
        name = self._get_guarded_name(request)
        parameters = ToolParameters(tool, request.runtime)
        gate = Gate(self._client, name, parameters, description=tool.description, **self._options[name])
        return gate.prepare(
            parameters.remove_injected_args(request.tool_call["args"]), _identify_call(request, attempt)
        )

    def _authorize(self, request: ToolCallRequest) -> GatedCall:
        raise NotImplementedError

    async def _aauthorize(self, request: ToolCallRequest) -> GatedCall:
        raise NotImplementedError

    def _record_interrupt(self, call: GatedCall) -> None:
        """Called when the graph pauses inside the tool."""


class Approvals(_GateMiddleware):
    """Waits for each guarded call's approval, and then runs the tool. It needs no checkpointer."""

    def _authorize(self, request: ToolCallRequest) -> GatedCall:
        for call in self._iter_attempts(request):
            with _suppress_if_interrupted():
                call.authorize()
                break
        return call

    async def _aauthorize(self, request: ToolCallRequest) -> GatedCall:
        for call in self._iter_attempts(request):
            with _suppress_if_interrupted():
                await call.aauthorize()
                break
        return call

    def _iter_attempts(self, request: ToolCallRequest) -> Iterator[GatedCall]:
        """A retry and a resume each run the tool again from its start, so each needs its own approval."""
        failure_count = get_failure_count(request)
        for interrupt_count in itertools.count():
            call = self._prepare(request, f"{failure_count} {interrupt_count}")
            yield call
            if self._options[self._get_guarded_name(request)].get("idempotency_key") and call.outcome is not None:
                raise NotApproved(call.outcome)  # That key is the same for every attempt.

    def _record_interrupt(self, call: GatedCall) -> None:
        call.report("failed", _INTERRUPTED_SUMMARY)
        self._client.flush()  # The graph can be resumed at once.


class SaysoMiddleware(_GateMiddleware):
    """For an agent on a LangGraph server: each guarded call is an interrupt, which Sayso resumes.

    LangGraph matches resume values to the interrupts of one task by order only, so the value must echo this call's key.
    """

    def _authorize(self, request: ToolCallRequest) -> GatedCall:
        call = self._prepare(request)
        self._client.transport.run(self._interrupt_for_decision(request, call))
        return call

    async def _aauthorize(self, request: ToolCallRequest) -> GatedCall:
        call = self._prepare(request)
        await self._client.transport.arun(self._interrupt_for_decision(request, call))
        return call

    def _interrupt_for_decision(self, request: ToolCallRequest, call: GatedCall) -> Operation[None]:
        if call.is_exempt:
            return
        if get_failure_count(request):
            raise SaysoError("The approved execution failed, and its approval cannot be used again.")
        name, echo = self._get_guarded_name(request), hash_json(call.idempotency_key)
        is_editable = bool({"editable", "editable_fields"} & self._options[name].keys())
        resume_value = yield from submit_and_interrupt(call, name, echo, is_editable)
        if not (approval_id := get_approval_id(resume_value)) or resume_value.get("echo") != echo:
            raise SaysoError("The run was resumed without Sayso's decision for this call.")
        yield from call.adopt_delivered_decision(approval_id)


@contextmanager
def _suppress_if_interrupted() -> Iterator[None]:
    try:
        yield
    except NotApproved as error:
        if (error.outcome.execution or {}).get("summary") != _INTERRUPTED_SUMMARY:
            raise


def _identify_call(request: ToolCallRequest, attempt: str) -> CallIdentity:
    """A model can reuse a call id in a later turn, so add the id of its message, which a checkpoint preserves.

    Without a thread there is no resume, and the task's namespace is unique to this execution.
    """
    configurable, call_id = request.runtime.config.get("configurable", {}), request.tool_call["id"]
    thread_id = str(configurable.get("thread_id") or "")
    turn_id = (thread_id and _find_message_id(request.state, call_id)) or configurable["checkpoint_ns"]
    agent_name = request.runtime.config.get("metadata", {}).get("lc_agent_name") or ""
    return CallIdentity(run_id=thread_id, agent=agent_name, call_id=f"{turn_id} {attempt} {call_id}")


def _find_message_id(state: Any, call_id: str | None) -> str | None:
    """Return the id of the last model message, if `call_id` identifies exactly one of its calls."""
    messages: Any = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    for message in reversed(messages if isinstance(messages, list) else []):
        if isinstance(message, AIMessage):
            return message.id if sum(call["id"] == call_id for call in message.tool_calls) == 1 else None
    return None


def _build_refusal(request: ToolCallRequest, error: SaysoError) -> ToolMessage:
    if isinstance(error, InvalidArguments) and request.tool:
        return build_error_message(request, explain_invalid_arguments(request.tool, request.tool_call["args"], error))
    return build_error_message(request, explain_refusal(error))
