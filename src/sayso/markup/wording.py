"""Display labels and colours for API values such as verdicts, statuses and event types."""

import re
from collections.abc import Mapping

from sayso.protocol.envelope import APPROVING, classify_risk
from sayso.protocol.errors import InvalidFieldError, SaysoError
from sayso.protocol.times import DAY, HOUR, MINUTE, SECOND

VERDICT_LABELS = {
    "accept": "Accepted",
    "edit": "Accepted with changes",
    "reject": "Rejected",
    "respond": "Responded",
    "ignore": "Ignored",
    "cancel": "Cancelled",
}
PROJECT_ROLE_LABELS = {"user": "Reviewer", "reader": "Reader", "admin": "Admin"}
EVENT_LABELS = {
    "requested": "Requested",
    "rerouted": "Rerouted",
    "voted": "Agreed",
    "decided": "Decided",
    "resumed": "The agent got the answer",
    "consumed": "The agent used the approval",
    "executed": "The agent reported a result",
    "resume_failed": "Delivery failed",
    "expired": "Expired",
    "cancelled": "Cancelled",
}
EXECUTION_LABELS = {"succeeded": "Action succeeded", "failed": "Action failed", "unknown": "Outcome unknown"}
EXECUTION_TONES = {"succeeded": "good", "failed": "bad", "unknown": "warn"}
_HOLD_STATUSES = {
    "evidence_failed": ("Evidence not stored", "bad"),
    "paused": ("Held by pause", "warn"),
    "unconfirmed": ("Held until confirmed", "warn"),
}
# The labels of the API fields that a page's error can name. Other names are converted to sentence case.
_FIELD_LABELS = {
    "editedArgs": "Your changes",
    "editReason": "Reason for the change",
    "editReasonText": "Details of the change",
    "response": "Message to the agent",
    "userId": "Assignee",
    "projectId": "Project",
    "q": "Search",
    "plugin": "Origin",
    "evidenceSinkType": "Store evidence in",
    "sla": "Deadline",
}
_CAMEL_CASE_PATTERN = re.compile(r"\b[a-z]+(?:[A-Z][a-z0-9]*)+\b")
# Clauses of API errors that name request fields, which a page sets itself.
_PAGE_CLAUSES = {
    ", and send their final_sha256 to agree": ", and decide again",
    "; see its allowedActions": "",
    "; it has no editableFields": "",
    "with a runId": "that belongs to a run",
}


def replace_field_names(message: str, labels: Mapping[str, str]) -> str:
    """Replace each camelCase word of `message` that is a key of `labels`."""
    return _CAMEL_CASE_PATTERN.sub(lambda match: labels.get(match[0], match[0]), message)


def describe_error(error: SaysoError) -> str:
    """Return the message of `error` for a page, with a label instead of the API's field name."""
    message = str(error)
    if isinstance(error, InvalidFieldError):
        root, _, path = error.field.partition(".")
        if root == "editedArgs" and path:  # The page shows the agent's own name of an arg.
            message = message.removeprefix("editedArgs.")
        elif (name := path or root).isidentifier():
            label = _FIELD_LABELS.get(name) or re.sub(r"(?=[A-Z])|_", " ", name).strip().capitalize()
            message = f"{label}: {error.reason}."
    for api_clause, page_clause in _PAGE_CLAUSES.items():
        message = message.replace(api_clause, page_clause)
    return message


def describe_event(event_type: str, verdict: object, execution_status: object) -> str:
    """Return the event's label. Fall back to `event_type`, because another producer may use unknown values."""
    specific_labels = {
        "decided": VERDICT_LABELS.get(str(verdict)),
        "executed": EXECUTION_LABELS.get(str(execution_status)),
    }
    return specific_labels.get(event_type) or EVENT_LABELS.get(event_type, event_type)


def describe_status(
    status: str, verdict: str | None, execution: str | None, hold: str | None = None
) -> tuple[str, str]:
    """Return the status label and its tone, which is the CSS class that sets its colour."""
    if execution:
        return EXECUTION_LABELS[execution], EXECUTION_TONES[execution]
    if hold and status != "failed_resume":
        return _HOLD_STATUSES[hold]
    if status == "pending":
        return ("Storing evidence", "warn") if verdict else ("Waiting", "open")
    if status == "failed_resume":
        return "Not delivered", "bad"
    if status == "decided" and verdict:
        return VERDICT_LABELS[verdict], {"accept": "good", "edit": "good", "reject": "bad"}.get(verdict, "quiet")
    return "Revoked" if status == "cancelled" and verdict in APPROVING else status.capitalize(), "quiet"


def get_risk_tone(tier: str) -> str:
    return {"high": "bad", "medium": "warn"}.get(classify_risk(tier) or "", "quiet")


def format_option_label(label: str) -> str:
    """Convert a snake_case `label`, such as the edit reason `pricing_correction`, to sentence case."""
    return label.replace("_", " ").capitalize() if label.isidentifier() and label.islower() else label


def format_duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "none"
    units = (("days", DAY), ("h", HOUR), ("min", MINUTE))
    unit, unit_ms = next((candidate for candidate in units if milliseconds >= 2 * candidate[1]), ("s", SECOND))
    return f"{milliseconds / unit_ms:.{int(milliseconds < 10 * unit_ms)}f} {unit}"
