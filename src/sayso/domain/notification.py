"""The content of a notification about an approval."""

from typing import Literal

import msgspec

from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.domain.redaction import Redactor, list_displayed_changes
from sayso.domain.tool_definitions import DefinitionStatus
from sayso.protocol.changes import Change
from sayso.protocol.envelope import Verdict
from sayso.protocol.exact_json import JsonObject

NotificationType = Literal[
    "asked", "reminder", "escalation", "changed", "expired", "stuck", "failed", "unsatisfiable", "test"
]
REVIEW_REQUEST_TYPES: frozenset[NotificationType] = frozenset({"asked", "reminder", "escalation"})
HEADINGS: dict[NotificationType, str] = {
    "asked": "Approval needed",
    "reminder": "Still waiting",
    "escalation": "Escalated",
    "changed": "Updated",
    "expired": "Expired without a decision",
    "stuck": "Not delivered",
    "failed": "Action failed",
    "unsatisfiable": "Nobody can approve",
    "test": "Test",
}
_MAX_PATHS = 5
_MAX_PATH_LENGTH = 60
_REDACTION_NOTE = " Secrets are redacted. Open the request to reveal them."
_PASSKEY_NOTE = " Open the request to accept it with your passkey."
_UNSATISFIABLE_NOTE = "Too few of its reviewers can decide. An admin can open it and change the reviewers. "
_DEFINITION_NOTES: dict[DefinitionStatus | None, str] = {
    "new": "This tool is new: nobody has approved it before. ",
    "changed": "Warning: the tool's definition has changed. Open the request to review the change. ",
}


class Notification(msgspec.Struct, frozen=True):
    """All data that a channel receives. For a sensitive approval it has no args, context or error text."""

    id: str
    kind: NotificationType
    approval_id: str
    project: str
    action: str
    url: str
    status: str = "pending"
    status_text: str = ""  # The status as a sentence for reviewers.
    args: JsonObject | None = None
    args_sha256: str | None = None
    context: str | None = None
    allowed: tuple[str, ...] = ()  # The allowed subset of accept and reject; empty unless undecided.
    message_reference: str | None = None  # The reference of the message that this channel posted for the approval.
    is_redacted: bool = False  # Markers replace secrets in its text, so it cannot be accepted from the message.
    definition_status: DefinitionStatus | None = None  # None unless it is undecided and has a tool definition.
    display: object = None  # The envelope's display hints.
    replaced_args: JsonObject | None = None  # The proposed values of the args that a reviewer has edited.


def build_notification(
    notification_id: str,
    kind: NotificationType,
    approval: Approval,
    project: Project,
    url: str,
    now: int,
    message_reference: str | None,
    definition_status: DefinitionStatus | None = None,
) -> Notification:
    redactor = Redactor(project)
    original, approval = approval, redactor.redact_approval(approval)
    envelope, proposal, is_redacted = approval.current_envelope, approval.proposed_edit, redactor.secret_count > 0
    routing = approval.progress.routing
    needs_page = routing.blocked_by or routing.requires_passkey or is_redacted or definition_status == "changed"
    verdicts: tuple[Verdict, ...] = ("reject",) if needs_page else ("accept", "reject")
    allowed = tuple(verdict for verdict in verdicts if approval.is_undecided(now) and envelope.allows(verdict))
    notification = Notification(
        notification_id,
        kind,
        approval.id,
        project.config.name,
        envelope.action.name,
        url,
        approval.get_status(now),
        (_UNSATISFIABLE_NOTE if kind == "unsatisfiable" else "")
        + _DEFINITION_NOTES.get(definition_status, "")
        + _format_status_text(approval, now)
        + (_PASSKEY_NOTE if routing.requires_passkey and approval.is_undecided(now) else "")
        + (_REDACTION_NOTE if is_redacted else ""),
        is_redacted=is_redacted,
        definition_status=definition_status,
    )
    notification = msgspec.structs.replace(notification, allowed=allowed, message_reference=message_reference)
    if envelope.sensitivity:
        return notification
    args = (approval.decision and approval.decision.get_merged_args(approval.envelope)) or envelope.action.args
    args_sha256 = proposal.final_sha256 if proposal else approval.request.proposed_sha256
    status_text = notification.status_text + _summarize_nested_changes(list_displayed_changes(original, approval))
    edit, proposed_args = approval.decision or proposal, approval.envelope.action.args
    return msgspec.structs.replace(
        notification,
        status_text=status_text,
        args=args,
        args_sha256=args_sha256,
        context=envelope.context_markdown,
        display=envelope.display,
        replaced_args={key: proposed_args.get(key) for key in edit.delta} if edit and edit.delta else None,
    )


def _summarize_nested_changes(changes: list[Change]) -> str:
    """Return sentences with the paths that the current edit changed or removed. Values are left to `args`."""
    summary = ""
    for heading, is_removal in (("Changed", False), ("Removed rows", True)):
        if paths := [change.path for change in changes if (change.kind == "removed") == is_removal]:
            listed_paths = ", ".join(
                path if len(path) <= _MAX_PATH_LENGTH else path[:_MAX_PATH_LENGTH] + "…" for path in paths[:_MAX_PATHS]
            )
            omitted_count = len(paths) - _MAX_PATHS
            summary += f" {heading}: {listed_paths}{f' and {omitted_count} more' if omitted_count > 0 else ''}."
    return summary


def _format_status_text(approval: Approval, now: int) -> str:
    progress, decision = approval.progress, approval.decision
    if approval.is_undecided(now):
        voter_names = ", ".join(vote.decider_display for vote in approval.voters.values())
        edit_prefix = "A reviewer has changed the args. " if approval.proposed_edit else ""
        return f"{edit_prefix}Agreed so far: {voter_names}." if voter_names else "It waits for a decision."
    retries = progress.retries
    summary = (
        f"{decision.decider_display} decided: {decision.verdict}." if decision else f"It is {approval.get_status(now)}."
    )
    if progress.execution:
        return f"{summary} The agent reported that the action {progress.execution.status}."
    if decision and progress.cancellation and decision.approves:
        return f"{summary} {progress.cancellation.by.display} has revoked the approval."
    if retries and retries.is_outcome_unknown:
        return f"{summary} Whether the agent got the answer is unknown."
    return f"{summary} The answer has not reached the agent." if retries else summary
