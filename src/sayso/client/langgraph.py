"""The LangGraph adapter. Use `ask` on a LangGraph server, which Sayso resumes, and `resume_command` in-process.

LangGraph re-executes an interrupted node from its start. The approval is therefore created only when `interrupt()`
raises, which is when the interrupt id is known, and not when it returns the resume value.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from sayso.client.call_batch import wait_for_decisions, wait_for_decisions_sync
from sayso.client.core import BaseClient
from sayso.client.envelope import Envelope, check_field_names, convert_to_json
from sayso.client.errors import InvalidArguments, NotApproved, RequestRefused, require_extra
from sayso.client.gate import CallIdentity, Gate, GatedCall, GateOptions, explain_refusal
from sayso.client.langchain_tools import ToolParameters
from sayso.client.operations import Operation
from sayso.client.outcome import Outcome
from sayso.client.parameters import Parameters
from sayso.client.schema import SchemaNode
from sayso.protocol.canonical import hash_json
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.interrupts import (
    DisallowedDecisionError,
    ToolCall,
    build_resume,
    from_human_response,
    list_pending_calls,
    parse_interrupt,
)
from sayso.protocol.resume_payload import ResumePayload

with require_extra("LangGraph", "langchain"):
    from langchain_core.tools import BaseTool
    from langgraph.config import get_config
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command, Interrupt, StateSnapshot, interrupt
    from pydantic import SecretStr

Tools = Mapping[str, GateOptions]  # Keyed by tool name.
type ToolDefinitions = Sequence[BaseTool | Callable[..., Any]]


def ask(client: BaseClient, action: str, args: Mapping[str, Any], **envelope: Unpack[Envelope]) -> Outcome:
    """Interrupt the current node until the approval closes. Put side effects after this call: the node runs again."""
    return client.transport.run(_interrupt_for_approval(client, action, args, envelope))


async def ask_async(client: BaseClient, action: str, args: Mapping[str, Any], **envelope: Unpack[Envelope]) -> Outcome:
    return await client.transport.arun(_interrupt_for_approval(client, action, args, envelope))


def _interrupt_for_approval(
    client: BaseClient, action: str, args: Mapping[str, Any], envelope: Envelope
) -> Operation[Outcome]:
    check_field_names(envelope)
    call = Gate(client, action, Parameters({}), **envelope).prepare(dict(args), reports_result=False)
    action_hash = hash_json([action, call.visible_args])
    is_editable = bool(envelope.get("editable_fields"))
    resume_value = yield from submit_and_interrupt(call, action, action_hash, is_editable, is_keyed_by_interrupt=True)
    approval_id, payload = get_approval_id(resume_value), from_human_response(resume_value)
    # Compare the hashes: the re-executed node recomputes its args, and LangGraph matches resume values to the
    # `interrupt()` calls of one node by order only.
    if approval_id and resume_value.get("echo") != action_hash:
        payload = ResumePayload("reject", reason="The decision was for other arguments than these.")
    return Outcome.from_resume_payload(approval_id, payload, call.visible_args)


def get_approval_id(resume_value: Any) -> str:
    """Return the id of the approval whose decision Sayso sent as `resume_value`, or an empty string."""
    return resume_value.get("hitly", {}).get("approvalId", "") if isinstance(resume_value, dict) else ""


def submit_and_interrupt(
    call: GatedCall, action: str, echo: str, is_editable: bool, *, is_keyed_by_interrupt: bool = False
) -> Operation[Any]:
    """Request the approval of `call` and raise GraphInterrupt. In the resumed node, return the resume value.

    Unless `is_keyed_by_interrupt`, `echo` identifies the call, even if its args differ when the node runs again.
    """
    try:
        flags = {"allow_accept": True, "allow_edit": is_editable, "allow_ignore": True}
        return interrupt({"action_request": {"action": action, "args": call.visible_args}, "config": flags})
    except GraphInterrupt as graph_interrupt:
        config, interrupt_id = get_config(), graph_interrupt.args[0][0].id
        metadata, thread_id = config.get("metadata", {}), str(config["configurable"]["thread_id"])
        fields = {"threadId": thread_id, "interruptId": interrupt_id, "echo": echo}
        fields |= {"graphId": metadata.get("graph_id"), "assistantId": metadata.get("assistant_id")}
        try:
            if is_keyed_by_interrupt:
                yield from call.submit_for_origin(fields, f"{thread_id} {interrupt_id} 0", "action")
            else:
                yield from call.submit_for_origin(fields, f"{echo} {interrupt_id}", "key")
        except RequestRefused as error:
            if error.code != "idempotency_conflict":  # Resuming a parallel node also re-executes this one.
                raise
        raise


def resume_command(
    client: BaseClient,
    interrupts: Sequence[Interrupt],
    tools: Tools | None = None,
    timeout: float | None = None,
    *,
    definitions: ToolDefinitions = (),
    state: StateSnapshot | None = None,
) -> Command[Any]:
    """Request approval for each tool call in `interrupts`, wait, and return the Command that resumes the graph.

    `definitions` are the agent's tools, whose defaults, validators and secrets the interrupts do not describe.
    `state`, from `get_state`, is needed to refuse a call whose allowed_decisions have neither reject nor respond.
    """
    review = _InterruptReview(client, interrupts, tools or {}, definitions, state)
    wait_for_decisions_sync(review.calls, timeout)
    return client.transport.run(review.consume_and_build_command())


async def resume_command_async(
    client: BaseClient,
    interrupts: Sequence[Interrupt],
    tools: Tools | None = None,
    timeout: float | None = None,
    *,
    definitions: ToolDefinitions = (),
    state: StateSnapshot | None = None,
) -> Command[Any]:
    review = _InterruptReview(client, interrupts, tools or {}, definitions, state)
    await wait_for_decisions(review.calls, timeout)
    return await client.transport.arun(review.consume_and_build_command())


class _InterruptReview:
    """One gated call for each tool call of some interrupts."""

    def __init__(
        self,
        client: BaseClient,
        interrupts: Sequence[Interrupt],
        options: Tools,
        definitions: ToolDefinitions,
        state: StateSnapshot | None,
    ) -> None:
        self._interrupts = {entry.id: parse_interrupt(entry.value, entry.response_schema) for entry in interrupts}
        if not (self._interrupts and all(entry.tool_calls for entry in self._interrupts.values())):
            raise ValueError(
                "Each interrupt must come from HumanInTheLoopMiddleware, contain an action_request, "
                "or have response_schema=bool."
            )
        self._client, self._options, self._state = client, options, state
        self._tools = ToolNode(definitions).tools_by_name
        self._calls = {
            (interrupt_id, index): self._prepare(tool_call, f"{interrupt_id} {index}")
            for interrupt_id, entry in self._interrupts.items()
            for index, tool_call in enumerate(entry.tool_calls)
        }
        self.calls = [call for call in self._calls.values() if isinstance(call, GatedCall)]

    def _prepare(self, tool_call: ToolCall, call_id: str) -> GatedCall | InvalidArguments:
        options: Any = dict(self._options.get(tool_call.name, {}))
        decisions = tool_call.allowed_decisions
        allowed_actions = {"accept": "approve" in decisions, "respond": "respond" in decisions}
        allowed_actions |= options.get("allowed_actions", {})
        options["allowed_actions"] = allowed_actions | ({} if "edit" in decisions else {"edit": False})
        tool = self._tools.get(tool_call.name)
        parameters = ToolParameters(tool) if tool else Parameters(tool_call.args_schema or {})
        if parameters.validate is None:
            parameters = _build_schema_parameters(parameters.schema.keywords)
        # A callback's parameters are matched to the tool's by name, and would otherwise be filled by position.
        if not (tool or tool_call.args_schema) and any(map(callable, options.values())):
            raise TypeError(f"The options of {tool_call.name} include a callback, so pass the tool in definitions.")
        gate = Gate(self._client, tool_call.name, parameters, description=tool_call.description or None, **options)
        try:
            return gate.prepare(tool_call.args, CallIdentity(call_id=call_id), reports_result=False)
        except InvalidArguments as error:
            return error

    def consume_and_build_command(self) -> Operation[Command[Any]]:
        # Build it once before consuming, so that a decision which cannot be delivered does not waste the others.
        self._build_command({key: self._get_payload(*key) for key in self._calls})
        payloads = {}
        for key, call in self._calls.items():
            try:
                # Acquiring an expired or cancelled approval would request a new one.
                if isinstance(call, GatedCall) and call.outcome is not None:
                    if not call.outcome:
                        raise NotApproved(call.outcome)
                    yield from call.acquire()
                payloads[key] = self._get_payload(*key, is_acquired=True)
            except NotApproved as error:
                outcome = error.outcome
                payloads[key] = _Refusal("reject", reason=str(error)) if outcome.approved else outcome.answer
        return self._build_command(payloads)

    def _get_payload(self, interrupt_id: str, index: int, is_acquired: bool = False) -> ResumePayload:
        call, tool_call = self._calls[interrupt_id, index], self._interrupts[interrupt_id].tool_calls[index]
        if isinstance(call, InvalidArguments):
            return _Refusal("reject", reason=explain_refusal(call))
        payload = ResumePayload("accept") if call.outcome is None else call.outcome.answer
        # Also after an accept: a default such as uuid4() keeps its approved value only if it is passed explicitly.
        if (
            not is_acquired
            or not payload.approves
            or (payload.verdict == "accept" and call.input_args == tool_call.args)
        ):
            return payload
        if "edit" not in tool_call.allowed_decisions:
            return _Refusal("reject", reason=explain_refusal(call.refuse("A default changes on every validation.")))
        return ResumePayload("edit", edited_args=convert_to_json(call.input_args), reason=payload.reason)

    def _build_command(self, payloads: Mapping[tuple[str, int], ResumePayload]) -> Command[Any]:
        resume_values, tool_messages = {}, list[JsonObject]()
        for interrupt_id, entry in self._interrupts.items():
            call_payloads = [payloads[interrupt_id, index] for index in range(len(entry.tool_calls))]
            try:
                resume = build_resume(entry, call_payloads, self._list_pending_calls(interrupt_id))
            except DisallowedDecisionError as error:
                call = self._calls[interrupt_id, error.call_index]
                if isinstance(call, InvalidArguments):
                    raise call from error
                if call.outcome is None:
                    raise
                raise NotApproved(call.outcome, f"{call.outcome.message} {error}") from None
            resume_values[interrupt_id] = resume.value
            tool_messages += resume.tool_messages
        return Command(resume=resume_values, update={"messages": tool_messages} if tool_messages else None)

    def _list_pending_calls(self, interrupt_id: str) -> list[Mapping[str, Any]]:
        if self._state is None or not isinstance(self._state.values, dict):
            return []
        for task in self._state.tasks:
            if any(entry.id == interrupt_id for entry in task.interrupts):
                return list_pending_calls(task.name, list(map(dict, self._state.values.get("messages", ()))))
        return []


class _Refusal(ResumePayload, frozen=True):
    """A refusal by the gate, whose message must not say that a reviewer rejected the call."""

    @property
    def message(self) -> str:
        return self.reason or ""


def _build_schema_parameters(schema: JsonObject) -> Parameters:
    """For a tool that is known only by its JSON Schema. The tool applies its defaults itself."""
    parameters = Parameters.from_schema(schema)
    return Parameters(schema, lambda args: _mask_secrets(parameters.resolve(args), parameters.schema))


def _mask_secrets(value: Any, schema: SchemaNode) -> Any:
    if isinstance(value, dict):
        return {name: _mask_secrets(member, schema.get_property(name)) for name, member in value.items()}
    if isinstance(value, list):
        return [_mask_secrets(element, schema.items) for element in value]
    return SecretStr(value) if isinstance(value, str) and schema.keywords.get("format") == "password" else value
