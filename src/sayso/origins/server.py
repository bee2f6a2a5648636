"""An HTTP client for an origin's server, and the classification of its responses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import msgspec

from sayso.domain.attempt import DeliveryStatus, Result
from sayso.origins.base import ResumeError, ResumeRequest, ServerSettings, build_resume_error
from sayso.outbound.client import HttpResponse, OutboundHttpClient, TransportError
from sayso.outbound.redaction import redact_secrets
from sayso.outbound.urls import to_url
from sayso.protocol.exact_json import JsonObject, dumps, try_decode

DEFAULT_TIMEOUT_SECONDS = 15
# Some servers respond to a resume only when the run ends or pauses again.
RUN_TIMEOUT_SECONDS = 3600
# A response can contain the run's entire state.
_MAX_RESPONSE_BYTES = 32 * 1024 * 1024
# A decision can arrive before the run has paused, so 404 and 409 can be transient.
_RETRYABLE_STATUSES = frozenset({404, 408, 409, 425, 429})
# A proxy returns these whether or not the origin processed the request.
_UNKNOWN_OUTCOME_STATUSES = frozenset({502, 504})


def segment(name: str | None) -> str:
    """Percent-encode `name` as one URL path segment."""
    return quote(name or "", safe="")


def extract_error_message(error: object) -> str:
    """Return the innermost message of a nested JSON error."""
    if isinstance(error, dict):
        for key in ("cause", "message", "error"):
            if error.get(key):
                return extract_error_message(error[key])
    return error if isinstance(error, str) else dumps(error).decode()


@dataclass
class Server:
    outbound: OutboundHttpClient
    url: str
    token: str | None
    token_header: str | None = None  # Sent besides `Authorization`.

    @classmethod
    def of_run(cls, call: ResumeRequest[Any, ServerSettings], token_header: str | None = None) -> Self:
        return cls(call.outbound, call.url, call.settings.get_token_for(call.url), token_header)

    @classmethod
    def from_settings(
        cls, settings: ServerSettings, outbound: OutboundHttpClient, token_header: str | None = None
    ) -> Self:
        if settings.base_url is None:
            raise build_resume_error(
                DeliveryStatus.PERMANENT_FAILURE,
                "The project has no baseUrl, so there is nothing to test. An agent that polls needs none.",
            )
        return cls(outbound, settings.base_url, settings.token, token_header)

    async def send(
        self,
        method: str,
        path: str,
        body: JsonObject | None = None,
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
        on_line: Callable[[bytes], None] | None = None,
    ) -> HttpResponse:
        headers = {} if body is None else {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
            headers |= {self.token_header: self.token} if self.token_header else {}
        url = str(to_url(self.url).with_query(None).with_fragment(None)).rstrip("/") + path
        try:
            content = None if body is None else dumps(body)
            return await self.outbound.request(
                method, url, content, headers, timeout_seconds, _MAX_RESPONSE_BYTES, on_line
            )
        except TransportError as error:
            is_outcome_unknown = error.is_outcome_unknown and method != "GET"
            raise build_resume_error(
                DeliveryStatus.RETRYABLE, str(error), is_outcome_unknown=is_outcome_unknown
            ) from None

    def get_redacted_body(self, text: str) -> str:
        return redact_secrets(text, [self.token or ""])

    async def get_json[Shape](self, path: str, shape: type[Shape]) -> Shape | None:
        """Return None if the resource or the route does not exist."""
        response = await self.send("GET", path)
        if response.status in (404, 405, 501):
            return None
        if not response.ok:
            raise ResumeError(msgspec.structs.replace(judge(response), is_outcome_unknown=False))
        if (decoded := try_decode(response.body, shape)) is None:
            raise build_resume_error(
                DeliveryStatus.RETRYABLE, "The origin's response with the run's state is not the expected JSON."
            )
        return decoded


def judge(response: HttpResponse, *secrets: str) -> Result:
    """Classify a resume attempt by the HTTP status of `response`, and redact `secrets` from its body."""
    body = response.get_redacted_body(None, *secrets)
    if response.ok:
        return Result(DeliveryStatus.SUCCEEDED, status=response.status, body=body)
    is_retryable = response.status in _RETRYABLE_STATUSES or response.status >= 500
    redirect_hint = " Redirects are not followed." if 300 <= response.status < 400 else ""
    return Result(
        DeliveryStatus.RETRYABLE if is_retryable else DeliveryStatus.PERMANENT_FAILURE,
        f"The origin answered {response.status}.{redirect_hint} {body[:300]}".strip(),
        response.status,
        body,
        is_outcome_unknown=response.status in _UNKNOWN_OUTCOME_STATUSES,
        retry_after_ms=response.retry_after_ms,
    )
