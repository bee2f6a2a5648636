"""An HTTP client with address checks, timeouts and a limit on the response size."""

import base64
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from urllib.parse import unquote_to_bytes

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from sayso.outbound.aws_credentials import ServerCredentials
from sayso.outbound.policy import AddressNotAllowedError, AddressPolicy
from sayso.outbound.redaction import iter_url_secrets, redact_secrets
from sayso.outbound.resolver import ThreadPerLookupResolver
from sayso.outbound.urls import to_url
from sayso.protocol.times import SECOND, get_time_ms

MAX_RESPONSE_BYTES = 64 * 1024
MAX_DISPLAYED_CHARACTERS = 2000
CONNECT_TIMEOUT_SECONDS = 10

# Node.js and uvicorn close idle connections after 5 s. A shorter keep-alive avoids reusing one that is closing.
_KEEPALIVE_SECONDS = 4
_NON_SECRET_HEADERS = frozenset(
    {"content-type", "accept", "connection", "idempotency-key", "webhook-id", "x-hitly-event-id"}
)


class TransportError(Exception):
    """No response was received. The message contains no part of the URL."""

    def __init__(self, message: str, *, is_outcome_unknown: bool) -> None:
        super().__init__(message)
        self.is_outcome_unknown = is_outcome_unknown


@dataclass(slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes
    complete: bool  # False if the body was truncated or exceeded the size limit. `status` is valid either way.
    url: str
    sent_headers: Mapping[str, str]

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after_ms(self) -> int:
        value = self.headers.get("Retry-After", "").strip()
        try:
            if value.isdecimal():
                return int(value[:9]) * SECOND
            return max(0, int(parsedate_to_datetime(value).timestamp() * SECOND) - get_time_ms())
        except (ValueError, OverflowError):
            return 0

    def get_redacted_body(self, part: str | None = None, *secrets: str) -> str:
        """Return the body, or `part` of it, truncated and with the URL, credentials and `secrets` redacted."""
        text = (self.body.decode(errors="replace") if part is None else part).strip()
        if len(text) <= len("null"):
            return text
        header_secrets = (value for name, value in self.sent_headers.items() if name.lower() not in _NON_SECRET_HEADERS)
        text = redact_secrets(text, [*iter_url_secrets(to_url(self.url)), *header_secrets, *secrets])
        return text if len(text) <= MAX_DISPLAYED_CHARACTERS else text[:MAX_DISPLAYED_CHARACTERS] + "…"


class CheckedResolver(AbstractResolver):
    """Checks the resolved addresses that aiohttp then connects to, which prevents DNS rebinding."""

    def __init__(self, policy: AddressPolicy, delegate: AbstractResolver) -> None:
        self._policy = policy
        self._delegate = delegate

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        try:
            results = await self._delegate.resolve(host, port, family)
        except UnicodeError:  # A label that is empty or too long.
            raise socket.gaierror(socket.EAI_NONAME, "Not a valid host name") from None
        for result in results:
            self._policy.check_address(host, ip_address(result["host"]))
        return results

    async def close(self) -> None:
        await self._delegate.close()


class OutboundHttpClient:
    def __init__(
        self, policy: AddressPolicy, resolver: AbstractResolver | None = None, s3_locations: Sequence[str] = ()
    ) -> None:
        self.policy = policy
        self.server_credentials = ServerCredentials(s3_locations)
        self._resolver = CheckedResolver(policy, resolver or ThreadPerLookupResolver())
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                resolver=self._resolver,
                limit=0,  # The outbox limits the concurrent calls to each destination.
                keepalive_timeout=_KEEPALIVE_SECONDS,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "Sayso"},
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def resolve_host(self, host: str) -> list[str]:
        """Return the allowed addresses of `host`. A non-HTTP client must connect to these and not resolve it again."""
        try:
            self.policy.check_host(host)
            return [result["host"] for result in await self._resolver.resolve(host, 0, socket.AF_UNSPEC)]
        except (AddressNotAllowedError, OSError) as error:
            raise _convert_to_transport_error(error, 0) from None

    async def post(self, url: str, body: bytes, headers: Mapping[str, str], timeout_seconds: float) -> HttpResponse:
        headers = {"Content-Type": "application/json", **headers}
        max_bytes = MAX_RESPONSE_BYTES + 2 * len(body)  # Some servers echo the request body.
        return await self.request("POST", url, body, headers, timeout_seconds, max_bytes)

    async def request(
        self,
        method: str,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str],
        timeout_seconds: float,
        max_bytes: int,
        on_line: Callable[[bytes], None] | None = None,
    ) -> HttpResponse:
        """Send the request once, without following redirects.

        Raise TransportError if no status arrives within `timeout_seconds`. Credentials in `url` replace the
        `Authorization` header. With `on_line`, the response is streamed to its end: `timeout_seconds` then limits each
        read, and `max_bytes` each line.
        """
        target = to_url(url)
        headers = dict(headers)
        # Build the header here, because aiohttp encodes only Latin-1 and `get_redacted_body` needs it for redaction.
        if target.raw_user or target.raw_password:
            credentials = unquote_to_bytes(f"{target.raw_user or ''}:{target.raw_password or ''}")
            headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        total_timeout, read_timeout = (None, timeout_seconds) if on_line else (timeout_seconds, None)
        timeout = aiohttp.ClientTimeout(
            total_timeout, CONNECT_TIMEOUT_SECONDS, read_timeout, ceil_threshold=float("inf")
        )
        try:
            self.policy.check_host(target.raw_host or "")
            async with self._session.request(
                method, target.with_user(None), data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                read_body = (
                    _read_lines(response, max_bytes, on_line) if on_line else _read_limited_body(response, max_bytes)
                )
                return HttpResponse(response.status, response.headers, *await read_body, url, headers)
        except (AddressNotAllowedError, aiohttp.ClientError, TimeoutError) as error:
            raise _convert_to_transport_error(error, timeout_seconds) from None


async def _read_limited_body(response: aiohttp.ClientResponse, max_bytes: int) -> tuple[bytes, bool]:
    body = bytearray()
    try:
        while len(body) <= max_bytes and (chunk := await response.content.readany()):
            body += chunk
    except (aiohttp.ClientError, TimeoutError):
        return bytes(body), False
    return bytes(body[:max_bytes]), len(body) <= max_bytes


async def _read_lines(
    response: aiohttp.ClientResponse, max_bytes: int, on_line: Callable[[bytes], None]
) -> tuple[bytes, bool]:
    """Call `on_line` for each line. Return the first MAX_RESPONSE_BYTES, and whether the body was complete."""
    prefix, line = b"", bytearray()
    try:
        async for chunk in response.content.iter_any():
            prefix += chunk[: MAX_RESPONSE_BYTES - len(prefix)]
            for segment in chunk.splitlines(keepends=True):
                line += segment[: max_bytes - len(line)]
                if segment.endswith(b"\n"):
                    on_line(bytes(line))
                    line.clear()
    except (aiohttp.ClientError, TimeoutError):
        return prefix, False
    on_line(bytes(line))
    return prefix, True


def _convert_to_transport_error(error: Exception, timeout_seconds: float) -> TransportError:
    # aiohttp's messages quote the URL, which can contain secrets, so each error type gets a fixed message.
    match error:
        case AddressNotAllowedError():
            return TransportError(f"The address {error}.", is_outcome_unknown=False)
        case aiohttp.ClientConnectorDNSError() | socket.gaierror():
            return TransportError("The host name could not be resolved.", is_outcome_unknown=False)
        case aiohttp.ClientSSLError():
            return TransportError("The TLS handshake failed; check the server's certificate.", is_outcome_unknown=False)
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError() | aiohttp.InvalidURL():
            return TransportError("No connection could be made.", is_outcome_unknown=False)
        case TimeoutError():
            return TransportError(f"There was no answer within {timeout_seconds:g} s.", is_outcome_unknown=True)
        case _:
            return TransportError("The connection was lost before a response arrived.", is_outcome_unknown=True)
