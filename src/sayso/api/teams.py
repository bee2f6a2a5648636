"""Routes for teams and their members."""

from typing import TypedDict

from fastapi import Request, Response
from starlette.convertors import StringConvertor, register_url_convertor

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_request_body
from sayso.api.responses import OkResponse, build_json_response, build_ok_response, create_router
from sayso.domain.access import ProjectRole
from sayso.domain.teams import MembershipSource, Team
from sayso.request_context import get_context
from sayso.runtime.request_body import read_model
from sayso.services.identity import team_management
from sayso.services.identity.team_management import NewTeam, TeamChange


class _UserIdConvertor(StringConvertor):
    """A team's name can contain slashes, as in `/acme/members/eu`. Only a user id makes a path that of a member."""

    regex = "usr_[^/]*"


register_url_convertor("user_id", _UserIdConvertor())
router = create_router("Teams")


class TeamSummary(TypedDict):
    """`id` is `team:` and the case-folded name, as a rule or a project names the team."""

    id: str
    name: str
    memberCount: int


class TeamList(TypedDict):
    teams: list[TeamSummary]


class TeamMember(TypedDict):
    userId: str
    email: str
    name: str | None
    source: MembershipSource


class TeamProject(TypedDict):
    id: str
    name: str
    role: ProjectRole


class TeamView(TeamSummary):
    followsProvider: bool
    members: list[TeamMember]
    projects: list[TeamProject]


def _serialize_team(team: Team, member_count: int) -> TeamSummary:
    return TeamSummary(id=team.reference, name=team.name, memberCount=member_count)


@router.get("/teams", response_model=TeamList)
async def list_teams(request: Request, user: CurrentUser) -> Response:
    teams = await team_management.list_teams(get_context(request).db, user)
    return build_json_response(TeamList(teams=[_serialize_team(*row) for row in teams]))


@router.post("/teams", response_model=TeamSummary, openapi_extra=describe_request_body(NewTeam))
async def create_team(request: Request, user: CurrentUser) -> Response:
    team = await team_management.create_team(get_context(request).db, user, await read_model(request, NewTeam))
    return build_json_response(_serialize_team(team, 0))


@router.put("/teams/{team_name:path}/members/{user_id:user_id}", response_model=OkResponse)
async def add_team_member(request: Request, user: CurrentUser, team_name: str, user_id: str) -> Response:
    await team_management.add_member(get_context(request).db, user, team_name, user_id)
    return build_ok_response()


@router.delete("/teams/{team_name:path}/members/{user_id:user_id}", response_model=OkResponse)
async def remove_team_member(request: Request, user: CurrentUser, team_name: str, user_id: str) -> Response:
    await team_management.remove_member(get_context(request).db, user, team_name, user_id)
    return build_ok_response()


@router.get("/teams/{team_name:path}", response_model=TeamView)
async def get_team(request: Request, user: CurrentUser, team_name: str) -> Response:
    detail = await team_management.get_team_detail(get_context(request).db, user, team_name)
    members = [
        TeamMember(userId=member.id, email=member.email, name=member.name, source=source)
        for member, source in detail.members
    ]
    projects = [TeamProject(id=project.id, name=project.name, role=project.role) for project in detail.projects]
    summary = _serialize_team(detail.team, len(members))
    return build_json_response(
        TeamView(**summary, followsProvider=detail.follows_provider, members=members, projects=projects)
    )


@router.patch("/teams/{team_name:path}", response_model=OkResponse, openapi_extra=describe_request_body(TeamChange))
async def update_team(request: Request, user: CurrentUser, team_name: str) -> Response:
    """`followsProvider` says whether the single sign-on group of the same name adds members."""
    await team_management.update_team(get_context(request).db, user, team_name, await read_model(request, TeamChange))
    return build_ok_response()


@router.delete("/teams/{team_name:path}", response_model=OkResponse)
async def delete_team(request: Request, user: CurrentUser, team_name: str) -> Response:
    """Fails with `team_in_use` while a rule or an open approval names the team."""
    await team_management.delete_team(get_context(request).db, user, team_name)
    return build_ok_response()
