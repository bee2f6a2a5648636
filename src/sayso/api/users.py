"""Routes for users and for the caller's personal tokens."""

from typing import NotRequired, TypedDict

from fastapi import Request, Response

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_request_body
from sayso.api.responses import OkResponse, build_json_response, build_ok_response, create_router
from sayso.api.schemas.credentials import CredentialSummary, serialize_credential
from sayso.domain.access import User, WorkspaceRole
from sayso.domain.credential import IssuedCredential
from sayso.request_context import get_context, sessions
from sayso.runtime.request_body import read_model, read_optional_model
from sayso.services.identity import suspension, user_management
from sayso.services.identity.credential_rotation import CredentialExpiry, NewCredential
from sayso.services.identity.user_management import NewUser, UserChange

router = create_router("Users")


class UserView(TypedDict):
    id: str
    email: str
    name: str | None
    role: WorkspaceRole
    suspended: bool


class CurrentUserResponse(UserView):
    """With a session cookie, send `csrfToken` as `X-CSRF-Token` on every request that changes something."""

    csrfToken: NotRequired[str]


class UserList(TypedDict):
    users: list[UserView]


class TokenList(TypedDict):
    tokens: list[CredentialSummary]


class NewToken(CredentialSummary):
    token: str


def _serialize_user(user: User) -> UserView:
    return UserView(id=user.id, email=user.email, name=user.name, role=user.role, suspended=user.is_suspended)


def _build_new_token_response(issued: IssuedCredential) -> Response:
    return build_json_response(NewToken(**serialize_credential(issued.credential), token=issued.secret))


@router.get("/me", response_model=CurrentUserResponse)
async def get_current_user(request: Request, user: CurrentUser) -> Response:
    if user.channel == "web":
        return build_json_response(
            CurrentUserResponse(**_serialize_user(user), csrfToken=sessions.get_csrf_token(request))
        )
    return build_json_response(_serialize_user(user))


@router.get("/me/tokens", response_model=TokenList)
async def list_tokens(request: Request, user: CurrentUser) -> Response:
    tokens = await user_management.list_tokens(get_context(request).db, user)
    return build_json_response(TokenList(tokens=[serialize_credential(token) for token in tokens]))


@router.post("/me/tokens", response_model=NewToken, openapi_extra=describe_request_body(NewCredential))
async def add_token(request: Request, user: CurrentUser) -> Response:
    new_token = await read_model(request, NewCredential)
    return _build_new_token_response(await user_management.add_token(get_context(request).db, user, new_token))


@router.post(
    "/me/tokens/{token_id}/rotate",
    response_model=NewToken,
    openapi_extra=describe_request_body(CredentialExpiry, required=False),
)
async def rotate_token(request: Request, user: CurrentUser, token_id: str) -> Response:
    expiry = await read_optional_model(request, CredentialExpiry)
    return _build_new_token_response(
        await user_management.rotate_token(get_context(request).db, user, token_id, expiry)
    )


@router.delete("/me/tokens/{token_id}", response_model=OkResponse)
async def revoke_token(request: Request, user: CurrentUser, token_id: str) -> Response:
    await user_management.revoke_token(get_context(request).db, user, token_id)
    return build_ok_response()


@router.get("/users", response_model=UserList)
async def list_users(request: Request, user: CurrentUser) -> Response:
    users = await user_management.list_users(get_context(request).db, user)
    return build_json_response(UserList(users=list(map(_serialize_user, users))))


@router.post("/users", response_model=UserView, openapi_extra=describe_request_body(NewUser))
async def add_user(request: Request, user: CurrentUser) -> Response:
    added_user = await user_management.add_user(get_context(request).db, user, await read_model(request, NewUser))
    return build_json_response(_serialize_user(added_user))


@router.patch("/users/{user_id}", response_model=UserView, openapi_extra=describe_request_body(UserChange))
async def update_user(request: Request, user: CurrentUser, user_id: str) -> Response:
    changes = await read_model(request, UserChange)
    updated_user = await user_management.update_user(get_context(request).db, user, user_id, changes)
    return build_json_response(_serialize_user(updated_user))


@router.delete("/users/{user_id}", response_model=OkResponse)
async def remove_user(request: Request, user: CurrentUser, user_id: str) -> Response:
    """The user loses access immediately. Past decisions still name the user."""
    await user_management.remove_user(get_context(request).db, user, user_id)
    return build_ok_response()


@router.post("/users/{user_id}/suspend", response_model=UserView)
async def suspend_user(request: Request, user: CurrentUser, user_id: str) -> Response:
    """End the user's sessions, tokens, password links, grants, delegations and pending votes, and refuse sign-in."""
    return build_json_response(_serialize_user(await suspension.suspend_user(get_context(request).db, user, user_id)))


@router.post("/users/{user_id}/reinstate", response_model=UserView)
async def reinstate_user(request: Request, user: CurrentUser, user_id: str) -> Response:
    """Let a suspended user sign in again, with their roles. Nothing that the suspension ended is restored."""
    return build_json_response(_serialize_user(await suspension.reinstate_user(get_context(request).db, user, user_id)))
