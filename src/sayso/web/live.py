"""Server-sent events that tell an open page to refresh. They carry no data, so they need no access check."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from sayso.request_context import get_context
from sayso.services.inbox import inbox_views
from sayso.web.dependencies import Viewer

router = APIRouter()
# When the stream ends, the browser reconnects, which checks its session and project memberships again.
_MAX_STREAM_SECONDS = 60


@router.get("/changes")
async def stream_changes(request: Request, viewer: Viewer) -> Response:
    async def generate_events() -> AsyncIterator[str]:
        yield "retry: 1000\n\n"
        async for has_changed in inbox_views.watch_changes(get_context(request).db, viewer, _MAX_STREAM_SECONDS):
            yield "data: changed\n\n" if has_changed else ":\n\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(generate_events(), headers=headers, media_type="text/event-stream")
