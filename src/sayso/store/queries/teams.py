"""Teams, their members and their roles in projects. A team's key is its reference, `team:NAME`."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, func, insert, select, update

from sayso.domain.access import ProjectRole, User
from sayso.domain.teams import MembershipSource, Team, is_team_reference
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns, build_upsert
from sayso.store.queries.suspensions import decode_account
from sayso.store.queries.users import USER_COLUMNS
from sayso.store.tables import project_teams, projects, team_members, teams, users

_this_team = teams.c.reference == bindparam("team")
_in_team = team_members.c.team == bindparam("team")
_of_user = team_members.c.user_id == bindparam("user_id")
_this_project_team = and_(
    project_teams.c.team == bindparam("team"), project_teams.c.project_id == bindparam("project_id")
)
_select_teams = select(teams.c.reference, teams.c.name)

_GET = Statement(_select_teams.where(_this_team))
_LOCK_SHARED = Statement(_select_teams.where(_this_team).with_for_update(read=True))
_LOCK = Statement(_select_teams.where(_this_team).with_for_update())
_LIST_ALL = Statement(_select_teams.order_by(teams.c.reference))
_COUNT_MEMBERS = Statement(select(team_members.c.team, func.count()).group_by(team_members.c.team))
_LIST_MEMBERS = Statement(
    select(*USER_COLUMNS, users.c.suspended_at, team_members.c.source)
    .join_from(team_members, users)
    .where(_in_team)
    .order_by(users.c.email)
)
_LIST_PROJECT_TEAMS = Statement(
    _select_teams.add_columns(project_teams.c.role)
    .join_from(project_teams, teams)
    .where(project_teams.c.project_id == bindparam("project_id"))
    .order_by(teams.c.reference)
)
_LIST_TEAM_PROJECTS = Statement(
    select(projects.c.id, projects.c.name, project_teams.c.role)
    .join_from(project_teams, projects)
    .where(project_teams.c.team == bindparam("team"))
    .order_by(projects.c.name)
)
_INSERT = Statement(insert(teams))
_GET_FOLLOWS_PROVIDER = Statement(select(teams.c.follows_provider_since).where(_this_team))
_SET_FOLLOWS_PROVIDER = Statement(update(teams).where(_this_team).values(bind_columns("follows_provider_since")))
_DELETE_STATEMENTS = (
    Statement(delete(project_teams).where(project_teams.c.team == bindparam("team"))),
    Statement(delete(team_members).where(_in_team)),
    Statement(delete(teams).where(_this_team)),
)
_LIST_USER_MEMBERSHIPS = Statement(select(team_members.c.team, team_members.c.source).where(_of_user))
_LIST_MEMBER_IDS = Statement(select(team_members.c.user_id).where(_in_team))
_SET_MEMBER = build_upsert(team_members, "source")
_DELETE_MEMBER = Statement(delete(team_members).where(_in_team, _of_user))
_SET_PROJECT_ROLE = build_upsert(project_teams, "role")
_DELETE_PROJECT_ROLE = Statement(delete(project_teams).where(_this_project_team))


class TeamProject(NamedTuple):
    id: str
    name: str
    role: ProjectRole


def get_team(tx: Transaction, reference: str, *, lock: bool = False) -> Team | None:
    """`lock` blocks the team's deletion until the transaction ends."""
    row = tx.fetch_one(_LOCK_SHARED if lock else _GET, team=reference)
    return Team(*row) if row else None


def list_teams(tx: Transaction) -> list[Team]:
    return [Team(*row) for row in tx.fetch_all(_LIST_ALL)]


def count_members(tx: Transaction) -> Counter[str]:
    """Return the number of members by team reference."""
    return Counter(dict(tx.fetch_all(_COUNT_MEMBERS)))


def list_members(tx: Transaction, reference: str) -> list[tuple[User, MembershipSource]]:
    """Includes suspended users."""
    return [(decode_account(row[:-1]), row[-1]) for row in tx.fetch_all(_LIST_MEMBERS, team=reference)]


def list_project_teams(tx: Transaction, project_id: str) -> list[tuple[Team, ProjectRole]]:
    rows = tx.fetch_all(_LIST_PROJECT_TEAMS, project_id=project_id)
    return [(Team(reference, name), role) for reference, name, role in rows]


def list_team_projects(tx: Transaction, reference: str) -> list[TeamProject]:
    return [TeamProject(*row) for row in tx.fetch_all(_LIST_TEAM_PROJECTS, team=reference)]


def insert_team(tx: Transaction, team: Team, *, follows_provider: bool = False) -> None:
    since = tx.now if follows_provider else None
    tx.execute(_INSERT, reference=team.reference, name=team.name, created_at=tx.now, follows_provider_since=since)


def is_following_provider(tx: Transaction, reference: str) -> bool:
    return tx.fetch_scalar(_GET_FOLLOWS_PROVIDER, team=reference) is not None


def set_follows_provider(tx: Transaction, reference: str, follows_provider: bool) -> None:
    tx.execute(_SET_FOLLOWS_PROVIDER, team=reference, follows_provider_since=tx.now if follows_provider else None)


def delete_team(tx: Transaction, reference: str) -> None:
    tx.fetch_all(_LOCK, team=reference)  # Wait for the transactions that add a row which refers to the team.
    for statement in _DELETE_STATEMENTS:
        tx.execute(statement, team=reference)


def get_user_memberships(tx: Transaction, user_id: str) -> dict[str, MembershipSource]:
    """Return the source of each of the user's memberships, by team reference."""
    return dict(tx.fetch_all(_LIST_USER_MEMBERSHIPS, user_id=user_id))


def list_user_team_references(tx: Transaction, user_id: str) -> set[str]:
    return set(get_user_memberships(tx, user_id))


def list_member_ids(tx: Transaction, references: Iterable[str]) -> set[str]:
    """Return the user ids in `references`, and those of the current members of its teams. Checks no roles."""
    user_ids: set[str] = set()
    for reference in set(references):
        if is_team_reference(reference):
            user_ids.update(user_id for (user_id,) in tx.fetch_all(_LIST_MEMBER_IDS, team=reference))
        else:
            user_ids.add(reference)
    return user_ids


def set_member(tx: Transaction, reference: str, user_id: str, source: MembershipSource) -> None:
    tx.execute(_SET_MEMBER, team=reference, user_id=user_id, source=source)


def delete_member(tx: Transaction, reference: str, user_id: str) -> bool:
    return tx.execute_and_check_affected(_DELETE_MEMBER, team=reference, user_id=user_id)


def set_project_role(tx: Transaction, reference: str, project_id: str, role: ProjectRole) -> None:
    tx.execute(_SET_PROJECT_ROLE, team=reference, project_id=project_id, role=role)


def delete_project_role(tx: Transaction, reference: str, project_id: str) -> bool:
    return tx.execute_and_check_affected(_DELETE_PROJECT_ROLE, team=reference, project_id=project_id)
