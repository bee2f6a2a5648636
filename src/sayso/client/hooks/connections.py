"""Sends the hook's requests directly to the server, with one connection for each.

`http.client` imports `ssl` and `email`, which would add a third to the hook's run time. A proxy still needs it.
"""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BufferedReader
from urllib.parse import SplitResult, quote, urlsplit

from sayso.client.core import BaseClient
from sayso.client.hooks.config import HookConfig
from sayso.client.http_transport import HttpTransport

_RETRY_SECONDS = 2  # A user is watching the agent, and the model can repeat the call.


def create_client(config: HookConfig, config_path: str | None = None) -> BaseClient:
    """With `config_path`, the server's root certificate is cached beside that file."""
    client = BaseClient(config.url, config.api_key, retry_seconds=_RETRY_SECONDS, outage_seconds=config.timeout_seconds)
    assert isinstance(client.transport, HttpTransport)
    url = urlsplit(client.transport.url)
    if url.netloc.isascii() and not _may_use_proxy(url):
        client.transport.pool = DirectConnections(url, config_path)
    return client


def _may_use_proxy(url: SplitResult) -> bool:
    """A proxy would receive the key of a plain loopback URL, and could not reach that server."""
    if url.scheme == "http" and url.hostname in ("127.0.0.1", "::1", "localhost"):
        return False
    return any(os.environ[name] for name in os.environ if name.lower() in (f"{url.scheme}_proxy", "all_proxy"))


class DirectConnections:
    def __init__(self, url: SplitResult, config_path: str | None) -> None:
        self._url = url
        hostname = (url.hostname or "").encode()  # A host name in bytes does not load the IDNA codec.
        port = url.port or (443 if url.scheme == "https" else 80)
        self._connect: Callable[[float], socket.socket] = partial(_connect_tcp, hostname, port)
        if url.scheme == "https":
            from sayso.client.hooks.tls_connector import TlsConnector

            self._connect = TlsConnector(self._connect, hostname, config_path).connect

    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> tuple[int, dict[str, str], bytes]:
        headers = headers | {"Host": self._url.netloc, "Connection": "close", "Content-Length": str(len(body or b""))}
        request_line = f"{method} {quote(self._url.path, safe='/%')}{path} HTTP/1.1"
        lines = [request_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        with self._connect(timeout) as connection, connection.makefile("rb") as stream:
            # A server that refuses a large body may close the connection early, after it has sent the reason.
            with suppress(OSError):
                connection.sendall("\r\n".join(lines).encode() + (body or b""))
            try:
                return _read_response(stream)
            except ValueError:
                raise ConnectionError("The connection closed without a valid HTTP response.") from None

    def close(self) -> None:
        pass


def _connect_tcp(hostname: bytes, port: int, timeout: float) -> socket.socket:
    connection = socket.create_connection((hostname, port), timeout)  # type: ignore[arg-type]
    # Nagle's algorithm would delay the request until the server acknowledges the end of the TLS handshake.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _read_response(stream: BufferedReader) -> tuple[int, dict[str, str], bytes]:
    """A truncated body is not detected here. It is not valid JSON, which the transport treats as a failed request."""
    _version, status, *_ = stream.readline().split()
    headers = {}
    while line := stream.readline().decode("latin-1").strip():
        name, value = line.split(":", 1)
        headers[name.lower()] = value.strip()
    if int(status) < 200:  # An interim response, such as 103 Early Hints.
        return _read_response(stream)
    if headers.get("transfer-encoding", "").lower() != "chunked":
        return int(status), headers, stream.read(int(headers.get("content-length", -1)))
    chunks = []
    while (size := int(stream.readline().partition(b";")[0], 16)) > 0:
        chunks.append(stream.read(size))
        stream.readline()
    return int(status), headers, b"".join(chunks)
