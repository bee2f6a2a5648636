"""Queries about one browser session, identified by its secret."""

from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, select

from sayso.domain.credential import CredentialType, hash_secret
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import credentials

_is_user_session = and_(
    credentials.c.kind == CredentialType.SESSION.name, credentials.c.owner_id == bindparam("user_id")
)
_has_secret = credentials.c.secret_hash == bindparam("secret_hash")

_GET_SIGN_IN = Statement(select(credentials.c.created_at, credentials.c.name).where(_is_user_session, _has_secret))
_REVOKE_OTHERS = Statement(delete(credentials).where(_is_user_session, ~_has_secret))


class SignIn(NamedTuple):
    at: int
    method: str  # A value of SessionMethod.


def get_sign_in(tx: Transaction, user_id: str, secret: str) -> SignIn | None:
    """Return None if the session has been revoked."""
    row = tx.fetch_one(_GET_SIGN_IN, user_id=user_id, secret_hash=hash_secret(secret))
    return SignIn(*row) if row else None


def revoke_other_sessions(tx: Transaction, user_id: str, secret: str) -> None:
    tx.execute(_REVOKE_OTHERS, user_id=user_id, secret_hash=hash_secret(secret))
