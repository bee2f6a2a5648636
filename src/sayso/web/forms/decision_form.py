"""Builds a control for each editable field, and converts the submitted decision form to a DecisionRequest."""

from contextlib import suppress

from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import DecisionRequest
from sayso.protocol.edits import check_edit, is_same_json
from sayso.protocol.envelope import APPROVING, Envelope
from sayso.protocol.errors import ConflictError, InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.fields import get_option_labels
from sayso.runtime.request_body import Form
from sayso.web.forms.controls import BaseControl, Control, normalize_line_endings
from sayso.web.forms.nested_controls import build_control
from sayso.web.forms.question_form import build_question_form

# The arrays and objects of one form share this many inputs. One that exceeds its share is edited as JSON.
_MAX_SHARED_INPUTS = 1000


def build_controls(envelope: Envelope, form: Form) -> dict[str, BaseControl]:
    args, specs = envelope.action.args, envelope.editable_fields or {} if envelope.allows("edit") else {}
    submitted_fields: dict[str, list[str]] = {}
    for name, text in form.multi_items():
        submitted_fields.setdefault(name, []).append(text)
    container_count = sum(1 for spec in specs.values() if spec.items or spec.fields)
    controls = {}
    for index, (key, spec) in enumerate(specs.items()):
        base = BaseControl(
            name=f"field.{index}",
            key=key,
            path=key,
            field=f"editedArgs.{key}",
            spec=spec,
            proposed=args.get(key),
            is_present=key in args,
            sibling_count=max(len(args), 1),
            submitted_fields=submitted_fields,
        )
        if control := build_control(base, _MAX_SHARED_INPUTS // max(container_count, 1)):
            controls[key] = control
    return controls


def read_decision(envelope: Envelope, form: Form) -> DecisionRequest:
    """Parse `form`. An accept with a changed field becomes an edit. Non-approving verdicts ignore the fields."""
    verdict, note = form.get("decision"), _read_free_text(form, "note")
    grant = _read_grant(form) if verdict == "grant" else None
    verdict = "accept" if grant else verdict
    payload: JsonObject = {"decision": verdict, "grant": grant}
    if verdict == "respond" and "answer" in form and (question := build_question_form(envelope, form)):
        payload |= {"responseData": question.parse_answer(), "reason": note}
    else:
        payload["response" if verdict == "respond" else "reason"] = note
    if verdict in APPROVING and "seen" in form:
        if form["seen"] != hash_json(envelope.action.args):
            raise ConflictError(
                "Someone has just changed the values. Check them, then decide again.", code="proposal_changed"
            )
        payload["final_sha256"] = form["seen"]
    if verdict in APPROVING and (delta := _compute_delta(envelope, form)):
        if grant:
            message = "Changed values cannot be allowed for the rest of the run. Undo the changes, or accept them once."
            raise ConflictError(message, code="grant_not_allowed")
        payload |= {
            "decision": "edit",
            "editedArgs": delta,
            "final_sha256": hash_json(envelope.action.args | delta),
            "editReason": _read_edit_reason(envelope, form),
            "editReasonText": _read_free_text(form, "editReasonText"),
        }
    return DecisionRequest.parse(payload)


def _read_grant(form: Form) -> JsonObject:
    match, minutes = form.get("grant.match"), form.get("grant.minutes", "")
    prefix = form.get("grant.commandPrefix", "") if match == "command" else None
    is_number = minutes.isdecimal() and len(minutes) < 10
    return {"match": match, "minutes": int(minutes) if is_number else minutes, "commandPrefix": prefix}


def _read_edit_reason(envelope: Envelope, form: Form) -> str | None:
    choices = get_option_labels(envelope.reason_dropdown.choices) if envelope.reason_dropdown else {}
    return {str(index): value for index, value in enumerate(choices)}.get(form.get("editReason", ""))


def _read_free_text(form: Form, name: str) -> str | None:
    return normalize_line_endings(form.get(name, "")).strip() or None


def _compute_delta(envelope: Envelope, form: Form) -> JsonObject:
    controls = build_controls(envelope, form).values()
    edited_controls = [control for control in controls if control.is_changed]
    if not edited_controls and form.get("decision") == "edit":
        edited_controls = [control for control in controls if isinstance(control, Control) and control.has_wrong_type]
    delta = {}
    for control in edited_controls:
        value = control.parse_value()
        # Normalize as check_decision will, so that final_sha256 matches. It also reports any error.
        with suppress(InvalidFieldError):
            value = check_edit(control.spec, control.proposed, value, control.field)
        if not (control.is_present and is_same_json(value, control.proposed)):
            delta[control.key] = value
    return delta
