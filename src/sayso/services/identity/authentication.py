"""Authenticates API keys, tokens, sessions and passwords, and opens and closes sessions."""

import math
from collections.abc import Callable
from contextlib import suppress

from sayso.domain.access import Caller, User
from sayso.domain.credential import CredentialType
from sayso.domain.sign_in_policy import SessionMethod
from sayso.protocol.errors import ForbiddenError, RateLimitedError, UnauthenticatedError, UnavailableError
from sayso.protocol.models import ApiModel, Email
from sayso.protocol.times import DAY, HOUR, MINUTE, SECOND
from sayso.services.identity import credential_expiry, passwords, sso_enforcement
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import credentials, sign_in_attempts, users
from sayso.store.queries.credentials import CredentialUsage

SESSION_DURATION_MS = 14 * DAY
_RECOVERY_SESSION_DURATION_MS = HOUR

_LAST_USED_PRECISION_MS = MINUTE
_THROTTLE_WINDOW_MS = 15 * MINUTE
# The limit per email is higher than the limit per email and IP address, so that one client cannot lock a user out.
_MAX_ATTEMPTS_PER_IP = 10
_MAX_ATTEMPTS_PER_EMAIL = 100
# Key derivation label for the stored subject of a sign-in attempt counter.
_THROTTLE_SUBJECT_LABEL = "sign-in {email} {client_ip}"


class SignIn(ApiModel, extra="ignore"):
    email: Email
    password: passwords.PasswordInput


async def authenticate_bearer(db: Database, secret: str) -> Caller:
    def find_credential(tx: Transaction) -> tuple[Caller, CredentialUsage] | None:
        if secret.startswith(CredentialType.PROJECT_KEY):
            return credentials.find_project_key(tx, secret)
        if user_with_usage := credentials.find_user(tx, CredentialType.PERSONAL_TOKEN, secret):
            sso_enforcement.require_access(tx, user_with_usage[0].id)
        return user_with_usage

    caller = await db.coalescer.get(secret, lambda: _authenticate_credential(db, find_credential))
    if caller is None:
        await credential_expiry.require_not_expired(db, secret)
        raise UnauthenticatedError("Authorization: this key or token is unknown, or has been revoked.")
    return caller


def get_link_user(tx: Transaction, link_type: CredentialType, token: str, remedy: str) -> User:
    """Return the user of a one-time link without consuming it. `remedy` ends the error for an invalid `token`."""
    if (user_with_usage := credentials.find_user(tx, link_type, token.strip())) is None:
        raise ForbiddenError(f"This link has been used, has expired, or is incomplete. {remedy}")
    return user_with_usage[0]


async def authenticate_session(db: Database, secret: str) -> User | None:
    def find_session(tx: Transaction) -> tuple[User, CredentialUsage] | None:
        if (user_with_usage := credentials.find_user(tx, CredentialType.SESSION, secret)) is None:
            return None
        user, usage = user_with_usage
        return user_with_usage if sso_enforcement.is_session_allowed(tx, user.id, usage.credential_id) else None

    return await _authenticate_credential(db, find_session)


async def _authenticate_credential[CallerType](
    db: Database, find_credential: Callable[[Transaction], tuple[CallerType, CredentialUsage] | None]
) -> CallerType | None:
    """Return the caller that `find_credential` finds, and update the credential's last-used time."""
    caller_with_usage, now = await db.read_without_snapshot(lambda tx: (find_credential(tx), tx.now))
    if caller_with_usage is None:
        return None
    caller, (credential_id, last_used_at) = caller_with_usage
    if last_used_at is None or now - last_used_at >= _LAST_USED_PRECISION_MS:
        with suppress(UnavailableError):  # With a full disk, reading must still work.
            await db.write(lambda tx: credentials.update_last_used(tx, credential_id))
    return caller


def _derive_throttle_subject(db: Database, email: str, client_ip: str = "") -> str:
    return db.cipher.derive_key(_THROTTLE_SUBJECT_LABEL.format(email=email, client_ip=client_ip)).hex()


def clear_lockout(tx: Transaction, email: str) -> None:
    """Delete the attempt counters of `email`. Its subject is a prefix of its subject for each IP address."""
    sign_in_attempts.delete_attempts_by_prefix(tx, _derive_throttle_subject(tx.database, email))


def _build_throttle_error(remaining_ms: int) -> RateLimitedError:
    message = f"Too many attempts to sign in. Try again in {math.ceil(remaining_ms / MINUTE)} minutes."
    return RateLimitedError(message, math.ceil(remaining_ms / SECOND))


async def check_password(db: Database, attempt: SignIn, client_ip: str) -> User:
    """The attempt is counted before the password is verified, so that concurrent requests cannot exceed the limit."""
    db.sign_in_policy.require_local_sign_in()
    email_subject = _derive_throttle_subject(db, attempt.email)
    ip_subject = email_subject + _derive_throttle_subject(db, attempt.email, client_ip)

    def record_attempt(tx: Transaction) -> tuple[User | None, str | None]:
        limits = {ip_subject: _MAX_ATTEMPTS_PER_IP, email_subject: _MAX_ATTEMPTS_PER_EMAIL}
        # Read first: an error after a write makes the engine rerun the other functions of the batch.
        for subject, limit in limits.items():
            if (window := sign_in_attempts.get_window(tx, subject)) and window.attempt_count >= limit:
                raise _build_throttle_error(window.resets_at - tx.now)
        for subject, limit in limits.items():
            if (window := sign_in_attempts.record_attempt(tx, subject, _THROTTLE_WINDOW_MS)).attempt_count > limit:
                raise _build_throttle_error(window.resets_at - tx.now)
        return users.get_user_with_password_hash(tx, attempt.email)

    def reset_attempts(tx: Transaction) -> None:
        sign_in_attempts.delete_attempts(tx, ip_subject)
        sign_in_attempts.delete_attempts(tx, email_subject)

    user, password_hash = await db.write(record_attempt)
    if not await passwords.verify_password(attempt.password, password_hash) or user is None:
        raise UnauthenticatedError("The email or the password is wrong.", code="wrong_password")
    await db.write(reset_attempts)
    return user


async def open_session(db: Database, user: User, method: SessionMethod) -> str:
    if method is SessionMethod.LOCAL:
        db.sign_in_policy.require_local_sign_in()
        # Such a session would be refused at its first request, with a redirect that gives no reason.
        if error := await db.read_without_snapshot(lambda tx: sso_enforcement.get_access_error(tx, user.id)):
            raise ForbiddenError(str(error), code=error.code)
    duration_ms = _RECOVERY_SESSION_DURATION_MS if method is SessionMethod.RECOVERY else SESSION_DURATION_MS
    credential = await db.write(
        lambda tx: credentials.issue_credential(tx, CredentialType.SESSION, user.id, method.value, tx.now + duration_ms)
    )
    return credential.secret


async def close_session(db: Database, secret: str) -> None:
    await db.write(lambda tx: credentials.revoke_secret(tx, secret))
