"""Messages to one user about their account or their projects. Each row is also its own entry in the mail queue."""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, insert, select, update

from sayso.protocol.ids import generate_id
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.queries.leases import LeasedTable, RowKey
from sayso.store.tables import account_messages, users

MAX_LISTED_MESSAGES = 50
_MAX_DUE_MESSAGES = 10  # For each poll of the queue. It limits the rate of new SMTP connections.

_columns = account_messages.c
LEASES = LeasedTable(_columns.send_at, "failure_count", "error")

_is_of_user = _columns.user_id == bindparam("recipient_id")
_is_unread = _columns.read_at.is_(None)
_INSERT = Statement(
    insert(account_messages).values(
        bind_columns("id", "user_id", "created_at", "subject", "text", "send_at", "failure_count")
    )
)
_LIST = Statement(
    select(_columns.id, _columns.created_at, _columns.subject, _columns.text, _columns.read_at)
    .where(_is_of_user)
    .order_by(_is_unread.desc(), _columns.id.desc())
    .limit(MAX_LISTED_MESSAGES)
)
_COUNT_UNREAD = Statement(select(func.count()).where(_is_of_user, _is_unread))
_MARK_READ = Statement(
    update(account_messages)
    .where(_is_of_user, _is_unread, _columns.id == bindparam("message_id"))
    .values(bind_columns("read_at"))
)
_LIST_DUE = Statement(
    select(_columns.user_id, _columns.id)
    .where(_columns.send_at <= bindparam("now"))
    .order_by(_columns.send_at)
    .limit(_MAX_DUE_MESSAGES)
)
_GET_MAIL = Statement(
    select(users.c.email, _columns.subject, _columns.text, _columns.created_at, _columns.failure_count)
    .join_from(account_messages, users)
    .where(_columns.id == bindparam("message_id"))
)
_LIST_ERRORS = Statement(
    select(_columns.error)
    .where(_columns.send_at.is_not(None), _columns.error.is_not(None))
    .order_by(_columns.send_at.desc())
)
_DELETE_OF_USER = Statement(delete(account_messages).where(_is_of_user))
_DELETE_OLD = Statement(delete(account_messages).where(_columns.created_at < bindparam("before")))


class AccountMessage(NamedTuple):
    id: str
    created_at: int
    subject: str
    text: str
    is_read: bool


class QueuedMail(NamedTuple):
    email: str
    subject: str
    text: str
    created_at: int
    failure_count: int


def insert_message(tx: Transaction, user_id: str, subject: str, text: str) -> None:
    content = {"subject": subject.encode(), "text": text.encode()}
    tx.execute(
        _INSERT, id=generate_id("msg"), user_id=user_id, created_at=tx.now, send_at=tx.now, failure_count=0, **content
    )


def list_messages(tx: Transaction, user_id: str) -> list[AccountMessage]:
    """Unread messages come first, then the newest."""
    return [
        AccountMessage(message_id, created_at, subject.decode(), text.decode(), read_at is not None)
        for message_id, created_at, subject, text, read_at in tx.fetch_all(_LIST, recipient_id=user_id)
    ]


def count_unread_messages(tx: Transaction, user_id: str) -> int:
    return int(tx.fetch_scalar(_COUNT_UNREAD, recipient_id=user_id))


def mark_read(tx: Transaction, user_id: str, message_id: str) -> None:
    tx.execute(_MARK_READ, recipient_id=user_id, message_id=message_id, read_at=tx.now)


def list_due_mail(tx: Transaction) -> list[tuple[str, RowKey]]:
    """Return pairs of the recipient's id and the row key."""
    return [(user_id, (message_id,)) for user_id, message_id in tx.fetch_all(_LIST_DUE, now=tx.now)]


def get_mail(tx: Transaction, message_id: str) -> QueuedMail | None:
    row = tx.fetch_one(_GET_MAIL, message_id=message_id)
    if row is None:
        return None
    email, subject, text, created_at, failure_count = row
    return QueuedMail(email, subject.decode(), text.decode(), created_at, failure_count)


def list_mail_errors(tx: Transaction) -> list[str]:
    """Return the last error of each message that is waiting for a retry."""
    return [error.decode() for (error,) in tx.fetch_all(_LIST_ERRORS)]


def delete_for_user(tx: Transaction, user_id: str) -> None:
    tx.execute(_DELETE_OF_USER, recipient_id=user_id)


def delete_older_than(tx: Transaction, age_ms: int) -> None:
    tx.execute(_DELETE_OLD, before=tx.now - age_ms)
