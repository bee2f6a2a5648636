"""Converts exceptions to responses: JSON for the API, and an error page for the other paths."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.api.responses import build_error_response
from sayso.protocol.errors import MethodNotAllowedError, NotFoundError, SaysoError
from sayso.protocol.models import convert_validation_error
from sayso.web.rendering import render_error_page

_JSON_PATH_PREFIXES = ("/api/", "/mcp", "/metrics")


class ErrorHandlingMiddleware:
    """Sends the error response. An unexpected exception is then raised again, so that the server logs it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_response_started = False

        async def send_and_track(message: Message) -> None:
            nonlocal has_response_started
            has_response_started = True
            await send(message)

        try:
            await self._app(scope, receive, send_and_track)
        except Exception as exception:
            if has_response_started:
                raise  # The server closes the connection, so the client sees that the response is incomplete.
            response = await _build_response(Request(scope, receive), exception)
            await response(scope, receive, send)
            if not isinstance(exception, SaysoError | RequestValidationError | HTTPException):
                raise


async def _build_response(request: Request, exception: Exception) -> Response:
    error = _convert_to_api_error(exception)
    is_json = request.scope["path"].removeprefix(request.scope["root_path"]).startswith(_JSON_PATH_PREFIXES)
    response = build_error_response(error) if is_json else await render_error_page(request, error)
    if isinstance(exception, HTTPException):
        response.headers.update(exception.headers or {})
    return response


def _convert_to_api_error(exception: Exception) -> SaysoError:
    match exception:
        case SaysoError():
            return exception
        case RequestValidationError():
            details = exception.errors()[0]
            return convert_validation_error(details | {"loc": details["loc"][1:]})
        case HTTPException(status_code=405):
            return MethodNotAllowedError("This URL does not support that HTTP method.")
        case HTTPException():
            return NotFoundError("address")
    return SaysoError("Internal server error. The server's log has the cause.")
