"""The page of a project's members and teams."""

from typing import Any

from fastapi import APIRouter, Request, Response

from sayso.domain.access import User
from sayso.domain.directory import paginate_entries
from sayso.protocol.errors import NotFoundError
from sayso.request_context import get_context
from sayso.services.identity import team_management
from sayso.services.projects import project_config, project_management, project_members
from sayso.services.projects.project_members import Membership, NewMember, NewProjectTeam
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.directory import read_directory_query, redirect_to_listing
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()


@router.get("/projects/{project_id}/members")
async def show_members(request: Request, viewer: Viewer, project_id: str) -> Response:
    return await _render_members(request, viewer, project_id)


@router.post("/projects/{project_id}/members")
async def change_members(request: Request, viewer: Viewer, form: CsrfCheckedForm, project_id: str) -> Response:
    db, member_id = get_context(request).db, form.get("id", "")
    try:
        match form.get("do"):
            case "add":
                new_member = NewMember.parse(get_form_values(form, "email", "role"))
                await project_members.add_member(db, viewer, project_id, new_member)
            case "add-team":
                new_team = NewProjectTeam.parse(get_form_values(form, "team") | {"role": form.get("teamRole")})
                await project_members.add_team(db, viewer, project_id, new_team)
            case "role":
                role = Membership.parse(get_form_values(form, "role")).role
                await project_members.set_member(db, viewer, project_id, member_id, role)
            case "remove":
                await project_members.remove_member(db, viewer, project_id, member_id)
            case _:
                raise NotFoundError("action")
    except FORM_ERRORS as error:
        return await _render_members(request, viewer, project_id, form=form, error=error)
    # The change may have ended the viewer's own admin role.
    viewer_roles = {project.id: role for project, role in await project_management.list_visible_projects(db, viewer)}
    if viewer_roles.get(project_id) != "admin":
        return build_redirect(request, "/projects")
    return redirect_to_listing(request, f"/projects/{project_id}/members")


async def _render_members(request: Request, viewer: User, project_id: str, **template_values: Any) -> Response:
    db = get_context(request).db
    project = await project_config.get_administered_project(db, viewer, project_id)
    members, teams = await project_members.list_members(db, viewer, project_id)
    members.sort(key=lambda member: member.direct_role is None)
    return await render_page(
        request,
        "project/members.html",
        project=project,
        listing=paginate_entries(members, read_directory_query(request), lambda member: member.user.decider.display),
        teams=teams,
        team_names={team.reference: team.name for team, _ in teams},
        workspace_teams=await team_management.list_teams(db, viewer) if viewer.is_admin else [],
        **template_values,
    )
