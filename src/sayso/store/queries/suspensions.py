"""Suspension of users. The queries in `users` omit suspended users, and those here include them."""

from sqlalchemy import bindparam, select

from sayso.domain.access import User
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement, bind_columns
from sayso.store.queries.lock_queues import JoinsLockQueue
from sayso.store.queries.users import UPDATE_USER, USER_COLUMNS
from sayso.store.tables import users

_select_accounts = select(*USER_COLUMNS, users.c.suspended_at).where(users.c.removed_at.is_(None))
_this_user = users.c.id == bindparam("user_id")

_LIST_ALL = Statement(_select_accounts.order_by(users.c.email))
_GET_BY_ID = Statement(_select_accounts.where(_this_user))
_GET_BY_EMAIL = Statement(_select_accounts.where(users.c.email == bindparam("email")))
_SET_SUSPENDED_AT = Statement(UPDATE_USER.values(bind_columns("suspended_at")))
_select_id = select(users.c.id).where(_this_user)
_LOCK = Statement(_select_id.where(JoinsLockQueue(users.c.id, "exclusive")).with_for_update(key_share=True))
_TRY_LOCK = Statement(_select_id.with_for_update(key_share=True, skip_locked=True))
_TRY_LOCK_SHARED = Statement(
    _select_id.where(JoinsLockQueue(users.c.id, "try_shared")).with_for_update(read=True, skip_locked=True)
)


def decode_account(row: Row) -> User:
    user_id, email, name, role, suspended_at = row
    return User(user_id, email, name, role, is_suspended=suspended_at is not None)


def list_accounts(tx: Transaction) -> list[User]:
    return list(map(decode_account, tx.fetch_all(_LIST_ALL)))


def get_account(tx: Transaction, user_id: str) -> User | None:
    row = tx.fetch_one(_GET_BY_ID, user_id=user_id)
    return decode_account(row) if row else None


def get_account_by_email(tx: Transaction, email: str) -> User | None:
    row = tx.fetch_one(_GET_BY_EMAIL, email=email)
    return decode_account(row) if row else None


def set_suspended(tx: Transaction, user_id: str, *, is_suspended: bool) -> None:
    tx.execute(_SET_SUSPENDED_AT, user_id=user_id, suspended_at=tx.now if is_suspended else None)


def try_lock_account_shared(tx: Transaction, user_id: str) -> bool:
    """Block `lock_account` until this transaction ends. Return False if another one holds or awaits that lock."""
    return tx.fetch_one(_TRY_LOCK_SHARED, user_id=user_id) is not None


def lock_account(tx: Transaction, user_id: str) -> None:
    """Wait for the user's votes in progress, and block later ones until this transaction ends."""
    # A team change locks every member, so only a contended row joins its queue.
    if tx.fetch_one(_TRY_LOCK, user_id=user_id) is None:
        tx.fetch_all(_LOCK, user_id=user_id)
