"""Finds the project keys and personal tokens that have expired, or are about to."""

from sqlalchemy import bindparam, func, null, or_, select, update

from sayso.domain.credential import API_CREDENTIAL_TYPES, CredentialType, OwnedCredential, hash_secret
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement
from sayso.store.tables import credentials, projects, users

_WARNING_BATCH_SIZE = 50

_columns = credentials.c
_owner_name = func.coalesce(
    select(projects.c.name).where(projects.c.id == _columns.owner_id).scalar_subquery(),
    select(users.c.email).where(users.c.id == _columns.owner_id).scalar_subquery(),
)
_select_owned = select(
    _columns.kind, _columns.id, _columns.name, _columns.expires_at, _columns.owner_id, _owner_name
).where(or_(*(_columns.kind == credential_type.name for credential_type in API_CREDENTIAL_TYPES)))

_FIND_EXPIRED = Statement(
    _select_owned.where(_columns.secret_hash == bindparam("secret_hash"), _columns.expires_at <= bindparam("now"))
)
_LIST_DUE_WARNINGS = Statement(
    _select_owned.where(_columns.warn_at <= bindparam("now")).order_by(_columns.warn_at).limit(_WARNING_BATCH_SIZE)
)
_LIST_EXPIRING = Statement(
    _select_owned.where(_columns.expires_at.between(bindparam("start"), bindparam("end"))).order_by(_columns.expires_at)
)
_CLAIM_WARNING = Statement(
    update(credentials)
    .where(_columns.id == bindparam("credential_id"), _columns.warn_at.is_not(None))
    .values(warn_at=null())
)


def _decode_row(row: Row) -> OwnedCredential:
    type_name, *values = row
    return OwnedCredential(CredentialType[type_name], *values)


def find_expired(tx: Transaction, secret: str) -> OwnedCredential | None:
    row = tx.fetch_one(_FIND_EXPIRED, secret_hash=hash_secret(secret), now=tx.now)
    return _decode_row(row) if row else None


def list_due_warnings(tx: Transaction) -> list[OwnedCredential]:
    return list(map(_decode_row, tx.fetch_all(_LIST_DUE_WARNINGS, now=tx.now)))


def list_expiring(tx: Transaction, start: int, end: int) -> list[OwnedCredential]:
    return list(map(_decode_row, tx.fetch_all(_LIST_EXPIRING, start=start, end=end)))


def claim_warning(tx: Transaction, credential_id: str) -> bool:
    """Return False if another node has claimed it, or the credential was revoked."""
    return tx.execute_and_check_affected(_CLAIM_WARNING, credential_id=credential_id)
