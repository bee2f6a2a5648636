"""The policy on which addresses Sayso may call. It performs no I/O: no name resolution and no sockets."""

import re
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self

from yarl import URL

from sayso.protocol.errors import SetupError

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_HOST_NAME = re.compile(r"[a-z0-9_]([a-z0-9_.-]*[a-z0-9_])?")
# Resolvers read 2130706433, 0x7f.1 and 127.1 as addresses. No real host name ends in a number.
_NUMERIC_HOST = re.compile(r"(.*\.)?(\d+|0x[0-9a-f]*)")


class AddressNotAllowedError(Exception):
    """The message completes the sentence "The address …"."""


def is_loopback(host: str) -> bool:
    address = _parse_literal_address(_normalize_host(host))
    return address is not None and address.is_loopback


@dataclass(frozen=True)
class AddressPolicy:
    allow_loopback: bool = False
    networks: tuple[IPv4Network | IPv6Network, ...] = ()
    hosts: frozenset[str] = frozenset()

    @classmethod
    def from_settings(cls, public_url: str, allow_networks: str) -> Self:
        networks, hosts = [], set()
        for entry in allow_networks.replace(",", " ").split():
            try:
                networks.append(ip_network(entry, strict=False))
            except ValueError:
                host = _normalize_host(entry)
                if not _HOST_NAME.fullmatch(host) or _NUMERIC_HOST.fullmatch(host):
                    raise SetupError(f"SAYSO_ALLOW_NETWORKS: {entry} is neither a CIDR nor a host name.") from None
                hosts.add(host)
        return cls(is_loopback(URL(public_url).host or ""), tuple(networks), frozenset(hosts))

    def check_host(self, host: str) -> None:
        """Raise AddressNotAllowedError for a forbidden literal address. A host name is checked when it is resolved."""
        host = _normalize_host(host)
        if address := _parse_literal_address(host):
            self.check_address(host, address)
        elif _NUMERIC_HOST.fullmatch(host):
            raise AddressNotAllowedError("must be written as four decimal numbers, such as 203.0.113.7")

    def check_address(self, host: str, address: Address) -> None:
        address = _unwrap_ipv4(address)
        if address.is_link_local or address.is_multicast or address.is_unspecified:
            raise AddressNotAllowedError("is link-local, multicast or unspecified, which is never allowed")
        if _is_public(address) or (address.is_loopback and self.allow_loopback):
            return
        if _normalize_host(host) not in self.hosts and not any(address in network for network in self.networks):
            raise AddressNotAllowedError(
                "is private; to allow it, add its network or host name to SAYSO_ALLOW_NETWORKS"
            )


def _normalize_host(host: str) -> str:
    return host.lower().rstrip(".")


@lru_cache(maxsize=1024)
def _parse_literal_address(host: str) -> Address | None:
    if host == "localhost" or host.endswith(".localhost"):
        return IPv4Address("127.0.0.1")
    try:
        return ip_address(host)
    except ValueError:
        return None


def _unwrap_ipv4(address: Address) -> Address:
    """Return the IPv4 address embedded in a NAT64, IPv4-mapped or 6to4 address, or else `address` itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


@lru_cache(maxsize=1024)
def _is_public(address: Address) -> bool:
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not address.is_reserved and not is_site_local
