"""Project pages: the list, creation, connection instructions and keys."""

from typing import Any

from fastapi import APIRouter, Request, Response

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.listing import InboxQuery
from sayso.domain.project import DEFAULT_SINK
from sayso.origins import ORIGINS
from sayso.protocol.errors import NotFoundError
from sayso.request_context import get_context
from sayso.services.identity.credential_rotation import CredentialExpiry, NewProjectKey
from sayso.services.inbox import inbox_views, project_overview
from sayso.services.projects import project_config, project_management
from sayso.services.projects.project_management import NewProject
from sayso.sinks import SINKS
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()


async def _render_new_project_form(request: Request, **template_values: Any) -> Response:
    origins = {name: origin.title for name, origin in ORIGINS.items()}
    sinks = {name: sink.title for name, sink in SINKS.items() if not sink.settings.model_fields}
    return await render_page(
        request, "new_project.html", origins=origins, sinks=sinks, default_sink=DEFAULT_SINK, **template_values
    )


@router.get("/projects")
async def show_projects(request: Request, viewer: Viewer) -> Response:
    overview = await project_overview.get_project_overview(get_context(request), viewer)
    return await render_page(request, "projects.html", overview=overview, origins=ORIGINS)


@router.get("/projects/new")
async def show_new_project_form(request: Request, viewer: Viewer) -> Response:
    access.require_workspace_admin(viewer)
    return await _render_new_project_form(request)


@router.post("/projects/new")
async def create_project(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    access.require_workspace_admin(viewer)
    config = {"evidenceSinkType": form.get("evidenceSinkType")}
    try:
        created_project = await project_management.create_project(
            get_context(request),
            viewer,
            NewProject.parse(get_form_values(form, "name", "plugin", "codingAgent")),
            config,
        )
    except FORM_ERRORS as error:
        return await _render_new_project_form(request, form=form, error=error)
    return await _render_connection_instructions(
        request, viewer, created_project.project.id, created_project=created_project
    )


@router.get("/projects/{project_id}")
async def show_connection_instructions(request: Request, viewer: Viewer, project_id: str) -> Response:
    return await _render_connection_instructions(request, viewer, project_id)


async def _render_connection_instructions(
    request: Request, viewer: User, project_id: str, **template_values: Any
) -> Response:
    db = get_context(request).db
    project = await project_config.get_administered_project(db, viewer, project_id)
    latest_query = InboxQuery.parse({"projectId": project.id, "limit": 1})
    latest = (await inbox_views.list_approvals(db, viewer, latest_query)).items
    return await render_page(
        request,
        "project/connect.html",
        project=project,
        origin=ORIGINS[project.origin],
        latest=latest,
        **template_values,
    )


@router.get("/projects/{project_id}/keys")
async def show_keys(request: Request, viewer: Viewer, project_id: str) -> Response:
    return await _render_keys(request, viewer, project_id)


@router.post("/projects/{project_id}/keys")
async def change_keys(request: Request, viewer: Viewer, form: CsrfCheckedForm, project_id: str) -> Response:
    db, key_id = get_context(request).db, form.get("id", "")
    template_values: dict[str, Any]
    try:
        match form.get("do"):
            case "add":
                new_key = NewProjectKey.parse(get_form_values(form, "name", "agentId", "expiresAt"))
                template_values = {"issued": await project_management.add_key(db, viewer, project_id, new_key)}
            case "rotate":
                expiry = CredentialExpiry.parse(get_form_values(form, "expiresAt"))
                template_values = {
                    "issued": await project_management.rotate_key(db, viewer, project_id, key_id, expiry)
                }
            case "secret":
                template_values = {"secret": await project_management.rotate_resume_secret(db, viewer, project_id)}
            case "revoke":
                await project_management.revoke_key(db, viewer, project_id, key_id)
                return build_redirect(request, f"/projects/{project_id}/keys?saved")
            case _:
                raise NotFoundError("action")
    except FORM_ERRORS as error:
        template_values = {"form": form, "error": error}
    return await _render_keys(request, viewer, project_id, **template_values)


async def _render_keys(request: Request, viewer: User, project_id: str, **template_values: Any) -> Response:
    db = get_context(request).db
    project = await project_config.get_administered_project(db, viewer, project_id)
    credentials = await project_management.list_keys(db, viewer, project_id)
    return await render_page(request, "project/keys.html", project=project, credentials=credentials, **template_values)
