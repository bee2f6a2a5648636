"""Users and their personal tokens."""

import hmac
from typing import Annotated

from msgspec.structs import replace

from sayso.domain import access
from sayso.domain.access import User, WorkspaceRole
from sayso.domain.credential import Credential, CredentialType, IssuedCredential
from sayso.protocol.errors import ConflictError, ForbiddenError, InvalidFieldError, NotFoundError
from sayso.protocol.ids import generate_id
from sayso.protocol.models import ApiModel, CaseInsensitive, Email, Label
from sayso.services.core import access_events, authorization
from sayso.services.core.change_log import SERVER
from sayso.services.identity import authority, credential_rotation, passkey_records
from sayso.services.identity.credential_rotation import CredentialExpiry, NewCredential
from sayso.services.identity.passwords import Password, hash_password
from sayso.store.engine.database import Database, Transaction, TransactionFunction
from sayso.store.queries import account_messages, credentials, delegations, suspensions, users

# Changing this key derivation label invalidates a setup link that was already printed.
_SETUP_TOKEN_LABEL = "set-up link"


class NewUser(ApiModel):
    email: Email
    name: Label | None = None
    role: Annotated[WorkspaceRole, CaseInsensitive] = "member"
    password: Password | None = None


class UserChange(ApiModel):
    name: Label | None = None
    role: Annotated[WorkspaceRole, CaseInsensitive] | None = None


async def add_user(db: Database, actor: User, new_user: NewUser) -> User:
    access.require_can_manage_roles(actor, new_user.role)
    if new_user.password and actor.token_expires_at is not None:
        raise ForbiddenError("password: a token that expires cannot set one, because it would outlive the token.")
    return await _create_user(db, new_user, None, actor)


async def add_user_as_operator(
    db: Database, new_user: NewUser, precondition: TransactionFunction[None] | None = None
) -> User:
    """Add a user without an authorization check, for an operator with direct database access."""
    return await _create_user(db, new_user, precondition, None)


async def _create_user(
    db: Database, new_user: NewUser, precondition: TransactionFunction[None] | None, actor: User | None
) -> User:
    if new_user.password and db.sign_in_policy.is_sso_enforced:
        raise InvalidFieldError("password", "must be omitted, because SAYSO_PASSWORD_LOGIN is off")
    user = User(generate_id("usr"), new_user.email, new_user.name, new_user.role)
    password_hash = await hash_password(new_user.password) if new_user.password else None

    def insert_user(tx: Transaction) -> None:
        users.lock_users(tx)
        if precondition:
            precondition(tx)
        if suspensions.get_account_by_email(tx, new_user.email):
            raise ConflictError(f"email: {new_user.email} already has an account.", code="email_taken")
        users.insert_user(tx, user, password_hash)
        access_events.record_user_change(tx, actor, None, user, "added", f"Added {user.email} as {user.role}")

    await db.write(insert_user)
    return user


async def get_setup_token(db: Database) -> str | None:
    """Return the token of the link that creates the owner, or None once a user exists."""
    return await db.read_without_snapshot(_derive_setup_token)


def _derive_setup_token(tx: Transaction) -> str | None:
    return None if users.has_any_user(tx) else tx.cipher.derive_key(_SETUP_TOKEN_LABEL).hex()


def _require_setup_token(tx: Transaction, token: str) -> None:
    expected = _derive_setup_token(tx)
    if expected is None:
        raise ForbiddenError("This link has been used: Sayso already has an owner. Sign in instead.")
    if not hmac.compare_digest(token.encode(), expected.encode()):
        raise ForbiddenError("To create the owner, open the whole link that `sayso serve` printed.")


async def check_setup_token(db: Database, token: str) -> None:
    await db.read_without_snapshot(lambda tx: _require_setup_token(tx, token))


async def set_up_owner(db: Database, token: str, new_user: NewUser) -> User:
    await check_setup_token(db, token)
    return await add_user_as_operator(
        db, new_user.model_copy(update={"role": "owner"}), lambda tx: _require_setup_token(tx, token)
    )


async def get_user_by_email(db: Database, email: str, *, allow_suspended: bool = False) -> User:
    user = await db.read_without_snapshot(lambda tx: suspensions.get_account_by_email(tx, email))
    if user is None:
        raise NotFoundError("user")
    if not allow_suspended:
        require_not_suspended(user)
    return user


def require_not_suspended(user: User) -> None:
    if user.is_suspended:
        raise ConflictError(f"{user.email} is suspended. Reinstate them first.", code="user_suspended")


async def list_users(db: Database, user: User) -> list[User]:
    access.require_workspace_admin(user)
    return await db.read(suspensions.list_accounts)


async def update_user(db: Database, actor: User, user_id: str, changes: UserChange) -> User:
    def save_changes(tx: Transaction) -> User:
        before = get_manageable_user(tx, actor, user_id)
        after = replace(before, name=changes.name or before.name, role=changes.role or before.role)
        access.require_can_manage_roles(actor, after.role)
        users.update_user(tx, after)
        for field_name, old_value, new_value in (("role", before.role, after.role), ("name", before.name, after.name)):
            if old_value != new_value:
                description = f"Changed the {field_name} of {before.email} from {old_value or 'nothing'} to {new_value}"
                access_events.record_user_change(tx, actor, before, after, field_name, description)
        if before.role != after.role:
            # The issuer of a link may still have it, and could take over an account whose role now exceeds their own.
            credentials.revoke_all(tx, CredentialType.PASSWORD_LINK, before.id)
            credentials.revoke_links_issued_by(tx, before.id)
            authority.revoke_lost_authority(tx, [before.id])
        require_remaining_owner(tx, before)
        return after

    return await db.write(save_changes)


async def remove_user(db: Database, actor: User, user_id: str) -> None:
    def save_removal(tx: Transaction) -> None:
        user = get_manageable_user(tx, actor, user_id)
        passkey_records.delete_all_passkeys(tx, actor, user)
        access_events.record_user_removal(tx, actor, user)
        users.remove_user(tx, user.id)
        account_messages.delete_for_user(tx, user.id)
        revoke_access(tx, user.id)
        require_remaining_owner(tx, user)

    await db.write(save_removal)


def revoke_access(tx: Transaction, user_id: str) -> None:
    """End everything that acts in the name of a user who is already stored as suspended or removed."""
    authority.revoke_lost_authority(tx, [user_id])
    own_delegation = delegations.get_delegation(tx, user_id)
    for delegation in filter(None, [own_delegation, *delegations.list_received_delegations(tx, user_id)]):
        if absent_user := suspensions.get_account(tx, delegation.user_id):
            description = f"Ended the delegation of {absent_user.email}, because one of its users lost access"
            access_events.record_delegation_change(tx, SERVER, "delegation_ended", absent_user, delegation, description)
    delegations.delete_for_user(tx, user_id)
    credentials.revoke_links_issued_by(tx, user_id)
    for credential_type in CredentialType:
        credentials.revoke_all(tx, credential_type, user_id)


def get_manageable_user(tx: Transaction, actor: User, user_id: str) -> User:
    access.require_workspace_admin(actor)
    users.lock_users(tx)
    user = authorization.get_user_or_raise(tx, user_id)
    access.require_can_manage_roles(actor, user.role)
    return user


def require_remaining_owner(tx: Transaction, changed_user: User) -> None:
    if changed_user.role == "owner" and not any(user.role == "owner" for user in users.list_users(tx)):
        raise ConflictError("The workspace needs an active owner. Make someone else an owner first.", code="last_owner")


async def list_tokens(db: Database, user: User) -> list[Credential]:
    return await db.read(lambda tx: credentials.list_credentials(tx, CredentialType.PERSONAL_TOKEN, user.id))


async def add_token(db: Database, user: User, new_token: NewCredential) -> IssuedCredential:
    return await db.write(
        lambda tx: credential_rotation.issue_credential(tx, user, CredentialType.PERSONAL_TOKEN, user.id, new_token)
    )


async def rotate_token(db: Database, user: User, token_id: str, expiry: CredentialExpiry) -> IssuedCredential:
    return await db.write(
        lambda tx: credential_rotation.rotate_credential(
            tx, user, CredentialType.PERSONAL_TOKEN, user.id, token_id, expiry
        )
    )


async def revoke_token(db: Database, user: User, token_id: str) -> None:
    await db.write(
        lambda tx: credential_rotation.revoke_credential(tx, user, CredentialType.PERSONAL_TOKEN, user.id, token_id)
    )
