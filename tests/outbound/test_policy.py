"""No test here resolves a name or opens a socket."""

import asyncio
from ipaddress import ip_address

import pytest

from harness.resolver import FakeResolver
from sayso.outbound.client import CheckedResolver
from sayso.outbound.policy import AddressNotAllowedError, AddressPolicy
from sayso.outbound.urls import get_url_origin, to_url
from sayso.protocol.errors import SetupError

PUBLIC = ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
LOOPBACK = ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "localhost", "LOCALHOST.", "app.localhost"]
PRIVATE = ["10.1.2.3", "172.16.0.1", "192.168.0.1", "100.64.0.1", "0.1.2.3", "240.0.0.1", "fd00::1", "fec0::1"]
PRIVATE_IN_IPV6 = ["::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::", "::10.1.2.3"]
ALWAYS_FORBIDDEN = [
    "169.254.1.1",
    "fe80::1",
    "fe80::1%eth0",
    "::ffff:169.254.1.1",
    "64:ff9b::a9fe:101",
    "0.0.0.0",
    "::",
    "ff02::1",
]


def build_public_policy(allow_networks=""):
    return AddressPolicy.from_settings("https://sayso.example", allow_networks)


def filter_allowed_hosts(policy, hosts):
    def is_allowed(host):
        try:
            policy.check_host(host)
        except AddressNotAllowedError:
            return False
        return True

    return list(filter(is_allowed, hosts))


def resolve_checked(policy, host, *addresses):
    results = asyncio.run(CheckedResolver(policy, FakeResolver(*addresses)).resolve(host, 443))
    return [result["host"] for result in results]


def test_public_server_allows_only_public_addresses():
    assert (
        filter_allowed_hosts(build_public_policy(), PUBLIC + LOOPBACK + PRIVATE + PRIVATE_IN_IPV6 + ALWAYS_FORBIDDEN)
        == PUBLIC
    )


@pytest.mark.parametrize("public_url", ["http://127.0.0.1:3001", "http://localhost/sayso", "http://[::1]:3001"])
def test_loopback_server_also_allows_loopback(public_url):
    assert (
        filter_allowed_hosts(
            AddressPolicy.from_settings(public_url, ""), PUBLIC + LOOPBACK + PRIVATE + ALWAYS_FORBIDDEN
        )
        == PUBLIC + LOOPBACK
    )


@pytest.mark.parametrize("public_url", ["http://0.0.0.0:3001", "http://10.1.2.3", "http://localhost.example"])
def test_non_loopback_public_url_forbids_loopback(public_url):
    assert filter_allowed_hosts(AddressPolicy.from_settings(public_url, ""), LOOPBACK) == []


def test_private_address_error_names_setting():
    with pytest.raises(AddressNotAllowedError, match="SAYSO_ALLOW_NETWORKS"):
        build_public_policy().check_host("10.1.2.3")


def test_allowed_network_allows_only_its_addresses():
    hosts = ["10.1.2.3", "::ffff:10.1.2.3", "fd00::1", "192.168.0.1", "10.2.0.1", "192.168.0.2", "127.0.0.1"]
    assert filter_allowed_hosts(build_public_policy(" 10.1.0.9/16, fd00::/8,192.168.0.1,"), hosts) == hosts[:4]


def test_link_local_addresses_cannot_be_allowed():
    policy = build_public_policy("0.0.0.0/0, ::/0, 169.254.0.0/16, agents")
    assert filter_allowed_hosts(policy, ALWAYS_FORBIDDEN) == []
    with pytest.raises(AddressNotAllowedError, match="never"):
        policy.check_address("agents", ip_address("169.254.1.1"))


@pytest.mark.parametrize("host", ["2130706433", "0x7f000001", "127.1", "0177.0.0.1", "0x7f.0.0.1", "１２７.0.0.1"])
def test_non_canonical_ip_address_is_rejected(host):
    assert filter_allowed_hosts(build_public_policy(), [to_url(f"http://{host}/").raw_host]) == []


@pytest.mark.parametrize("entry", ["10.0.0.0/33", "10.0.0", "http://agents", "*.internal", "agents:8080"])
def test_invalid_allow_networks_entry_raises_setup_error(entry):
    with pytest.raises(SetupError, match="SAYSO_ALLOW_NETWORKS"):
        build_public_policy(f"10.0.0.0/8,{entry}")


def test_host_is_rejected_if_any_resolved_address_is_forbidden():
    build_public_policy().check_host("agents.example")
    assert resolve_checked(build_public_policy(), "agents.example", *PUBLIC) == PUBLIC
    for forbidden in ("10.1.2.3", "127.0.0.1", "169.254.1.1"):
        with pytest.raises(AddressNotAllowedError):
            resolve_checked(build_public_policy(), "agents.example", *PUBLIC, forbidden)


def test_allowed_host_may_be_private_but_its_subdomains_may_not():
    policy = build_public_policy("Agents.Internal")
    assert resolve_checked(policy, "agents.internal.", "10.1.2.3") == ["10.1.2.3"]
    with pytest.raises(AddressNotAllowedError):
        resolve_checked(policy, "other.agents.internal", "10.1.2.3")


def test_url_origin_is_normalized_scheme_host_and_port():
    assert get_url_origin("HTTPS://ann:pw@Agents.Example/a?b") == get_url_origin("https://agents.example:443")
    distinct_urls = ["https://agents.example", "http://agents.example:443", "https://agents.example:8443"]
    distinct_urls += ["https://agents.example@other.example", "https://agents.example.other.example"]
    assert len(set(map(get_url_origin, distinct_urls))) == len(distinct_urls)
