"""Account access: passwords, password links and invitations."""

from typing import NamedTuple

import structlog

from sayso.channels.base import ChannelError
from sayso.channels.email import send_mail
from sayso.domain.access import User
from sayso.domain.credential import CredentialType
from sayso.protocol.errors import ConflictError, InvalidFieldError, UnauthenticatedError
from sayso.protocol.ids import generate_id
from sayso.protocol.models import ApiModel
from sayso.protocol.times import DAY, HOUR
from sayso.services.identity import authentication, passkey_records, user_management
from sayso.services.identity.authentication import SignIn
from sayso.services.identity.passwords import Password, PasswordInput, hash_password
from sayso.services.identity.user_management import NewUser
from sayso.settings import Settings
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import activity, credentials, identities, sign_in_attempts, users

INVITATION_VALIDITY_DAYS = 7
RESET_VALIDITY_DAYS = 1
_MAX_RESET_LINKS_PER_HOUR = 3


class NewPassword(ApiModel):
    password: Password


class PasswordChange(NewPassword):
    current: PasswordInput = ""


class PasswordLink(NamedTuple):
    user: User
    path: str
    days: int


class SharedPasswordLink(NamedTuple):
    """What the admin who issued a password link may see of it."""

    user: User
    path: str | None  # None if the link was mailed.
    days: int
    mail_error: str | None = None

    @property
    def is_mailed(self) -> bool:
        return self.path is None


def _issue_password_link(tx: Transaction, user: User, issuer: User | None = None) -> PasswordLink:
    """Issue a password link for `user`, and revoke their previous links."""
    is_new = users.get_user_with_password_hash(tx, user.email).password_hash is None and not identities.is_linked(
        tx, user.id
    )
    days = INVITATION_VALIDITY_DAYS if is_new else RESET_VALIDITY_DAYS
    credentials.revoke_all(tx, CredentialType.PASSWORD_LINK, user.id)
    credential = credentials.issue_credential(
        tx, CredentialType.PASSWORD_LINK, user.id, "", tx.now + days * DAY, issuer_id=issuer.id if issuer else None
    )
    return PasswordLink(user, f"/password?token={credential.secret}", days)


async def create_password_link(db: Database, actor: User | None, user_id: str) -> PasswordLink:
    def save_link(tx: Transaction) -> PasswordLink:
        user = user_management.get_manageable_user(tx, actor, user_id) if actor else users.get_user(tx, user_id)
        assert user, "without an actor, the caller has already looked up user_id"
        user_management.require_not_suspended(user)
        if actor and passkey_records.is_password_off(tx, user):
            raise ConflictError(
                f"The password of {user.email} is off. If they have lost their passkeys, remove those first.",
                code="password_off",
            )
        activity.add_entry(tx, actor, f"Made a link that sets the password of {user.email}")
        return _issue_password_link(tx, user, actor)

    return await db.write(save_link)


async def invite_user(db: Database, settings: Settings, actor: User, new_user: NewUser) -> SharedPasswordLink:
    user = await user_management.add_user(db, actor, new_user)
    return await share_password_link(db, settings, actor, user.id)


async def share_password_link(db: Database, settings: Settings, actor: User, user_id: str) -> SharedPasswordLink:
    """Issue a password link for `user_id`, and mail it if SMTP is configured.

    The result omits the path of a mailed link, so that only its recipient knows the token. If no mail was sent, `actor`
    gets the path and has to pass it on.
    """
    link = await create_password_link(db, actor, user_id)
    if not settings.smtp_url:
        return SharedPasswordLink(link.user, link.path, link.days)
    mail_error = await send_password_link(settings, link)
    return SharedPasswordLink(link.user, None if mail_error is None else link.path, link.days, mail_error)


def _get_token_user(tx: Transaction, token: str) -> User:
    return authentication.get_link_user(tx, CredentialType.PASSWORD_LINK, token, "Ask an admin for a new one.")


async def get_link_user(db: Database, token: str) -> User:
    """Does not consume `token`, because mail scanners also open links."""
    return await db.read_without_snapshot(lambda tx: _get_token_user(tx, token))


def _reset_access(tx: Transaction, token: str) -> User:
    user = _get_token_user(tx, token)
    if users.get_user_with_password_hash(tx, user.email).password_hash or identities.is_linked(tx, user.id):
        # The account may have been compromised, so a reset also revokes its other means of access.
        credentials.revoke_all(tx, CredentialType.PERSONAL_TOKEN, user.id)
        identities.unlink_identities(tx, user.id)
    return user


def redeem_link(tx: Transaction, token: str) -> User:
    """Consume `token` without setting a password. The caller must hold `lock_users`, and link an identity."""
    user = _reset_access(tx, token)
    _replace_password(tx, user, None)
    activity.add_entry(tx, user, "Used a password link with single sign-on, which leaves the account no password")
    return user


async def set_password_with_link(db: Database, token: str, new_password: NewPassword) -> User:
    db.sign_in_policy.require_local_sign_in()
    await get_link_user(db, token)
    password_hash = await hash_password(new_password.password)

    def save_password(tx: Transaction) -> User:
        users.lock_users(tx)
        user = _reset_access(tx, token)
        _set_password(tx, user, user, password_hash)
        return user

    return await db.write(save_password)


async def change_password(db: Database, user: User, change: PasswordChange, client_ip: str) -> None:
    try:
        await authentication.check_password(db, SignIn(email=user.email, password=change.current), client_ip)
    except UnauthenticatedError:
        raise InvalidFieldError("current", "is not your password") from None
    await set_password(db, user, user, change)


async def set_password(db: Database, actor: User | None, user: User, new_password: NewPassword) -> None:
    """Checks no permissions: the caller must have authorized `actor`."""
    db.sign_in_policy.require_local_sign_in()
    password_hash = await hash_password(new_password.password)
    await db.write(lambda tx: _set_password(tx, actor, user, password_hash))


def _set_password(tx: Transaction, actor: User | None, user: User, password_hash: str) -> None:
    if passkey_records.is_password_off(tx, user):
        passkey_records.report_password_on(tx, actor, user)
    _replace_password(tx, user, password_hash)
    activity.add_entry(tx, actor, f"Set the password of {user.email}")


def _replace_password(tx: Transaction, user: User, password_hash: str | None) -> None:
    """Also revokes the user's sessions and links, and ends a lockout."""
    users.set_password(tx, user.id, password_hash)
    for credential_type in (CredentialType.SESSION, CredentialType.PASSWORD_LINK, CredentialType.RECOVERY_LINK):
        credentials.revoke_all(tx, credential_type, user.id)
    authentication.clear_lockout(tx, user.email)


async def sign_out_everywhere(db: Database, user: User) -> None:
    await db.write(lambda tx: credentials.revoke_all(tx, CredentialType.SESSION, user.id))


async def get_sign_in_methods(db: Database, user: User) -> tuple[bool, bool]:
    """Return whether `user` has a password, and whether they have a single sign-on identity."""
    return await db.read_without_snapshot(
        lambda tx: (
            users.get_user_with_password_hash(tx, user.email).password_hash is not None,
            identities.is_linked(tx, user.id),
        )
    )


async def send_password_link(settings: Settings, link: PasswordLink) -> str | None:
    """Return an error message, or None on success. The mail is not queued, so that the token is never stored."""
    validity_text = f"{link.days} days" if link.days > 1 else "a day"
    url = f"{settings.public_url}{link.path}"
    purpose = "Set your password for Sayso" if settings.password_login == "on" else "Sign in to Sayso"
    text = f"{purpose} here. The link works once, within {validity_text}.\n\n{url}"
    try:
        await send_mail(
            settings,
            link.user.email,
            "Your Sayso account",
            f"{text}\n\nIf you did not expect this, ignore it.",
            generate_id("lnk"),
        )
    except ChannelError as error:
        return error.message
    return None


async def send_reset_link(db: Database, settings: Settings, email: str) -> None:
    """Mail a password link if `email` belongs to an account with a password.

    Callers are unauthenticated, so this is rate limited and does not reveal whether the account exists.
    """

    def issue_reset_link(tx: Transaction) -> PasswordLink | None:
        user, password_hash = users.get_user_with_password_hash(tx, email)
        if not (user and password_hash):
            return None
        attempt_count, _ = sign_in_attempts.record_attempt(tx, f"reset {user.id}", HOUR)
        return _issue_password_link(tx, user) if attempt_count <= _MAX_RESET_LINKS_PER_HOUR else None

    if (link := await db.write(issue_reset_link)) and (mail_error := await send_password_link(settings, link)):
        structlog.get_logger().warning("Sending a password reset link failed.", cause=mail_error)
