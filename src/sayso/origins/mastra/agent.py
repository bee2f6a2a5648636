"""Resumes an agent's tool call. The response is an event stream that carries any error; closing it aborts the run."""

from typing import Any
from urllib.parse import urlencode

import msgspec

from sayso.domain.attempt import DeliveryStatus, Result
from sayso.origins.base import (
    ResumeError,
    build_resume_error,
    build_run_failed_error,
    build_run_not_found_error,
    build_unknown_outcome_error,
)
from sayso.origins.mastra.fields import MastraResumeRequest, build_signed_resume_data
from sayso.origins.server import RUN_TIMEOUT_SECONDS, Server, extract_error_message, judge, segment
from sayso.protocol.exact_json import try_decode
from sayso.protocol.models import remove_nulls

_FINAL_EVENT_TYPES = ("finish", "tool-call-suspended", "tool-call-approval")


class _ToolCall(msgspec.Struct, rename="camel"):
    tool_call_id: str


class _Run(msgspec.Struct, rename="camel"):
    run_id: str
    tool_calls: list[_ToolCall] = []


class _SuspendedRuns(msgspec.Struct):
    runs: list[_Run]


class _Event(msgspec.Struct):
    type: str
    payload: Any = None


class _StreamParser:
    def __init__(self, tool_call_id: str) -> None:
        self._tool_call_id = tool_call_id
        self.error: str | None = None
        self.has_ended = False

    def parse_line(self, line: bytes) -> None:
        if not line.startswith(b"data:") or (event := try_decode(line[len(b"data:") :], _Event)) is None:
            return
        self.has_ended |= event.type in _FINAL_EVENT_TYPES
        match event.type, event.payload:
            case "error", {"error": error}:
                self.error = self.error or extract_error_message(error)
            case ("tool-error", {"toolCallId": self._tool_call_id, "error": error}) | (
                "tool-result",
                {"toolCallId": self._tool_call_id, "result": {"error": True, "message": error}},
            ):
                self.error = extract_error_message(error)


async def resume_agent(call: MastraResumeRequest, server: Server) -> Result:
    if call.in_doubt and call.pause_id:
        raise build_unknown_outcome_error("The agent's stream was interrupted, and Mastra keeps no record of it.")
    agent_path = f"/api/agents/{segment(call.fields.agent_id)}"
    tool_call_id = await _find_suspended_tool_call(call, server, agent_path)
    if not call.pause_id:
        await call.save_pause_id(tool_call_id)
    data, stream = build_signed_resume_data(call), _StreamParser(tool_call_id)
    body = {"runId": call.fields.run_id, "toolCallId": tool_call_id, "resumeData": data}
    try:
        response = await server.send(
            "POST", f"{agent_path}/resume-stream", body, RUN_TIMEOUT_SECONDS, stream.parse_line
        )
        if not response.ok:
            raise ResumeError(judge(response, data["hitly"]["sig"]))
    except ResumeError as error:
        if error.result.is_outcome_unknown:
            raise build_unknown_outcome_error(error.result.error or "") from None
        raise
    if stream.error:
        raise build_run_failed_error(response.get_redacted_body(stream.error, data["hitly"]["sig"]))
    if not stream.has_ended:
        raise build_unknown_outcome_error("The agent's stream closed before the run ended or paused.")
    return Result(DeliveryStatus.SUCCEEDED, status=response.status)


async def _find_suspended_tool_call(call: MastraResumeRequest, server: Server, agent_path: str) -> str:
    fields = call.fields
    call.require_latest(lambda other: fields.tool_call_id in (None, other.tool_call_id))
    query = urlencode(remove_nulls({"threadId": fields.thread_id, "resourceId": fields.resource_id}))
    suspended_runs = await server.get_json(f"{agent_path}/suspended-runs?{query}", _SuspendedRuns)
    expected_id = fields.tool_call_id or call.pause_id
    if suspended_runs is None:
        if expected_id:
            return expected_id
        raise build_run_not_found_error("Mastra does not list this agent's runs.")
    suspended_ids = [
        tool_call.tool_call_id
        for run in suspended_runs.runs
        if run.run_id == fields.run_id
        for tool_call in run.tool_calls
    ]
    if not suspended_ids:
        raise call.defer_attempt(
            "The run has not paused yet.", build_run_not_found_error("Mastra does not list it as suspended.")
        )
    if expected_id is None and len(suspended_ids) > 1:
        raise build_resume_error(
            DeliveryStatus.PERMANENT_FAILURE, "Several of the run's tool calls are waiting. Send a toolCallId."
        )
    if expected_id and expected_id not in suspended_ids:
        raise call.defer_attempt("The run is waiting at another tool call.")
    return expected_id or suspended_ids[0]
