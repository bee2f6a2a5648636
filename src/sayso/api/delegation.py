"""Routes for the caller's delegation."""

from typing import TypedDict

from fastapi import Request, Response

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_request_body
from sayso.api.responses import OkResponse, build_json_response, build_ok_response, create_router
from sayso.protocol.times import to_iso
from sayso.request_context import get_context
from sayso.runtime.request_body import read_model
from sayso.services.identity import delegation_management
from sayso.services.identity.delegation_management import DelegationParty, DelegationRequest, DelegationStatus

router = create_router("Users")


class DelegationView(TypedDict):
    userId: str
    email: str
    until: str


class UncoveredProject(TypedDict):
    id: str
    name: str


class DelegationResponse(TypedDict):
    """`uncoveredProjects` are those in which the caller may decide and the delegate may not."""

    delegation: DelegationView | None
    uncoveredProjects: list[UncoveredProject]
    received: list[DelegationView]


def _serialize_party(party: DelegationParty) -> DelegationView:
    return DelegationView(userId=party.user.id, email=party.user.email, until=to_iso(party.expires_at))


def _build_status_response(status: DelegationStatus) -> Response:
    return build_json_response(
        DelegationResponse(
            delegation=_serialize_party(status.delegate) if status.delegate else None,
            uncoveredProjects=[
                UncoveredProject(id=project.id, name=project.config.name) for project in status.uncovered_projects
            ],
            received=list(map(_serialize_party, status.delegators)),
        )
    )


@router.get("/me/delegation", response_model=DelegationResponse)
async def get_delegation(request: Request, user: CurrentUser) -> Response:
    return _build_status_response(await delegation_management.get_status(get_context(request).db, user))


@router.put("/me/delegation", response_model=DelegationResponse, openapi_extra=describe_request_body(DelegationRequest))
async def set_delegation(request: Request, user: CurrentUser) -> Response:
    """The delegate may vote for the caller until `until`. This replaces any previous delegation."""
    delegation = await read_model(request, DelegationRequest)
    return _build_status_response(await delegation_management.set_delegation(get_context(request).db, user, delegation))


@router.delete("/me/delegation", response_model=OkResponse)
async def end_delegation(request: Request, user: CurrentUser) -> Response:
    await delegation_management.end_delegation(get_context(request).db, user)
    return build_ok_response()
