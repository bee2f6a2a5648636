"""Project keys, personal tokens, sessions and password links. Revoking a credential deletes its row."""

from typing import Any, NamedTuple

from sqlalchemy import Select, and_, bindparam, delete, insert, or_, select, update

from sayso.domain.access import ProjectKey, User
from sayso.domain.credential import (
    API_CREDENTIAL_TYPES,
    EXPIRY_WARNING_MS,
    Credential,
    CredentialType,
    IssuedCredential,
    generate_secret,
    hash_secret,
)
from sayso.protocol.ids import generate_id
from sayso.protocol.times import DAY
from sayso.store import tables
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.queries import projects, users
from sayso.store.tables import credentials

# An expired key or token is kept at least this long, so that a request with it is told why it fails.
_EXPIRED_RETENTION_MS = 90 * DAY
_CREDENTIAL_COLUMNS = tuple(credentials.c[name] for name in Credential.__struct_fields__)
IS_UNEXPIRED = or_(credentials.c.expires_at.is_(None), credentials.c.expires_at > bindparam("now"))
_has_owner_and_kind = and_(credentials.c.owner_id == bindparam("owner_id"), credentials.c.kind == bindparam("kind"))


def _select_by_secret(*columns: Any) -> Select[Any, Any]:
    return select(credentials.c.id, credentials.c.last_used_at, *columns).where(
        credentials.c.secret_hash == bindparam("secret_hash"),
        credentials.c.kind == bindparam("kind"),
        IS_UNEXPIRED,
    )


_FIND_PROJECT_KEY = Statement(
    _select_by_secret(credentials.c.name, credentials.c.agent_id, *projects.PROJECT_COLUMNS).where(
        credentials.c.owner_id == tables.projects.c.id
    )
)
_FIND_USER = Statement(
    _select_by_secret(credentials.c.expires_at, *users.USER_COLUMNS).where(
        credentials.c.owner_id == tables.users.c.id, users.IS_ACTIVE
    )
)
_INSERT = Statement(insert(credentials))
_LIST = Statement(select(*_CREDENTIAL_COLUMNS).where(_has_owner_and_kind).order_by(credentials.c.id))
_REVOKE = Statement(
    delete(credentials).where(_has_owner_and_kind, credentials.c.id == bindparam("id")).returning(*_CREDENTIAL_COLUMNS)
)
_REVOKE_ALL = Statement(delete(credentials).where(_has_owner_and_kind))
_REVOKE_LINKS_BY_ISSUER = Statement(
    delete(credentials).where(
        credentials.c.kind == CredentialType.PASSWORD_LINK.name, credentials.c.issuer_id == bindparam("issuer_id")
    )
)
_REVOKE_SECRET = Statement(delete(credentials).where(credentials.c.secret_hash == bindparam("secret_hash")))
_DELETE_EXPIRED = Statement(
    delete(credentials).where(_has_owner_and_kind, credentials.c.expires_at <= bindparam("cutoff"))
)
_UPDATE_LAST_USED = Statement(
    update(credentials).where(credentials.c.id == bindparam("credential_id")).values(bind_columns("last_used_at"))
)


class CredentialUsage(NamedTuple):
    credential_id: str
    last_used_at: int | None


def issue_credential(
    tx: Transaction,
    kind: CredentialType,
    owner_id: str,
    name: str,
    expires_at: int | None = None,
    *,
    issuer_id: str | None = None,
    agent_id: str | None = None,
) -> IssuedCredential:
    """`issuer_id` is the user who issues a password link for `owner_id`."""
    secret = generate_secret(kind)
    credential = Credential(generate_id("key"), name, f"{kind}…{secret[-4:]}", tx.now, expires_at, None, agent_id)
    is_for_api = kind in API_CREDENTIAL_TYPES
    cutoff = tx.now - _EXPIRED_RETENTION_MS if is_for_api else tx.now
    tx.execute(_DELETE_EXPIRED, owner_id=owner_id, kind=kind.name, cutoff=cutoff)
    tx.execute(
        _INSERT,
        id=credential.id,
        kind=kind.name,
        owner_id=owner_id,
        name=name,
        secret_hash=hash_secret(secret),
        hint=credential.hint,
        created_at=tx.now,
        expires_at=expires_at,
        last_used_at=None,
        issuer_id=issuer_id,
        agent_id=agent_id,
        warn_at=expires_at - EXPIRY_WARNING_MS if expires_at and is_for_api else None,
    )
    return IssuedCredential(credential, secret)


def find_project_key(tx: Transaction, secret: str) -> tuple[ProjectKey, CredentialUsage] | None:
    row = tx.fetch_one(
        _FIND_PROJECT_KEY, secret_hash=hash_secret(secret), kind=CredentialType.PROJECT_KEY.name, now=tx.now
    )
    if row is None:
        return None
    credential_id, last_used_at, name, agent_id, project_id, origin, sealed_settings = row
    project = projects.decode_project(tx.cipher, project_id, origin, sealed_settings)
    return ProjectKey(credential_id, project, name, agent_id), CredentialUsage(credential_id, last_used_at)


def find_user(tx: Transaction, kind: CredentialType, secret: str) -> tuple[User, CredentialUsage] | None:
    row = tx.fetch_one(_FIND_USER, secret_hash=hash_secret(secret), kind=kind.name, now=tx.now)
    if row is None:
        return None
    credential_id, last_used_at, expires_at, user_id, email, name, role = row
    user = User(
        user_id,
        email,
        name,
        role,
        "web" if kind is CredentialType.SESSION else "api",
        expires_at if kind is CredentialType.PERSONAL_TOKEN else None,
    )
    return user, CredentialUsage(credential_id, last_used_at)


def list_credentials(tx: Transaction, kind: CredentialType, owner_id: str) -> list[Credential]:
    return [Credential(*row) for row in tx.fetch_all(_LIST, owner_id=owner_id, kind=kind.name)]


def revoke_credential(tx: Transaction, kind: CredentialType, owner_id: str, credential_id: str) -> Credential | None:
    """Return the revoked credential, or None if `owner_id` has no such credential."""
    row = tx.fetch_one(_REVOKE, owner_id=owner_id, kind=kind.name, id=credential_id)
    return Credential(*row) if row else None


def revoke_all(tx: Transaction, kind: CredentialType, owner_id: str) -> None:
    tx.execute(_REVOKE_ALL, owner_id=owner_id, kind=kind.name)


def revoke_secret(tx: Transaction, secret: str) -> None:
    tx.execute(_REVOKE_SECRET, secret_hash=hash_secret(secret))


def update_last_used(tx: Transaction, credential_id: str) -> None:
    tx.execute(_UPDATE_LAST_USED, credential_id=credential_id, last_used_at=tx.now)


def revoke_links_issued_by(tx: Transaction, user_id: str) -> None:
    tx.execute(_REVOKE_LINKS_BY_ISSUER, issuer_id=user_id)
