"""Derives the WebAuthn relying party from the public URL."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from sayso.protocol.errors import ConflictError

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Browsers parse a host whose last label is a number as an IPv4 address, such as 127.1 or 0x7f000001.
_IP_ADDRESS_PATTERN = re.compile(r".*:.*|(.*\.)?([0-9]+|0x[0-9a-f]*)\.?")


class RelyingParty(NamedTuple):
    id: str  # The host name. A passkey works only for the id that it was registered with.
    origin: str  # Serialized as browsers do: lower case, and without a path or a default port.


class RelyingPartyError(ConflictError):
    """The public URL cannot be a relying party. `reason` is the message without its final period."""

    code = "passkeys_unavailable"

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}.")
        self.reason = reason


def get_relying_party(public_url: str) -> RelyingParty:
    """Raise RelyingPartyError, which names the fix, if browsers refuse WebAuthn at `public_url`."""
    url = urlsplit(public_url)
    host = url.hostname or ""
    port_suffix = "" if url.port in (None, _DEFAULT_PORTS[url.scheme]) else f":{url.port}"
    if _IP_ADDRESS_PATTERN.fullmatch(host):
        is_local = host.startswith("127.") or host in ("::1", "::", "0.0.0.0")
        fix = f"{url.scheme}://localhost{port_suffix}{url.path}" if is_local else "an https URL with a host name"
        raise RelyingPartyError(
            f"Passkeys need a host name, and {host} is an IP address. Set SAYSO_PUBLIC_URL to {fix} and restart Sayso"
        )
    if not host.isascii():
        raise RelyingPartyError("Passkeys need an ASCII host name. Write SAYSO_PUBLIC_URL in its xn-- form")
    if url.scheme != "https" and not f".{host}".endswith(".localhost"):
        raise RelyingPartyError(
            f"Passkeys need https, except on localhost. Serve Sayso over TLS and set SAYSO_PUBLIC_URL to https://{host}"
        )
    return RelyingParty(host, f"{url.scheme}://{host}{port_suffix}")


def can_be_relying_party(public_url: str) -> bool:
    try:
        get_relying_party(public_url)
    except RelyingPartyError:
        return False
    return True
