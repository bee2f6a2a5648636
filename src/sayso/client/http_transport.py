"""The transport that sends API requests over HTTP."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlencode

from sayso.client.background import BackgroundQueue
from sayso.client.errors import WrongKey
from sayso.client.operations import SINGLE_ATTEMPT_OPERATIONS, ApiRequest, ApiResponse, Operation
from sayso.client.shutdown import CLEANUP_TIMEOUT_SECONDS
from sayso.client.transport import Transport
from sayso.protocol.json_types import JsonObject

if TYPE_CHECKING:
    import httpx

    from sayso.client.async_connection_pool import AsyncConnectionPool
    from sayso.client.connection_pool import ConnectionPool


class Connections(Protocol):
    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[int, Mapping[str, str], bytes]:
        """Return the response's status, headers (by lowercase name) and body. Raise OSError."""

    def close(self) -> None: ...


class HttpTransport(Transport):
    def __init__(self, url: str, api_key: str, async_transport: "httpx.AsyncBaseTransport | None" = None) -> None:
        self._async_transport = async_transport
        self.url = url
        self._api_key = api_key
        self._background_queue = BackgroundQueue(lambda results: self.run(SINGLE_ATTEMPT_OPERATIONS.report(*results)))
        self.pool: Connections | None = None  # Replaces the default pool for blocking requests.

    @cached_property
    def _default_pool(self) -> "ConnectionPool":
        from sayso.client.connection_pool import ConnectionPool  # Deferred: a hook may not need http.client.

        return ConnectionPool(self.url)

    @cached_property
    def _async_pool(self) -> "AsyncConnectionPool":
        from sayso.client.async_connection_pool import AsyncConnectionPool  # Deferred: httpx is slow to import.

        return AsyncConnectionPool(self.url, self._default_pool.ssl_context, self._async_transport)

    def _encode_request(self, request: ApiRequest) -> tuple[str, str, bytes | None, dict[str, str], float]:
        if not self._api_key:
            raise WrongKey("No project key is configured. Pass api_key, or set SAYSO_API_KEY.")
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise WrongKey("api_key contains non-ASCII or non-printable characters. Copy it again.")
        headers = {
            "Authorization": f"Bearer {self._api_key}",
            "Content-Type": "application/json",
            "User-Agent": "sayso-client",  # Some firewalls refuse a request without one.
            "Idempotency-Key": request.idempotency_key,
            "Idempotency-Match": request.idempotency_match,
            "Consume-Key": request.consume_key,
        }
        return (
            request.method,
            f"/api/v1{request.path}" + (f"?{urlencode(request.query)}" if request.query else ""),
            None if request.body is None else json.dumps(request.body, ensure_ascii=False).encode(),
            {name: value for name, value in headers.items() if value},
            request.timeout_seconds + (request.query or {}).get("wait", 0),
        )

    def send(self, request: ApiRequest) -> ApiResponse:
        try:
            return self._parse_response(*(self.pool or self._default_pool).send(*self._encode_request(request)))
        except OSError as error:
            return self._convert_request_error(error)

    async def asend(self, request: ApiRequest) -> ApiResponse:
        try:
            return self._parse_response(*await self._async_pool.send(*self._encode_request(request)))
        except OSError as error:
            return self._convert_request_error(error)

    def _parse_response(self, status: int, headers: Mapping[str, str], content: bytes) -> ApiResponse:
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            error = f"{self.url} returned status {status} with a body that is not a JSON object."
            return ApiResponse(0 if 200 <= status < 300 else status, {"error": error})
        retry_after = headers.get("retry-after", "")
        return ApiResponse(
            status, body, int(retry_after) if retry_after.isdecimal() else 0, headers.get("www-authenticate")
        )

    def _convert_request_error(self, error: Exception) -> ApiResponse:
        return ApiResponse(0, {"error": f"{self.url}: {str(error) or type(error).__name__}"})

    def report(self, result: JsonObject) -> None:
        self._background_queue.submit(result)

    def run_in_background(self, create_operation: Callable[[], Operation[None]]) -> None:
        self._background_queue.submit(lambda: self.run(create_operation()))

    def flush(self, timeout: float) -> bool:
        return self._background_queue.flush(timeout)

    def close(self) -> None:
        self.flush(CLEANUP_TIMEOUT_SECONDS)
        (self.pool or self._default_pool).close()

    async def aclose(self) -> None:
        import asyncio

        await asyncio.to_thread(self.close)
        await self._async_pool.close()
