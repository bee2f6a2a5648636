"""The decision request, and its validation against the envelope."""

from typing import Annotated, Any, Literal

import msgspec
from pydantic import Field

from sayso.protocol.canonical import hash_json
from sayso.protocol.edits import LOCKED_REASON, check_edit
from sayso.protocol.envelope import APPROVING, Envelope, ReasonDropdown, ReasonText, Verdict
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.fields import check_option, get_option_labels
from sayso.protocol.grants import GrantRequest, GrantScope
from sayso.protocol.models import ApiModel, CaseInsensitive, Name
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.protocol.questions import ANSWER_FIELD
from sayso.protocol.resume_payload import build_response_data_field

MAX_TEXT_LENGTH = 20_000
# An event nests the answer, and must stay within the nesting limit of the receiver.
_MAX_ANSWER_DEPTH = 32
FreeText = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]


class DecisionRequest(ApiModel):
    """Unknown keys are rejected: with a misspelled `editedArgs`, an accept would approve the original args."""

    nullable_aliases = (ANSWER_FIELD,)

    decision: Annotated[Verdict, CaseInsensitive]
    edited_args: JsonObject | None = None
    final_sha256: Annotated[Name, CaseInsensitive] | None = Field(None, alias="final_sha256")
    edit_reason: str | None = None
    edit_reason_text: str | None = None
    response: FreeText | None = None
    response_data: Any = None
    reason: FreeText | None = None
    grant: GrantRequest | None = None

    @property
    def has_response_data(self) -> bool:
        """Null is an answer only to a respond without text, because some clients send null for every unused key."""
        is_null_an_answer = self.decision == "respond" and _normalize_blank(self.response) is None
        return "response_data" in self.model_fields_set and (self.response_data is not None or is_null_an_answer)

    @property
    def response_text(self) -> str | None:
        return dumps(self.response_data).decode() if self.has_response_data else _normalize_blank(self.response)


class CancelRequest(ApiModel, extra="ignore"):
    reason: FreeText | None = None


class Decider(msgspec.Struct, frozen=True):
    kind: Literal["human", "group", "service"] = msgspec.field(name="kind")
    id: str = msgspec.field(name="id")
    display: str = msgspec.field(name="display")


class Decision(msgspec.Struct, frozen=True, omit_defaults=True):
    """A decision that has passed `check_decision`."""

    verdict: Verdict = msgspec.field(name="verdict")
    by: Decider = msgspec.field(name="by")
    channel: str = msgspec.field(name="channel")
    at: int = msgspec.field(name="at")
    delta: JsonObject | None = msgspec.field(default=None, name="delta")
    final_sha256: str | None = msgspec.field(default=None, name="final_sha256")
    edit_reason: str | None = msgspec.field(default=None, name="edit_reason")
    edit_reason_text: str | None = msgspec.field(default=None, name="edit_reason_text")
    response: str | None = msgspec.field(default=None, name="response")
    reason: str | None = msgspec.field(default=None, name="reason")
    # The grant that this decision created, or the grant that made it.
    grant: GrantScope | None = msgspec.field(default=None, name="grant")
    # True if `response` is the JSON text of a typed answer.
    has_response_data: bool = msgspec.field(default=False, name="has_response_data")
    # The absent user whom the vote represents, if `by` voted as their delegate.
    on_behalf_of: Decider | None = msgspec.field(default=None, name="on_behalf_of")
    # The routing's team references to which the represented user belonged at the time of the vote.
    teams: tuple[str, ...] = msgspec.field(default=(), name="teams")
    # The voter's WebAuthn assertion.
    passkey: PasskeyAssertion | None = msgspec.field(default=None, name="passkey")

    @property
    def decider_display(self) -> str:
        return format_decider(self.by, self.on_behalf_of)

    @property
    def represented_user_id(self) -> str:
        return (self.on_behalf_of or self.by).id

    @property
    def response_data_field(self) -> JsonObject:
        return build_response_data_field(self.response, self.has_response_data)

    @property
    def approves(self) -> bool:
        return self.verdict in APPROVING

    def get_merged_args(self, envelope: Envelope) -> JsonObject | None:
        """Return the args with the edit applied, or None if the verdict is not edit."""
        return None if self.delta is None else envelope.action.args | self.delta

    def get_approved_args(self, envelope: Envelope) -> JsonObject | None:
        return envelope.action.args | (self.delta or {}) if self.approves else None


def check_decision(
    envelope: Envelope,
    request: DecisionRequest,
    by: Decider,
    channel: str,
    at: int,
    original_args: JsonObject | None = None,
) -> Decision:
    """Return the validated decision. Raise InvalidFieldError unless `envelope` allows its verdict and values.

    If `envelope` contains an earlier voter's edit, `original_args` are the agent's args. Nested values are compared
    with those, as the agent will compare them, so a later voter can restore a removed row.
    """
    verdict = request.decision
    if not envelope.allows(verdict):
        cause = "it has no editableFields" if getattr(envelope.allowed_actions, verdict) else "see its allowedActions"
        raise InvalidFieldError(
            "decision", f"{verdict} is not allowed for this approval; {cause}", code="decision_not_allowed"
        )
    if verdict != "edit" and request.edited_args is not None:
        raise InvalidFieldError("editedArgs", f"is only valid with the decision edit, not with {verdict}")
    if verdict != "accept" and request.grant is not None:
        raise InvalidFieldError("grant", f"is only valid with the decision accept, not with {verdict}")
    if request.has_response_data:
        _check_response_data(envelope, request)
    response = request.response_text
    if verdict == "respond" and response is None:
        raise InvalidFieldError("response", "is required to respond")
    reason, has_response_data = _normalize_blank(request.reason), request.has_response_data
    decision = Decision(verdict, by, channel, at, response=response, reason=reason, has_response_data=has_response_data)
    if verdict == "accept" and request.final_sha256:
        _check_hash(envelope.action.args, request.final_sha256)
    if verdict != "edit":
        return decision
    delta = _check_delta(
        envelope, request.edited_args, envelope.action.args if original_args is None else original_args
    )
    return msgspec.structs.replace(
        decision,
        delta=delta,
        final_sha256=_check_hash(envelope.action.args | delta, request.final_sha256),
        edit_reason=_check_reason(envelope, _normalize_blank(request.edit_reason)),
        edit_reason_text=_check_reason_text(envelope, _normalize_blank(request.edit_reason_text)),
    )


def _check_response_data(envelope: Envelope, request: DecisionRequest) -> None:
    """The server also validates the answer against the schema, with a library that sayso-client does not have."""
    if request.decision != "respond":
        raise InvalidFieldError(ANSWER_FIELD, f"is only valid with the decision respond, not with {request.decision}")
    if _normalize_blank(request.response):
        raise InvalidFieldError(ANSWER_FIELD, "cannot be combined with response; send a message as reason")
    if envelope.resume_schema is None:
        raise InvalidFieldError(ANSWER_FIELD, "requires a request with a resumeSchema; send text as response")
    if len(request.response_text or "") > MAX_TEXT_LENGTH:
        reason = f"must be at most {MAX_TEXT_LENGTH:,} characters as JSON"
        raise InvalidFieldError(ANSWER_FIELD, reason, code="limit_exceeded")
    if _is_deeper_than(request.response_data, _MAX_ANSWER_DEPTH):
        reason = f"is nested more than {_MAX_ANSWER_DEPTH} levels deep"
        raise InvalidFieldError(ANSWER_FIELD, reason, code="limit_exceeded")


def _is_deeper_than(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper_than(child, depth - 1) for child in children)


def _normalize_blank(text: str | None) -> str | None:
    return text if text and not text.isspace() else None


def _check_delta(envelope: Envelope, edited_args: JsonObject | None, original_args: JsonObject) -> JsonObject:
    if not edited_args:
        raise InvalidFieldError("editedArgs", "must change at least one field")
    specs = envelope.editable_fields or {}
    for key in edited_args:
        if key not in specs:
            raise InvalidFieldError(f"editedArgs.{key}", LOCKED_REASON)
    return {
        key: check_edit(specs[key], original_args.get(key), value, f"editedArgs.{key}")
        for key, value in edited_args.items()
    }


def _check_hash(args: JsonObject, expected_hash: str | None) -> str:
    actual_hash = hash_json(args)
    if expected_hash is not None and expected_hash != actual_hash:
        raise InvalidFieldError(
            "final_sha256", "is not the hash of the args that would be approved", code="hash_mismatch"
        )
    return actual_hash


def _check_reason(envelope: Envelope, value: str | None) -> str | None:
    dropdown = envelope.reason_dropdown
    _check_presence("editReason", value, dropdown)
    if dropdown and value:
        check_option(value, get_option_labels(dropdown.choices), "editReason")
    return value


def _check_reason_text(envelope: Envelope, value: str | None) -> str | None:
    control = envelope.reason_text
    _check_presence("editReasonText", value, control)
    if control and value and len(value) > control.limit:
        raise InvalidFieldError("editReasonText", f"must be at most {control.limit} characters long")
    return value


def _check_presence(field: str, value: str | None, control: ReasonDropdown | ReasonText | None) -> None:
    if control is None and value:
        raise InvalidFieldError(field, "is turned off for this approval")
    if control and control.required and not value:
        raise InvalidFieldError(field, "is required for an edit")


def format_decider(by: Decider, on_behalf_of: Decider | None) -> str:
    return f"{by.display} for {on_behalf_of.display}" if on_behalf_of else by.display
