"""Opens the server's context and builds the ASGI app that serves it."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from starlette.types import ASGIApp

from sayso import api, web
from sayso.api import operations
from sayso.api.openapi import DOCUMENT_PATH
from sayso.runtime.capacity import Capacity
from sayso.runtime.request_body import BodyAdmission
from sayso.server.error_handling import ErrorHandlingMiddleware
from sayso.server.mcp_endpoint import McpEndpoint
from sayso.server.request_logging import RequestLoggingMiddleware
from sayso.services.core.context import Context, create_outbound_client
from sayso.services.core.metrics import Metrics
from sayso.services.core.rate_limit import RateLimit
from sayso.services.core.tracing import start_tracing
from sayso.services.identity import sso_enforcement
from sayso.services.maintenance import periodic_tasks
from sayso.services.projects import configuration_snapshots
from sayso.settings import Settings
from sayso.store.engine.scheduling import schedule_transactions
from sayso.store.opening import open_database
from sayso.web.idempotency import IdempotentFormMiddleware
from sayso.worker.schedule import run_worker


@asynccontextmanager
async def open_context(settings: Settings) -> AsyncIterator[Context]:
    """Open and migrate the database. Unless the role is `api`, run the worker until the block exits."""
    async with (
        aclosing(create_outbound_client(settings)) as outbound,
        aclosing(create_outbound_client(settings, is_remote=True)) as remote_outbound,
        open_database(settings) as db,
    ):
        await periodic_tasks.register_server(db)
        await configuration_snapshots.record_missing_baselines(db)
        if settings.role != "worker":
            await sso_enforcement.record_server_settings(db, settings)
        capacity = Capacity()
        with start_tracing() as trace:
            ctx = Context(
                settings,
                schedule_transactions(db, capacity),
                outbound,
                remote_outbound,
                RateLimit(settings.rate_limit),
                trace,
                Metrics() if settings.metrics_token else None,
                capacity=capacity,
            )
            async with nullcontext() if settings.role == "api" else run_worker(ctx):
                yield ctx


class _SaysoApp(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Return the whole stack. `add_middleware` and `add_exception_handler` have no effect on this app.

        FastAPI's default stack sends a 500 from outside any added middleware, so it would get no request id or log
        line. Its layers for errors, telemetry and body limits also hold about 3 kB more for each waiting long poll.
        """
        ctx: Context = self.state.context
        app = ErrorHandlingMiddleware(IdempotentFormMiddleware(AsyncExitStackMiddleware(self.router)))
        return RequestLoggingMiddleware(BodyAdmission(app, ctx.capacity), ctx)


def build_app(ctx: Context) -> FastAPI:
    app = _SaysoApp(
        title="Sayso",
        version=version("sayso"),
        root_path=ctx.settings.base_path,
        openapi_url=DOCUMENT_PATH,
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.context = ctx
    if ctx.settings.role != "worker":
        api.install_api(app)
        web.install_web(app)
        app.add_route("/mcp", McpEndpoint(app), methods=["POST"], include_in_schema=False)  # type: ignore[arg-type]
    app.routes.extend(operations.router.routes)
    return app
