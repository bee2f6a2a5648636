"""Inbox queries, approval summaries and the searchable text of an approval."""

import re
import unicodedata
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import field
from pydantic import AfterValidator, BeforeValidator, Field

from sayso.domain.approval import Approval, Pause, Status
from sayso.domain.project import Project
from sayso.domain.redaction import Redactor
from sayso.domain.usability import Hold
from sayso.evidence.decision_filters import DecisionOutcome, normalize_outcome_filter, parse_reviewer_filter
from sayso.protocol.envelope import Envelope, Risk, Verdict
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.executions import ExecutionStatus
from sayso.protocol.ids import build_id_pattern
from sayso.protocol.markers import truncate_between_markers
from sayso.protocol.models import CaseInsensitive, Name
from sayso.protocol.periods import PeriodParameters, ResolvedPeriod

_MAX_PREVIEW_CHARACTERS = 140
MAX_SEARCH_WORDS = 32
MAX_NORMALIZED_QUERY_LENGTH = 1000
# For the args and for the context. It bounds each search, and each insert into PostgreSQL's trigram index.
MAX_SEARCHABLE_BYTES = 100_000
_NORMALIZATION_ALLOWANCE_BYTES = 1000
_NORMALIZATION_CHUNK_LENGTH = 1000
# It separates the generated ids in a search text from the content that follows them.
CONTENT_MARKER = "\x02"
# A word that occurs in generated ids by chance. It matches an id only as a whole token.
_SHORT_HEX_PATTERN = re.compile(r"[0-9a-f]{1,5}")
_FilterValue = Annotated[Name, AfterValidator(str.strip)]


def _check_query_size(query: str) -> str:
    if len(normalized_query := normalize_search_text(query)) > MAX_NORMALIZED_QUERY_LENGTH:
        raise ValueError(f"must be at most {MAX_NORMALIZED_QUERY_LENGTH:,} characters after Unicode normalization")
    if len(set(normalized_query.split())) > MAX_SEARCH_WORDS:
        raise ValueError(f"must have at most {MAX_SEARCH_WORDS} words")
    return query


class InboxQuery(PeriodParameters):
    """The period selects by the time of the decision, or of the request if there is none or the caller is a key."""

    scope: Annotated[Literal["all", "open", "closed"], CaseInsensitive] = "all"
    q: Annotated[Name, AfterValidator(_check_query_size)] = Field(
        "", description="Words that must all occur in the action, args, context or ids, in any case."
    )
    project_id: Annotated[str, Field(pattern=build_id_pattern("prj"))] | None = None
    status: Annotated[Status, CaseInsensitive] | None = None
    risk: Annotated[Risk, CaseInsensitive] | None = None
    execution: Annotated[ExecutionStatus, CaseInsensitive] | None = None
    held: Annotated[Literal["paused", "evidence"], CaseInsensitive] | None = Field(
        None, description="Only decisions that wait for the end of a pause, or for the sink. Requires a personal token."
    )
    run_id: Name | None = Field(None, description="Only approvals with exactly this `runId` from their agent.")
    agent_id: _FilterValue | None = Field(None, description="The whole `agentId`, in any case.")
    system_id: _FilterValue | None = Field(None, description="The whole `systemId`, in any case.")
    action: _FilterValue | None = Field(None, description="The whole action name, in any case.")
    reviewer: Annotated[_FilterValue, AfterValidator(parse_reviewer_filter)] | None = Field(
        None, description="A user id or email address. Requires a personal token."
    )
    outcome: Annotated[DecisionOutcome, BeforeValidator(normalize_outcome_filter)] | None = Field(
        None, description="Requires a personal token."
    )
    mine: bool = Field(False, description="Only approvals that are assigned or routed to the caller.")
    limit: int = Field(50, ge=1, le=200)
    cursor: Annotated[str, Field(pattern=build_id_pattern("apr"))] | None = None

    @property
    def has_audit_filter(self) -> bool:
        return any((self.agent_id, self.system_id, self.action, self.reviewer, self.outcome, self.has_period))

    @property
    def words(self) -> list[str]:
        """The distinct words. Short hexadecimal words come first, so that their count determines the SQL."""
        words = dict.fromkeys(normalize_search_text(self.q).split())
        return sorted(words, key=lambda word: not is_short_hex_word(word))


def is_short_hex_word(word: str) -> bool:
    return _SHORT_HEX_PATTERN.fullmatch(word) is not None


class Headline(msgspec.Struct, frozen=True, omit_defaults=True):
    preview: str = field(name="preview")
    risk: str | None = field(default=None, name="risk")
    agent: str | None = field(default=None, name="agent")


class ApprovalSummary(msgspec.Struct, frozen=True):
    id: str
    status: Status
    action_name: str
    origin: str
    project_id: str
    project_name: str
    created_at: int
    expires_at: int
    verdict: Verdict | None
    headline: Headline
    usable_until: int | None  # Set while an approval is unused and within its validity.
    execution: ExecutionStatus | None
    hold: Hold | None = None  # Never set for a project key.


class ApprovalPage(msgspec.Struct, frozen=True):
    items: list[ApprovalSummary]
    next_cursor: str | None
    period: ResolvedPeriod | None = None  # Set if the query has one.


class InboxCounts(msgspec.Struct, frozen=True):
    pending: int
    failed_resume: int
    decided_today: int
    project_count: int


class Listing(NamedTuple):
    """What is stored for lists and search. It contains no secrets."""

    headline: Headline
    search_text: str


def get_listed_delta(approval: Approval) -> JsonObject | None:
    """Return the edit that lists and search apply: the approved one, or else the one that was last proposed."""
    decision = approval.decision if approval.verdict == "edit" else approval.proposed_edit
    return decision.delta if decision else None


def build_listing(approval: Approval, project: Project) -> Listing:
    request, envelope, pause = approval.request, approval.envelope, approval.request.pause
    delta = get_listed_delta(approval)
    json_text = (request.envelope_json + dumps([pause, delta])).decode()
    if (redactor := Redactor(project)).may_change(json_text):
        delta = delta and redactor.redact_delta(envelope.action.args, delta)
        envelope, pause = redactor.redact_searchable_fields(envelope), redactor.redact_pause(pause)
    if delta:
        envelope = envelope.with_args(delta)
    # The statistics group by the stored agent id, and Insights redacts it.
    headline = msgspec.structs.replace(build_headline(envelope), agent=approval.envelope.agent_id)
    return Listing(headline, build_search_text(approval.id, envelope, pause, headline.preview))


def build_headline(envelope: Envelope) -> Headline:
    args = envelope.action.args
    pairs = (f"{key}: {value if isinstance(value, str) else dumps(value).decode()}" for key, value in args.items())
    preview = " · ".join(islice(pairs, 8))
    if len(preview) > _MAX_PREVIEW_CHARACTERS or len(args) > 8:
        preview = truncate_between_markers(preview, _MAX_PREVIEW_CHARACTERS) + "…"
    return Headline(preview, envelope.risk_tier, envelope.agent_id)


def normalize_search_text(text: str) -> str:
    """Apply NFKC and case folding. Neither SQLite nor PostgreSQL does this for every script."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")


def build_search_text(approval_id: str, envelope: Envelope, pause: Pause, preview: str) -> str:
    """`preview` is included so that text copied from a list row matches, with its punctuation."""
    ids = (approval_id, pause.run_id, pause.step_id, *pause.details.values(), envelope.trace_id, envelope.span_id)
    names = (
        envelope.action.name,
        envelope.tool_name,
        envelope.agent_id,
        envelope.system_id,
        envelope.inventory_id,
        envelope.policy_id,
        envelope.requested_by,
        preview,
    )
    args: dict[str, None] = {}
    _collect_texts(envelope.action.args, args, set())
    ids_text, names_text, args_text = ("\n".join(filter(None, parts)) for parts in (ids, names, args))
    sections = (ids_text, CONTENT_MARKER, names_text, args_text, envelope.context_markdown)
    return "".join(_normalize_and_truncate(section) + "\n" for section in sections if section)


def _normalize_and_truncate(text: str) -> str:
    """NFKC turns U+FDFA into 18 characters, so the result is also capped by the size of `text`."""
    if text.isascii():
        return normalize_search_text(text[:MAX_SEARCHABLE_BYTES])
    prefix = text[:MAX_SEARCHABLE_BYTES]
    max_bytes = min(MAX_SEARCHABLE_BYTES, len(prefix.encode()) * 3 // 2 + _NORMALIZATION_ALLOWANCE_BYTES)
    # Measure in chunks where the limit is reached: normalizing all of `prefix` could hold the GIL for 0.3 s.
    end_index = normalized_size = 0
    while len(prefix) > _NORMALIZATION_CHUNK_LENGTH and end_index < len(prefix) and normalized_size < max_bytes:
        normalized_size += len(
            normalize_search_text(prefix[end_index : end_index + _NORMALIZATION_CHUNK_LENGTH]).encode()
        )
        end_index += _NORMALIZATION_CHUNK_LENGTH
    return normalize_search_text(prefix[: end_index or None]).encode()[:max_bytes].decode(errors="ignore")


def _collect_texts(container: Any, texts: dict[str, None], seen_keys: set[str]) -> None:
    """Add the keys and scalars of `container` to `texts`, in order. No search word spans two, so each is added once."""
    if isinstance(container, dict):
        if not seen_keys.issuperset(container):
            seen_keys.update(container)
            texts.update({f"{key}:": None for key in container})
        container = container.values()
    for child in container:
        if type(child) is str:
            texts[child] = None
        elif isinstance(child, (dict, list)):
            if len(texts) > MAX_SEARCHABLE_BYTES // 2:
                return
            _collect_texts(child, texts, seen_keys)
        elif child is not None:
            texts[str(child)] = None
