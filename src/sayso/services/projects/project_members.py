"""The users and teams that have a role in a project."""

from collections import defaultdict
from typing import Annotated, NamedTuple

from sayso.domain.access import ProjectRole, User, can_decide
from sayso.domain.membership import ProjectMember
from sayso.domain.teams import TEAM_PREFIX, TEAM_ROLES_TOPIC, Team, is_team_reference
from sayso.markup.wording import PROJECT_ROLE_LABELS
from sayso.protocol.errors import InvalidFieldError, NotFoundError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import ApiModel, CaseInsensitive, Email, Name
from sayso.services.core import access_events, authorization
from sayso.services.core.change_log import Change, record_change
from sayso.services.identity import authority, team_management
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import roles, suspensions, teams, users


class Membership(ApiModel):
    role: Annotated[ProjectRole, CaseInsensitive]


class NewMember(Membership):
    email: Email


class NewProjectTeam(Membership):
    team: Name


class TeamRole(NamedTuple):
    team: Team
    role: ProjectRole


class MemberListing(NamedTuple):
    members: list[ProjectMember]  # Direct members and the members of `teams`, by email.
    teams: list[TeamRole]


def _extract_team_name(member_id: str) -> str | None:
    """Return None unless `member_id` is `team:NAME`."""
    text = member_id.strip()
    return text[len(TEAM_PREFIX) :] if is_team_reference(text.lower()) else None


def _lock_members(tx: Transaction, user: User, project_id: str) -> None:
    users.lock_users(tx)
    authorization.get_administered_project(tx, user, project_id)


async def list_members(db: Database, user: User, project_id: str) -> MemberListing:
    def load_members(tx: Transaction) -> MemberListing:
        project, _ = authorization.get_visible_project(tx, user, project_id)
        direct_roles: dict[str, ProjectRole] = {}
        team_roles = defaultdict[str, dict[str, ProjectRole]](dict)
        for user_id, role, team in roles.list_project_roles(tx, project.id):
            if team:
                team_roles[user_id][team] = role
            else:
                direct_roles[user_id] = role
        members = [
            ProjectMember(account, direct_roles.get(account.id), team_roles[account.id])
            for account in suspensions.list_accounts(tx)
            if account.id in direct_roles or account.id in team_roles
        ]
        return MemberListing(members, [TeamRole(*row) for row in teams.list_project_teams(tx, project.id)])

    return await db.read(load_members)


async def add_member(db: Database, user: User, project_id: str, new_member: NewMember) -> None:
    def save_member(tx: Transaction) -> None:
        _lock_members(tx, user, project_id)
        if (member := suspensions.get_account_by_email(tx, new_member.email)) is None:
            raise InvalidFieldError("email", "belongs to no user; an admin of the workspace can invite them")
        _save_user_role(tx, user, project_id, member, new_member.role)

    await db.write(save_member)


async def add_team(db: Database, user: User, project_id: str, new_team: NewProjectTeam) -> None:
    def save_team(tx: Transaction) -> None:
        _lock_members(tx, user, project_id)
        try:
            _save_team_role(tx, user, project_id, _extract_team_name(new_team.team) or new_team.team, new_team.role)
        except NotFoundError:
            raise InvalidFieldError("team", "names no team; an admin of the workspace can create it") from None

    await db.write(save_team)


async def set_member(
    db: Database, user: User, project_id: str, member_id: str, role: ProjectRole
) -> ProjectMember | TeamRole:
    """`member_id` is a user id or `team:NAME`."""

    def save_membership(tx: Transaction) -> ProjectMember | TeamRole:
        _lock_members(tx, user, project_id)
        if (team_name := _extract_team_name(member_id)) is not None:
            return _save_team_role(tx, user, project_id, team_name, role)
        return _save_user_role(tx, user, project_id, team_management.get_account_or_raise(tx, member_id), role)

    return await db.write(save_membership)


def _save_user_role(tx: Transaction, actor: User, project_id: str, member: User, role: ProjectRole) -> ProjectMember:
    users.set_membership(tx, member.id, project_id, role)
    data = {"user": access_events.serialize_user(tx, member), "role": role}
    description = f"Gave {member.email} the role {PROJECT_ROLE_LABELS[role]}"
    record_change(tx, actor, project_id, Change("role_set", member.id, data, description))
    authority.revoke_lost_authority(tx, [member.id])
    references = teams.list_user_team_references(tx, member.id)
    team_roles = {team.reference: team_role for team, team_role in teams.list_project_teams(tx, project_id)}
    return ProjectMember(member, role, {reference: team_roles[reference] for reference in references & set(team_roles)})


def _save_team_role(tx: Transaction, actor: User, project_id: str, name: str, role: ProjectRole) -> TeamRole:
    team = team_management.get_team_or_raise(tx, name, lock=True)
    teams.set_project_role(tx, team.reference, project_id, role)
    access_events.ensure_teams_recorded(tx, actor, project_id, [team.reference])
    data, description = (
        {"team": team.reference, "role": role},
        f"Gave the team {team.name} the role {PROJECT_ROLE_LABELS[role]}",
    )
    record_change(tx, actor, project_id, Change("role_set", team.reference, data, description))
    if not can_decide(role):
        authority.revoke_lost_authority(tx, teams.list_member_ids(tx, [team.reference]))
    tx.changed_topics[TEAM_ROLES_TOPIC] = None
    return TeamRole(team, role)


async def remove_member(db: Database, user: User, project_id: str, member_id: str) -> None:
    """`member_id` is a user id or `team:NAME`. A user keeps the roles of their teams."""

    def delete_membership(tx: Transaction) -> None:
        _lock_members(tx, user, project_id)
        if (team_name := _extract_team_name(member_id)) is not None:
            team = team_management.get_team_or_raise(tx, team_name)
            is_deleted = teams.delete_project_role(tx, team.reference, project_id)
            reference, member_name = team.reference, f"the team {team.name}"
            data: JsonObject = {"team": team.reference}
        else:
            member = team_management.get_account_or_raise(tx, member_id)
            is_deleted = users.delete_membership(tx, member.id, project_id)
            reference, member_name = member.id, member.email
            data = {"user": access_events.serialize_user(tx, member)}
        if not is_deleted:
            raise NotFoundError("member")
        description = f"Removed {member_name} from the project"
        record_change(tx, user, project_id, Change("role_removed", reference, data, description))
        authority.revoke_lost_authority(tx, teams.list_member_ids(tx, [reference]))

    await db.write(delete_membership)
