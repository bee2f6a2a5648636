"""The blocking client's HTTP behaviour: TLS, proxies, closed connections and early responses."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.certificates import create_self_signed_certificate
from harness.endpoint import StubResponse
from sayso import RequestRefused, Sayso, Unreachable

POLL = {"id": "apr_1", "status": "pending"}


class PollHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"id": "apr_1", "status": "pending"}')

    def do_POST(self):
        self.send_error(413)

    def log_message(self, *_):
        pass


@contextmanager
def run_server(context=None):
    with HTTPServer(("127.0.0.1", 0), PollHandler) as server:
        server.handle_error = lambda *_: None
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_certificate_is_verified_against_ssl_cert_file(tmp_path, monkeypatch):
    certificate_path, key_path = create_self_signed_certificate(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate_path, key_path)
    with run_server(context) as port:
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            Sayso(f"https://localhost:{port}", "key", retry_seconds=0).get("apr_1")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
        assert Sayso(f"https://localhost:{port}", "key", retry_seconds=0).get("apr_1").is_open


def test_http_proxy_is_used_unless_no_proxy_names_host(origin, monkeypatch):
    origin.response = StubResponse(200, POLL)
    monkeypatch.setenv("http_proxy", origin.url.replace("//", "//user:p%40ss@"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for url in ("http://sayso.invalid/prefix", origin.url):
        Sayso(url, "key", retry_seconds=0).get("apr_1")
    assert [
        (request.target.partition("/api")[0], request.headers["Proxy-Authorization"]) for request in origin.received
    ] == [
        ("http://sayso.invalid/prefix", "Basic dXNlcjpwQHNz"),
        ("", None),
    ]


def test_https_request_is_tunnelled_without_disclosing_key_to_proxy(monkeypatch):
    def refuse_tunnel():
        with listener.accept()[0] as connection:
            request = connection.recv(4096)
            connection.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        return request

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{listener.getsockname()[1]}")
        request_future = pool.submit(refuse_tunnel)
        with pytest.raises(Unreachable, match="403"):
            Sayso("https://sayso.invalid", "secret-key", retry_seconds=0).get("apr_1")
        assert request_future.result().startswith(b"CONNECT sayso.invalid:443 ")
        assert b"secret-key" not in request_future.result()


def test_early_413_is_named_instead_of_broken_pipe():
    with run_server() as port, pytest.raises(RequestRefused, match="status 413"):
        Sayso(f"http://127.0.0.1:{port}", "key", retry_seconds=0).request("upload", {"text": "x" * 20_000_000})


def test_connection_closed_by_server_is_replaced_without_retry(isolated_server):
    client = Sayso(isolated_server.url, isolated_server.create_project().secret, retry_seconds=0)
    approval = client.request("pay")
    isolated_server.restart()
    assert client.get(approval.id).is_open
