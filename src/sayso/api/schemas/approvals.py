"""The responses to a create, a poll and a decision, and their parts. None of them includes the resume handle."""

from typing import Any, NotRequired, TypedDict, cast

from msgspec import Raw, to_builtins
from msgspec.structs import asdict

from sayso.domain.approval import Status
from sayso.evidence.events import Execution
from sayso.protocol.decisions import Decision
from sayso.protocol.envelope import Verdict
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.executions import ExecutionStatus
from sayso.protocol.models import remove_nulls
from sayso.services.approvals.creation import CreationResult
from sayso.services.approvals.polling import PollResult, build_poll_result
from sayso.services.approvals.review import DecisionResult


class DecidedBy(TypedDict):
    kind: str
    id: str
    display: str


class ExecutionView(TypedDict):
    """`unknown`: a client that reports results has used the approval, and no result has arrived."""

    status: ExecutionStatus
    summary: NotRequired[str]
    url: NotRequired[str]


class PollResponse(TypedDict):
    """A decision appears only once its evidence is stored. `editedArgs` is the merged args."""

    id: str
    status: Status
    decision: NotRequired[Verdict]
    response: NotRequired[str]
    responseData: NotRequired[Any]
    reason: NotRequired[str]
    editedArgs: NotRequired[JsonObject]
    final_sha256: NotRequired[str]
    decidedBy: NotRequired[DecidedBy]
    onBehalfOf: NotRequired[DecidedBy]
    consumed: NotRequired[bool]
    args: NotRequired[JsonObject]
    execution: NotRequired[ExecutionView]


class CreateResponse(PollResponse):
    replayed: bool
    envelope: JsonObject
    reviewUrl: str
    warnings: NotRequired[list[str]]
    mayExecute: NotRequired[bool]


class ResumeResponse(TypedDict):
    resumeData: JsonObject | None
    status: int | None
    body: str | None


class DecideResponse(TypedDict):
    id: str
    status: Status
    decision: Verdict | None
    resumeError: str | None
    resumeResponse: ResumeResponse | None
    evidenceError: NotRequired[str]
    grantId: NotRequired[str]


class ApprovalHeader(TypedDict):
    id: str
    status: Status
    actionName: str
    plugin: str
    projectId: str
    projectName: str
    createdAt: str
    expiresAt: str


def serialize_decision(decision: Decision, merged_args: JsonObject | None) -> dict[str, Any]:
    decision_fields = remove_nulls(
        {
            "decision": decision.verdict,
            "response": decision.response,
            "reason": decision.reason,
            "editedArgs": merged_args,
            "final_sha256": decision.final_sha256,
            "decidedBy": asdict(decision.by),
            "onBehalfOf": decision.on_behalf_of and asdict(decision.on_behalf_of),
        }
    )
    return decision_fields | decision.response_data_field


def serialize_execution(status: ExecutionStatus, execution: Execution | None) -> ExecutionView:
    return cast(ExecutionView, to_builtins(execution)) if execution else ExecutionView(status=status)


def serialize_poll_result(result: PollResult, *, with_args: bool = False) -> PollResponse:
    view = PollResponse(id=result.id, status=result.status)
    if with_args and result.args is not None:
        view["args"] = result.args
    if result.execution_status:
        view["execution"] = serialize_execution(result.execution_status, result.execution)
    if result.decision:
        edited_args = result.args if result.decision.delta else None
        return cast(
            PollResponse, view | serialize_decision(result.decision, edited_args) | {"consumed": result.consumed}
        )
    if result.cancel_reason:
        view["reason"] = result.cancel_reason
    return view


def serialize_creation_result(
    result: CreationResult, public_url: str, *, with_args: bool, with_may_execute: bool
) -> CreateResponse:
    approval = result.approval
    extra_fields = {
        "replayed": result.replayed,
        "envelope": Raw(approval.request.envelope_json),
        "reviewUrl": f"{public_url}/inbox/{approval.id}",
    }
    poll_result = build_poll_result(approval, result.project, result.now)
    view = cast(CreateResponse, serialize_poll_result(poll_result, with_args=with_args) | extra_fields)
    if with_may_execute:
        view["mayExecute"] = result.may_execute
    if result.replayed:
        view.setdefault("consumed", False)
    if result.warnings:
        view["warnings"] = result.warnings
    return view


def serialize_decision_result(result: DecisionResult, resume_data: JsonObject | None) -> DecideResponse:
    approval, resume = result.approval, result.resume
    view = DecideResponse(
        id=approval.id,
        status=approval.get_status(result.now),
        decision=approval.decision.verdict if approval.decision else None,
        resumeError=resume.error if resume else None,
        resumeResponse=ResumeResponse(resumeData=resume_data, status=resume.status, body=resume.body)
        if resume
        else None,
    )
    if result.evidence_error:
        view["evidenceError"] = result.evidence_error
    if approval.decision and approval.decision.grant:
        view["grantId"] = approval.decision.grant.id
    return view
