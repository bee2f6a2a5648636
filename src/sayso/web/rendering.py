"""Builds HTML, redirect and error responses for the pages."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from sayso.domain.relying_party import can_be_relying_party
from sayso.markup import filters
from sayso.markup.assets import Assets
from sayso.markup.environment import create_environment
from sayso.markup.markdown import render_markdown
from sayso.markup.payloads import iter_arg_rows
from sayso.markup.text_changes import render_difference
from sayso.protocol.errors import (
    ConflictError,
    InvalidFieldError,
    RateLimitedError,
    RetryableError,
    SaysoError,
    UnauthenticatedError,
)
from sayso.protocol.fields import get_option_labels
from sayso.protocol.times import get_time_ms
from sayso.request_context import get_context, sessions
from sayso.runtime.request_body import Form
from sayso.web.filters import OUTCOME_LABELS
from sayso.web.idempotency import generate_submission_token

# Errors that the user can correct. A route renders the submitted form again with the error, not the error page.
FORM_ERRORS = (InvalidFieldError, ConflictError, RateLimitedError)

assets = Assets(Path(__file__).with_name("static"))
templates = create_environment(__package__)
templates.globals["outcome_labels"] = OUTCOME_LABELS
templates.tests["relying_party"] = can_be_relying_party
templates.filters["arg_rows"] = iter_arg_rows
templates.filters |= {"markdown": render_markdown, "difference": render_difference, "option_labels": get_option_labels}


async def render_page(request: Request, template: str, /, **values: Any) -> Response:
    """Render `template` with `values`. The status is that of `values["error"]` if it is set, and otherwise 200."""
    settings, error = get_context(request).settings, values.get("error")
    default_values = {
        "base": settings.base_path,
        "static": settings.base_path + assets.directory,
        "settings": settings,
        "path": _get_app_relative_path(request),
        "viewer": getattr(request.state, "viewer", None),
        "csrf": sessions.get_csrf_token(request),
        "submission_token": generate_submission_token(),
        "saved": "saved" in request.query_params,
        "now": get_time_ms(),
        "form": Form(),
        "error": None,
    }
    # Render in a thread, so that a large approval does not block the event loop.
    html = await get_context(request).capacity.run_in_thread(
        lambda: templates.get_template(template).render(default_values | values).encode()
    )
    response = HTMLResponse(html, error.status if error else 200, filters.PAGE_HEADERS)
    if isinstance(error, RetryableError):
        response.headers["Retry-After"] = str(error.retry_after)
    return response


def build_redirect(request: Request, path: str) -> Response:
    return RedirectResponse(get_context(request).settings.base_path + path, 303, filters.PAGE_HEADERS)


async def render_error_page(request: Request, error: SaysoError) -> Response:
    if isinstance(error, UnauthenticatedError):
        # `next` is requested with GET after sign-in. Every form action therefore also has a GET route, which renders
        # the form's page or redirects to it.
        next_path = _get_app_relative_path(request) + (f"?{request.url.query}" if request.url.query else "")
        return build_redirect(request, "/login?" + urlencode({"next": next_path}))
    return await render_page(request, "error.html", error=error)


def _get_app_relative_path(request: Request) -> str:
    return quote(request.scope["path"].removeprefix(request.scope["root_path"]))
