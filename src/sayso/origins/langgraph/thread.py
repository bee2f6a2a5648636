"""Resumes a LangGraph interrupt.

The server accepts a duplicate resume and applies it to the next interrupt, so each attempt reads the thread first.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from sayso.domain.approval import Approval
from sayso.domain.attempt import DeliveryStatus, Result
from sayso.origins.base import (
    Peer,
    ResumeError,
    ResumeRequest,
    ServerSettings,
    build_resume_error,
    build_run_failed_error,
    build_run_not_found_error,
    build_unknown_outcome_error,
)
from sayso.origins.langgraph.fields import LangGraphFields
from sayso.origins.server import RUN_TIMEOUT_SECONDS, Server, extract_error_message, judge, segment
from sayso.outbound.client import HttpResponse
from sayso.protocol.canonical import encode_canonical
from sayso.protocol.exact_json import JsonObject, try_decode
from sayso.protocol.interrupts import (
    MIDDLEWARE_FORMATS,
    ApprovalInterrupt,
    DisallowedDecisionError,
    InterruptFormat,
    Resume,
    ToolCall,
    build_resume,
    list_pending_calls,
    parse_interrupt,
    to_human_response,
)
from sayso.protocol.signatures import attach_claim
from sayso.protocol.times import SECOND

API_KEY_HEADER = "x-api-key"
# The stored pause id ends with this if the interrupt has the format of `HumanInTheLoopMiddleware`.
MIDDLEWARE_SUFFIX = " decisions"
# The key in a run's metadata that lists the ids of the approvals whose decisions it carries.
_APPROVAL_IDS_KEY = "sayso_approvals"
# These name no action, so an approval cannot be matched to them by value.
_UNNAMED_FORMATS = (InterruptFormat.UNKNOWN, InterruptFormat.BOOLEAN)


class _Status(msgspec.Struct):
    status: str | None = None
    metadata: JsonObject | None = None
    run_id: str = ""


class _Interrupt(msgspec.Struct):
    id: str
    value: Any = None
    response_schema: Any = None

    def parse(self) -> ApprovalInterrupt:
        return parse_interrupt(self.value, self.response_schema)


class _Task(msgspec.Struct):
    name: str = ""
    interrupts: list[_Interrupt] = []


class _State(msgspec.Struct):
    interrupts: list[_Interrupt] = []
    tasks: list[_Task] = []
    values: Any = None

    def list_pending_calls(self, interrupt_id: str) -> list[Mapping[str, Any]]:
        names = [task.name for task in self.tasks if any(entry.id == interrupt_id for entry in task.interrupts)]
        messages = self.values.get("messages") if isinstance(self.values, dict) else None
        return list_pending_calls(names[0], messages) if names else []


class _RunResult(msgspec.Struct):
    error: Any = msgspec.field(default=None, name="__error__")


def _matches_tool_call(approval: Approval, tool_call: ToolCall) -> bool:
    action = approval.envelope.action
    return encode_canonical([action.name, action.args]) == encode_canonical([tool_call.name, tool_call.args])


class ThreadResumer:
    def __init__(self, call: ResumeRequest[LangGraphFields, ServerSettings]) -> None:
        self._call = call
        self._fields = call.fields
        self._server = Server.of_run(call, API_KEY_HEADER)
        self._path = f"/threads/{segment(call.approval.request.pause.run_id)}"
        self._graph = call.fields.assistant_id or call.fields.graph_id
        self._own_peer = Peer(call.approval, call.fields, call.answer)

    async def resume(self) -> Result:
        thread = await self._server.get_json(self._path, _Status)
        if thread is None or thread.status is None:
            return await self._resume_without_state()
        if result := await self._get_previous_result():
            return result
        if thread.status == "busy":
            raise self._call.defer_attempt("The thread is still running.")
        state = await self._server.get_json(f"{self._path}/state", _State)
        if state is None:
            return await self._resume_without_state()
        interrupt = self._find_interrupt(state.interrupts)
        # A resume for another graph would succeed and discard the interrupt.
        graph_names = [name for key in ("graph_id", "assistant_id") if (name := (thread.metadata or {}).get(key))]
        if graph_names and self._graph not in graph_names:
            raise build_resume_error(
                DeliveryStatus.PERMANENT_FAILURE,
                f"The thread belongs to the graph {graph_names[0]}, not to the one in the request.",
            )
        parsed = interrupt.parse()
        if not self._call.pause_id:
            suffix = MIDDLEWARE_SUFFIX if parsed.format in MIDDLEWARE_FORMATS else ""
            await self._call.save_pause_id(interrupt.id + suffix)
        if parsed.format in (InterruptFormat.HUMAN_INTERRUPT, InterruptFormat.UNKNOWN):
            return await self._send_resume(interrupt.id, Resume(self._build_human_response()), [self._own_peer])
        peers = self._collect_peers(parsed.tool_calls)
        payloads = [peer.answer for peer in peers if peer.answer]
        try:
            resume = build_resume(parsed, payloads, state.list_pending_calls(interrupt.id))
        except DisallowedDecisionError as error:
            raise build_resume_error(DeliveryStatus.PERMANENT_FAILURE, str(error)) from None
        await self._call.confirm_peers([peer for peer in peers if peer is not self._own_peer])
        return await self._send_resume(interrupt.id, resume, peers)

    async def _get_previous_result(self) -> Result | None:
        """Return the result of a run that already carries this decision, sent by a previous attempt or a peer."""
        for run in await self._server.get_json(f"{self._path}/runs?limit=200", list[_Status]) or []:
            if self._call.approval.id in (run.metadata or {}).get(_APPROVAL_IDS_KEY, ()):
                if run.status == "success":
                    return Result(DeliveryStatus.SUCCEEDED)
                if run.status not in ("pending", "running") and self._call.is_manual_retry:
                    return None
                path = f"{self._path}/runs/{segment(run.run_id)}/join"
                result = self._classify_response(
                    await self._server.send("GET", path, timeout_seconds=RUN_TIMEOUT_SECONDS)
                )
                if run.status in ("pending", "running"):
                    return result
                raise build_run_failed_error(f"its status is {run.status}.")
        return None

    def _find_interrupt(self, interrupts: list[_Interrupt]) -> _Interrupt:
        call, fields = self._call, self._fields
        pause_key = (fields.interrupt_id, fields.call_index)
        if interrupt_id := fields.interrupt_id or (call.pause_id or "").removesuffix(MIDDLEWARE_SUFFIX):
            if fields.interrupt_id:
                call.require_latest(lambda other: (other.interrupt_id, other.call_index) == pause_key)
            matches = [interrupt for interrupt in interrupts if interrupt.id == interrupt_id]
        else:
            call_slice = slice(fields.call_index, fields.call_index + 1)
            matches = [
                interrupt
                for interrupt in interrupts
                if any(
                    _matches_tool_call(call.approval, tool_call)
                    for tool_call in interrupt.parse().tool_calls[call_slice]
                )
            ]
            if not matches:
                call.require_latest()
                matches = [interrupt for interrupt in interrupts if interrupt.parse().format in _UNNAMED_FORMATS]
        if len(matches) > 1:
            raise build_resume_error(
                DeliveryStatus.PERMANENT_FAILURE,
                "Several of the thread's interrupts could be meant. Send an interruptId.",
            )
        if not matches:
            raise build_run_not_found_error("the thread is not at this interrupt.")
        return matches[0]

    def _collect_peers(self, tool_calls: list[ToolCall]) -> list[Peer[LangGraphFields]]:
        """Return one peer per tool call, in order. Defer the attempt until all of them have a payload."""
        if len(tool_calls) != self._fields.call_count:
            raise build_resume_error(
                DeliveryStatus.PERMANENT_FAILURE,
                f"The interrupt holds {len(tool_calls)} tool calls, which is not the callCount.",
            )
        peers = [self._find_peer(index, tool_call) for index, tool_call in enumerate(tool_calls)]
        if pending_count := sum(peer is None or peer.answer is None for peer in peers):
            message = (
                f"The run gets its {len(tool_calls)} answers together, "
                f"with {pending_count} still to be decided or released."
            )
            raise ResumeError(Result(DeliveryStatus.DEFERRED, message, retry_after_ms=15 * SECOND))
        return [peer for peer in peers if peer]

    def _find_peer(self, index: int, tool_call: ToolCall) -> Peer[LangGraphFields] | None:
        for peer in [self._own_peer, *self._call.peers]:
            if (peer.fields.interrupt_id, peer.fields.call_index) != (self._fields.interrupt_id, index):
                continue
            # Without an interruptId, a peer that is already delivered may belong to a previous interrupt.
            is_current = peer.answer is None or peer.approval.progress.is_resume_pending
            if peer.fields.interrupt_id or (is_current and _matches_tool_call(peer.approval, tool_call)):
                return peer
        return None

    def _build_human_response(self) -> JsonObject:
        tool = self._call.approval.envelope.action.name
        payload = to_human_response(self._call.answer, tool, nested=self._fields.edit_format == "nested")
        return payload | {"echo": self._fields.echo} if self._fields.echo else payload

    async def _resume_without_state(self) -> Result:
        """Resume on a server that has no routes for reading a thread."""
        call, interrupt_id = self._call, self._fields.interrupt_id
        if call.pause_id or self._fields.call_count > 1:
            raise build_run_not_found_error("the server does not show the thread.")
        if call.in_doubt:
            raise build_unknown_outcome_error("An earlier attempt may have arrived.")
        call.require_latest(lambda other: other.interrupt_id == interrupt_id)
        try:
            result = await self._send_resume(interrupt_id, Resume(self._build_human_response()), [self._own_peer])
        except ResumeError as error:
            result = error.result
        if result.outcome is DeliveryStatus.RETRYABLE and result.is_outcome_unknown:
            raise build_unknown_outcome_error(result.error or "")
        if result.status == 404:
            raise build_run_not_found_error(result.error or "")
        return result

    async def _send_resume(
        self, interrupt_id: str | None, resume: Resume, peers: list[Peer[LangGraphFields]]
    ) -> Result:
        run_id, signatures = self._call.approval.request.pause.run_id, []

        def sign_value(value: Any, approval: Approval) -> Any:
            if not isinstance(value, dict):
                return value
            signed_value = attach_claim(self._call.secret, value, run_id, interrupt_id, approval.id)
            signatures.append(signed_value["hitly"]["sig"])
            return signed_value

        if isinstance(resume.value, list):
            value = [sign_value(response, peer.approval) for response, peer in zip(resume.value, peers, strict=True)]
        else:
            value = sign_value(resume.value, self._call.approval)
        update = {"update": {"messages": resume.tool_messages}} if resume.tool_messages else {}
        body = {
            "assistant_id": self._graph,
            "command": {"resume": {interrupt_id: value} if interrupt_id else value, **update},
            "multitask_strategy": "reject",  # The default enqueues the resume, which the next interrupt would receive.
            "on_disconnect": "continue",
            "metadata": {_APPROVAL_IDS_KEY: [peer.approval.id for peer in peers]},
        }
        response = await self._server.send("POST", f"{self._path}/runs/wait", body, RUN_TIMEOUT_SECONDS)
        return self._classify_response(response, *signatures)

    def _classify_response(self, response: HttpResponse, *secrets: str) -> Result:
        """The body is the graph's state, which may contain the signed claim, so only an error message is kept."""
        if not response.ok:
            raise ResumeError(judge(response, *secrets))
        if not response.complete:
            raise build_resume_error(
                DeliveryStatus.RETRYABLE, "The origin's response was truncated.", is_outcome_unknown=True
            )
        if (run_result := try_decode(response.body, _RunResult)) and run_result.error:
            raise build_run_failed_error(response.get_redacted_body(extract_error_message(run_result.error), *secrets))
        return Result(DeliveryStatus.SUCCEEDED, status=response.status)
