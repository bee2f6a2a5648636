"""The hook's connections: TLS verification with the cached root certificate, and the proxy variables."""

from pathlib import Path

import pytest

from harness.certificates import create_self_signed_certificate
from harness.coding_agents import run_hook_command
from harness.hook_process import Hook
from harness.tls_proxy import start_tls_proxy
from sayso.client.hooks.config import get_root_cache_path


@pytest.fixture
def https_hook(project, tmp_path):
    project.set_rules(("true", {"decide": "accept"}))
    with start_tls_proxy(tmp_path / "nginx", project.instance.url) as (url, certificate_path):
        hook = Hook("claude-code", tmp_path, url, project.secret)
        hook.url, hook.environment = url, {"SSL_CERT_FILE": str(certificate_path)}
        assert_call_is_allowed(hook)
        yield hook


def assert_call_is_allowed(hook):
    assert hook.run(hook.build_event())["hookSpecificOutput"]["permissionDecision"] == "allow"


def test_cached_root_is_not_trusted_unless_the_bundle_contains_it(https_hook):
    https_hook.environment = {}
    assert "CERTIFICATE_VERIFY_FAILED" in https_hook.run_expecting_denial(https_hook.build_event())


def test_cached_root_does_not_skip_hostname_verification(https_hook, project, tmp_path):
    hook = Hook("claude-code", tmp_path, https_hook.url.replace("localhost", "127.0.0.1"), project.secret)
    hook.environment = https_hook.environment
    assert "mismatch" in hook.run_expecting_denial(hook.build_event())


def test_stale_or_corrupt_root_cache_is_replaced(https_hook, tmp_path):
    bundle_path = Path(https_hook.environment["SSL_CERT_FILE"])
    root, other_root = bundle_path.read_bytes(), create_self_signed_certificate(tmp_path, "other")[0].read_bytes()
    bundle_path.write_bytes(other_root + root)
    cache_path = Path(get_root_cache_path(https_hook.config_path))
    for content in (other_root, root[:100], b"", b"\xff"):
        cache_path.write_bytes(content)
        assert_call_is_allowed(https_hook)
        assert cache_path.read_bytes() == root


def test_https_call_imports_no_slow_module(https_hook):
    https_hook.argv.insert(https_hook.argv.index("-I"), "-Ximporttime")
    with https_hook.start(https_hook.build_event()) as process:
        modules = {line.rpartition("|")[2].strip() for line in process.stderr.read().decode().splitlines()}
        assert b'"allow"' in process.stdout.read()
    assert modules & {"ssl", "http.client", "encodings.idna"} == {"ssl"}


def test_https_call_uses_the_proxy_variable(https_hook):
    https_hook.environment["HTTPS_PROXY"] = "socks5://127.0.0.1:1"
    assert "must be an http:// URL" in https_hook.run_expecting_denial(https_hook.build_event())


def test_install_does_not_send_the_key_of_a_loopback_server_to_a_proxy(project, tmp_path, origin):
    variables = {"SAYSO_URL": project.instance.url, "SAYSO_API_KEY": project.secret}
    variables |= {"http_proxy": origin.url, "no_proxy": "", "NO_PROXY": ""}
    result = run_hook_command(tmp_path, tmp_path, "install", "claude-code", **variables)
    assert (result.returncode, origin.received) == (0, [])
