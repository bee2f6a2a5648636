"""Projects, their keys and resume secret."""

from typing import Annotated

import msgspec
from msgspec.structs import replace
from pydantic import Field

from sayso.domain import access
from sayso.domain.access import ProjectRole, User
from sayso.domain.credential import Credential, CredentialType, IssuedCredential
from sayso.domain.project import DEFAULT_SINK, Project
from sayso.domain.starter_rules import build_coding_agent_rules
from sayso.origins import ORIGINS
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.ids import generate_id
from sayso.protocol.models import ApiModel, BooleanFlag, CaseInsensitive, Label, Name
from sayso.protocol.signatures import generate_resume_secret
from sayso.services.core import authorization
from sayso.services.core.change_log import Change, record_change
from sayso.services.core.context import Context
from sayso.services.evidence import log_publishing
from sayso.services.identity import credential_rotation
from sayso.services.identity.credential_rotation import CredentialExpiry, NewProjectKey
from sayso.services.projects import configuration_snapshots, project_config, rule_management
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import credentials, logs, projects, users
from sayso.store.queries.deciders import MAX_LISTED_DECIDERS, sample_project_deciders


class NewProject(ApiModel):
    name: Label
    plugin: Annotated[Name, CaseInsensitive] = "http"
    description: str | None = None
    coding_agent: BooleanFlag = Field(False, description="Start with rules that accept a few read-only commands.")


class CreatedProject(msgspec.Struct, frozen=True):
    project: Project
    key: IssuedCredential


async def create_project(
    ctx: Context, user: User, new_project: NewProject, config: JsonObject | None = None
) -> CreatedProject:
    access.require_workspace_admin(user)
    ORIGINS.get_or_raise("plugin", new_project.plugin)
    values = {"name": new_project.name, "description": new_project.description} | (config or {})
    if new_project.coding_agent:
        if new_project.plugin != "http":
            raise InvalidFieldError("plugin", "must be http for a coding agent, because its hooks send HTTP requests")
        values["codingAgent"] = True
    values["evidenceSinkType"] = str(values.get("evidenceSinkType") or "").strip() or DEFAULT_SINK
    project = project_config.validate_config(
        ctx, generate_id("prj"), new_project.plugin, generate_resume_secret(), {}, values
    )
    if new_project.coding_agent:
        project = replace(project, rules=build_coding_agent_rules())

    def insert_project(tx: Transaction) -> CreatedProject:
        users.lock_users(tx)
        projects.insert_project(tx, project)
        logs.insert_log(tx, project.id)
        key = credentials.issue_credential(
            tx, CredentialType.PROJECT_KEY, project.id, "First key", user.token_expires_at
        )
        snapshot = configuration_snapshots.build_snapshot(tx, project)
        record_change(tx, user, project.id, Change("project_created", project.id, snapshot, "Created the project"))
        if project.rules.rules:
            rule_management.record_rule_set(tx, user, project)
        log_publishing.reschedule_publishing(tx, None, project)
        return CreatedProject(project, key)

    return await ctx.db.write(insert_project)


async def list_visible_projects(db: Database, user: User) -> list[tuple[Project, ProjectRole]]:
    return await db.read(lambda tx: projects.list_visible_projects(tx, user))


async def get_project_names(db: Database, user: User) -> dict[str, str]:
    return await db.read(lambda tx: projects.get_project_names(tx, user))


async def get_project(db: Database, user: User, project_id: str) -> tuple[Project, ProjectRole]:
    return await db.read_without_snapshot(lambda tx: authorization.get_visible_project(tx, user, project_id))


async def list_deciders(db: Database, user: User, project_id: str) -> list[User] | None:
    """Return None if the project has more than `MAX_LISTED_DECIDERS`."""

    def load_sample(tx: Transaction) -> list[User]:
        project, _ = authorization.get_visible_project(tx, user, project_id)
        return sample_project_deciders(tx, project.id, MAX_LISTED_DECIDERS)

    deciders = await db.read(load_sample)
    return deciders if len(deciders) <= MAX_LISTED_DECIDERS else None


async def find_decider(db: Database, user: User, project_id: str, reference: str) -> User | None:
    """`reference` is a user id or an email."""
    return await db.read(lambda tx: users.find_decider(tx, reference, _authorize_project_id(tx, user, project_id)))


async def list_keys(db: Database, user: User, project_id: str) -> list[Credential]:
    return await db.read(
        lambda tx: credentials.list_credentials(
            tx, CredentialType.PROJECT_KEY, _authorize_project_id(tx, user, project_id)
        )
    )


async def add_key(db: Database, user: User, project_id: str, new_key: NewProjectKey) -> IssuedCredential:
    return await db.write(
        lambda tx: credential_rotation.issue_credential(
            tx, user, CredentialType.PROJECT_KEY, _authorize_project_id(tx, user, project_id), new_key
        )
    )


async def rotate_key(
    db: Database, user: User, project_id: str, key_id: str, expiry: CredentialExpiry
) -> IssuedCredential:
    return await db.write(
        lambda tx: credential_rotation.rotate_credential(
            tx, user, CredentialType.PROJECT_KEY, _authorize_project_id(tx, user, project_id), key_id, expiry
        )
    )


async def revoke_key(db: Database, user: User, project_id: str, key_id: str) -> None:
    await db.write(
        lambda tx: credential_rotation.revoke_credential(
            tx, user, CredentialType.PROJECT_KEY, _authorize_project_id(tx, user, project_id), key_id
        )
    )


async def rotate_resume_secret(db: Database, user: User, project_id: str) -> str:
    secret = generate_resume_secret()

    def save_secret(tx: Transaction) -> None:
        projects.update_project(
            tx, replace(authorization.get_administered_project(tx, user, project_id, lock=True), resume_secret=secret)
        )
        record_change(
            tx, user, project_id, Change("resume_secret_rotated", project_id, {}, "Rotated the resume secret")
        )

    await db.write(save_secret)
    return secret


def _authorize_project_id(tx: Transaction, user: User, project_id: str) -> str:
    return authorization.get_administered_project(tx, user, project_id).id
