"""Registers, renames and removes passkeys, and turns a password off and on. A token can do none of these."""

from typing import NamedTuple

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.credential import CredentialType
from sayso.domain.passkey import Passkey
from sayso.domain.relying_party import RelyingPartyError
from sayso.protocol.errors import ConflictError, NotFoundError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.ids import generate_id
from sayso.protocol.models import ApiModel, Label
from sayso.services.core import authorization
from sayso.services.identity import passkey_ceremonies, passkey_records, user_management
from sayso.services.identity.accounts import NewPassword
from sayso.services.identity.fresh_sign_in import (
    BrowserSession,
    is_sign_in_fresh,
    list_usable_passkeys,
    require_fresh_sign_in,
)
from sayso.services.identity.passkey_challenges import consume_nonce, issue_nonce
from sayso.services.identity.passwords import hash_password
from sayso.settings import Settings
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import activity, credentials, identities, passkeys, sessions, users

MAX_PASSKEYS_PER_USER = 20


class PasskeyName(ApiModel):
    name: Label


class PasskeyOverview(NamedTuple):
    """The passkeys of `owner`. The other fields describe the session's user."""

    owner: User
    passkeys: list[Passkey]
    rp_id: str | None
    unavailable_reason: str | None
    is_fresh: bool
    has_usable_passkey: bool
    has_password: bool
    has_identity: bool


async def get_overview(db: Database, session: BrowserSession, owner_id: str | None = None) -> PasskeyOverview:
    """`owner_id` selects another user's passkeys, for an admin."""
    try:
        rp_id, unavailable_reason = session.relying_party.id, None
    except RelyingPartyError as error:
        rp_id, unavailable_reason = None, str(error)

    def read_overview(tx: Transaction) -> PasskeyOverview:
        if owner_id:
            access.require_workspace_admin(session.user)
        owner = authorization.get_user_or_raise(tx, owner_id) if owner_id else session.user
        return PasskeyOverview(
            owner=owner,
            passkeys=passkeys.list_passkeys(tx, owner.id),
            rp_id=rp_id,
            unavailable_reason=unavailable_reason,
            is_fresh=is_sign_in_fresh(tx, session),
            has_usable_passkey=bool(list_usable_passkeys(tx, session)),
            has_password=_has_password(tx, session.user),
            has_identity=identities.is_linked(tx, session.user.id),
        )

    return await db.read(read_overview)


async def create_registration_options(db: Database, session: BrowserSession) -> JsonObject:
    """The sign-in must be fresh now, not when the response arrives: by then the device has stored the passkey."""
    relying_party = session.relying_party

    def build_options(tx: Transaction) -> JsonObject:
        require_fresh_sign_in(tx, session)
        if len(passkeys.list_passkeys(tx, session.user.id)) >= MAX_PASSKEYS_PER_USER:
            raise ConflictError(f"An account can have at most {MAX_PASSKEYS_PER_USER} passkeys. Remove one first.")
        nonce = issue_nonce(tx, _build_registration_subject(tx, session))
        usable_passkeys = list_usable_passkeys(tx, session)
        return passkey_ceremonies.build_creation_options(relying_party, nonce, session.user, usable_passkeys)

    return await db.read(build_options)


def _build_registration_subject(tx: Transaction, session: BrowserSession) -> str:
    """Any change to the user's passkeys invalidates the challenge, since the checks at its creation depend on them."""
    passkey_ids = [passkey.id for passkey in passkeys.list_passkeys(tx, session.user.id)]
    return " ".join(["register", session.secret, *passkey_ids])


async def register_passkey(db: Database, session: BrowserSession, name: str, response_json: str) -> Passkey:
    user, relying_party = session.user, session.relying_party
    response = passkey_ceremonies.verify_registration(relying_party, response_json)

    def save_passkey(tx: Transaction) -> Passkey:
        users.lock_users(tx)
        if sessions.get_sign_in(tx, user.id, session.secret) is None:
            raise ConflictError("Your session has ended. Sign in again.")
        consume_nonce(tx, response.nonce, _build_registration_subject(tx, session))
        if passkeys.find_passkey(tx, response.credential_id):
            raise ConflictError("This passkey is already registered.")
        passkey = Passkey(
            id=generate_id("pky"),
            user_id=user.id,
            name=name,
            credential_id=response.credential_id,
            public_key=response.public_key,
            rp_id=relying_party.id,
            sign_count=response.sign_count,
            created_at=tx.now,
        )
        passkey_records.add_passkey(tx, user, passkey)
        credentials.revoke_all(tx, CredentialType.PASSWORD_LINK, user.id)
        return passkey

    return await db.write(save_passkey)


async def rename_passkey(db: Database, session: BrowserSession, passkey_id: str, name: str) -> None:
    """Needs a fresh sign-in too, because the user relies on the names to decide which passkey to remove."""

    def save_name(tx: Transaction) -> None:
        _lock_account(tx, session)
        passkey = _get_own_passkey(tx, session, passkey_id)
        if name != passkey.name:
            passkeys.rename_passkey(tx, passkey.id, name)
            activity.add_entry(tx, session.user, f"Renamed their passkey “{passkey.name}” to “{name}”")

    await db.write(save_name)


async def remove_passkey(db: Database, settings: Settings, session: BrowserSession, passkey_id: str) -> None:
    """Also ends the user's other sessions, since the passkey may have opened one on a lost device."""
    user = session.user

    def save_removal(tx: Transaction) -> None:
        _lock_account(tx, session)
        passkey = _get_own_passkey(tx, session, passkey_id)
        can_use_provider = settings.oidc_issuer and identities.is_linked(tx, user.id)
        if list_usable_passkeys(tx, session) == [passkey] and not (_has_password(tx, user) or can_use_provider):
            raise ConflictError(
                "This passkey is your only way to sign in. Add another, or turn your password on, first.",
                code="last_sign_in_method",
            )
        passkey_records.delete_passkey(tx, user, user, passkey)
        sessions.revoke_other_sessions(tx, user.id, session.secret)

    await db.write(save_removal)


async def turn_password_off(db: Database, session: BrowserSession) -> None:
    """Delete the password's hash, and end the links and other sessions that could outlive it."""
    user = session.user

    def delete_password(tx: Transaction) -> None:
        _lock_account(tx, session)
        if not list_usable_passkeys(tx, session):
            raise ConflictError("Add a passkey before you turn your password off.", code="last_sign_in_method")
        if _has_password(tx, user):
            users.set_password(tx, user.id, None)
            credentials.revoke_all(tx, CredentialType.PASSWORD_LINK, user.id)
            sessions.revoke_other_sessions(tx, user.id, session.secret)
            passkey_records.report_change(tx, user, user, "Turned off the password", "Your password was turned off")

    await db.write(delete_password)


async def turn_password_on(db: Database, session: BrowserSession, new_password: NewPassword) -> None:
    db.sign_in_policy.require_local_sign_in()
    await db.read(lambda tx: require_fresh_sign_in(tx, session))  # Hashing is expensive, so check first.
    user, password_hash = session.user, await hash_password(new_password.password)

    def save_password(tx: Transaction) -> None:
        _lock_account(tx, session)
        if not passkey_records.is_password_off(tx, user):
            raise ConflictError("Your password is not turned off.")
        passkey_records.report_password_on(tx, user, user)
        users.set_password(tx, user.id, password_hash)

    await db.write(save_password)


async def reset_passkeys(db: Database, session: BrowserSession, user_id: str) -> None:
    """Remove all passkeys of `user_id` as an admin, after a lost device."""

    def save_reset(tx: Transaction) -> None:
        user = user_management.get_manageable_user(tx, session.user, user_id)
        if user.id == session.user.id:
            raise ConflictError("Remove your own passkeys under Account.")
        require_fresh_sign_in(tx, session)
        _reset_passkeys(tx, session.user, user)

    await db.write(save_reset)


async def reset_passkeys_as_operator(db: Database, user: User) -> int:
    """Return the number of passkeys removed. Checks no permissions: the operator has direct database access."""

    def save_reset(tx: Transaction) -> int:
        users.lock_users(tx)
        return _reset_passkeys(tx, None, user)

    return await db.write(save_reset)


def _reset_passkeys(tx: Transaction, actor: User | None, user: User) -> int:
    if removed_count := passkey_records.delete_all_passkeys(tx, actor, user):
        credentials.revoke_all(tx, CredentialType.SESSION, user.id)
    return removed_count


def _lock_account(tx: Transaction, session: BrowserSession) -> None:
    """The lock keeps two concurrent requests from each removing one of the last two ways to sign in."""
    users.lock_users(tx)
    require_fresh_sign_in(tx, session)


def _get_own_passkey(tx: Transaction, session: BrowserSession, passkey_id: str) -> Passkey:
    for passkey in passkeys.list_passkeys(tx, session.user.id):
        if passkey.id == passkey_id:
            return passkey
    raise NotFoundError("passkey")


def _has_password(tx: Transaction, user: User) -> bool:
    return users.get_user_with_password_hash(tx, user.email).password_hash is not None
