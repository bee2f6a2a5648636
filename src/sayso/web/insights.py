"""The page that shows a project's decision statistics."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from sayso.domain.redaction import Redactor
from sayso.protocol.times import to_iso
from sayso.request_context import get_context
from sayso.services.projects import insights, project_config
from sayso.web.dependencies import Viewer
from sayso.web.rendering import render_page

router = APIRouter()


@router.get("/projects/{project_id}/insights")
async def show_insights(
    request: Request, viewer: Viewer, project_id: str, days: Annotated[int, Query(ge=1, le=366)] = 30
) -> Response:
    db = get_context(request).db
    statistics = await insights.get_project_insights(db, viewer, project_id, days)
    project = await project_config.get_administered_project(db, viewer, project_id)
    redactor = Redactor(project, for_page=True)
    by_dimension = await get_context(request).capacity.run_in_thread(
        lambda: {
            dimension: [(redactor.redact_text(name), outcomes) for name, outcomes in rows]
            for dimension, rows in statistics.by_dimension.items()
        }
    )
    statistics = statistics._replace(by_dimension=by_dimension)
    return await render_page(
        request, "project/insights.html", project=project, insights=statistics, days=days, to_iso=to_iso
    )
