"""An HTTPS reverse proxy on loopback, as a team puts in front of its server."""

from contextlib import contextmanager

from harness.certificates import create_self_signed_certificate
from harness.nginx import create_nginx
from harness.waiting import find_free_port


@contextmanager
def start_tls_proxy(directory, upstream_url):
    """Yield its URL, which has a path prefix, and the path of its self-signed certificate."""
    directory.mkdir()
    port, (certificate_path, key_path) = find_free_port(), create_self_signed_certificate(directory)
    server_block = f"""server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate {certificate_path}; ssl_certificate_key {key_path};
        location /sayso/ {{ proxy_pass {upstream_url}/; }}
    }}"""
    with create_nginx(directory, port, server_block):
        yield f"https://localhost:{port}/sayso", certificate_path
