"""Warns that a project key or a personal token is about to expire, and explains the 401 once it has."""

from sayso.domain.credential import EXPIRY_WARNING_MS, CredentialType, OwnedCredential
from sayso.protocol.errors import UnauthenticatedError
from sayso.protocol.invisible import escape_line
from sayso.protocol.times import format_utc_time
from sayso.services.core.context import Context
from sayso.services.identity.account_messages import enqueue_account_message
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import credential_expiry, users


async def require_not_expired(db: Database, secret: str) -> None:
    """Call this after authentication has failed, so that a valid credential costs no further query."""
    if expired := await db.read_without_snapshot(lambda tx: credential_expiry.find_expired(tx, secret)):
        remedy = "Create a new one under Account."
        if expired.credential_type is CredentialType.PROJECT_KEY:
            remedy = "Ask an admin of the project for a new one."
        message = (
            f"Authorization: this {expired.credential_type.noun} expired at {format_utc_time(expired.expires_at)}."
        )
        raise UnauthenticatedError(f"{message} {remedy}", code="credential_expired")


async def send_due_warnings(ctx: Context) -> None:
    """Clearing a credential's warning time and storing its messages is one transaction, so each is sent once."""

    def enqueue_warnings(tx: Transaction) -> None:
        for owned in credential_expiry.list_due_warnings(tx):
            if credential_expiry.claim_warning(tx, owned.id):
                subject = _describe_expiry(owned, tx.now)
                text = f"{subject}. {_describe_renewal(owned, ctx.settings.public_url)}"
                for user_id in _list_recipient_ids(tx, owned):
                    enqueue_account_message(tx, user_id, subject, text)

    while await ctx.db.read_without_snapshot(credential_expiry.list_due_warnings):
        await ctx.db.write(enqueue_warnings)


def list_expiry_problems(tx: Transaction, public_url: str) -> list[str]:
    """Describe what expires soon, and the keys that expired recently, since an agent may still be sending one."""
    return [
        escape_line(f"{_describe_expiry(owned, tx.now)}. {_describe_renewal(owned, public_url)}")
        for owned in credential_expiry.list_expiring(tx, tx.now - EXPIRY_WARNING_MS, tx.now + EXPIRY_WARNING_MS)
        if owned.expires_at > tx.now or owned.credential_type is CredentialType.PROJECT_KEY
    ]


def _list_recipient_ids(tx: Transaction, owned: OwnedCredential) -> list[str]:
    if owned.credential_type is CredentialType.PERSONAL_TOKEN:
        return [owned.owner_id]
    return [admin.id for admin in users.list_project_admins(tx, owned.owner_id)]


def _describe_expiry(owned: OwnedCredential, now: int) -> str:
    verb = "expires" if owned.expires_at > now else "expired"
    subject = f"The {owned.credential_type.noun} “{owned.name}” of {owned.owner_name}"
    return f"{subject} {verb} at {format_utc_time(owned.expires_at)}"


def _describe_renewal(owned: OwnedCredential, public_url: str) -> str:
    is_key = owned.credential_type is CredentialType.PROJECT_KEY
    return f"Replace or revoke it at {public_url}{f'/projects/{owned.owner_id}/keys' if is_key else '/account'}"
