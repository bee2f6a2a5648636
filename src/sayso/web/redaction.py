"""Decides whether an approval's pages show its secrets, and prepares their content accordingly."""

from dataclasses import dataclass, replace

import msgspec
from fastapi import Request

from sayso.domain import access
from sayso.domain.redaction import Redactor, list_displayed_changes
from sayso.evidence.chain import Event
from sayso.markup.timeline import Timeline, TimelineEntry
from sayso.protocol.changes import Change
from sayso.protocol.errors import ForbiddenError
from sayso.runtime.request_body import Form
from sayso.services.inbox.approval_detail import ApprovalDetail
from sayso.services.inbox.redacted_views import redact_detail

_CONTENT_KEYS = frozenset(
    {"origin", "agent", "policy", "oversight", "reroute", "execution", "toolName", "toolDefinition", "externalUrls"}
)


@dataclass(frozen=True)
class DisplayedDetail:
    detail: ApprovalDetail  # The original if `is_revealed`, and otherwise a redacted copy.
    has_secrets: bool
    is_revealed: bool
    nested_changes: list[Change]
    # The editable args that contain a secret. They get no control until they are revealed, so that no input holds a
    # marker. The form then does not submit them, and they keep their values.
    concealed_keys: frozenset[str] = frozenset()


def is_reveal_requested(request: Request, detail: ApprovalDetail, form: Form) -> bool:
    """A revealed page submits `reveal` with its form, so that a validation error does not discard an edited secret."""
    is_requested = "reveal" in request.query_params or "reveal" in form
    if is_requested and not access.can_decide(detail.role):
        raise ForbiddenError("Your role in this project is reader, so you cannot reveal redacted values.")
    return is_requested


def build_displayed_detail(detail: ApprovalDetail, *, reveal: bool) -> DisplayedDetail:
    redactor = Redactor(detail.project, for_page=True)
    redacted = redact_detail(detail, redactor)
    if reveal or not redactor.secret_count:
        changes = list_displayed_changes(detail.approval, detail.approval)
        return DisplayedDetail(detail, redactor.secret_count > 0, reveal, changes)
    envelope, redacted_args = detail.approval.current_envelope, redacted.approval.current_envelope.action.args
    concealed_keys = frozenset(
        key for key in envelope.editable_fields or () if envelope.action.args.get(key) != redacted_args.get(key)
    )
    changes = list_displayed_changes(detail.approval, redacted.approval)
    return DisplayedDetail(redacted, True, False, changes, concealed_keys)


def redact_timeline(timeline: Timeline, detail: ApprovalDetail) -> Timeline:
    """`timeline` has been verified already, against the stored bytes."""
    redactor = Redactor(detail.project, for_page=True)
    return replace(timeline, entries=[_redact_entry(entry, redactor) for entry in timeline.entries])


def _redact_entry(entry: TimelineEntry, redactor: Redactor) -> TimelineEntry:
    action = entry.value["action"]
    redacted_action = action | {
        "name": redactor.redact_text(action["name"]),
        "args": redactor.redact_value(action["args"]),
        **{
            key: redactor.redact_delta(action["args"], action[key])
            for key in ("delta", "editedArgs")
            if action.get(key)
        },
    }
    content = {key: redactor.redact_value(value) for key, value in entry.value.items() if key in _CONTENT_KEYS}
    if prefix := entry.oversight.get("grant", {}).get("commandPrefix"):
        content["oversight"]["grant"]["commandPrefix"] = redactor.redact_command(prefix)
    if "responseData" in entry.oversight:
        content["oversight"]["response"] = redactor.redact_response(entry.oversight.get("response"), True)
    value = entry.value | content | {"action": redacted_action}
    return replace(entry, event=msgspec.convert(value, Event), value=value)
