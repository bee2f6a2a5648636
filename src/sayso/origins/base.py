"""The origin plugin interface. An origin has no database access and never retries: it reports one attempt's result."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BeforeValidator, Field

from sayso.domain.approval import Approval
from sayso.domain.attempt import DeliveryStatus, Result
from sayso.outbound.client import OutboundHttpClient
from sayso.outbound.urls import CredentialFreeUrl, get_url_origin
from sayso.plugins import HeaderValue, Plugin, PluginSettings, declare_secret_field
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import ApiModel, Name
from sayso.protocol.resume_payload import ResumePayload
from sayso.protocol.times import SECOND, get_time_ms

PAUSE_GRACE_PERIOD_MS = 20 * SECOND
_PAUSE_POLL_INTERVAL_MS = 200


def _normalize_id(value: object) -> object:
    if value in (".", ".."):  # As a URL path segment, these would change the path.
        raise ValueError("must be more than dots")
    return str(value) if type(value) is int else value


# Several origins number their runs and send the id as a JSON integer.
Id = Annotated[Name, Field(min_length=1), BeforeValidator(_normalize_id, json_schema_input_type=str | int)]


class OriginFields(ApiModel, extra="ignore"):
    """The origin-specific fields of a request. They are at the same level as the envelope's fields."""


class ServerSettings(PluginSettings):
    """Project settings of an origin that is called over HTTP."""

    address_names = ("baseUrl",)

    base_url: CredentialFreeUrl | None = Field(None, title="Base URL", description="Where the origin's server listens.")
    token: HeaderValue | None = declare_secret_field("Token", "Sent only to the scheme, host and port of the base URL.")

    def addresses(self) -> Mapping[str, str | None]:
        return {"baseUrl": self.base_url}

    def get_token_for(self, url: str) -> str | None:
        """Return the token only if `url` has the origin of `base_url`, because a request can name any URL."""
        return self.token if self.base_url and get_url_origin(url) == get_url_origin(self.base_url) else None


@dataclass(slots=True)
class Reading:
    """The result of `Origin.read`: what the server needs to know about the paused run."""

    run_id: str | None
    step_id: str | None = None
    # The field that names the address to call, and that address as a URL. None when the caller polls.
    address: tuple[str, str] | None = None
    # Defaults for the envelope fields that the request omits.
    defaults: JsonObject = field(default_factory=dict)
    # Identifies this pause within the run, if the origin can. It is used as the idempotency key.
    pause_key: list[object] | None = None
    # Approvals with the same `group` appear in each other's `ResumeRequest.peers`.
    group: list[object] | None = None
    # Shown to reviewers.
    details: Mapping[str, str | None] = field(default_factory=dict)


class ResumeError(Exception):
    """Ends a resume attempt with `result`."""

    def __init__(self, result: Result) -> None:
        self.result = result


def build_resume_error(outcome: DeliveryStatus, message: str, *, is_outcome_unknown: bool = False) -> ResumeError:
    return ResumeError(Result(outcome, message, is_outcome_unknown=is_outcome_unknown))


def build_run_not_found_error(detail: str) -> ResumeError:
    return build_resume_error(
        DeliveryStatus.PERMANENT_FAILURE, f"The run is gone, or no longer waits for this answer: {detail}"
    )


def build_unknown_outcome_error(cause: str) -> ResumeError:
    advice = "Sending it again could run the action twice or approve a later step. Check the run, then retry or cancel."
    return build_resume_error(
        DeliveryStatus.UNKNOWN, f"{cause} The outcome is unknown. {advice}", is_outcome_unknown=True
    )


def build_run_failed_error(origin_message: str) -> ResumeError:
    return build_resume_error(
        DeliveryStatus.PERMANENT_FAILURE,
        f"The run took the answer, then failed: {origin_message[:600]}",
        is_outcome_unknown=True,
    )


@dataclass(slots=True)
class Peer[Fields: OriginFields]:
    """Another approval with the same `Reading.group`. `answer` is None until it may be delivered."""

    approval: Approval
    fields: Fields
    answer: ResumePayload | None


@dataclass(slots=True)
class ResumeRequest[Fields: OriginFields, Config: PluginSettings]:
    """The input of one attempt to resume a run."""

    approval: Approval
    answer: ResumePayload
    fields: Fields
    url: str
    settings: Config
    secret: str = field(repr=False)
    outbound: OutboundHttpClient
    # True if the outcome of a previous attempt is unknown and this attempt is not a manual retry.
    in_doubt: bool
    peers: list[Peer[Fields]]  # Newest first.
    # Stores the id of the pause that this attempt targets. Later attempts read it from `pause_id`.
    save_pause_id: Callable[[str], Awaitable[None]]
    # Call it immediately before sending these peers' payloads. It raises ResumeError if a peer has changed.
    confirm_peers: Callable[[list[Peer[Fields]]], Awaitable[None]]

    @property
    def pause_id(self) -> str | None:
        return self.approval.progress.pause_id

    @property
    def is_manual_retry(self) -> bool:
        retries = self.approval.progress.resume_retries
        return bool(retries and retries.is_manual_retry and not self.in_doubt)

    def require_latest(self, is_same_pause: Callable[[Fields], bool] = lambda _: True) -> None:
        """Raise ResumeError if a newer peer targets the same pause, which would receive this payload."""
        if any(peer.approval.id > self.approval.id and is_same_pause(peer.fields) for peer in self.peers):
            raise build_resume_error(
                DeliveryStatus.PERMANENT_FAILURE,
                "The run has asked again since, and would take this for the later answer.",
            )

    def defer_attempt(self, message: str, timeout_error: ResumeError | None = None) -> ResumeError:
        """Defer the attempt within PAUSE_GRACE_PERIOD_MS of the request; afterwards return `timeout_error`.

        A run sends its request before it pauses, so a fast decision can arrive before the pause exists.
        """
        if get_time_ms() < self.approval.created_at + PAUSE_GRACE_PERIOD_MS:
            return ResumeError(Result(DeliveryStatus.DEFERRED, message, retry_after_ms=_PAUSE_POLL_INTERVAL_MS))
        return timeout_error or build_resume_error(DeliveryStatus.RETRYABLE, message)


class Origin[Fields: OriginFields, Config: PluginSettings](Plugin, ABC):
    fields: type[Fields]
    settings: type[Config]
    # Example code on a new project's page, below the lines that set `$SAYSO_URL` and `$SAYSO_API_KEY`.
    snippet = ""
    # Fields that are aliases of envelope fields. They are not kept in the resume handle.
    aliases: frozenset[str] = frozenset()

    @abstractmethod
    def read(self, fields: Fields, settings: Config) -> Reading:
        """Raise InvalidFieldError if `fields` are insufficient to resume the run."""

    @abstractmethod
    async def resume(self, call: ResumeRequest[Fields, Config]) -> Result:
        """Make one attempt. Return its result, or raise ResumeError with it."""

    def resume_data(self, approval: Approval, answer: ResumePayload, fields: Fields) -> JsonObject | None:
        """Return the payload for the origin, without a signature. The decision's response includes it."""
        return None

    async def probe(self, settings: Config, outbound: OutboundHttpClient) -> None:
        """Raise ResumeError unless the origin responds and accepts the project's credentials."""
        raise build_resume_error(DeliveryStatus.PERMANENT_FAILURE, f"{self.title} has no connection to test.")


def required[Value](value: Value | None, name: str, condition: str = "") -> Value:
    if value is None:
        raise InvalidFieldError(name, f"is required {condition}".strip())
    return value
