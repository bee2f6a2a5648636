"""Delegations. A user has at most one, and an expired one keeps its row until it is replaced."""

from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, delete, select

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, build_upsert
from sayso.store.tables import delegations

_columns = delegations.c
_is_from_user = _columns.user_id == bindparam("user_id")
_is_to_user = _columns.delegate_id == bindparam("user_id")
_select_active = (
    select(delegations).where(_columns.expires_at > bindparam("now", type_=BigInteger)).order_by(_columns.user_id)
)

_SET = build_upsert(delegations, "delegate_id", "expires_at")
_GET = Statement(_select_active.where(_is_from_user))
_LIST_ACTIVE = Statement(_select_active)
_LIST_RECEIVED = Statement(_select_active.where(_is_to_user))
_DELETE = Statement(delete(delegations).where(_is_from_user))
_DELETE_FOR_USER = Statement(delete(delegations).where(_is_from_user | _is_to_user))


class Delegation(NamedTuple):
    user_id: str  # The absent user.
    delegate_id: str
    expires_at: int


def set_delegation(tx: Transaction, delegation: Delegation) -> None:
    tx.execute(_SET, **delegation._asdict())


def get_delegation(tx: Transaction, user_id: str) -> Delegation | None:
    row = tx.fetch_one(_GET, user_id=user_id, now=tx.now)
    return Delegation(*row) if row else None


def list_active_delegations(tx: Transaction) -> list[Delegation]:
    return [Delegation(*row) for row in tx.fetch_all(_LIST_ACTIVE, now=tx.now)]


def list_received_delegations(tx: Transaction, delegate_id: str) -> list[Delegation]:
    return [Delegation(*row) for row in tx.fetch_all(_LIST_RECEIVED, user_id=delegate_id, now=tx.now)]


def delete_delegation(tx: Transaction, user_id: str) -> None:
    tx.execute(_DELETE, user_id=user_id)


def delete_for_user(tx: Transaction, user_id: str) -> None:
    """Delete the delegations from and to `user_id`."""
    tx.execute(_DELETE_FOR_USER, user_id=user_id)
