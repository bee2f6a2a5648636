"""Asynchronous HTTP connections, on httpx."""

import asyncio
import ssl

import httpx

from sayso.client.connection_pool import MAX_IDLE_CONNECTIONS


class AsyncConnectionPool:
    """Uses one httpx client per in-flight request, because httpx scans its whole connection pool for every request."""

    def __init__(self, url: str, ssl_context: ssl.SSLContext, transport: httpx.AsyncBaseTransport | None) -> None:
        self._url, self._ssl_context, self._transport = url, ssl_context, transport
        self._idle_clients_by_loop: dict[asyncio.AbstractEventLoop, list[httpx.AsyncClient]] = {}

    async def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[int, httpx.Headers, bytes]:
        """Return the response's status, headers and body. Raise OSError."""
        loop = asyncio.get_running_loop()
        if loop not in self._idle_clients_by_loop:
            self._idle_clients_by_loop = {
                other_loop: idle_clients
                for other_loop, idle_clients in self._idle_clients_by_loop.items()
                if not other_loop.is_closed()
            } | {loop: []}
        idle_clients = self._idle_clients_by_loop[loop]
        client = (
            idle_clients.pop()
            if idle_clients
            else httpx.AsyncClient(verify=self._ssl_context, transport=self._transport)
        )
        try:
            response = await client.request(method, self._url + path, content=body, headers=headers, timeout=timeout)
        except httpx.RequestError as error:
            raise OSError(str(error) or type(error).__name__) from error
        finally:
            if len(idle_clients) < MAX_IDLE_CONNECTIONS:
                idle_clients.append(client)
            else:
                await client.aclose()
        return response.status_code, response.headers, response.content

    async def close(self) -> None:
        for client in self._idle_clients_by_loop.pop(asyncio.get_running_loop(), []):
            await client.aclose()
