"""The response model of an approval with its history, for a user. It never includes the resume handle."""

from typing import Any, NotRequired, TypedDict, cast

import msgspec

from sayso.api.schemas.approvals import (
    ApprovalHeader,
    DecidedBy,
    ExecutionView,
    serialize_decision,
    serialize_execution,
)
from sayso.api.schemas.tool_definitions import ToolDefinitionView, serialize_comparison
from sayso.domain import access
from sayso.domain.approval import Approval
from sayso.domain.attempt import Attempt, DeliveryStatus, Stage
from sayso.domain.comment import Comment
from sayso.domain.execution import get_execution_status
from sayso.domain.receipt import EventRecord
from sayso.domain.redaction import Redactor
from sayso.domain.usability import Usability
from sayso.protocol.decisions import Decision
from sayso.protocol.envelope import Verdict
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import remove_nulls
from sayso.protocol.times import to_iso
from sayso.services.inbox.approval_detail import ApprovalDetail
from sayso.services.inbox.redacted_views import redact_detail


class DecisionRecord(TypedDict):
    decision: Verdict
    decidedBy: DecidedBy
    onBehalfOf: NotRequired[DecidedBy]
    decidedAt: str
    channel: str
    response: NotRequired[str]
    responseData: NotRequired[Any]
    reason: NotRequired[str]
    editedArgs: NotRequired[JsonObject]
    delta: NotRequired[JsonObject]
    final_sha256: NotRequired[str]
    editReason: NotRequired[str]
    editReasonText: NotRequired[str]
    signed: NotRequired[bool]
    grant: NotRequired[JsonObject]


class EventReceipt(TypedDict):
    event_id: str
    event_type: str
    seq: int
    content_sha256: str
    store_uri: NotRequired[str]
    version_id: NotRequired[str]


class DeliveryAttempt(TypedDict):
    stage: Stage
    at: str
    outcome: DeliveryStatus
    error: str | None
    status: int | None
    body: str | None
    mayHaveArrived: bool


class CommentView(TypedDict):
    at: str
    by: str
    text: str | None
    assignedTo: NotRequired[str | None]


class EvidenceLocation(TypedDict):
    storeUri: str


class ProjectKeyView(TypedDict):
    id: str
    name: str
    agentId: NotRequired[str]


class ApprovalDetailResponse(ApprovalHeader):
    runId: str
    assignedUserId: str | None
    projectKey: NotRequired[ProjectKeyView]
    envelope: JsonObject
    canAct: bool
    canCancel: bool
    canRetry: bool
    canConfirm: bool
    usability: Usability
    usableUntil: str | None
    decisions: list[DecisionRecord]
    evidenceReceipt: NotRequired[EvidenceLocation]
    receipts: list[EventReceipt]
    attempts: list[DeliveryAttempt]
    votes: list[DecisionRecord]
    votesNeeded: int
    rule: str | None
    ruleRemark: str | None
    passkeyRequired: bool
    notes: list[CommentView]
    nextAttemptAt: str | None
    resumeError: str | None
    evidenceError: str | None
    waitingFor: str | None
    redacted: bool
    erased: bool
    restored: bool
    toolDefinition: NotRequired[ToolDefinitionView]
    execution: NotRequired[ExecutionView]


def serialize_approval_detail(detail: ApprovalDetail) -> ApprovalDetailResponse:
    """A user who may decide gets the real values, which `final_sha256` covers. A reader gets markers."""
    redactor = Redactor(detail.project)
    if not access.can_decide(detail.role):
        detail = redact_detail(detail, redactor)
    approval, delivery_state = detail.approval, detail.approval.progress
    retry_state = delivery_state.retries
    view = ApprovalDetailResponse(
        id=approval.id,
        status=detail.status,
        actionName=approval.envelope.action.name,
        plugin=detail.project.origin,
        projectId=detail.project.id,
        projectName=detail.project.config.name,
        createdAt=to_iso(approval.created_at),
        expiresAt=to_iso(approval.expires_at),
        runId=approval.request.pause.run_id,
        assignedUserId=approval.assigned_user_id,
        envelope=approval.envelope.dump_by_alias(),
        canAct=detail.can_act,
        canCancel=detail.can_cancel,
        canRetry=detail.can_retry,
        canConfirm=detail.can_confirm,
        usability=detail.usability,
        usableUntil=to_iso(delivery_state.usable_until) if delivery_state.usable_until else None,
        decisions=[_serialize_decision_record(approval, approval.decision)] if approval.decision else [],
        receipts=[_serialize_receipt(event) for event in detail.receipts],
        attempts=[_serialize_attempt(attempt) for attempt in delivery_state.attempts],
        votes=[_serialize_decision_record(approval, vote) for vote in approval.voters.values()],
        votesNeeded=detail.votes_needed,
        rule=delivery_state.routing.rule,
        ruleRemark=delivery_state.routing.review_reason,
        passkeyRequired=delivery_state.routing.requires_passkey,
        notes=[_serialize_comment(comment) for comment in detail.comments],
        nextAttemptAt=to_iso(retry_state.next_at) if retry_state and retry_state.next_at else None,
        resumeError=delivery_state.resume_retries.error if delivery_state.resume_retries else None,
        redacted=redactor.secret_count > 0,
        erased=delivery_state.is_erased,
        restored=delivery_state.is_restored,
        waitingFor=delivery_state.deferral_reason,
        evidenceError=delivery_state.evidence_retries.error if delivery_state.evidence_retries else None,
    )
    if execution_status := get_execution_status(approval):
        view["execution"] = serialize_execution(execution_status, delivery_state.execution)
    if delivery_state.project_key:
        view["projectKey"] = msgspec.to_builtins(delivery_state.project_key)
    if detail.definition:
        view["toolDefinition"] = serialize_comparison(detail.definition)
    if uri := detail.receipt_uri:
        view["evidenceReceipt"] = EvidenceLocation(storeUri=uri)
    return view


def _serialize_decision_record(approval: Approval, decision: Decision) -> DecisionRecord:
    extra_fields = {
        "decidedAt": to_iso(decision.at),
        "channel": decision.channel,
        "delta": decision.delta,
        "editReason": decision.edit_reason,
        "editReasonText": decision.edit_reason_text,
        "signed": True if decision.passkey else None,
        "grant": decision.grant and decision.grant.serialize(),
    }
    return cast(
        DecisionRecord,
        serialize_decision(decision, decision.get_merged_args(approval.envelope)) | remove_nulls(extra_fields),
    )


def _serialize_receipt(event: EventRecord) -> EventReceipt:
    view = EventReceipt(
        event_id=event.event_id, event_type=event.event_type, seq=event.seq, content_sha256=event.content_sha256
    )
    if event.store_uri:
        view["store_uri"] = event.store_uri
    if event.store_version:
        view["version_id"] = event.store_version
    return view


def _serialize_attempt(attempt: Attempt) -> DeliveryAttempt:
    result = attempt.result
    return DeliveryAttempt(
        stage=attempt.stage,
        at=to_iso(attempt.at),
        outcome=result.outcome,
        error=result.error,
        status=result.status,
        body=result.body,
        mayHaveArrived=result.is_outcome_unknown,
    )


def _serialize_comment(comment: Comment) -> CommentView:
    view = CommentView(at=to_iso(comment.at), by=comment.by, text=comment.text)
    if comment.is_assignment:
        view["assignedTo"] = comment.to
    return view
