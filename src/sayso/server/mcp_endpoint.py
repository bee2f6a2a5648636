"""`/mcp`. The tools call this server's API in process with the caller's key, so the API's checks and limits apply."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.api.authentication import authenticate_project_key
from sayso.protocol.exact_json import check_size_limits
from sayso.runtime.request_body import parse_body

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

# An in-process call has the client address 127.0.0.1, wherever the MCP client is. This host name is not loopback, so
# `is_from_loopback` is false for the call.
_IN_PROCESS_URL = "http://sayso"


def _check_body(body: bytes) -> bytes:
    """The MCP SDK parses on the event loop, so it gets only bodies within the API's limits."""
    check_size_limits(body)
    return body


class McpEndpoint:
    """Imports the MCP SDK on the first call, because the import takes almost a second."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._session_manager: asyncio.Future[StreamableHTTPSessionManager] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        await authenticate_project_key(request)
        messages = [{"type": "http.request", "body": await parse_body(request, _check_body)}]

        async def replay_body() -> Message:
            return messages.pop() if messages else await receive()

        if self._session_manager is None:
            self._session_manager = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._run_session_manager(self._session_manager))
        futures: list[asyncio.Future[Any]] = [self._session_manager, self._task]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()  # Raises the exception that ended the task.
        await self._session_manager.result().handle_request(scope, replay_body, send)

    async def _run_session_manager(self, started: "asyncio.Future[StreamableHTTPSessionManager]") -> None:
        await asyncio.to_thread(import_module, "sayso.client.mcp")
        import httpx
        from mcp.server.mcpserver import Context
        from mcp.server.transport_security import TransportSecuritySettings

        from sayso.client.clients import AsyncSayso
        from sayso.client.http_transport import HttpTransport
        from sayso.client.mcp import build_server

        def create_client(ctx: Context) -> AsyncSayso:
            key = (ctx.headers or {})["authorization"].split()[-1]
            return AsyncSayso(transport=HttpTransport(_IN_PROCESS_URL, key, httpx.ASGITransport(self._app)))

        server = build_server(create_client)
        # A page that uses DNS rebinding has no project key, so the Host header need not be checked.
        security = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        server.streamable_http_app(json_response=True, stateless_http=True, transport_security=security)
        async with server.session_manager.run():
            started.set_result(server.session_manager)
            await asyncio.Future()
