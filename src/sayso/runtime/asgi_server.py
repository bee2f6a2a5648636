"""Runs an ASGI app on a socket until a signal stops it."""

import asyncio
import resource
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from sayso.protocol.errors import SetupError

_SHUTDOWN_TIMEOUT_SECONDS = 3
_MAX_OPEN_FILES = 65_536


def create_listener(host: str, port: int) -> socket.socket:
    """Also raise the usual limit of 1,024 open files, because each waiting long poll holds a socket."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit < _MAX_OPEN_FILES:
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, _MAX_OPEN_FILES), hard_limit))
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (while attempting")[0]
        raise SetupError(f"Cannot listen on {host}, port {port}: {reason}. See --host and --port.") from None


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, on_stop: Callable[[], None] = lambda: None) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,  # Sign-in links carry their token in the URL.
                server_header=False,
                backlog=4096,
                timeout_keep_alive=75,  # Longer than proxies and clients keep an idle connection.
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            )
        )
        self._on_stop = on_stop

    def stop(self) -> None:
        self.should_exit = True
        self._on_stop()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's implementation raises the signal again, which would end the process before its cleanup."""
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if (
                signal.getsignal(signal_number) is not signal.SIG_IGN or signal_number != signal.SIGHUP
            ):  # Respects nohup.
                asyncio.get_running_loop().add_signal_handler(signal_number, self.stop)
        yield
