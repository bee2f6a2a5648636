"""Resumes a workflow step. A step can suspend many times, so its `suspendedAt` is used as the pause id."""

from typing import Any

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

_BUSY_STATUSES = ("running", "pending", "waiting")


class _Step(msgspec.Struct, rename="camel"):
    status: str = ""
    suspended_at: float | str | None = None
    suspend_payload: Any = None
    resume_payload: Any = None


class _RunResult(msgspec.Struct):
    status: str = ""
    error: Any = None


class _Run(_RunResult, rename="camel"):
    steps: dict[str, Any] = {}
    suspended_paths: dict[str, Any] = {}

    def get_step(self, step_path: str) -> _Step:
        raw_step = self.steps.get(step_path)
        return msgspec.convert(raw_step, _Step) if isinstance(raw_step, dict) else _Step()

    def is_suspended_at(self, step_path: str) -> bool:
        return self.status == "suspended" and (
            self.get_step(step_path).status == "suspended" or step_path in self.suspended_paths
        )


async def resume_workflow(call: MastraResumeRequest, server: Server) -> Result:
    workflow_path, run_id = f"/api/workflows/{segment(call.fields.workflow_id)}", segment(call.fields.run_id)
    run = await server.get_json(f"{workflow_path}/runs/{run_id}", _Run)
    if run is None:
        raise call.defer_attempt(
            "Mastra does not know the run yet.", build_run_not_found_error("Mastra does not know it.")
        )
    step_path = _resolve_step_path(run, call.fields.step_id or "")
    if _is_payload_applied(call, run, step_path):
        if run.status == "failed":
            raise build_run_failed_error(server.get_redacted_body(extract_error_message(run.error)))
        return Result(DeliveryStatus.SUCCEEDED)
    await _require_original_pause(call, run, step_path)
    data = build_signed_resume_data(call)
    body = {"runId": call.fields.run_id, "step": step_path, "resumeData": data}
    response = await server.send("POST", f"{workflow_path}/resume-async?runId={run_id}", body, RUN_TIMEOUT_SECONDS)
    if not response.ok:
        raise ResumeError(judge(response, data["hitly"]["sig"]))
    run_result = try_decode(response.body, _RunResult)
    if run_result is None:
        raise build_resume_error(DeliveryStatus.RETRYABLE, "Mastra's response was truncated.", is_outcome_unknown=True)
    error_message = response.get_redacted_body(extract_error_message(run_result.error), data["hitly"]["sig"])
    if run_result.status == "failed":
        raise build_run_failed_error(error_message)
    if run_result.error and not run_result.status:  # Some versions report an error with status 200.
        raise build_resume_error(DeliveryStatus.RETRYABLE, f"Mastra refused the answer: {error_message[:600]}")
    return Result(DeliveryStatus.SUCCEEDED, status=response.status)


def _resolve_step_path(run: _Run, step_id: str) -> str:
    """A step of a nested workflow knows only its own id, but Mastra's resume route requires the full path."""
    nested_paths = [step_path for step_path in run.steps if step_path.endswith(f".{step_id}")]
    if step_id in run.steps or not nested_paths:
        return step_id
    suspended_paths = [step_path for step_path in nested_paths if run.is_suspended_at(step_path)]
    if len(suspended_paths) > 1:
        raise build_resume_error(
            DeliveryStatus.PERMANENT_FAILURE,
            "Several nested steps with this id are waiting. Send the stepId as a path: outer.id.",
        )
    return (suspended_paths or nested_paths)[0]


def _is_payload_applied(call: MastraResumeRequest, run: _Run, step_path: str) -> bool:
    step = run.get_step(step_path)
    applied_payload = step.resume_payload
    if not call.pause_id or run.status in _BUSY_STATUSES or not isinstance(applied_payload, dict):
        return False
    if run.is_suspended_at(step_path) and str(step.suspended_at) == call.pause_id:
        return False
    if isinstance(claim := applied_payload.get("hitly"), dict):
        return bool(claim.get("approvalId") == call.approval.id)
    # The step's resume schema removed the claim, so only `approved` can be compared.
    return (call.in_doubt or call.is_manual_retry) and applied_payload.get("approved") is call.answer.approves


async def _require_original_pause(call: MastraResumeRequest, run: _Run, step_path: str) -> None:
    step, is_outcome_unknown = run.get_step(step_path), call.in_doubt and call.pause_id
    pause_id = str(step.suspended_at)
    if run.status in _BUSY_STATUSES:
        raise call.defer_attempt("The run is still working.")
    if not run.is_suspended_at(step_path) or call.pause_id not in (None, pause_id):
        if is_outcome_unknown:
            raise build_unknown_outcome_error("The run has moved on, but does not show which answer it took.")
        raise build_run_not_found_error(
            "it has moved on to another pause." if run.status == "suspended" else f"it is {run.status}."
        )
    if is_outcome_unknown:  # Mastra 1.58 reports a resuming run as suspended, so a resend would run it twice.
        message = "An earlier attempt may still be running, so the outcome is unknown. Sayso polls the run."
        raise build_resume_error(
            DeliveryStatus.RETRYABLE,
            f"{message} Only a manual retry sends the answer again.",
            is_outcome_unknown=True,
        )
    call.require_latest()
    if _count_suspended_iterations(step) > 1:
        raise build_resume_error(
            DeliveryStatus.PERMANENT_FAILURE,
            "Several iterations of this step are waiting. Run the foreach with concurrency 1.",
        )
    if any(peer.approval.progress.pause_id == pause_id for peer in call.peers):
        raise build_resume_error(DeliveryStatus.RETRYABLE, "The run still shows the pause of an earlier request.")
    if not call.pause_id:
        await call.save_pause_id(pause_id)


def _count_suspended_iterations(step: _Step) -> int:
    match step.suspend_payload:
        case {"__workflow_meta": {"foreachOutput": list(iterations)}}:
            return sum(
                isinstance(iteration, dict) and iteration.get("status") == "suspended" for iteration in iterations
            )
    return 1
