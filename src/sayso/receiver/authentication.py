"""Authentication by the receiver's token, or by a link key that grants read access to one approval."""

import base64
import hmac
from contextlib import suppress

from starlette.requests import Request

from sayso.outbound.policy import is_loopback
from sayso.protocol.errors import ForbiddenError, UnauthenticatedError


class TokenAuthenticator:
    def __init__(self, token: str | None) -> None:
        self._token = token.encode() if token else None

    def derive_link_key(self, approval_id: str) -> str | None:
        """Return the key that grants read access to `approval_id` only, or None if no token is configured."""
        return hmac.digest(self._token, f"read {approval_id}".encode(), "sha256")[:16].hex() if self._token else None

    def authenticate_request(self, request: Request, approval_id: str | None = None) -> None:
        if self._token is None:
            # Prevent DNS rebinding: a web page could otherwise use its own host name that resolves to loopback.
            if not is_loopback(request.url.hostname or ""):
                raise ForbiddenError(
                    "Without --token, the receiver accepts only a loopback address in the Host header."
                )
            return
        key = self.derive_link_key(approval_id) if approval_id else None
        has_valid_link_key = key and hmac.compare_digest(request.query_params.get("key", "").encode(), key.encode())
        if not (has_valid_link_key or hmac.compare_digest(_extract_token(request), self._token)):
            raise UnauthenticatedError("This needs the receiver's token, or the link from a receipt.")


def _extract_token(request: Request) -> bytes:
    """Return the Bearer token or, except for POST, the Basic password that a browser sends with any user name."""
    scheme, _, value = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "basic" and request.method != "POST":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
