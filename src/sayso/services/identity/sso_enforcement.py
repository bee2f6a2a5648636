"""Applies the sign-in policy to sessions, tokens, chat buttons and grants."""

from contextlib import suppress

from sayso.domain.sign_in_policy import SessionMethod
from sayso.protocol.errors import UnauthenticatedError, UnavailableError
from sayso.settings import Settings
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import activity, identities, server_settings


async def record_server_settings(db: Database, settings: Settings) -> None:
    """Call this when a server that serves pages starts."""

    def save_settings(tx: Transaction) -> None:
        is_enforced = db.sign_in_policy.is_sso_enforced
        server_settings.set_public_url(tx, settings.public_url)
        if server_settings.set_sso_enforced(tx, is_enforced):
            activity.add_entry(tx, None, f"Turned password sign-in {settings.password_login}")
        if is_enforced:
            identities.revoke_local_sessions(tx)

    with suppress(UnavailableError):  # With a full disk, the server must still start. Each request is checked anyway.
        await db.write(save_settings)


def get_access_error(tx: Transaction, user_id: str) -> UnauthenticatedError | None:
    """Return why `user_id` must sign in at the provider before acting, or None."""
    policy = tx.database.sign_in_policy
    if not policy.is_restrictive:
        return None
    return policy.get_access_error(identities.get_sign_in_state(tx, user_id), tx.now)


def require_access(tx: Transaction, user_id: str) -> None:
    if error := get_access_error(tx, user_id):
        raise error


def is_session_allowed(tx: Transaction, user_id: str, credential_id: str) -> bool:
    """The method is checked for each request, because a node that has not restarted yet still accepts passwords."""
    policy = tx.database.sign_in_policy
    if not policy.is_restrictive:
        return True
    method = identities.get_session_method(tx, credential_id)
    return method == SessionMethod.RECOVERY or (policy.allows_session(method) and not get_access_error(tx, user_id))
