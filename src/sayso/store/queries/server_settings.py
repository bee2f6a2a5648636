"""The settings that the server last started with, for commands that run without its environment."""

from sqlalchemy import bindparam, func, select, update

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.tables import instance

_GET_PUBLIC_URL = Statement(select(instance.c.public_url))
_SET_PUBLIC_URL = Statement(update(instance).values(bind_columns("public_url")))
_START_ENFORCEMENT = Statement(
    update(instance)
    .where(instance.c.sso_enforced_at.is_(None))
    .values(
        sso_enforced_at=bindparam("now"),
        sso_first_enforced_at=func.coalesce(instance.c.sso_first_enforced_at, bindparam("now")),
    )
)
_END_ENFORCEMENT = Statement(
    update(instance).where(instance.c.sso_enforced_at.is_not(None)).values(bind_columns("sso_enforced_at"))
)


def get_public_url(tx: Transaction) -> str | None:
    public_url: str | None = tx.fetch_scalar(_GET_PUBLIC_URL)
    return public_url


def set_public_url(tx: Transaction, public_url: str) -> None:
    tx.execute(_SET_PUBLIC_URL, public_url=public_url)


def set_sso_enforced(tx: Transaction, is_enforced: bool) -> bool:
    """Return whether the stored value changed."""
    if is_enforced:
        return tx.execute_and_check_affected(_START_ENFORCEMENT, now=tx.now)
    return tx.execute_and_check_affected(_END_ENFORCEMENT, sso_enforced_at=None)
