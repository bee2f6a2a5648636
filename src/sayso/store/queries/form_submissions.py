"""Stores the responses to recent form submissions, so that any node can replay them."""

from sqlalchemy import bindparam, delete, select, update

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement, bind_columns
from sayso.store.tables import form_submissions

_columns = form_submissions.c
_HAS_ID = _columns.id == bindparam("submission_id")
_DELETE_EXPIRED = Statement(delete(form_submissions).where(_columns.expires_at <= bindparam("now")))
_INSERT = Statement(lambda insert: insert(form_submissions).on_conflict_do_nothing().returning(_columns.id))
_SELECT = Statement(select(_columns.encrypted_response).where(_HAS_ID, _columns.expires_at > bindparam("now")))
_UPDATE = Statement(update(form_submissions).where(_HAS_ID).values(bind_columns("encrypted_response")))
_DELETE = Statement(delete(form_submissions).where(_HAS_ID))


def insert_submission(tx: Transaction, submission_id: str, lifetime_ms: int) -> bool:
    """Return False if `submission_id` already exists."""
    tx.execute(_DELETE_EXPIRED, now=tx.now)
    return bool(tx.fetch_all(_INSERT, id=submission_id, expires_at=tx.now + lifetime_ms, encrypted_response=None))


def find_submission(tx: Transaction, submission_id: str) -> Row | None:
    """The row's only column is the encrypted response, which is None while the request is in progress."""
    return tx.fetch_one(_SELECT, submission_id=submission_id, now=tx.now)


def save_response(tx: Transaction, submission_id: str, encrypted_response: bytes) -> None:
    tx.execute(_UPDATE, submission_id=submission_id, encrypted_response=encrypted_response)


def delete_submission(tx: Transaction, submission_id: str) -> None:
    tx.execute(_DELETE, submission_id=submission_id)
