"""Blocking HTTP connections to one server, on `http.client`.

httpx takes about twice the CPU time for each request, and is slow to import, which each run of a command pays.
"""

import os
import selectors
import ssl
from base64 import b64encode
from contextlib import suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, quote, unquote, urlsplit

from sayso.client.tls import create_ssl_context

MAX_IDLE_CONNECTIONS = 100


class ConnectionPool:
    """It is thread-safe, and honours the same proxy and certificate variables as httpx."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._idle_connections: list[HTTPConnection] = []
        self._process_id = os.getpid()

    @cached_property
    def ssl_context(self) -> ssl.SSLContext:
        """Loading the CA certificates is slow, so skip it for a plain HTTP URL."""
        if self._url.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return create_ssl_context()

    @cached_property
    def _proxy_url(self) -> SplitResult | None:
        if not any(name.lower().endswith("_proxy") for name in os.environ):
            return None
        from urllib.request import getproxies, proxy_bypass

        proxy_url = getproxies().get(self._url.scheme) or getproxies().get("all")
        if not proxy_url or proxy_bypass(self._url.netloc):
            return None
        return urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")

    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[int, dict[str, str], bytes]:
        """Return the response's status, headers (by lowercase name) and body. Raise OSError."""
        target = quote(self._url.path, safe="/%") + path
        if self._proxy_url and self._url.scheme == "http":
            target, headers = f"http://{self._url.netloc}{target}", headers | _build_proxy_headers(self._proxy_url)
        connection = self._take_idle_connection() or self._create_connection()
        try:
            connection.timeout = timeout
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(timeout)
            # A server that refuses a large body may close the connection early, after it has sent the reason.
            with suppress(ConnectionError, ssl.SSLEOFError):
                connection.request(method, target, body, headers)
            response = connection.getresponse()
            content = response.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, HTTPException):
                raise OSError(str(error) or type(error).__name__) from error
            raise
        if connection.sock and len(self._idle_connections) < MAX_IDLE_CONNECTIONS:
            self._idle_connections.append(connection)
        else:
            connection.close()
        return response.status, {name.lower(): value for name, value in response.getheaders()}, content

    def _take_idle_connection(self) -> HTTPConnection | None:
        if self._process_id != os.getpid():  # A forked child must not read its parent's responses.
            self._process_id, self._idle_connections = os.getpid(), []
        while True:
            try:
                connection = self._idle_connections.pop()
            except IndexError:
                return None
            with selectors.DefaultSelector() as selector:
                selector.register(connection.sock, selectors.EVENT_READ)
                if not selector.select(0):  # An idle connection is readable only if the server has closed it.
                    return connection
            connection.close()

    def _create_connection(self) -> HTTPConnection:
        if self._proxy_url and self._proxy_url.scheme != "http":
            raise OSError(f"The proxy in the environment must be an http:// URL, not {self._proxy_url.scheme}://.")
        if self._url.scheme == "http":
            peer_url = self._proxy_url or self._url
            return HTTPConnection(peer_url.hostname or "", peer_url.port or 80)
        if not self._proxy_url:
            return HTTPSConnection(self._url.netloc, context=self.ssl_context)
        proxy_host, proxy_port = self._proxy_url.hostname or "", self._proxy_url.port or 80
        connection = HTTPSConnection(proxy_host, proxy_port, context=self.ssl_context)
        connection.set_tunnel(self._url.netloc, headers=_build_proxy_headers(self._proxy_url))
        return connection

    def close(self) -> None:
        while connection := self._take_idle_connection():
            connection.close()


def _build_proxy_headers(proxy_url: SplitResult) -> dict[str, str]:
    if proxy_url.username is None:
        return {}
    credentials = f"{unquote(proxy_url.username)}:{unquote(proxy_url.password or '')}"
    return {"Proxy-Authorization": f"Basic {b64encode(credentials.encode()).decode()}"}
