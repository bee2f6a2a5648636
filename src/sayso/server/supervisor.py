"""Starts and stops the server's processes, and prints the startup message."""

import asyncio
import gc
import multiprocessing
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

import uvloop
from fastapi import FastAPI

from sayso.protocol.errors import SetupError
from sayso.runtime.asgi_server import Server, create_listener, get_listener_url
from sayso.runtime.logging_config import configure_logs
from sayso.server.app import build_app, open_context
from sayso.services.core.context import Context
from sayso.services.identity import user_management
from sayso.settings import Settings
from sayso.store.opening import DATABASE_FILE, open_database

# The event loop releases the GIL at every socket or SQLite call, and waits this long for it while a thread computes.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005

type StartupHook = Callable[[Context, FastAPI], Awaitable[None]]


def serve_instance(host: str, port: int, data_directory: Path | None, workers: int, role: str | None) -> None:
    settings = Settings.load(data=data_directory, role=role)
    if workers > 1 and settings.database_url is None:
        raise SetupError("More than one worker needs PostgreSQL. Set SAYSO_DATABASE_URL.")
    if settings.role != "all" and settings.database_url is None:
        raise SetupError("Separate roles need PostgreSQL. Set SAYSO_DATABASE_URL.")
    with create_listener(host, port) as listener:
        if "public_url" not in settings.model_fields_set:
            settings = settings.model_copy(update={"public_url": get_listener_url(listener)})
        run_server(settings, listener, _print_startup_message, workers - 1)


async def _print_startup_message(ctx: Context, app: FastAPI) -> None:
    url = ctx.settings.public_url
    print(f"Sayso is running at {url}", flush=True)
    if token := await user_management.get_setup_token(ctx.db):
        print(f"Create the owner with this one-time link:\n\n    {url}/setup?token={token}\n", flush=True)


def run_server(
    settings: Settings, listener: socket.socket, startup_hook: StartupHook | None = None, extra_worker_count: int = 0
) -> None:
    configure_logs(settings.log_level, settings.log_format)
    if settings.database_url is None and not (settings.data / DATABASE_FILE).exists():
        _create_database_in_child_process(settings)
    uvloop.run(_serve_until_stopped(settings, listener, startup_hook, extra_worker_count))


def _create_database_in_child_process(settings: Settings) -> None:
    """Migrate in a child process, so that the server never imports Alembic, which would hold 7 MB of memory."""

    async def create_database() -> None:
        with suppress(SetupError):  # The parent process gets the same error and reports it.
            async with open_database(settings):
                pass

    child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(create_database()))
    child.start()
    child.join()


async def _serve_until_stopped(
    settings: Settings, listener: socket.socket, startup_hook: StartupHook | None, extra_worker_count: int
) -> None:
    """The processes stop together, so that the service manager of the parent process restarts them all."""
    spawn_context = multiprocessing.get_context("spawn")
    workers = [spawn_context.Process(target=run_server, args=(settings, listener)) for _ in range(extra_worker_count)]
    async with open_context(settings) as ctx:
        app = build_app(ctx)
        if startup_hook:
            await startup_hook(ctx, app)

        def stop_polls_and_workers() -> None:
            ctx.db.changes.close()
            for worker in workers:
                worker.terminate()

        server = Server(app, stop_polls_and_workers)
        gc.freeze()
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        for worker in workers:
            worker.start()
        for process in filter(None, [*workers, multiprocessing.parent_process()]):
            _stop_server_on_exit(process, server)
        await server.serve([listener])
    for worker in workers:
        worker.join()
    # A worker that is still starting has no signal handlers yet, so SIGTERM is a normal exit.
    if any(worker.exitcode not in (0, -signal.SIGTERM) for worker in workers):
        raise SetupError("A worker process ended unexpectedly, so the others were stopped.")


def _stop_server_on_exit(process: BaseProcess, server: Server) -> None:
    loop = asyncio.get_running_loop()

    def handle_exit() -> None:
        loop.remove_reader(process.sentinel)
        server.stop()

    loop.add_reader(process.sentinel, handle_exit)
