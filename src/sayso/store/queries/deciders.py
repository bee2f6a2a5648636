"""Bounded lists of the users who may decide in a project, for pages whose cost must not grow with the directory."""

from sqlalchemy import Integer, bindparam, exists, select

from sayso.domain.access import User
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.roles import project_roles
from sayso.store.queries.users import IS_ACTIVE, USER_COLUMNS
from sayso.store.tables import Id, members, project_teams, team_members, users

MAX_LISTED_DECIDERS = 100  # Above this, a page asks for an email instead of offering a list.

# ORDER BY, and on PostgreSQL also DISTINCT, would read every row despite the limit.
_select_users = select(*USER_COLUMNS).where(IS_ACTIVE).limit(bindparam("limit", type_=Integer))
_is_workspace_admin = users.c.role != "member"
_project_id = bindparam("project_id", type_=Id)
# These repeat the branches of `roles.project_roles`, which SQLite would read in full for a correlated condition.
_has_direct_role = exists().where(
    members.c.user_id == users.c.id, members.c.project_id == _project_id, members.c.role != "reader"
)
_membership = team_members.alias("membership")
_has_team_role = exists().where(
    _membership.c.user_id == users.c.id,
    select(project_teams.c.role)
    .where(project_teams.c.team == _membership.c.team, project_teams.c.project_id == _project_id)
    .correlate(_membership)
    .scalar_subquery()
    != "reader",
)
_LIST_WORKSPACE_ADMINS = Statement(_select_users.where(_is_workspace_admin))
_LIST_PROJECT_MEMBERS = Statement(
    _select_users.join_from(project_roles, users, project_roles.c.user_id == users.c.id).where(
        project_roles.c.project_id == _project_id, project_roles.c.role != "reader"
    )
)
_LIST_TEAM_MEMBERS = Statement(
    _select_users.join_from(team_members, users).where(
        team_members.c.team == bindparam("team"), _is_workspace_admin | _has_direct_role | _has_team_role
    )
)


def sample_project_deciders(tx: Transaction, project_id: str, limit: int) -> list[User]:
    """Return all deciders or, if there are more than `limit`, any `limit + 1` of them. They are sorted by email."""
    rows, row_limit = set(tx.fetch_all(_LIST_WORKSPACE_ADMINS, limit=limit + 1)), 2 * (limit + 1)
    while len(rows) <= limit:  # A user has one row for each source of a role.
        member_rows = tx.fetch_all(_LIST_PROJECT_MEMBERS, project_id=project_id, limit=row_limit)
        rows.update(member_rows)
        if len(member_rows) < row_limit:
            break
        row_limit *= 4
    return sorted((User(*row) for row in rows), key=lambda user: user.email)[: limit + 1]


def sample_team_deciders(tx: Transaction, project_id: str, reference: str, limit: int) -> list[User]:
    """Return the team's members who may decide or, if there are more than `limit`, any `limit + 1` of them."""
    rows = tx.fetch_all(_LIST_TEAM_MEMBERS, project_id=project_id, team=reference, limit=limit + 1)
    return [User(*row) for row in rows]
