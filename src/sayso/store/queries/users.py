"""Users, and their roles in projects. A removed user's row stays, so that history keeps the name."""

from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, insert, select, update

from sayso.domain.access import ProjectRole, User, can_decide, get_highest_role
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns, build_upsert
from sayso.store.queries.lock_queues import JoinsLockQueue
from sayso.store.queries.roles import project_roles, select_user_roles
from sayso.store.tables import instance, members, team_members, users

USER_COLUMNS = (users.c.id, users.c.email, users.c.name, users.c.role)
IS_ACTIVE = users.c.removed_at.is_(None) & users.c.suspended_at.is_(None)

_select_active = select(*USER_COLUMNS).where(IS_ACTIVE)
_this_user = users.c.id == bindparam("user_id")
UPDATE_USER = update(users).where(_this_user, JoinsLockQueue(users.c.id, "exclusive"))
_this_member = and_(members.c.user_id == bindparam("user_id"), members.c.project_id == bindparam("project_id"))

_LOCK = Statement(select(instance.c.id).with_for_update())
_GET_ANY = Statement(select(users.c.id).limit(1))
_LIST_ALL = Statement(_select_active.order_by(users.c.email))
_GET_BY_ID = Statement(_select_active.where(_this_user))
_GET_BY_EMAIL = Statement(_select_active.add_columns(users.c.password_hash).where(users.c.email == bindparam("email")))
_INSERT = Statement(insert(users).values(bind_columns("id", "email", "name", "role", "password_hash", "created_at")))
_UPDATE = Statement(UPDATE_USER.values(bind_columns("name", "role")))
_SET_PASSWORD = Statement(UPDATE_USER.values(bind_columns("password_hash")))
_REMOVE = Statement(UPDATE_USER.values(bind_columns("removed_at", "password_hash")))

_GET_MUTED = Statement(select(users.c.muted).where(_this_user))
_LIST_MUTED = Statement(select(users.c.id, users.c.muted).where(users.c.muted != ""))
_SET_MUTED = Statement(UPDATE_USER.values(bind_columns("muted")))
_GET_PROJECT_ROLE = Statement(
    select_user_roles("user_id", project_roles.c.role).where(project_roles.c.project_id == bindparam("project_id"))
)
_select_member_ids = select(project_roles.c.user_id).where(project_roles.c.project_id == bindparam("project_id"))
_LIST_DECIDERS, _LIST_PROJECT_ADMINS = (
    Statement(
        _select_active.where((users.c.role != "member") | users.c.id.in_(_select_member_ids.where(has_role))).order_by(
            users.c.email
        )
    )
    for has_role in (project_roles.c.role != "reader", project_roles.c.role == "admin")
)
_SET_MEMBERSHIP = build_upsert(members, "role")
_DELETE_MEMBERSHIP = Statement(delete(members).where(_this_member))
_DELETE_MEMBERSHIPS = Statement(delete(members).where(members.c.user_id == bindparam("user_id")))
_DELETE_TEAM_MEMBERSHIPS = Statement(delete(team_members).where(team_members.c.user_id == bindparam("user_id")))


class UserWithPasswordHash(NamedTuple):
    user: User | None
    password_hash: str | None


def lock_users(tx: Transaction) -> None:
    """Serialize changes to users, so that the checks for the first user and the last owner cannot race."""
    tx.fetch_all(_LOCK)


def has_any_user(tx: Transaction) -> bool:
    return tx.fetch_one(_GET_ANY) is not None


def list_users(tx: Transaction) -> list[User]:
    return [User(*row) for row in tx.fetch_all(_LIST_ALL)]


def get_user(tx: Transaction, user_id: str) -> User | None:
    row = tx.fetch_one(_GET_BY_ID, user_id=user_id)
    return User(*row) if row else None


def get_user_by_email(tx: Transaction, email: str) -> User | None:
    return get_user_with_password_hash(tx, email).user


def find_user(tx: Transaction, typed_reference: str) -> User | None:
    """Return the active user with this id or email, ignoring case and surrounding whitespace."""
    reference = typed_reference.strip().lower()
    if not reference.isprintable():
        return None
    return get_user_by_email(tx, reference) if "@" in reference else get_user(tx, reference)


def get_user_with_password_hash(tx: Transaction, email: str) -> UserWithPasswordHash:
    row = tx.fetch_one(_GET_BY_EMAIL, email=email)
    if row is None:
        return UserWithPasswordHash(None, None)
    user_id, stored_email, name, role, password_hash = row
    return UserWithPasswordHash(User(user_id, stored_email, name, role), password_hash)


def insert_user(tx: Transaction, user: User, password_hash: str | None) -> None:
    values = {"id": user.id, "email": user.email, "name": user.name, "role": user.role}
    tx.execute(_INSERT, **values, password_hash=password_hash, created_at=tx.now)


def update_user(tx: Transaction, user: User) -> None:
    tx.execute(_UPDATE, user_id=user.id, name=user.name, role=user.role)


def set_password(tx: Transaction, user_id: str, password_hash: str | None) -> None:
    tx.execute(_SET_PASSWORD, user_id=user_id, password_hash=password_hash)


def remove_user(tx: Transaction, user_id: str) -> None:
    tx.execute(_REMOVE, user_id=user_id, removed_at=tx.now, password_hash=None)
    tx.execute(_DELETE_MEMBERSHIPS, user_id=user_id)
    tx.execute(_DELETE_TEAM_MEMBERSHIPS, user_id=user_id)


def get_project_role(tx: Transaction, user: User, project_id: str) -> ProjectRole | None:
    if user.is_suspended:
        return None
    if user.is_admin:
        return "admin"
    return get_highest_role(role for (role,) in tx.fetch_all(_GET_PROJECT_ROLE, user_id=user.id, project_id=project_id))


def set_membership(tx: Transaction, user_id: str, project_id: str, role: ProjectRole) -> None:
    tx.execute(_SET_MEMBERSHIP, user_id=user_id, project_id=project_id, role=role)


def delete_membership(tx: Transaction, user_id: str, project_id: str) -> bool:
    return tx.execute_and_check_affected(_DELETE_MEMBERSHIP, user_id=user_id, project_id=project_id)


def list_project_admins(tx: Transaction, project_id: str) -> list[User]:
    return [User(*row) for row in tx.fetch_all(_LIST_PROJECT_ADMINS, project_id=project_id)]


def list_deciders(tx: Transaction, project_id: str) -> list[User]:
    return [User(*row) for row in tx.fetch_all(_LIST_DECIDERS, project_id=project_id)]


def can_user_decide(tx: Transaction, user_id: str, project_id: str) -> bool:
    return get_decider(tx, user_id, project_id) is not None


def find_decider(tx: Transaction, typed_reference: str, project_id: str) -> User | None:
    """Return the user with this id or email if they may decide in the project."""
    user = find_user(tx, typed_reference)
    return get_decider(tx, user.id, project_id) if user else None


def get_decider(tx: Transaction, user_id: str, project_id: str) -> User | None:
    """Return the user if they may decide in the project."""
    user = get_user(tx, user_id)
    role = get_project_role(tx, user, project_id) if user else None
    return user if role is not None and can_decide(role) else None


def list_muting_user_ids(tx: Transaction, preference: str) -> set[str]:
    return {user_id for user_id, muted in tx.fetch_all(_LIST_MUTED) if preference in muted.split()}


def get_muted_preferences(tx: Transaction, user_id: str) -> list[str]:
    [(muted,)] = tx.fetch_all(_GET_MUTED, user_id=user_id)
    return str(muted or "").split()


def set_muted_preferences(tx: Transaction, user_id: str, preferences: list[str]) -> None:
    tx.execute(_SET_MUTED, user_id=user_id, muted=" ".join(preferences))
