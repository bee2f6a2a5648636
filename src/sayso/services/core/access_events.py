"""Records changes to users, teams, delegations and grants in the logs of the projects that they affect.

Hold `users.lock_users` while a project gains a user or a team, and while a user or a team changes. Otherwise a change
can miss the log of a project that a concurrent transaction adds them to.
"""

from collections.abc import Iterable

from sayso.domain.access import User
from sayso.domain.credential import Credential
from sayso.domain.teams import is_team_reference
from sayso.evidence.configuration_events import ConfigurationEventType
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.grants import GrantScope
from sayso.protocol.times import to_iso
from sayso.services.core.change_log import Actor, Change, record_change, record_workspace_change
from sayso.store.engine.database import Transaction
from sayso.store.queries import configuration_events, delegations, grants, projects, teams, users
from sayso.store.queries.delegations import Delegation


def serialize_users(tx: Transaction, accounts: Iterable[User]) -> list[JsonObject]:
    """Include each user's current state, because a project's log lacks the changes from before they joined it."""
    delegations_by_user = {
        delegation.user_id: _serialize_delegation(delegation) for delegation in delegations.list_active_delegations(tx)
    }
    return [
        {
            "id": user.id,
            "display": user.decider.display,
            "workspace_role": user.role,
            "suspended": user.is_suspended,
            "delegation": delegations_by_user.get(user.id),
        }
        for user in accounts
    ]


def serialize_user(tx: Transaction, user: User) -> JsonObject:
    return serialize_users(tx, [user])[0]


def _serialize_delegation(delegation: Delegation) -> JsonObject:
    return {"delegate_id": delegation.delegate_id, "expires_at": to_iso(delegation.expires_at)}


def serialize_key(key: Credential) -> JsonObject:
    """Omits `hint`, which is part of the secret."""
    expires_at = None if key.expires_at is None else to_iso(key.expires_at)
    return {"key_id": key.id, "name": key.name, "agent_id": key.agent_id, "expires_at": expires_at}


def serialize_grant(scope: GrantScope, key_id: str) -> JsonObject:
    """Omits the command prefix, which is erased with the approval. The approval's `decided` event has it."""
    return {
        "grant_id": scope.id,
        "approval_id": scope.approval_id,
        "user_id": scope.user_id,
        "key_id": key_id,
        "match": scope.match,
        "expires_at": to_iso(scope.expires_at),
    }


def record_user_change(
    tx: Transaction, actor: Actor, before: User | None, after: User, change_name: str, description: str
) -> None:
    """Record `user_changed` in each project in which the user has a role, before or after the change."""
    project_ids = [
        project_id for user in (before, after) if user for project_id in projects.get_project_names(tx, user)
    ]
    data: JsonObject = {"change": change_name, "user": serialize_user(tx, after)}
    if before and before.role != after.role:
        data["previous_workspace_role"] = before.role
    record_workspace_change(tx, actor, project_ids, Change("user_changed", after.id, data, description))


def record_user_removal(tx: Transaction, actor: Actor, user: User) -> None:
    """Call this before the user's memberships are deleted."""
    change = Change("user_removed", user.id, {"user": serialize_user(tx, user)}, f"Removed {user.email}")
    record_workspace_change(tx, actor, projects.get_project_names(tx, user), change)


def record_delegation_change(
    tx: Transaction,
    actor: Actor,
    event_type: ConfigurationEventType,
    user: User,
    delegation: Delegation,
    description: str,
) -> None:
    """`user` is the absent user."""
    change = Change(event_type, user.id, {"user_id": user.id, **_serialize_delegation(delegation)}, description)
    record_workspace_change(tx, actor, projects.get_project_names(tx, user), change)


def ensure_teams_recorded(tx: Transaction, actor: Actor, project_id: str, references: Iterable[str]) -> None:
    """Record the members of each team that the project's log does not follow yet. User ids are skipped."""
    for reference in sorted(set(filter(is_team_reference, references))):
        if project_id in _list_following_projects(tx, reference) or (team := teams.get_team(tx, reference)) is None:
            continue
        members = teams.list_members(tx, reference)
        serialized_users = serialize_users(tx, (user for user, _ in members))
        data = {
            "team": reference,
            "follows_provider": teams.is_following_provider(tx, reference),
            "members": [
                {"user": user, "source": source} for user, (_, source) in zip(serialized_users, members, strict=True)
            ],
        }
        description = f"Recorded the members of the team {team.name} ({len(members):,})"
        record_change(tx, actor, project_id, Change("team_recorded", reference, data, description))


def record_team_change(
    tx: Transaction,
    actor: Actor,
    event_type: ConfigurationEventType,
    reference: str,
    data: JsonObject,
    description: str,
) -> None:
    change = Change(event_type, reference, {"team": reference, **data}, description)
    record_workspace_change(tx, actor, _list_following_projects(tx, reference), change)


def _list_following_projects(tx: Transaction, reference: str) -> set[str]:
    """A log follows a team from its `team_recorded` to its `team_deleted`. A later team can reuse the name."""
    recorded_counts = configuration_events.count_events_by_project(tx, "team_recorded", reference)
    return set(recorded_counts - configuration_events.count_events_by_project(tx, "team_deleted", reference))


def record_grant(tx: Transaction, user: User, project_id: str, scope: GrantScope, key_id: str) -> None:
    description = f"Created a grant ({scope.id}) by accepting {scope.approval_id}"
    record_change(tx, user, project_id, Change("grant_created", scope.id, serialize_grant(scope, key_id), description))


def revoke_grant(tx: Transaction, actor: Actor, grant_id: str, reason: str) -> None:
    """A no-op if the grant has already ended."""
    if grants.revoke_grant(tx, grant_id) and (owner := grants.get_owner(tx, grant_id)):
        grantor = users.get_user(tx, owner.user_id)
        grantor_name = grantor.decider.display if grantor else "a removed or suspended user"
        data = {"grant_id": grant_id, "user_id": owner.user_id, "reason": reason}
        description = f"Revoked a grant from {grantor_name} ({grant_id})"
        record_change(tx, actor, owner.project_id, Change("grant_revoked", grant_id, data, description))
