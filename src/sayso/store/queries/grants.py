"""Grants and their uses. A revoked or expired grant keeps its row."""

from typing import NamedTuple

from sqlalchemy import BigInteger, Integer, bindparam, exists, func, insert, null, or_, select, update

from sayso.domain.access import User
from sayso.domain.approval import Pause
from sayso.domain.grants import Grant
from sayso.protocol.exact_json import loads
from sayso.protocol.grants import GrantScope
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement
from sayso.store.queries.credentials import IS_UNEXPIRED
from sayso.store.queries.lock_queues import JoinsLockQueue
from sayso.store.queries.roles import project_roles, select_joined_project_ids
from sayso.store.tables import Id, approvals, credentials, grant_uses, grants, requests, users

PAGE_SIZE = 100
MAX_LISTED_USES = 20

_columns = grants.c
_SCOPE_COLUMNS = (
    _columns.id,
    _columns.approval_id,
    _columns.user_id,
    _columns.match,
    _columns.expires_at,
    _columns.command_prefix,
)
_now = bindparam("now", type_=BigInteger)
_is_active = _columns.revoked_at.is_(None) & (_columns.expires_at > _now)
_has_approval = _columns.approval_id == bindparam("of_approval", type_=Id)
# A project's grants share a queue: a use joins it in scan order, so a queue for each grant could deadlock.
_update_grants = update(grants).where(JoinsLockQueue(_columns.project_id, "exclusive"))
_viewer_project_ids = select_joined_project_ids("viewer_id")

_INSERT = Statement(insert(grants))
_INSERT_USE = Statement(insert(grant_uses))
_LOCK_ACTIVE = Statement(
    select(_columns.key_id, _columns.args_sha256, *_SCOPE_COLUMNS)
    .where(_columns.lookup_key == bindparam("lookup_key"), _is_active, JoinsLockQueue(_columns.project_id, "shared"))
    .order_by(_columns.id)
    .with_for_update(read=True)
)
_LIST_OF_PROJECT = Statement(
    select(_columns.key_id, *_SCOPE_COLUMNS).where(_columns.project_id == bindparam("project_id"), _is_active)
)
_GET_OWNER = Statement(select(_columns.project_id, _columns.user_id).where(_columns.id == bindparam("grant_id")))
_REVOKE = Statement(_update_grants.where(_columns.id == bindparam("grant_id"), _is_active).values(revoked_at=_now))
_ERASE = Statement(
    _update_grants.where(_has_approval)
    .values(revoked_at=func.coalesce(_columns.revoked_at, _now))
    .values(lookup_key="", args_sha256=null(), command_prefix=null())
)
_LIST_ACTIVE = Statement(
    select(
        _columns.project_id,
        _columns.created_at,
        users.c.email,
        users.c.name,
        approvals.c.action_name,
        requests.c.pause,
        select(func.count()).where(grant_uses.c.grant_id == _columns.id).scalar_subquery(),
        *_SCOPE_COLUMNS,
    )
    .join_from(grants, users, users.c.id == _columns.user_id)
    .join(approvals, approvals.c.id == _columns.approval_id)
    .join(requests, requests.c.approval_id == _columns.approval_id)
    .where(_is_active, exists().where(credentials.c.id == _columns.key_id, IS_UNEXPIRED))
    # The concatenation keeps the planner from scanning the primary key, which includes every expired grant.
    .where(_columns.id + "" < bindparam("before"))
    .where(
        or_(
            bindparam("is_admin", type_=Integer) == 1,
            _columns.project_id.in_(_viewer_project_ids.where(project_roles.c.role == "admin")),
            _columns.project_id.in_(_viewer_project_ids) & (_columns.user_id == bindparam("viewer_id")),
        )
    )
    .order_by((_columns.id + "").desc())
    .limit(PAGE_SIZE + 1)
)
_LIST_USES = Statement(
    select(approvals.c.id, approvals.c.created_at)
    .join_from(grant_uses, approvals)
    .where(grant_uses.c.grant_id == bindparam("grant_id"))
    .order_by(grant_uses.c.approval_id.desc())
    .limit(MAX_LISTED_USES)
)


class GrantOwner(NamedTuple):
    project_id: str
    user_id: str


class GrantUse(NamedTuple):
    approval_id: str
    at: int


class GrantRecord(NamedTuple):
    scope: GrantScope
    project_id: str
    created_at: int
    user: User  # Only for display: its role is not loaded.
    action_name: str
    run_id: str
    use_count: int


def _decode_scope(row: Row) -> GrantScope:
    grant_id, approval_id, user_id, match, expires_at, prefix = row
    return GrantScope(grant_id, approval_id, user_id, match, expires_at, prefix.decode() if prefix else None)


def insert_grant(tx: Transaction, project_id: str, grant: Grant) -> None:
    scope = grant.scope
    tx.execute(
        _INSERT,
        id=scope.id,
        project_id=project_id,
        approval_id=scope.approval_id,
        user_id=scope.user_id,
        key_id=grant.key_id,
        lookup_key=grant.lookup_key,
        created_at=tx.now,
        expires_at=scope.expires_at,
        revoked_at=None,
        match=scope.match,
        args_sha256=grant.args_sha256,
        command_prefix=scope.command_prefix.encode() if scope.command_prefix else None,
    )


def lock_active_grants(tx: Transaction, lookup_key: str) -> list[Grant]:
    """Take shared locks, so that a concurrent revocation either hides a grant or waits for this transaction."""
    rows = tx.fetch_all(_LOCK_ACTIVE, lookup_key=lookup_key, now=tx.now)
    return [Grant(_decode_scope(row[2:]), row[0], lookup_key, row[1]) for row in rows]


def list_project_grants(tx: Transaction, project_id: str) -> list[tuple[GrantScope, str]]:
    """Return each active grant with the id of its key."""
    return [
        (_decode_scope(row[1:]), row[0]) for row in tx.fetch_all(_LIST_OF_PROJECT, project_id=project_id, now=tx.now)
    ]


def insert_use(tx: Transaction, grant_id: str, approval_id: str) -> None:
    tx.execute(_INSERT_USE, grant_id=grant_id, approval_id=approval_id)


def get_owner(tx: Transaction, grant_id: str) -> GrantOwner | None:
    row = tx.fetch_one(_GET_OWNER, grant_id=grant_id)
    return GrantOwner(*row) if row else None


def revoke_grant(tx: Transaction, grant_id: str) -> bool:
    """Return whether the grant was active."""
    return tx.execute_and_check_affected(_REVOKE, grant_id=grant_id, now=tx.now)


def erase_grant(tx: Transaction, approval_id: str) -> None:
    """Revoke the grant that `approval_id` created, and remove everything that is derived from its request."""
    tx.execute(_ERASE, of_approval=approval_id, now=tx.now)


def list_active_grants(tx: Transaction, viewer: User, before: str | None) -> list[GrantRecord]:
    """Return up to PAGE_SIZE + 1 grants, newest first: those of `viewer`, and all in the projects they administer."""
    rows = tx.fetch_all(
        _LIST_ACTIVE, viewer_id=viewer.id, is_admin=int(viewer.is_admin), before=before or "h", now=tx.now
    )
    records = []
    for project_id, created_at, email, name, action_name, pause, use_count, *scope_row in rows:
        scope, run_id = _decode_scope(tuple(scope_row)), loads(pause, type=Pause).run_id
        user = User(scope.user_id, email, name, "member")
        records.append(GrantRecord(scope, project_id, created_at, user, action_name.decode(), run_id, use_count))
    return records


def list_latest_uses(tx: Transaction, grant_id: str) -> list[GrantUse]:
    return [GrantUse(*row) for row in tx.fetch_all(_LIST_USES, grant_id=grant_id)]
