"""Routes for projects and their config, rules, keys and resume secret."""

from typing import NotRequired, TypedDict

from fastapi import Request, Response

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import CONFIG_BODY, describe_request_body
from sayso.api.responses import OkResponse, build_json_response, build_ok_response, create_router
from sayso.api.schemas.credentials import CredentialSummary, serialize_credential
from sayso.domain.access import ProjectRole
from sayso.domain.credential import IssuedCredential
from sayso.domain.project import Project
from sayso.domain.rules import RuleSet
from sayso.protocol.exact_json import JsonObject
from sayso.request_context import get_context
from sayso.runtime.request_body import read_json, read_model, read_optional_model
from sayso.services.identity.credential_rotation import CredentialExpiry, NewProjectKey
from sayso.services.notifications import dispatch
from sayso.services.projects import project_config, project_management, rule_management
from sayso.services.projects.project_management import NewProject

router = create_router("Projects")


class ProjectView(TypedDict):
    id: str
    name: str
    description: str
    plugin: str
    canAdmin: bool


class ProjectList(TypedDict):
    projects: list[ProjectView]


class ResumeSecret(TypedDict):
    resumeSecret: str


class CreateProjectResponse(ResumeSecret):
    id: str
    apiKey: str


class ProbeResponse(OkResponse):
    error: NotRequired[str]


class KeyList(TypedDict):
    keys: list[CredentialSummary]


class NewKey(CredentialSummary):
    apiKey: str


def _serialize_project(project: Project, role: ProjectRole) -> ProjectView:
    config = project.config
    return ProjectView(
        id=project.id, name=config.name, description=config.description, plugin=project.origin, canAdmin=role == "admin"
    )


def _build_new_key_response(issued: IssuedCredential) -> Response:
    return build_json_response(NewKey(**serialize_credential(issued.credential), apiKey=issued.secret))


@router.post("/projects", response_model=CreateProjectResponse, openapi_extra=describe_request_body(NewProject))
async def create_project(request: Request, user: CurrentUser) -> Response:
    """`apiKey` and `resumeSecret` are returned only in this response."""
    created = await project_management.create_project(get_context(request), user, await read_model(request, NewProject))
    return build_json_response(
        CreateProjectResponse(
            id=created.project.id, apiKey=created.key.secret, resumeSecret=created.project.resume_secret
        )
    )


@router.get("/projects", response_model=ProjectList)
async def list_projects(request: Request, user: CurrentUser) -> Response:
    projects = await project_management.list_visible_projects(get_context(request).db, user)
    return build_json_response(ProjectList(projects=[_serialize_project(project, role) for project, role in projects]))


@router.get("/projects/{project_id}", response_model=ProjectView)
async def get_project(request: Request, user: CurrentUser, project_id: str) -> Response:
    project, role = await project_management.get_project(get_context(request).db, user, project_id)
    return build_json_response(_serialize_project(project, role))


@router.get("/projects/{project_id}/config", response_model=JsonObject)
async def get_config(request: Request, user: CurrentUser, project_id: str) -> Response:
    """Secrets are write-only: `secretsSet` names those that have a value."""
    project = await project_config.get_administered_project(get_context(request).db, user, project_id)
    return build_json_response(project_config.serialize_config(project))


@router.patch("/projects/{project_id}/config", response_model=JsonObject, openapi_extra=CONFIG_BODY)
async def update_config(request: Request, user: CurrentUser, project_id: str) -> Response:
    """An omitted field keeps its value. Null or blank text clears it."""
    project = await project_config.update_config(get_context(request), user, project_id, await read_json(request))
    return build_json_response(project_config.serialize_config(project))


@router.post("/projects/{project_id}/test-evidence-sink", response_model=ProbeResponse)
async def probe_evidence_sink(request: Request, user: CurrentUser, project_id: str) -> Response:
    return _build_probe_response(await project_config.probe_sink(get_context(request), user, project_id))


@router.post("/projects/{project_id}/test-origin", response_model=ProbeResponse)
async def probe_origin(request: Request, user: CurrentUser, project_id: str) -> Response:
    return _build_probe_response(await project_config.probe_origin(get_context(request), user, project_id))


def _build_probe_response(error: str | None) -> Response:
    return build_json_response(ProbeResponse(ok=False, error=error) if error else ProbeResponse(ok=True))


@router.post("/projects/{project_id}/channels/{channel}/test", response_model=ProbeResponse)
async def send_test_notification(request: Request, user: CurrentUser, project_id: str, channel: str) -> Response:
    return _build_probe_response(await dispatch.send_test_notification(get_context(request), user, project_id, channel))


@router.get("/projects/{project_id}/rules", response_model=JsonObject)
async def get_rules(request: Request, user: CurrentUser, project_id: str) -> Response:
    project = await project_config.get_administered_project(get_context(request).db, user, project_id)
    return build_json_response(project.rules.dump_by_alias())


@router.put("/projects/{project_id}/rules", response_model=JsonObject, openapi_extra=describe_request_body(RuleSet))
async def save_rules(request: Request, user: CurrentUser, project_id: str) -> Response:
    """The rules apply to new approvals. An open approval keeps the rules that applied when it was created."""
    draft = await read_model(request, RuleSet)
    saved_rules = await rule_management.save_rules(get_context(request), user, project_id, draft)
    return build_json_response(saved_rules.dump_by_alias())


@router.get("/projects/{project_id}/keys", response_model=KeyList)
async def list_keys(request: Request, user: CurrentUser, project_id: str) -> Response:
    keys = await project_management.list_keys(get_context(request).db, user, project_id)
    return build_json_response(KeyList(keys=[serialize_credential(key) for key in keys]))


@router.post("/projects/{project_id}/keys", response_model=NewKey, openapi_extra=describe_request_body(NewProjectKey))
async def add_key(request: Request, user: CurrentUser, project_id: str) -> Response:
    new_key = await read_model(request, NewProjectKey)
    return _build_new_key_response(await project_management.add_key(get_context(request).db, user, project_id, new_key))


@router.post(
    "/projects/{project_id}/keys/{key_id}/rotate",
    response_model=NewKey,
    openapi_extra=describe_request_body(CredentialExpiry, required=False),
)
async def rotate_key(request: Request, user: CurrentUser, project_id: str, key_id: str) -> Response:
    """The old key is invalid immediately. For an overlap, add a key and revoke the old one later."""
    expiry = await read_optional_model(request, CredentialExpiry)
    return _build_new_key_response(
        await project_management.rotate_key(get_context(request).db, user, project_id, key_id, expiry)
    )


@router.delete("/projects/{project_id}/keys/{key_id}", response_model=OkResponse)
async def revoke_key(request: Request, user: CurrentUser, project_id: str, key_id: str) -> Response:
    await project_management.revoke_key(get_context(request).db, user, project_id, key_id)
    return build_ok_response()


@router.post("/projects/{project_id}/resume-secret/rotate", response_model=ResumeSecret)
async def rotate_resume_secret(request: Request, user: CurrentUser, project_id: str) -> Response:
    """Every later delivery attempt is signed with the new secret."""
    secret = await project_management.rotate_resume_secret(get_context(request).db, user, project_id)
    return build_json_response(ResumeSecret(resumeSecret=secret))
