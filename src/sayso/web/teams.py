"""The pages of the workspace's teams. A team is named in the query string, because proxies rewrite slashes in paths."""

from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from sayso.domain.access import User
from sayso.domain.directory import paginate_entries
from sayso.protocol.errors import NotFoundError
from sayso.request_context import get_context
from sayso.services.identity import team_management
from sayso.services.identity.team_management import NewTeam, NewTeamMember, TeamChange
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.directory import read_directory_query, redirect_to_listing
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()


@router.get("/teams")
async def show_teams(request: Request, viewer: Viewer) -> Response:
    return await _render_teams(request, viewer)


@router.post("/teams")
async def change_teams(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    db, name = get_context(request).db, request.query_params.get("team", "")
    try:
        match form.get("do"):
            case "create":
                team = await team_management.create_team(db, viewer, NewTeam.parse(get_form_values(form, "name")))
                return build_redirect(request, f"/teams?{urlencode({'team': team.name})}&saved")
            case "delete":
                await team_management.delete_team(db, viewer, name)
                return build_redirect(request, "/teams?saved")
            case "follow" | "unfollow" as action:
                await team_management.update_team(
                    db, viewer, name, TeamChange.parse({"followsProvider": action == "follow"})
                )
            case "add":
                new_member = NewTeamMember.parse(get_form_values(form, "email"))
                await team_management.add_member_by_email(db, viewer, name, new_member)
            case "remove":
                await team_management.remove_member(db, viewer, name, form.get("id", ""))
            case _:
                raise NotFoundError("action")
    except FORM_ERRORS as error:
        return await _render_teams(request, viewer, form=form, error=error)
    return redirect_to_listing(request, "/teams", team=name)


async def _render_teams(request: Request, viewer: User, **template_values: Any) -> Response:
    """Render the team that the query string names, or else the list of teams."""
    db, query = get_context(request).db, read_directory_query(request)
    if name := request.query_params.get("team"):
        detail = await team_management.get_team_detail(db, viewer, name)
        members = paginate_entries(detail.members, query, lambda row: row[0].decider.display)
        template_values["has_groups_claim"] = bool(get_context(request).settings.oidc_groups_claim)
        return await render_page(request, "team.html", detail=detail, listing=members, **template_values)
    teams = paginate_entries(await team_management.list_teams(db, viewer), query, lambda row: row[0].name)
    return await render_page(request, "teams.html", listing=teams, **template_values)
