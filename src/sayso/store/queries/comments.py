"""The comments and assignments of an approval."""

from sqlalchemy import bindparam, insert, select

from sayso.domain.comment import Comment
from sayso.protocol.exact_json import dumps, loads
from sayso.protocol.ids import generate_id
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import comments

_INSERT = Statement(insert(comments))
_LIST_BY_APPROVAL = Statement(
    select(comments.c.note).where(comments.c.approval_id == bindparam("approval_id")).order_by(comments.c.id)
)


def insert_comment(tx: Transaction, approval_id: str, comment: Comment) -> None:
    tx.execute(_INSERT, approval_id=approval_id, id=generate_id("not"), note=dumps(comment))


def list_comments(tx: Transaction, approval_id: str) -> list[Comment]:
    return [loads(comment, type=Comment) for (comment,) in tx.fetch_all(_LIST_BY_APPROVAL, approval_id=approval_id)]
