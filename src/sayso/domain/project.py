"""A project and its configuration: origin, deadlines, retention and evidence sink."""

from functools import cached_property
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from sayso.domain.rules import NO_RULES, RuleSet
from sayso.domain.secret_matching import SecretMatcher, compile_pattern, normalize_name
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.ids import build_id_pattern
from sayso.protocol.models import ApiModel, BooleanFlag, CaseInsensitive, Count, Label, Multiline, Name
from sayso.protocol.times import HOUR, MINUTE

NO_SINK = "none"
# For new projects. A stored project that names no sink keeps NO_SINK.
DEFAULT_SINK = "database"
_TEN_YEARS_IN_DAYS = 3653


def _parse_number(value: object) -> object:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("must be a number, such as 90 or 1.5") from None


def _serialize_number(value: float) -> Any:
    return int(value) if value == int(value) else value


def _split_lines(value: object) -> object:
    """Accept a list, or text with one entry on each line. Blank entries are dropped."""
    entries = value.split("\n") if isinstance(value, str) else value
    if not isinstance(entries, list):
        return entries
    return [text for entry in entries if (text := entry.strip() if isinstance(entry, str) else entry) != ""]


def _split_names(value: object) -> object:
    return _split_lines(value.replace(",", "\n") if isinstance(value, str) else value)


def _check_arg_name(name: str) -> str:
    if not normalize_name(name):
        raise ValueError("must contain a letter or a digit")
    return name


def _check_pattern(pattern: str) -> str:
    compile_pattern(pattern)
    return pattern


ArgNames = Annotated[
    list[Annotated[Name, AfterValidator(_check_arg_name)]],
    Field(max_length=200),
    BeforeValidator(_split_names, json_schema_input_type=list[str] | str),
]
Patterns = Annotated[
    list[Annotated[Name, AfterValidator(_check_pattern)]],
    Field(max_length=20),
    BeforeValidator(_split_lines, json_schema_input_type=list[str] | str),
]
Duration = Annotated[
    float,
    Field(gt=0, allow_inf_nan=False),
    BeforeValidator(_parse_number, json_schema_input_type=Annotated[float, Field(gt=0)] | str),
    PlainSerializer(_serialize_number),
]


class ProjectConfig(ApiModel, extra="ignore"):
    """The settings common to all projects. Origin, sink and channel plugins declare their own."""

    name: Label
    description: Annotated[str, Field(max_length=2000), Multiline] = ""
    coding_agent: BooleanFlag = Field(False, description="Its requests come from a coding agent's hooks.")
    paused: BooleanFlag = Field(False, description="No rule accepts, and no approval reaches the agent.")
    remind_after_minutes: Annotated[Duration, Field(le=366 * 24 * 60)] | None = Field(
        None, title="Remind after", description="Minutes. Left empty, at half the time to the deadline."
    )
    erase_after_days: Annotated[Duration, Field(le=10 * _TEN_YEARS_IN_DAYS)] | None = Field(
        None,
        title="Erase content after",
        description="Days after an approval closes. Its receipts stay. Left empty, never.",
    )
    archived: BooleanFlag = Field(False, description="It takes no new requests. Its approvals and evidence stay.")
    sla: Duration = Field(
        24 * 60, title="Deadline", le=_TEN_YEARS_IN_DAYS * 24 * 60, description="Minutes until a request expires."
    )
    approval_validity_minutes: Duration = Field(
        24 * 60,
        title="Approval validity",
        le=_TEN_YEARS_IN_DAYS * 24 * 60,
        description="Minutes after a decision during which the agent can use the approval.",
    )
    default_assignee_user_id: Annotated[str, Field(pattern=build_id_pattern("usr"))] | None = Field(
        None, title="Assign new requests to"
    )
    retry_window_hours: Duration = Field(
        24, le=30 * 24, title="Retry window", description="Hours for which a delivery is retried automatically."
    )
    retention_days: Count = Field(
        184,
        le=10 * _TEN_YEARS_IN_DAYS,
        title="Evidence retention",
        description="Days. It is written into each event, for the store to enforce.",
    )
    evidence_sink_type: Annotated[Name, CaseInsensitive] = Field(NO_SINK, title="Store evidence in")
    checkpoint_minutes: Annotated[Duration, Field(le=30 * 24 * 60)] | None = Field(
        None,
        title="Send the signed log",
        description="Minutes between sendings to the sink. Left empty, it is not sent.",
    )
    send_configuration_events: BooleanFlag = Field(
        False,
        title="Send configuration events",
        description="Changes to rules, roles, keys and settings go to the sink, together with the signed log.",
    )
    redact_defaults: BooleanFlag = Field(
        True, title="Redact common secrets", description="Passwords, API keys, tokens and private keys."
    )
    redact_names: ArgNames = Field(
        [], title="Arg names to redact", description="One on each line. Case and separators are ignored."
    )
    redact_patterns: Patterns = Field(
        [],
        title="Patterns to redact",
        description="One RE2 expression on each line. With a group (?P<secret>…), only that part is redacted.",
    )

    @cached_property
    def secret_matcher(self) -> SecretMatcher:
        return SecretMatcher(self.redact_names, self.redact_patterns, use_defaults=self.redact_defaults)

    @property
    def redaction_settings(self) -> tuple[object, ...]:
        return self.redact_defaults, self.redact_names, self.redact_patterns

    @property
    def sla_ms(self) -> int:
        return round(self.sla * MINUTE)

    @property
    def approval_validity_ms(self) -> int:
        return round(self.approval_validity_minutes * MINUTE)

    @property
    def retry_window_ms(self) -> int:
        return round(self.retry_window_hours * HOUR)


class Project(msgspec.Struct, frozen=True):
    id: str
    origin: str
    resume_secret: str
    values: JsonObject  # Every setting that was saved, by its wire name. Holds secrets.
    config: ProjectConfig
    rules: RuleSet = NO_RULES
    # When the redaction settings changed, until the stored previews and search texts have been rebuilt.
    listings_stale_since: int | None = None
    _settings_cache: dict[type, Any] = {}

    def get_settings[Model: ApiModel](self, model: type[Model]) -> Model:
        """Return `values` parsed as a plugin's settings `model`. The result is cached."""
        if model not in self._settings_cache:
            self._settings_cache[model] = model.parse(self.values)
        settings: Model = self._settings_cache[model]
        return settings

    def __repr__(self) -> str:
        return f"Project({self.id})"
