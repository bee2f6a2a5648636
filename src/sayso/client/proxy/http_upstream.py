"""An upstream server on streamable HTTP. No request is sent twice, because a tool call could then run twice."""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx

from sayso.client import shutdown
from sayso.client.proxy import messages
from sayso.client.proxy.event_stream import EventStream, OversizedMessageError, check_message_size
from sayso.client.proxy.http_headers import build_routing_headers
from sayso.client.proxy.messages import Message, RequestId, get_object, parse_upstream_message
from sayso.client.proxy.upstream import (
    OVERSIZED_MESSAGE_REASON,
    SHUTDOWN_STEP_SECONDS,
    ServerIdentity,
    UpstreamError,
    UpstreamListener,
    build_server_name,
)

_CONNECT_TIMEOUT_SECONDS = 10
# How long a notification or the handshake delays the messages after it, which must not overtake it.
_ORDERING_TIMEOUT_SECONDS = 10
_MAX_FAILED_RESUMPTIONS = 3
_MIN_RECONNECT_DELAY_SECONDS = 0.1
_MAX_RECONNECT_DELAY_SECONDS = 30
_UNSENT_REQUEST_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)


class HttpUpstream:
    """All requests run on one event loop, in a thread, because a stream must be interruptible to be cancelled."""

    def __init__(self, url: str, headers: dict[str, str], label: str) -> None:
        try:
            self._url = httpx.URL(url.strip())
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host or self._url.userinfo:
            raise ValueError("--upstream must be an HTTP(S) URL without credentials.")
        self.identity = ServerIdentity(build_server_name(label or _get_origin(self._url), [str(self._url)]), headers)
        self._http = httpx.AsyncClient(
            headers={"Accept": "application/json, text/event-stream", "Content-Type": "application/json"},
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
            # A server can close an idle connection as it is reused, and that request's outcome would be unknown.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=1),
        )
        self._http.headers.update(headers)
        self._session_headers: dict[str, str] = {}
        self._loop = asyncio.new_event_loop()
        self._queue: asyncio.Queue[Message] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._open_requests: dict[RequestId, tuple[Message, asyncio.Task[None]]] = {}
        self._is_stateless = False

    def start(self, listener: UpstreamListener) -> None:
        self._listener = listener
        self._start_task(self._post_queued_messages())
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def send(self, message: Message) -> None:
        self._loop.call_soon_threadsafe(self._queue.put_nowait, message)

    def close(self) -> None:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(self._end_session(), self._loop).result(3 * SHUTDOWN_STEP_SECONDS)

    async def _end_session(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_STEP_SECONDS):
                await self._queue.join()
                await asyncio.gather(*(task for _, task in self._open_requests.values()), return_exceptions=True)
        for task in self._tasks:
            task.cancel()
        if "Mcp-Session-Id" in self._session_headers:
            with suppress(httpx.HTTPError):
                await self._http.delete(self._url, headers=self._session_headers, timeout=SHUTDOWN_STEP_SECONDS)

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _post_queued_messages(self) -> None:
        while True:
            message = await self._queue.get()
            if message.is_request and message.id is not None:
                self._is_stateless = message.is_stateless
                task = self._start_task(self._post_request(message, message.id))
                self._open_requests[message.id] = (message, task)
                if message.method == "initialize":
                    await asyncio.wait([task], timeout=_ORDERING_TIMEOUT_SECONDS)
            else:
                post = self._cancel_request if message.method == messages.CANCEL_METHOD else self._post_one_way
                await asyncio.wait([self._start_task(post(message))], timeout=_ORDERING_TIMEOUT_SECONDS)
            self._queue.task_done()

    @asynccontextmanager
    async def _open_response(
        self, method: str, headers: dict[str, str], content: bytes | None = None
    ) -> AsyncIterator[httpx.Response]:
        """Follow one redirect, such as from /mcp to /mcp/. One to another origin would disclose the headers."""
        request = self._http.build_request(method, self._url, headers=headers, content=content)
        response = await self._http.send(request, stream=True)
        try:
            redirect = response.next_request
            if redirect and response.status_code in (307, 308) and _get_origin(redirect.url) == _get_origin(self._url):
                await response.aclose()
                response = await self._http.send(redirect, stream=True)
            yield response
        finally:
            await response.aclose()

    async def _cancel_request(self, notification: Message) -> None:
        """Close the request's stream, which a server can keep open. Without a session, that is the cancellation."""
        request_id = messages.to_request_id(notification.params.get("requestId"))
        open_request = None if request_id is None else self._open_requests.get(request_id)
        if not (open_request[0].is_stateless if open_request else self._is_stateless):
            await self._post_one_way(notification)
        if open_request:
            open_request[1].cancel()

    async def _post_one_way(self, message: Message) -> None:
        """Post a notification, or a response to the server's request."""
        headers = build_routing_headers(message, {}) if message.is_stateless else self._session_headers
        try:
            async with self._open_response("POST", headers, message.line) as response:
                if not response.is_success:
                    shutdown.get_logger().warning("sayso: %s", self._describe_status(response))
                elif message.method == "notifications/initialized":
                    self._start_task(self._read_server_stream())
        except httpx.HTTPError as error:
            shutdown.get_logger().warning("sayso: %s", self._describe_error(error))

    async def _post_request(self, request: Message, request_id: RequestId) -> None:
        stream, reason = EventStream(), "The upstream server ended its response without a result."
        try:
            try:
                async with self._open_response("POST", await self._build_headers(request), request.line) as response:
                    if not response.is_success:
                        await self._report_status(request, response)
                        return
                    if request.method == "initialize":
                        session_id = response.headers.get("Mcp-Session-Id")
                        self._session_headers = {"Mcp-Session-Id": session_id} if session_id else {}
                    if await self._relay_response(response, stream, request):
                        return
            except (UpstreamError, *_UNSENT_REQUEST_ERRORS) as error:
                self._report_error(request, self._describe_error(error), is_outcome_unknown=False)
                return
            except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
                reason = self._describe_error(error)
            if not await self._resume_stream(stream, request):
                self._report_error(request, reason, is_outcome_unknown=True)
        except OversizedMessageError:
            self._report_error(request, OVERSIZED_MESSAGE_REASON, is_outcome_unknown=True)
        finally:
            self._forget_request(request_id, request)

    def _forget_request(self, request_id: RequestId, request: Message) -> None:
        if request_id in self._open_requests and self._open_requests[request_id][0] is request:
            del self._open_requests[request_id]

    async def _build_headers(self, request: Message) -> dict[str, str]:
        if not request.is_stateless:
            return {} if request.method == "initialize" else self._session_headers
        is_call = request.method == messages.CALL_METHOD
        input_schema = await asyncio.to_thread(self._listener.get_input_schema, request) if is_call else {}
        return build_routing_headers(request, input_schema)

    async def _relay_response(self, response: httpx.Response, stream: EventStream, request: Message | None) -> bool:
        """Pass the messages in `response` to the listener. Return whether one was the response to `request`."""
        async for data in _read_payloads(response, stream):
            is_answered = False
            for text in messages.split_batch(data) or [data]:
                if not (message := parse_upstream_message(text)).body:
                    continue
                if request and message.method is None and message.id == request.id:
                    is_answered = True
                    version = get_object(message.body, "result").get("protocolVersion")
                    if request.method == "initialize" and isinstance(version, str):
                        self._session_headers["MCP-Protocol-Version"] = version
                self._listener.handle_upstream_message(message)
            if is_answered:
                return True
        return False

    def _build_stream_headers(self, stream: EventStream) -> dict[str, Any]:
        return self._session_headers | ({"Last-Event-ID": stream.last_event_id} if stream.last_event_id else {})

    async def _resume_stream(self, stream: EventStream, request: Message) -> bool:
        """Read the rest of an interrupted stream, if its events have ids. Return whether `request` was answered."""
        failure_count = 0
        while stream.last_event_id and not request.is_stateless and failure_count < _MAX_FAILED_RESUMPTIONS:
            await asyncio.sleep(max(stream.retry_seconds, _MIN_RECONNECT_DELAY_SECONDS))
            failure_count += 1
            with suppress(httpx.HTTPError):
                async with self._open_response("GET", self._build_stream_headers(stream)) as response:
                    if response.is_success and await self._relay_response(response, stream, request):
                        return True
                    if response.is_success and _is_event_stream(response):  # A server may close it at any time.
                        failure_count = 0
        return False

    async def _read_server_stream(self) -> None:
        """Relay the requests and notifications that belong to no request of the client."""
        stream, backoff_seconds = EventStream(), _MIN_RECONNECT_DELAY_SECONDS
        while True:
            with suppress(httpx.HTTPError, OversizedMessageError):
                async with self._open_response("GET", self._build_stream_headers(stream)) as response:
                    if response.is_success and _is_event_stream(response):
                        backoff_seconds = _MIN_RECONNECT_DELAY_SECONDS
                        await self._relay_response(response, stream, None)
                    elif response.status_code < 500 and response.status_code not in (408, 409, 429):
                        return  # The server offers no such stream.
            await asyncio.sleep(max(stream.retry_seconds, backoff_seconds))
            backoff_seconds = min(2 * backoff_seconds, _MAX_RECONNECT_DELAY_SECONDS)

    async def _report_status(self, request: Message, response: httpx.Response) -> None:
        error = get_object(parse_upstream_message(await _read_body(response)).body, "error")
        is_not_found = response.status_code == 404
        is_session_lost = is_not_found and "Mcp-Session-Id" in response.request.headers
        if not (isinstance(error.get("code"), int) and isinstance(error.get("message"), str)):
            code = messages.METHOD_NOT_FOUND if is_not_found and not is_session_lost else messages.INTERNAL_ERROR
            error = {"code": code, "message": self._describe_status(response)}
        # A gateway returns a 5xx also when the server behind it is still running the tool.
        error_response = messages.build_message(id=request.id, error=error)
        self._listener.handle_transport_error(error_response, is_outcome_unknown=not response.is_client_error)
        if is_session_lost:  # Only the client can start a session, and on stdio it does that by restarting the server.
            self._listener.handle_upstream_exit("The upstream server has ended the session.")

    def _report_error(self, request: Message, reason: str, *, is_outcome_unknown: bool) -> None:
        error_response = messages.build_error(request.id, messages.CONNECTION_CLOSED, reason)
        self._listener.handle_transport_error(error_response, is_outcome_unknown=is_outcome_unknown)

    def _describe_status(self, response: httpx.Response) -> str:
        return f"The upstream server {_get_origin(self._url)} returned HTTP status {response.status_code}."

    def _describe_error(self, error: Exception) -> str:
        # A LocalProtocolError quotes the header, which can be a secret.
        cause = ("" if isinstance(error, httpx.LocalProtocolError) else str(error)) or type(error).__name__
        return f"The request to the upstream server {_get_origin(self._url)} failed: {cause.rstrip('.')}."


def _get_origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _is_event_stream(response: httpx.Response) -> bool:
    return bool(response.headers.get("Content-Type", "").lower().startswith("text/event-stream"))


async def _read_payloads(response: httpx.Response, stream: EventStream) -> AsyncIterator[bytes]:
    if _is_event_stream(response):
        async for data in stream.read_data(response.aiter_bytes()):
            yield data
    else:
        yield await _read_body(response)


async def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        check_message_size(len(body))
    return bytes(body)
