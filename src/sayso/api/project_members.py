"""Routes for the users and teams that have a role in a project."""

from typing import TypedDict

from fastapi import Request, Response
from pydantic import Field

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_query, describe_request_body
from sayso.api.responses import OkResponse, build_json_response, build_ok_response, create_router
from sayso.domain.access import ProjectRole
from sayso.domain.membership import ProjectMember
from sayso.protocol.models import Query
from sayso.request_context import get_context
from sayso.runtime.request_body import read_model
from sayso.services.projects import project_members
from sayso.services.projects.project_members import Membership, TeamRole

router = create_router("Projects")


class MemberQuery(Query):
    inherited: bool = Field(False, description="Also list the users who have a role only through a team.")


class Member(TypedDict):
    """`role` is the direct role. `effectiveRole` is in force, and comes from `workspace`, `direct` or `team:NAME`."""

    userId: str
    email: str
    name: str | None
    role: ProjectRole | None
    effectiveRole: ProjectRole | None
    effectiveRoleSource: str | None


class ProjectTeam(TypedDict):
    id: str
    name: str
    role: ProjectRole


class MemberList(TypedDict):
    members: list[Member]
    teams: list[ProjectTeam]


def _serialize_member(member: ProjectMember) -> Member:
    user, (role, source) = member.user, member.effective_role or (None, None)
    return Member(
        userId=user.id,
        email=user.email,
        name=user.name,
        role=member.direct_role,
        effectiveRole=role,
        effectiveRoleSource=source,
    )


def _serialize_team(team_role: TeamRole) -> ProjectTeam:
    return ProjectTeam(id=team_role.team.reference, name=team_role.team.name, role=team_role.role)


@router.get("/projects/{project_id}/members", response_model=MemberList, openapi_extra=describe_query(MemberQuery))
async def list_members(request: Request, user: CurrentUser, project_id: str) -> Response:
    """Owners and admins of the workspace administer every project, and need not be listed."""
    query = MemberQuery.parse(dict(request.query_params))
    listing = await project_members.list_members(get_context(request).db, user, project_id)
    members = [_serialize_member(member) for member in listing.members if member.direct_role or query.inherited]
    return build_json_response(MemberList(members=members, teams=list(map(_serialize_team, listing.teams))))


@router.put(
    "/projects/{project_id}/members/{user_id:path}",
    response_model=Member | ProjectTeam,
    openapi_extra=describe_request_body(Membership),
)
async def set_member(request: Request, user: CurrentUser, project_id: str, user_id: str) -> Response:
    """`user_id` is a user id or `team:NAME`."""
    role = (await read_model(request, Membership)).role
    member = await project_members.set_member(get_context(request).db, user, project_id, user_id, role)
    return build_json_response(_serialize_team(member) if isinstance(member, TeamRole) else _serialize_member(member))


@router.delete("/projects/{project_id}/members/{user_id:path}", response_model=OkResponse)
async def remove_member(request: Request, user: CurrentUser, project_id: str, user_id: str) -> Response:
    """`user_id` is a user id or `team:NAME`. A user keeps the roles of their teams."""
    await project_members.remove_member(get_context(request).db, user, project_id, user_id)
    return build_ok_response()
