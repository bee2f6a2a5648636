"""Turns an identity that the provider has authenticated into a user: links it, provisions it and syncs its teams."""

from sayso.domain.access import User
from sayso.domain.credential import CredentialType
from sayso.domain.provider_claims import Identity
from sayso.protocol.errors import ForbiddenError
from sayso.protocol.ids import generate_id
from sayso.protocol.times import get_time_ms
from sayso.services.core import access_events
from sayso.services.identity import accounts, fresh_sign_in, team_management
from sayso.services.identity.fresh_sign_in import FRESH_SIGN_IN_MS, BrowserSession, StaleSignInError
from sayso.settings import Settings
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import activity, credentials, identities, users
from sayso.store.queries.identities import IdentityLink

_ALREADY_LINKED_MESSAGE = "That sign-in, or this account, is already linked to another."
_NO_ACCOUNT_MESSAGE = "No account here is linked to that sign-in. Ask an admin for an invitation link."
_STALE_SIGN_IN_MESSAGE = (
    "Linking needs a fresh sign-in, so nothing was changed. "
    "Sign out, sign in again (with a passkey if you have one), and link within 5 minutes."
)
_DISABLED_MESSAGE = "Your account here has been suspended or removed. Ask an admin."


async def authenticate_identity(
    db: Database,
    settings: Settings,
    identity: Identity,
    signed_in_user: User | None,
    token: str | None,
    *,
    is_sign_in_fresh: bool,
) -> User:
    """Return the user of `identity`.

    An unknown identity is linked to the user of the password link `token`, else to `signed_in_user`, else to the user
    with its verified email, else to a new member if it is in an allowed group. Linking to `signed_in_user` requires
    `is_sign_in_fresh`, unless the verified email is theirs.
    """
    allowed_groups = settings.oidc_allowed_groups
    is_in_allowed_group = identity.groups is not None and identity.groups.intersects(allowed_groups)

    def resolve_user(tx: Transaction) -> User | None:
        users.lock_users(tx)
        user = accounts.redeem_link(tx, token) if token else signed_in_user
        link = identities.find_link(tx, identity.issuer, identity.subject)
        if link and not link.is_user_removed:
            if user and user.id != link.user_id:
                raise ForbiddenError(_ALREADY_LINKED_MESSAGE)
            user = _get_enabled_user(tx, link.user_id)
            if link.is_provisioned and allowed_groups and not is_in_allowed_group:
                _deny_user(tx, user, link)
                return None  # Raising would roll the denial back.
            if link.is_denied:
                access_events.record_user_change(tx, user, user, user, "provider_allowed", "Regained access")
        elif user := user or _find_user_by_email(tx, identity):
            user = _get_enabled_user(tx, user.id)
            if not (token or is_sign_in_fresh or identity.verified_email == user.email or signed_in_user is None):
                raise StaleSignInError(_STALE_SIGN_IN_MESSAGE)
            _link_user(tx, identity, user, link)
        elif link:
            raise ForbiddenError(_DISABLED_MESSAGE)
        elif is_in_allowed_group:
            user = _provision_user(tx, identity)
        else:
            raise ForbiddenError(_append_group_problem(_NO_ACCOUNT_MESSAGE, identity))
        identities.record_sign_in(tx, user.id)
        if identity.groups is not None:
            team_management.sync_provider_teams(tx, user, identity.groups.names)
        return user

    if (user := await db.write(resolve_user)) is None:
        message = "You are no longer in a group that may use Sayso. Ask an admin."
        raise ForbiddenError(_append_group_problem(message, identity))
    return user


async def check_sign_in_freshness(db: Database, session: BrowserSession) -> bool:
    return await db.read(lambda tx: fresh_sign_in.is_sign_in_fresh(tx, session))


async def create_provider_proof(db: Database, session_secret: str) -> str:
    return await db.read_without_snapshot(lambda tx: fresh_sign_in.issue_provider_proof(tx, session_secret))


def is_authentication_recent(identity: Identity) -> bool:
    return identity.authenticated_at is not None and get_time_ms() - identity.authenticated_at < FRESH_SIGN_IN_MS


def _append_group_problem(message: str, identity: Identity) -> str:
    return f"{message} {identity.groups.problem}" if identity.groups and identity.groups.problem else message


def _find_user_by_email(tx: Transaction, identity: Identity) -> User | None:
    return users.get_user_by_email(tx, identity.verified_email) if identity.verified_email else None


def _get_enabled_user(tx: Transaction, user_id: str) -> User:
    if (user := users.get_user(tx, user_id)) is None:
        raise ForbiddenError(_DISABLED_MESSAGE)
    return user


def _link_user(tx: Transaction, identity: Identity, user: User, removed_user_link: IdentityLink | None) -> None:
    if removed_user_link:
        identities.unlink_identities(tx, removed_user_link.user_id)
    if not identities.link_identity(tx, identity.issuer, identity.subject, user.id):
        raise ForbiddenError(_ALREADY_LINKED_MESSAGE)
    credentials.revoke_all(tx, CredentialType.PASSWORD_LINK, user.id)
    activity.add_entry(tx, user, f"Linked their account to {identity.issuer}")


def _provision_user(tx: Transaction, identity: Identity) -> User:
    if not users.has_any_user(tx):  # The first user would invalidate the setup link, and leave no owner.
        raise ForbiddenError("Sayso has no owner yet. Open the link that `sayso serve` printed to create one.")
    if identity.verified_email is None:
        raise ForbiddenError(
            "The provider sent no verified email, so no account was created. "
            "An admin can send you an invitation link, or configure the claim email_verified or xms_edov."
        )
    if identities.has_email_been_used(tx, identity.verified_email):
        raise ForbiddenError(_DISABLED_MESSAGE)
    user = User(generate_id("usr"), identity.verified_email, identity.name, "member")
    users.insert_user(tx, user, None)
    identities.link_identity(tx, identity.issuer, identity.subject, user.id, is_provisioned=True)
    activity.add_entry(tx, user, f"Joined as member through an allowed group at {identity.issuer}")
    return user


def _deny_user(tx: Transaction, user: User, link: IdentityLink) -> None:
    """Tokens are disabled and not deleted, so that they survive a misconfigured claim."""
    identities.record_denial(tx, user.id)
    credentials.revoke_all(tx, CredentialType.SESSION, user.id)
    if not link.is_denied:
        description = "Lost access, because they are in no allowed group"
        access_events.record_user_change(tx, user, user, user, "provider_denied", description)
    team_management.sync_provider_teams(tx, user, ())
