"""Decides whether a session has authenticated recently enough to change how an account signs in.

A user who has a passkey must have used one. Otherwise a stolen password, session or mailbox could enrol another key,
and sign decisions with it. A provider can sign a browser in without a prompt, so its session is fresh only with a
proof that the ID token's `auth_time` was recent.
"""

from typing import NamedTuple

from sayso.domain.access import User
from sayso.domain.passkey import Passkey
from sayso.domain.relying_party import RelyingParty, RelyingPartyError, get_relying_party
from sayso.domain.sign_in_policy import SessionMethod
from sayso.protocol.errors import ForbiddenError
from sayso.services.identity.passkey_challenges import NONCE_VALIDITY_MS, is_nonce_valid, issue_nonce
from sayso.store.engine.database import Transaction
from sayso.store.queries import passkeys, sessions

# A proof is a nonce that is never consumed, so it is valid for as long.
FRESH_SIGN_IN_MS = NONCE_VALIDITY_MS

_PROOF_SUBJECT = "proof {passkey_id} {session_secret}"
_PROVIDER_PROOF_SUBJECT = "provider proof {session_secret}"


class StaleSignInError(ForbiddenError):
    code = "stale_sign_in"


class BrowserSession(NamedTuple):
    user: User
    secret: str
    proof: str  # From `issue_passkey_proof` or `issue_provider_proof`, or empty.
    public_url: str

    @property
    def relying_party(self) -> RelyingParty:
        return get_relying_party(self.public_url)


def issue_passkey_proof(tx: Transaction, passkey_id: str, session_secret: str) -> str:
    """Return a value that proves for FRESH_SIGN_IN_MS that this session has used this passkey."""
    return issue_nonce(tx, _PROOF_SUBJECT.format(passkey_id=passkey_id, session_secret=session_secret))


def issue_provider_proof(tx: Transaction, session_secret: str) -> str:
    """Return a value that proves for FRESH_SIGN_IN_MS that the provider has authenticated this session's user."""
    return issue_nonce(tx, _PROVIDER_PROOF_SUBJECT.format(session_secret=session_secret))


def list_usable_passkeys(tx: Transaction, session: BrowserSession) -> list[Passkey]:
    """Return the user's passkeys that work at the current public URL."""
    try:
        return passkeys.list_passkeys(tx, session.user.id, session.relying_party.id)
    except RelyingPartyError:
        return []


def has_passkey_proof(tx: Transaction, session: BrowserSession) -> bool:
    return any(
        is_nonce_valid(tx, session.proof, _PROOF_SUBJECT.format(passkey_id=passkey.id, session_secret=session.secret))
        for passkey in list_usable_passkeys(tx, session)
    )


def is_sign_in_fresh(tx: Transaction, session: BrowserSession) -> bool:
    if (sign_in := sessions.get_sign_in(tx, session.user.id, session.secret)) is None:
        return False
    if list_usable_passkeys(tx, session):
        return has_passkey_proof(tx, session)
    if sign_in.method == SessionMethod.PROVIDER:
        return is_nonce_valid(tx, session.proof, _PROVIDER_PROOF_SUBJECT.format(session_secret=session.secret))
    return tx.now - sign_in.at < FRESH_SIGN_IN_MS


def require_fresh_sign_in(tx: Transaction, session: BrowserSession) -> None:
    if not is_sign_in_fresh(tx, session):
        raise StaleSignInError("This needs a fresh sign-in, so nothing was changed. Confirm your identity and retry.")
