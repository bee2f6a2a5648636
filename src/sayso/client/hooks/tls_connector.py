"""Opens the hook's TLS connections. It caches the server's root certificate, because parsing a CA bundle is slow.

The cache only selects a part of the present bundle, so it cannot add trust, and each handshake is verified in full.
"""

import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder

from sayso.client.hooks.config import get_root_cache_path
from sayso.client.tls import create_ssl_context


class TlsConnector:
    def __init__(self, connect_tcp: Callable[[float], socket.socket], hostname: bytes, config_path: str | None) -> None:
        self._connect_tcp, self._hostname = connect_tcp, hostname
        self._cache_path = get_root_cache_path(config_path) if config_path else None
        self._cached_root_context = self._load_cached_root()
        self._bundle_context: ssl.SSLContext | None = None

    def connect(self, timeout: float) -> ssl.SSLSocket:
        if self._cached_root_context:
            with suppress(ssl.SSLCertVerificationError):  # The server may have changed its CA.
                return self._cached_root_context.wrap_socket(self._connect_tcp(timeout), server_hostname=self._hostname)
            self._cached_root_context = None
        self._bundle_context = self._bundle_context or create_ssl_context()
        connection = self._bundle_context.wrap_socket(self._connect_tcp(timeout), server_hostname=self._hostname)
        if self._cache_path:
            # A concurrent hook that reads a partial file uses the whole bundle.
            with suppress(OSError), open(self._cache_path, "wb") as file:
                file.write(ssl.DER_cert_to_PEM_cert(connection.get_verified_chain()[-1]).encode())
        return connection

    def _load_cached_root(self) -> ssl.SSLContext | None:
        if self._cache_path:
            with suppress(OSError, ValueError), open(self._cache_path, "rb") as file:
                root = file.read()
                # With empty `cadata`, the context would trust the system's certificates.
                if root and b"\n" + root in b"\n" + _read_ca_bundle():
                    return ssl.create_default_context(cadata=root.decode())
        return None


def _read_ca_bundle() -> bytes:
    """Return the PEM file that `create_ssl_context` trusts, if any, without the slow import of certifi."""
    path = os.environ.get("SSL_CERT_FILE", "")
    if not path and not os.environ.get("SSL_CERT_DIR") and (spec := PathFinder.find_spec("certifi")) and spec.origin:
        path = os.path.join(os.path.dirname(spec.origin), "cacert.pem")
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
