"""Gives each request an id, and logs and times it. It logs the route template, since a URL can contain a token."""

import random
import re
import time

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.services.core.context import Context

log = structlog.get_logger()
_SAFE_ID = re.compile(rb"[\w.:-]{1,100}")


class RequestLoggingMiddleware:
    def __init__(self, app: ASGIApp, ctx: Context) -> None:
        self._app = app
        self._metrics = ctx.metrics
        self._logs_requests = ctx.settings.log_level == "info"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        supplied_id = dict(scope["headers"]).get(b"x-request-id")
        request_id = (
            supplied_id if supplied_id and _SAFE_ID.fullmatch(supplied_id) else b"%016x" % random.getrandbits(64)
        )
        structlog.contextvars.bind_contextvars(request=request_id.decode())
        started_at = time.perf_counter()

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
                if self._logs_requests or self._metrics:
                    self._record_request(scope, message["status"], time.perf_counter() - started_at)
            await send(message)

        await self._app(scope, receive, send_with_id)

    def _record_request(self, scope: Scope, status: int, duration_seconds: float) -> None:
        route = f"{scope['method']} {scope['route'].path}" if "route" in scope and status != 405 else "other"
        log.info("request", route=route, status=status, ms=round(duration_seconds * 1000, 1))
        if self._metrics:
            self._metrics.observe_request(route, status, duration_seconds)
