"""Every name resolves to the test's own loopback server, so a broken guard could reach nothing else."""

import asyncio
from contextlib import aclosing

import pytest

from harness.endpoint import StubResponse
from harness.resolver import FakeResolver
from sayso.outbound.client import (
    MAX_DISPLAYED_CHARACTERS,
    MAX_RESPONSE_BYTES,
    HttpResponse,
    OutboundHttpClient,
    TransportError,
)
from sayso.outbound.policy import AddressPolicy

LOOPBACK_POLICY = AddressPolicy(allow_loopback=True)


def post_json(url, policy=LOOPBACK_POLICY, addresses=("127.0.0.1",), timeout_seconds=10, request_count=1):
    async def send_requests():
        async with aclosing(OutboundHttpClient(policy, FakeResolver(*addresses))) as outbound:
            return [await outbound.post(url, b"{}", {}, timeout_seconds) for _ in range(request_count)][-1]

    return asyncio.run(send_requests())


def get_transport_error(url, **options):
    with pytest.raises(TransportError) as raised:
        post_json(url, **options)
    return str(raised.value), raised.value.is_outcome_unknown


def build_url_with_host(endpoint, host="agents.example"):
    return endpoint.url.replace("127.0.0.1", host)


def test_forbidden_literal_or_resolved_address_is_not_connected_to(origin):
    for url in (origin.url, build_url_with_host(origin)):
        message, is_outcome_unknown = get_transport_error(url, policy=AddressPolicy())
        assert "SAYSO_ALLOW_NETWORKS" in message
        assert not is_outcome_unknown
    assert origin.received == []


def test_allowed_host_name_connects_to_checked_address(origin):
    assert post_json(build_url_with_host(origin), AddressPolicy(hosts=frozenset({"agents.example"}))).ok
    assert origin.received[0].headers["Host"].startswith("agents.example:")


@pytest.mark.parametrize("host", ["agents.example", "agents..example", "a" * 64 + ".example"])
def test_unresolvable_host_raises_transport_error(origin, host):
    assert get_transport_error(build_url_with_host(origin, host), addresses=()) == (
        "The host name could not be resolved.",
        False,
    )


def test_failed_tls_handshake_has_known_outcome(origin):
    assert get_transport_error(origin.url.replace("http:", "https:"), timeout_seconds=5)[1] is False


def test_timeout_has_unknown_outcome(origin):
    origin.response = origin.hang
    assert get_transport_error(f"{origin.url}/path-key-81c2", timeout_seconds=0.3) == (
        "There was no answer within 0.3 s.",
        True,
    )


def test_oversized_response_is_truncated(origin):
    origin.response = StubResponse(200, b"x" * (MAX_RESPONSE_BYTES * 4))
    response = post_json(origin.url)
    assert (len(response.body), response.get_redacted_body()) == (
        MAX_RESPONSE_BYTES + 2 * len(b"{}"),
        "x" * MAX_DISPLAYED_CHARACTERS + "…",
    )


def test_cookies_are_not_sent_with_next_request(origin):
    origin.response = StubResponse(headers={"Set-Cookie": "session=of-another-project"})
    post_json(build_url_with_host(origin), request_count=2)
    assert [request.headers["Cookie"] for request in origin.received] == [None, None]


@pytest.mark.parametrize(
    ("value", "expected_ms"),
    [(" 7 ", 7000), ("", 0), ("-5", 0), ("soon", 0), ("²", 0), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)],
)
def test_retry_after_is_zero_unless_valid_and_in_future(value, expected_ms):
    assert (
        HttpResponse(429, {"Retry-After": value}, b"", True, "https://agents.example", {}).retry_after_ms == expected_ms
    )


def test_resolve_host_returns_only_allowed_addresses():
    async def resolve_addresses(policy):
        async with aclosing(OutboundHttpClient(policy, FakeResolver("127.0.0.1"))) as outbound:
            return await outbound.resolve_host("agents.example")

    assert asyncio.run(resolve_addresses(LOOPBACK_POLICY)) == ["127.0.0.1"]
    with pytest.raises(TransportError, match="SAYSO_ALLOW_NETWORKS"):
        asyncio.run(resolve_addresses(AddressPolicy()))
