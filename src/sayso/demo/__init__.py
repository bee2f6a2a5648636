"""`sayso serve --demo`: a temporary instance, with sample approvals and an agent that they resume."""

import asyncio
import hmac
import secrets
import signal
import tempfile
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request, Response

from sayso.demo.agent import start_agents
from sayso.outbound.policy import is_loopback
from sayso.protocol.errors import ForbiddenError, SetupError
from sayso.request_context import sessions
from sayso.runtime.asgi_server import create_listener, get_listener_url
from sayso.server.supervisor import run_server
from sayso.services.core.context import Context
from sayso.services.identity import user_management
from sayso.services.identity.user_management import NewUser
from sayso.settings import Settings
from sayso.web.rendering import build_redirect


def serve_demo(host: str, port: int) -> None:
    host = "127.0.0.1" if host == "localhost" else host
    if not is_loopback(host):
        raise SetupError("--demo listens only on loopback, such as 127.0.0.1, because its link signs in an owner.")
    deferred_signals = _defer_signals()
    with create_listener(host, port) as listener, tempfile.TemporaryDirectory(prefix="sayso-demo-") as directory:
        # Passkeys need a host name, and the demo has no setting for its public URL.
        public_url = get_listener_url(listener).replace("//127.0.0.1:", "//localhost:")
        # Built without reading the environment, which may configure a real instance.
        settings = Settings.model_construct(data=Path(directory), public_url=public_url)
        run_server(settings, listener, partial(_prepare_demo, deferred_signals))


def _defer_signals() -> list[int]:
    """Record signals until the server installs its handlers. Otherwise one would leak the temporary directory."""
    deferred_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, lambda received, _: deferred_signals.append(received))
    return deferred_signals


def _raise_deferred_signal(deferred_signals: list[int]) -> None:
    if deferred_signals:
        signal.raise_signal(deferred_signals[0])


async def _prepare_demo(deferred_signals: list[int], ctx: Context, app: FastAPI) -> None:
    reviewer = NewUser.parse({"email": "reviewer@example.com", "name": "Demo reviewer", "role": "owner"})
    owner = await user_management.add_user_as_operator(ctx.db, reviewer)
    agents = await start_agents(ctx, owner)
    secret = secrets.token_urlsafe(24)

    async def sign_in_owner(request: Request) -> Response:
        if not hmac.compare_digest(request.query_params.get("token", "").encode(), secret.encode()):
            raise ForbiddenError("Open the whole link that this run of the demo printed.")
        response = build_redirect(request, "/inbox")
        await sessions.sign_in(request, response, owner)
        return response

    app.add_route("/demo", sign_in_owner)
    for agent in agents:
        app.add_route(agent.path, agent.handle_callback, methods=["POST"])
    # The event loop's next iteration runs after the server has installed its own handlers.
    asyncio.get_running_loop().call_soon(_raise_deferred_signal, deferred_signals)
    print(
        f"The Sayso demo is running. This link signs you in:\n\n    {ctx.settings.public_url}/demo?token={secret}\n\n"
        "Its samples come from an application, a coding agent (sayso hook) and an MCP server (sayso proxy).\n"
        "Each project's Connect page shows how to gate your own.\n"
        "Ctrl-C stops it and deletes its data.",
        flush=True,
    )
