"""Posts each event to a URL."""

import json
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from sayso.domain.receipt import UNVERSIONED, Receipt, UnsentEvent
from sayso.outbound.client import HttpResponse, OutboundHttpClient, TransportError
from sayso.outbound.redaction import redact_secrets
from sayso.outbound.urls import CredentialFreeUrl
from sayso.plugins import HeaderValue, PluginSettings, declare_secret_field
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, parse_object, try_decode
from sayso.protocol.models import Multiline
from sayso.sinks.base import PING, SINK_TIMEOUT_SECONDS, Sink, SinkError

_MAX_HEADER_LENGTH = 8000
_MAX_URI_LENGTH = 2000
_HEADER_LINE = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:[ \t]*([\t\x20-\x7e]*)", re.ASCII)
_RESERVED_HEADERS = frozenset(
    {"content-type", "content-length", "transfer-encoding", "connection", "host", "idempotency-key", "x-hitly-ping"}
)


def _parse_headers(text: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line_number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line:
            continue
        if not (match := _HEADER_LINE.fullmatch(line)):
            raise ValueError(f"line {line_number} must be `Name: value`, in ASCII")
        name = match[1].lower()
        if name in _RESERVED_HEADERS:
            raise ValueError(f"line {line_number} sets {match[1]}, which Sayso sets itself")
        if name in headers:
            raise ValueError(f"line {line_number} repeats {match[1]}")
        headers[name] = match[2]
    return headers


def _validate_headers(text: str) -> str:
    _parse_headers(text)
    return text


def _parse_metadata(value: object) -> object:
    try:
        return parse_object(value.encode()) if isinstance(value, str) else value
    except InvalidFieldError as error:
        raise ValueError(error.reason) from None


def _encode_metadata(metadata: JsonObject) -> str:
    return json.dumps(metadata, separators=(",", ":"))  # Escapes every non-ASCII character.


def _validate_metadata_length(metadata: JsonObject) -> JsonObject:
    if len(_encode_metadata(metadata)) > _MAX_HEADER_LENGTH:
        raise ValueError(f"must be at most {_MAX_HEADER_LENGTH} characters as JSON, because it is sent in a header")
    return metadata


Headers = Annotated[str, Field(max_length=_MAX_HEADER_LENGTH), AfterValidator(_validate_headers), Multiline]
Metadata = Annotated[
    JsonObject,
    BeforeValidator(_parse_metadata, json_schema_input_type=JsonObject | str),
    AfterValidator(_validate_metadata_length),
]


class HttpSinkSettings(PluginSettings):
    address_names = ("evidenceSinkUrl",)

    evidence_sink_url: CredentialFreeUrl = Field(title="Sink URL")
    evidence_sink_auth_header: HeaderValue | None = declare_secret_field(
        "Authorization header", "For example `Bearer …`."
    )
    evidence_sink_headers: Headers | None = declare_secret_field("Custom headers", "One `Name: value` a line.")
    evidence_sink_metadata: Metadata | None = Field(
        None, title="Metadata", description="A JSON object, sent as `X-Hitly-Metadata`."
    )

    def addresses(self) -> Mapping[str, str | None]:
        return {"evidenceSinkUrl": self.evidence_sink_url}

    def build_headers(self) -> dict[str, str]:
        headers = _parse_headers(self.evidence_sink_headers or "")
        if self.evidence_sink_auth_header:
            headers["authorization"] = self.evidence_sink_auth_header
        if self.evidence_sink_metadata:
            headers["x-hitly-metadata"] = _encode_metadata(self.evidence_sink_metadata)
        return headers


class HttpSink(Sink[HttpSinkSettings]):
    name = "http"
    title = "HTTP endpoint"
    settings = HttpSinkSettings

    async def store(self, event: UnsentEvent, settings: HttpSinkSettings, outbound: OutboundHttpClient) -> Receipt:
        response = await _post(settings, outbound, event.body, {"Idempotency-Key": event.event_id})
        receipt = _parse_receipt(response)
        if receipt.get("content_sha256") not in (None, event.content_sha256):
            raise SinkError(
                "The sink's receipt has another content_sha256 than the event that was sent.", response.status
            )
        uri = receipt.get("store_uri")
        if not (isinstance(uri, str) and 0 < len(uri) <= _MAX_URI_LENGTH and uri.isprintable()):
            return Receipt(event.seq, is_stored=True)
        return Receipt(event.seq, redact_secrets(uri, [settings.evidence_sink_auth_header or ""]), UNVERSIONED)

    async def probe(self, settings: HttpSinkSettings, outbound: OutboundHttpClient) -> None:
        await _post(settings, outbound, PING, {"X-Hitly-Ping": "true"})


async def _post(
    settings: HttpSinkSettings, outbound: OutboundHttpClient, body: bytes, headers: dict[str, str]
) -> HttpResponse:
    try:
        response = await outbound.post(
            settings.evidence_sink_url, body, settings.build_headers() | headers, SINK_TIMEOUT_SECONDS
        )
    except TransportError as error:
        raise SinkError(f"The sink did not confirm. {error}") from None
    if not response.ok:
        message = f"The sink answered {response.status}. {response.get_redacted_body()[:300]}".strip()
        raise SinkError(message, response.status, response.retry_after_ms)
    if not response.complete:
        raise SinkError(
            "The sink's response was truncated or too long, so its receipt could not be checked.", response.status
        )
    return response


def _parse_receipt(response: HttpResponse) -> JsonObject:
    return try_decode(response.body, JsonObject) or {}  # A receipt is optional.
