"""Records a project's whole configuration, to which the later events of its log apply."""

from functools import partial

from sayso.domain.credential import CredentialType
from sayso.domain.project import Project
from sayso.protocol.exact_json import JsonObject
from sayso.services.core import access_events
from sayso.services.core.change_log import SERVER, Change, record_change
from sayso.services.core.failure_log import isolate_failure
from sayso.services.projects import project_config, rule_versions
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import configuration_events, credentials, grants, projects, roles, suspensions, teams, users


def build_snapshot(tx: Transaction, project: Project) -> JsonObject:
    direct_roles = {user_id: role for user_id, role, team in roles.list_project_roles(tx, project.id) if team is None}
    accounts = [user for user in suspensions.list_accounts(tx) if user.is_admin or user.id in direct_roles]
    keys = credentials.list_credentials(tx, CredentialType.PROJECT_KEY, project.id)
    return {
        "plugin": project.origin,
        "settings": project_config.serialize_public_settings(project),
        "rules_version": project.rules.version,
        "members": [
            {"user": user, "role": direct_roles.get(user["id"])} for user in access_events.serialize_users(tx, accounts)
        ],
        "teams": [{"team": team.reference, "role": role} for team, role in teams.list_project_teams(tx, project.id)],
        "keys": list(map(access_events.serialize_key, keys)),
        "grants": [access_events.serialize_grant(*grant) for grant in grants.list_project_grants(tx, project.id)],
    }


async def record_missing_baselines(db: Database) -> None:
    """Record the configuration of each project whose log does not start with it. A failure is retried at next start."""
    for project_id in await db.read(configuration_events.list_projects_without_snapshot):
        with isolate_failure("Recording the configuration baseline failed.", project_id):
            await db.write(partial(_record_baseline, project_id=project_id))


def _record_baseline(tx: Transaction, project_id: str) -> None:
    users.lock_users(tx)
    project = projects.get_project(tx, project_id, lock=True)
    # Another node may have started at the same time.
    if project is None or configuration_events.has_event(tx, project_id, "baseline_recorded", project_id):
        return
    description = "Recorded the current configuration in the signed log"
    record_change(
        tx, SERVER, project_id, Change("baseline_recorded", project_id, build_snapshot(tx, project), description)
    )
    team_references = [team.reference for team, _ in teams.list_project_teams(tx, project_id)]
    access_events.ensure_teams_recorded(tx, SERVER, project_id, team_references)
    rule_versions.record_stored_versions(tx, project)
