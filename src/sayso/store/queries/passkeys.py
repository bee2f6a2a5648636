"""Passkeys, and the nonces of the challenges that have been answered. Removing a passkey deletes its row."""

from msgspec.structs import asdict
from sqlalchemy import bindparam, delete, insert, select, update

from sayso.domain.passkey import Passkey
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.tables import passkey_nonces, passkeys

_select_passkeys = select(*(passkeys.c[name] for name in Passkey.__struct_fields__))
_this_passkey = passkeys.c.id == bindparam("passkey_id")

_INSERT = Statement(insert(passkeys))
_LIST = Statement(_select_passkeys.where(passkeys.c.user_id == bindparam("user_id")).order_by(passkeys.c.id))
_LIST_OWNER_IDS = Statement(select(passkeys.c.user_id).distinct())
_FIND = Statement(_select_passkeys.where(passkeys.c.credential_id == bindparam("credential_id")).with_for_update())
_RENAME = Statement(update(passkeys).where(_this_passkey).values(bind_columns("name")))
_RECORD_USE = Statement(update(passkeys).where(_this_passkey).values(bind_columns("sign_count", "last_used_at")))
_DELETE = Statement(delete(passkeys).where(_this_passkey))
_INSERT_NONCE = Statement(lambda insert: insert(passkey_nonces).on_conflict_do_nothing())
_DELETE_EXPIRED_NONCES = Statement(delete(passkey_nonces).where(passkey_nonces.c.expires_at <= bindparam("now")))


def insert_passkey(tx: Transaction, passkey: Passkey) -> None:
    tx.execute(_INSERT, **asdict(passkey))


def list_passkeys(tx: Transaction, user_id: str, rp_id: str | None = None) -> list[Passkey]:
    """With `rp_id`, omit the passkeys that were registered under another public URL."""
    user_passkeys = (Passkey(*row) for row in tx.fetch_all(_LIST, user_id=user_id))
    return [passkey for passkey in user_passkeys if rp_id in (None, passkey.rp_id)]


def list_owner_ids(tx: Transaction) -> set[str]:
    return {user_id for (user_id,) in tx.fetch_all(_LIST_OWNER_IDS)}


def find_passkey(tx: Transaction, credential_id: bytes) -> Passkey | None:
    """Needs a write transaction: it locks the row, which serializes a use with other uses and with its removal."""
    row = tx.fetch_one(_FIND, credential_id=credential_id)
    return Passkey(*row) if row else None


def rename_passkey(tx: Transaction, passkey_id: str, name: str) -> None:
    tx.execute(_RENAME, passkey_id=passkey_id, name=name)


def record_use(tx: Transaction, passkey_id: str, sign_count: int) -> None:
    tx.execute(_RECORD_USE, passkey_id=passkey_id, sign_count=sign_count, last_used_at=tx.now)


def delete_passkey(tx: Transaction, passkey_id: str) -> None:
    tx.execute(_DELETE, passkey_id=passkey_id)


def insert_used_nonce(tx: Transaction, nonce: str, expires_at: int) -> bool:
    """Return False if `nonce` is already stored."""
    tx.execute(_DELETE_EXPIRED_NONCES, now=tx.now)
    return tx.execute_and_check_affected(_INSERT_NONCE, nonce=nonce, expires_at=expires_at)
