"""The envelope: the action that an agent proposes, and the decisions that a reviewer may make."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from sayso.protocol.canonical import hash_json
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.fields import FieldSpec, Option, Options, validate_key_lengths
from sayso.protocol.models import HIDDEN_TAG, ApiModel, Count, Email, Name
from sayso.protocol.times import from_iso

Verdict = Literal["accept", "reject", "edit", "respond", "ignore", "cancel"]
APPROVING: frozenset[Verdict] = frozenset({"accept", "edit"})

MAX_BODY_BYTES = 2 * 1024 * 1024
MAX_ENTRIES = 200
DEFAULT_EDIT_REASONS: list[Option] = ["customer_request", "pricing_correction", "policy_exception", "other"]

Risk = Literal["low", "medium", "high"]
_RISK_BY_TIER: dict[str, Risk] = {
    **dict.fromkeys(("none", "minimal", "low"), "low"),
    **dict.fromkeys(("limited", "moderate", "medium"), "medium"),
}


type BooleanOr[Control] = Annotated[
    Annotated[bool, Tag(HIDDEN_TAG + "switch")] | Annotated[Control, Tag(HIDDEN_TAG + "object")],
    Discriminator(lambda value: HIDDEN_TAG + ("switch" if isinstance(value, bool) else "object")),
]
type BoundedList[Entry] = Annotated[list[Entry], Field(max_length=MAX_ENTRIES)]


def classify_risk(tier: str | None) -> Risk | None:
    """Map the free-text `tier` to a risk level. An unrecognized tier is high, and a blank one is None."""
    normalized_tier = (tier or "").strip().lower()
    return _RISK_BY_TIER.get(normalized_tier, "high") if normalized_tier else None


def remove_volatile_fields(body: JsonObject) -> JsonObject:
    """Return `body` for idempotency comparison, without the fields that a re-executed step recomputes."""
    return {name: value for name, value in body.items() if name not in ("expiresAt", "traceId", "spanId")}


def _require_nonblank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _validate_timestamp(text: str) -> str:
    from_iso(text)
    return text


def _convert_to_link(entry: Any) -> Any:
    return {"url": entry} if isinstance(entry, str) else entry


class Action(ApiModel):
    name: Annotated[Name, AfterValidator(_require_nonblank)]
    args: JsonObject = Field(default_factory=dict)


class AllowedActions(ApiModel):
    accept: bool = True
    reject: bool = True
    edit: bool = False
    respond: bool = False
    ignore: bool = False
    cancel: bool = False


class Link(ApiModel, extra="ignore"):
    url: str
    label: Name | None = None


class Attachment(ApiModel, extra="ignore"):
    name: Name
    url: str | None = None
    content_type: Name | None = None


class ToolDefinition(ApiModel):
    """The tool that `action` calls, as its server describes it. `definition` is an MCP tool object."""

    server: Annotated[Name, AfterValidator(_require_nonblank)]
    definition: JsonObject

    @cached_property
    def sha256(self) -> str:
        """The hash of `definition`, which does not depend on its key order."""
        return hash_json(self.definition)


class ReasonDropdown(ApiModel):
    required: bool | None = None
    options: Options | None = None
    label: Name | None = None

    @property
    def choices(self) -> list[Option]:
        return self.options or DEFAULT_EDIT_REASONS


class ReasonText(ApiModel):
    required: bool | None = None
    max_length: Count | None = None
    label: Name | None = None

    @property
    def limit(self) -> int:
        return 2000 if self.max_length is None else self.max_length


class EditReason(ApiModel):
    dropdown: BooleanOr[ReasonDropdown] | None = None
    text: BooleanOr[ReasonText] | None = None


Links = BoundedList[Annotated[Link, BeforeValidator(_convert_to_link, json_schema_input_type=str | Link)]]
EditableFields = Annotated[dict[str, FieldSpec], Field(max_length=MAX_ENTRIES), AfterValidator(validate_key_lengths)]


class Envelope(ApiModel):
    action: Action
    allowed_actions: AllowedActions = AllowedActions()
    context_markdown: str | None = None
    display: Any = None  # Not validated here: an invalid hint is a warning. See payload_shapes.parse_hints.
    metadata: JsonObject | None = None
    external_urls: Links | None = None
    attachments: BoundedList[Attachment] | None = None
    resume_schema: JsonObject | None = None
    expires_at: Annotated[Name, AfterValidator(_validate_timestamp)] | None = None
    requested_by: Email | None = None
    editable_fields: EditableFields | None = None
    edit_reason: EditReason | None = None
    trace_id: Name | None = None
    span_id: Name | None = None
    agent_id: Name | None = None
    system_id: Name | None = None
    inventory_id: Name | None = None
    policy_id: Name | None = None
    policy_rationale: str | None = None
    risk_tier: Name | None = None
    tool_name: Name | None = None
    tool_definition: ToolDefinition | None = None
    sensitivity: BoundedList[Name] | None = None
    data_categories: BoundedList[Name] | None = None

    def allows(self, verdict: Verdict) -> bool:
        """Return whether `allowedActions` enables `verdict`. An edit also requires `editableFields`."""
        return getattr(self.allowed_actions, verdict) and (verdict != "edit" or bool(self.editable_fields))

    def with_args(self, delta: JsonObject | None) -> "Envelope":
        action = self.action.model_copy(update={"args": self.action.args | (delta or {})})
        return self.model_copy(update={"action": action})

    @property
    def reason_dropdown(self) -> ReasonDropdown | None:
        """The edit reason dropdown, or None if the envelope disables it."""
        return _resolve_control(self.edit_reason.dropdown if self.edit_reason else None, ReasonDropdown())

    @property
    def reason_text(self) -> ReasonText | None:
        """The edit reason text field, or None if the envelope disables it."""
        return _resolve_control(self.edit_reason.text if self.edit_reason else None, ReasonText())


def _resolve_control[Control](configured: Control | bool | None, default: Control) -> Control | None:
    if configured is None or isinstance(configured, bool):
        return None if configured is False else default
    return configured
