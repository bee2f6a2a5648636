"""The subquery that every check of a project role reads. It omits the implicit role of workspace admins."""

from typing import Any

from sqlalchemy import Select, bindparam, null, select, union_all

from sayso.domain.access import ProjectRole
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import members, project_teams, team_members

# One row for each source of a role. `team` is null for a direct membership. Both engines push a condition on `user_id`
# or `project_id` down into the branches, so a lookup reads only that user's or project's index entries.
project_roles = union_all(
    select(team_members.c.user_id, project_teams.c.project_id, project_teams.c.role, project_teams.c.team).join_from(
        team_members, project_teams, team_members.c.team == project_teams.c.team
    ),
    select(members.c.user_id, members.c.project_id, members.c.role, null()),
).subquery("project_roles")
_LIST_BY_PROJECT = Statement(
    select(project_roles.c.user_id, project_roles.c.role, project_roles.c.team).where(
        project_roles.c.project_id == bindparam("project_id")
    )
)


def list_project_roles(tx: Transaction, project_id: str) -> list[tuple[str, ProjectRole, str | None]]:
    """Return a user id, a role and a team reference, which is None for a direct membership."""
    return tx.fetch_all(_LIST_BY_PROJECT, project_id=project_id)


def select_user_roles(user_id_parameter: str, *columns: Any) -> Select[Any]:
    return select(*columns).where(project_roles.c.user_id == bindparam(user_id_parameter))


def select_joined_project_ids(user_id_parameter: str) -> Select[Any]:
    """A project is repeated if the user has several roles in it."""
    return select_user_roles(user_id_parameter, project_roles.c.project_id)
