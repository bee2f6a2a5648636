"""The Audit page, and the download that its form submits to."""

from datetime import UTC

from fastapi import APIRouter, Request, Response

from sayso.domain.access import User
from sayso.evidence.audit_manifest import MAX_PROJECTS
from sayso.protocol.errors import InvalidFieldError, SaysoError
from sayso.protocol.ids import get_first_id_at
from sayso.protocol.times import get_time_ms
from sayso.protocol.typed_dates import parse_time_range
from sayso.request_context import get_context
from sayso.runtime.downloads import build_download_response
from sayso.services.evidence import audit_archive, audit_options
from sayso.services.evidence.audit_query import AuditQuery
from sayso.web.dependencies import Viewer
from sayso.web.filters import OUTCOME_LABELS
from sayso.web.rendering import render_page

router = APIRouter()

_FILTER_NAMES = ("agentId", "systemId", "action", "reviewer", "outcome")
_PRESET_PERIODS = ("last month", "this month", "last 7 days", "last quarter", "last year", "this year")


@router.get("/audit")
async def show_audit_form(request: Request, viewer: Viewer) -> Response:
    return await _render_form(request, viewer)


@router.get("/audit/archive")
async def download_archive(request: Request, viewer: Viewer) -> Response:
    try:
        query = AuditQuery.parse_items(request.query_params.multi_items())
        # For the API, these omissions mean everything. In a form they are mistakes.
        if not query.project:
            raise InvalidFieldError("project", "needs at least one selected project")
        if not query.has_period:
            raise InvalidFieldError("from", "needs a date, unless you choose one of the listed periods")
        archive = await audit_archive.open_archive(get_context(request), viewer, query)
    except SaysoError as error:
        return await _render_form(request, viewer, error)
    return build_download_response(archive.chunks, "application/zip", archive.filename)


def _get_default_period(project_ids: set[str]) -> str:
    """Return "last month", unless every project was created since, which would make its archive empty."""
    first_new_id = get_first_id_at("prj", parse_time_range("this month", UTC, get_time_ms()).start)
    return "this month" if min(project_ids, default="") >= first_new_id else "last month"


async def _render_form(request: Request, viewer: User, error: SaysoError | None = None) -> Response:
    form, projects = request.query_params, await audit_options.list_auditable_projects(get_context(request).db, viewer)
    selected_ids = set(form.getlist("project"))
    if not selected_ids and not error and len(projects) <= MAX_PROJECTS:
        selected_ids = {option.project.id for option in projects}
    period = form.get("period", "" if form.get("from") or form.get("to") else _get_default_period(selected_ids))
    # A link can name any period, such as "December 2026".
    period_choices = {name: name.capitalize() for name in (*_PRESET_PERIODS, period) if name} | {"": "Other dates"}
    return await render_page(
        request,
        "audit.html",
        form=form,
        error=error,
        projects=projects,
        selected_ids=selected_ids,
        period=period,
        period_choices=period_choices,
        outcome_choices={"": "Any", **OUTCOME_LABELS},
        has_authority=get_context(request).settings.timestamp_url is not None,
        has_filters=any(map(form.get, _FILTER_NAMES)),
    )
