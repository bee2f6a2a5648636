"""Builds the API's routers and responses, including the error format that all routes share."""

from typing import Any, TypedDict

from fastapi import APIRouter, Response

from sayso.api.query_parameters import CheckedQueryRoute
from sayso.protocol.errors import RetryableError, SaysoError, UnauthenticatedError, WrongCredentialTypeError
from sayso.protocol.exact_json import dumps

PREFIX = "/api/v1"

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class ErrorResponse(TypedDict):
    error: str
    code: str


class OkResponse(TypedDict):
    ok: bool


def create_router(tag: str, route_class: type[CheckedQueryRoute] = CheckedQueryRoute) -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {
        "4XX": {
            "model": ErrorResponse,
            "description": "The request was rejected. `error` names the field and the reason.",
        },
        503: {"model": ErrorResponse, "description": "The database is not available. See `Retry-After`."},
    }
    return APIRouter(prefix=PREFIX, tags=[tag], responses=errors, route_class=route_class)


def build_json_response(content: object, status: int = 200) -> Response:
    """Encode `content` here, because FastAPI would validate it again. The route's `response_model` documents it."""
    return Response(dumps(content), status, _HEADERS, "application/json")


def build_ok_response() -> Response:
    return build_json_response(OkResponse(ok=True))


def build_error_response(error: SaysoError) -> Response:
    response = build_json_response(ErrorResponse(error=str(error), code=error.code), error.status)
    if isinstance(error, RetryableError):
        response.headers["Retry-After"] = str(error.retry_after)
    if isinstance(error, UnauthenticatedError):
        response.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, WrongCredentialTypeError):
        response.headers["WWW-Authenticate"] = error.challenge
    return response
