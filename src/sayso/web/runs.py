"""The page of a run. Its URL names one of the run's approvals, because a run id can contain a secret."""

from fastapi import APIRouter, Request, Response

from sayso.domain.runs import RunQuery
from sayso.request_context import get_context
from sayso.services.inbox import run_views
from sayso.web.dependencies import Viewer
from sayso.web.rendering import render_page

router = APIRouter()


@router.get("/runs/{approval_id}")
async def show_run(request: Request, viewer: Viewer, approval_id: str) -> Response:
    query = RunQuery.parse(dict(request.query_params))
    run = await run_views.get_run_view(get_context(request).db, viewer, approval_id, query)
    return await render_page(request, "run.html", run=run, approval_id=approval_id, start=query.start)
