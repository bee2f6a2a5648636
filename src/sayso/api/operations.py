"""Routes for load balancers and monitoring. A node with the `worker` role serves no other API route."""

import hmac

from fastapi import APIRouter, Request, Response

from sayso.api.responses import PREFIX, OkResponse, build_ok_response
from sayso.protocol.errors import NotFoundError, UnauthenticatedError
from sayso.request_context import get_context
from sayso.services.maintenance import periodic_tasks

router = APIRouter(tags=["Operations"])


@router.get(f"{PREFIX}/live", response_model=OkResponse)
async def check_liveness() -> Response:
    """200 while the process responds, regardless of the database."""
    return build_ok_response()


@router.get(f"{PREFIX}/health", response_model=OkResponse)
async def check_health(request: Request) -> Response:
    """200 if the database responds and accepts writes, else 503."""
    await periodic_tasks.check_health(get_context(request).db)
    return build_ok_response()


@router.get("/metrics", include_in_schema=False)
async def get_metrics(request: Request) -> Response:
    ctx = get_context(request)
    if not (ctx.metrics and ctx.settings.metrics_token):
        raise NotFoundError("address")
    expected = f"Bearer {ctx.settings.metrics_token.get_secret_value()}"
    if not hmac.compare_digest(request.headers.get("authorization", "").encode(), expected.encode()):
        raise UnauthenticatedError("Authorization: send `Bearer` and SAYSO_METRICS_TOKEN.")
    exposition = await ctx.metrics.render_exposition(ctx.db, has_timestamp_authority=bool(ctx.settings.timestamp_url))
    return Response(exposition, media_type="text/plain; version=0.0.4")
