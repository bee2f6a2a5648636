"""Single-use, expiring nonces for WebAuthn challenges.

A nonce holds its expiry and a MAC, so issuing one stores nothing and any node can check it. It is stored only when a
valid response consumes it, so unauthenticated requests cannot fill the database.
"""

import hmac
import re
import secrets

from sayso.protocol.errors import ForbiddenError
from sayso.protocol.times import HOUR, MINUTE
from sayso.store.engine.database import Transaction
from sayso.store.queries import passkeys

NONCE_VALIDITY_MS = 5 * MINUTE

# A used nonce is stored beyond its expiry, so that a node whose clock is behind cannot accept it again.
_MAX_CLOCK_SKEW_MS = HOUR
_NONCE_LABEL = "passkey nonce {prefix} {subject}"
# The expiry, 16 random bytes and a 16-byte MAC.
_NONCE_PATTERN = re.compile("(?P<prefix>(?P<expires_at>[0-9a-f]{12})[0-9a-f]{32})[0-9a-f]{32}")


def issue_nonce(tx: Transaction, subject: str) -> str:
    """Return a hexadecimal nonce. `subject` names its purpose and its user or session, such as f"vote {user.id}"."""
    return _append_mac(tx, f"{tx.now + NONCE_VALIDITY_MS:012x}{secrets.token_hex(16)}", subject)


def is_nonce_valid(tx: Transaction, nonce: str, subject: str) -> bool:
    """Return whether `nonce` was issued for `subject` and has not expired. It may have been consumed."""
    match = _NONCE_PATTERN.fullmatch(nonce)
    return (
        match is not None
        and hmac.compare_digest(nonce, _append_mac(tx, match["prefix"], subject))
        and tx.now < int(match["expires_at"], 16)
    )


def consume_nonce(tx: Transaction, nonce: str, subject: str) -> None:
    """Raise ForbiddenError unless `nonce` is valid and unused. Call it in the transaction that acts on the response."""
    retained_until = tx.now + NONCE_VALIDITY_MS + _MAX_CLOCK_SKEW_MS
    if not (is_nonce_valid(tx, nonce, subject) and passkeys.insert_used_nonce(tx, nonce, retained_until)):
        raise ForbiddenError(
            "The passkey challenge has expired, has been used or belongs to another request. Try again.",
            code="invalid_passkey",
        )


def _append_mac(tx: Transaction, prefix: str, subject: str) -> str:
    return prefix + tx.cipher.derive_key(_NONCE_LABEL.format(prefix=prefix, subject=subject))[:16].hex()
