"""Teams and their members. Every change holds the users lock, so none races with the removal of a user or team."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, NamedTuple

import structlog
from pydantic import AfterValidator

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.teams import TEAM_ROLES_TOPIC, MembershipSource, Team, build_team, build_team_reference
from sayso.protocol.errors import ConflictError, InvalidFieldError, NotFoundError
from sayso.protocol.ids import is_id
from sayso.protocol.models import ApiModel, Email, Name
from sayso.services.core import access_events
from sayso.services.core.change_log import Change, record_change
from sayso.services.identity import authority
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import activity, suspensions, team_usage, teams, users


class NewTeam(ApiModel):
    name: Annotated[Name, AfterValidator(lambda name: build_team(name).name)]


class TeamChange(ApiModel):
    follows_provider: bool


class NewTeamMember(ApiModel):
    email: Email


class TeamDetail(NamedTuple):
    team: Team
    members: list[tuple[User, MembershipSource]]
    projects: list[teams.TeamProject]
    follows_provider: bool


def get_team_or_raise(tx: Transaction, name: str, *, lock: bool = False) -> Team:
    """Checks no permissions. `lock` blocks the team's deletion until the transaction ends."""
    try:
        reference = build_team_reference(name)
    except ValueError:
        raise NotFoundError("team") from None
    if (team := teams.get_team(tx, reference, lock=lock)) is None:
        raise NotFoundError("team")
    return team


def get_account_or_raise(tx: Transaction, user_id: str) -> User:
    """Includes a suspended user, whose memberships an admin can change before reinstating them."""
    if (user := suspensions.get_account(tx, user_id) if is_id(user_id) else None) is None:
        raise NotFoundError("user")
    return user


def _lock_managed_team(tx: Transaction, actor: User, name: str) -> Team:
    access.require_workspace_admin(actor)
    users.lock_users(tx)
    return get_team_or_raise(tx, name)


async def list_teams(db: Database, actor: User) -> list[tuple[Team, int]]:
    """Return each team with its number of members."""
    access.require_workspace_admin(actor)

    def load_teams(tx: Transaction) -> list[tuple[Team, int]]:
        member_counts = teams.count_members(tx)
        return [(team, member_counts[team.reference]) for team in teams.list_teams(tx)]

    return await db.read(load_teams)


async def get_team_detail(db: Database, actor: User, name: str) -> TeamDetail:
    access.require_workspace_admin(actor)

    def load_detail(tx: Transaction) -> TeamDetail:
        team = get_team_or_raise(tx, name)
        members, projects = teams.list_members(tx, team.reference), teams.list_team_projects(tx, team.reference)
        return TeamDetail(team, members, projects, teams.is_following_provider(tx, team.reference))

    return await db.read(load_detail)


async def create_team(db: Database, actor: User, new_team: NewTeam) -> Team:
    access.require_workspace_admin(actor)
    team = build_team(new_team.name)

    def insert_team(tx: Transaction) -> None:
        users.lock_users(tx)
        if existing_team := teams.get_team(tx, team.reference):
            raise ConflictError(f"The team “{existing_team.name}” already exists.", code="team_exists")
        teams.insert_team(tx, team)
        activity.add_entry(tx, actor, f"Created the team {team.name}")

    await db.write(insert_team)
    return team


async def update_team(db: Database, actor: User, name: str, change: TeamChange) -> None:
    """A team that stops following the provider loses the members that the provider added."""

    def save_change(tx: Transaction) -> None:
        team = _lock_managed_team(tx, actor, name)
        if teams.is_following_provider(tx, team.reference) == change.follows_provider:
            return
        teams.set_follows_provider(tx, team.reference, change.follows_provider)
        state = "on" if change.follows_provider else "off"
        description = f"Turned {state} members from single sign-on for the team {team.name}"
        data = {"follows_provider": change.follows_provider}
        access_events.record_team_change(tx, actor, "team_changed", team.reference, data, description)
        if not change.follows_provider:
            members = [user for user, source in teams.list_members(tx, team.reference) if source == "provider"]
            for user in members:
                teams.delete_member(tx, team.reference, user.id)
                _record_removal(tx, actor, team.reference, user, f"Removed {user.email} from the team {team.name}")
            authority.revoke_lost_authority(tx, [user.id for user in members])

    await db.write(save_change)


async def delete_team(db: Database, actor: User, name: str) -> None:
    def save_deletion(tx: Transaction) -> None:
        team = _lock_managed_team(tx, actor, name)
        for project in teams.list_team_projects(tx, team.reference):
            data, description = {"team": team.reference}, f"Removed the team {team.name} from the project"
            record_change(tx, actor, project.id, Change("role_removed", team.reference, data, description))
        member_ids = teams.list_member_ids(tx, [team.reference])
        # The deletion comes first because it waits for a concurrent save of rules. An error rolls it back.
        teams.delete_team(tx, team.reference)
        _require_unreferenced(tx, team)
        authority.revoke_lost_authority(tx, member_ids)
        tx.changed_topics[TEAM_ROLES_TOPIC] = None
        access_events.record_team_change(tx, actor, "team_deleted", team.reference, {}, f"Deleted the team {team.name}")

    await db.write(save_deletion)


def _require_unreferenced(tx: Transaction, team: Team) -> None:
    """A dangling reference would give its authority to the next team of that name."""
    for project_name, rule_name in team_usage.iter_rules_naming_team(tx, team.reference):
        raise ConflictError(
            f"The rule “{rule_name}” in the project “{project_name}” names this team. Change the rule first.",
            code="team_in_use",
        )
    if approval_ids := list(team_usage.iter_approvals_naming_team(tx, team.reference)):
        raise ConflictError(
            f"The rules or reviewers of open requests name this team ({len(approval_ids):,}, such as "
            f"{approval_ids[0]}). Decide or cancel them first. To end its authority now, remove its members.",
            code="team_in_use",
        )


async def add_member(db: Database, actor: User, name: str, user_id: str) -> None:
    await db.write(
        lambda tx: _save_member(tx, actor, _lock_managed_team(tx, actor, name), get_account_or_raise(tx, user_id))
    )


async def add_member_by_email(db: Database, actor: User, name: str, new_member: NewTeamMember) -> None:
    def save_member(tx: Transaction) -> None:
        team = _lock_managed_team(tx, actor, name)
        if (user := suspensions.get_account_by_email(tx, new_member.email)) is None:
            raise InvalidFieldError("email", "belongs to no user; invite them under People")
        _save_member(tx, actor, team, user)

    await db.write(save_member)


def _save_member(tx: Transaction, actor: User, team: Team, user: User) -> None:
    """A membership from the provider becomes an admin's, which no sync removes."""
    if teams.get_user_memberships(tx, user.id).get(team.reference) != "admin":
        teams.set_member(tx, team.reference, user.id, "admin")
        _record_addition(tx, actor, team.reference, user, "admin", f"Added {user.email} to the team {team.name}")


async def remove_member(db: Database, actor: User, name: str, user_id: str) -> None:
    def delete_member(tx: Transaction) -> None:
        team, user = _lock_managed_team(tx, actor, name), get_account_or_raise(tx, user_id)
        if not teams.delete_member(tx, team.reference, user.id):
            raise NotFoundError("member")
        _record_removal(tx, actor, team.reference, user, f"Removed {user.email} from the team {team.name}")
        authority.revoke_lost_authority(tx, [user.id])

    await db.write(delete_member)


def sync_provider_teams(tx: Transaction, user: User, group_names: Iterable[str]) -> None:
    """Make the user's provider memberships match `group_names`, and create the teams that are missing.

    Memberships that an admin added are kept. A group is skipped if its name cannot name a team, or if its team
    does not follow the provider: otherwise whoever can name a group would get the roles of an admin's team.
    """
    group_teams: dict[str, Team] = {}
    for name in group_names:
        with suppress(ValueError):
            team = build_team(name)
            group_teams.setdefault(team.reference, team)
    users.lock_users(tx)
    memberships = teams.get_user_memberships(tx, user.id)
    for reference, source in memberships.items():
        if source == "provider" and reference not in group_teams:
            teams.delete_member(tx, reference, user.id)
            _record_removal(tx, user, reference, user, f"Single sign-on removed {user.email} from {reference}")
    for reference, team in group_teams.items():
        if reference in memberships:
            continue
        if not teams.get_team(tx, reference):
            teams.insert_team(tx, team, follows_provider=True)
            activity.add_entry(tx, user, f"Single sign-on created the team {team.name}")
        elif not teams.is_following_provider(tx, reference):
            structlog.get_logger().warning("Skipped a group, because its team has followsProvider off.", team=reference)
            continue
        teams.set_member(tx, reference, user.id, "provider")
        _record_addition(tx, user, reference, user, "provider", f"Single sign-on added {user.email} to {reference}")
    # This follows the additions, so that a move between two teams of one project revokes nothing.
    if any(source == "provider" and reference not in group_teams for reference, source in memberships.items()):
        authority.revoke_lost_authority(tx, [user.id])


def _record_addition(
    tx: Transaction, actor: User, reference: str, member: User, source: MembershipSource, description: str
) -> None:
    tx.changed_topics[member.id] = None
    data = {"user": access_events.serialize_user(tx, member), "source": source}
    access_events.record_team_change(tx, actor, "team_member_added", reference, data, description)


def _record_removal(tx: Transaction, actor: User, reference: str, member: User, description: str) -> None:
    tx.changed_topics[member.id] = None
    data = {"user": access_events.serialize_user(tx, member)}
    access_events.record_team_change(tx, actor, "team_member_removed", reference, data, description)
