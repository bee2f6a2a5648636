"""One-time links that sign a user in without the provider. Only the command line issues them."""

from sayso.domain.access import User
from sayso.domain.credential import CredentialType
from sayso.protocol.times import MINUTE
from sayso.services.identity import authentication
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import activity, credentials, users

_LINK_VALIDITY_MS = 15 * MINUTE


async def create_recovery_path(db: Database, user: User) -> str:
    """Return the path of a new link, and revoke the user's previous one."""

    def issue_link(tx: Transaction) -> str:
        users.lock_users(tx)
        credentials.revoke_all(tx, CredentialType.RECOVERY_LINK, user.id)
        issued = credentials.issue_credential(tx, CredentialType.RECOVERY_LINK, user.id, "", tx.now + _LINK_VALIDITY_MS)
        activity.add_entry(tx, None, f"Made a recovery link for {user.email}")
        return f"/recover?token={issued.secret}"

    return await db.write(issue_link)


def _get_token_user(tx: Transaction, token: str) -> User:
    return authentication.get_link_user(tx, CredentialType.RECOVERY_LINK, token, "Run `sayso user recover` again.")


async def get_link_user(db: Database, token: str) -> User:
    """Does not consume `token`, because chat previews and mail scanners also open links."""
    return await db.read_without_snapshot(lambda tx: _get_token_user(tx, token))


async def consume_link(db: Database, token: str) -> User:
    def delete_link(tx: Transaction) -> User:
        users.lock_users(tx)
        user = _get_token_user(tx, token)
        credentials.revoke_all(tx, CredentialType.RECOVERY_LINK, user.id)
        activity.add_entry(tx, user, "Signed in with a recovery link")
        return user

    return await db.write(delete_link)
