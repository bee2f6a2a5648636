"""`sayso proxy`, which gates the tool calls of another MCP server."""

import math
import os
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import UrlOption
from sayso.cli.terminal import exit_2_on_errors, split_pairs
from sayso.protocol.errors import SetupError

if TYPE_CHECKING:
    from sayso.client.proxy.upstream import Upstream

# How long a call is retried while Sayso is unreachable, before it is denied.
_RETRY_SECONDS = 3


def run_proxy(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="Starts the upstream server, on stdio.")
    ] = None,
    upstream_url: Annotated[
        str | None, typer.Option("--upstream", metavar="URL", help="An upstream server on streamable HTTP.")
    ] = None,
    header_pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--header-env",
            metavar="HEADER=VARIABLE",
            help="A header for --upstream, and the environment variable that holds its value.",
        ),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOBS", help="Comma-separated tool names that need no approval, such as 'read_*'."),
    ] = None,
    label: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The server's name for reviewers, such as 'production-db'.")
    ] = "",
    hold: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long a call waits before the model is told to repeat it."),
    ] = 45,
    url: UrlOption = None,
) -> None:
    """Serve another MCP server on stdio, and request approval for its tool calls with SAYSO_API_KEY."""
    from sayso.client import Sayso
    from sayso.client.proxy.client_connection import ClientConnection
    from sayso.client.proxy.relay import Relay
    from sayso.client.proxy.tool_gates import ToolGates

    if bool(command) == (upstream_url is not None):
        raise typer.BadParameter("pass either -- COMMAND or --upstream URL")
    if header_pairs and command:
        raise typer.BadParameter("needs --upstream", param_hint="--header-env")
    if not math.isfinite(hold):
        raise typer.BadParameter("must be a finite number", param_hint="--hold")
    allowed_globs = [glob.strip() for globs in allow or () for glob in globs.split(",") if glob.strip()]
    with exit_2_on_errors():
        upstream = _create_upstream(command, upstream_url, header_pairs, label.strip())
        if not (api_key := os.environ.get("SAYSO_API_KEY", "").strip()):
            raise SetupError("Set SAYSO_API_KEY to a project key, in the MCP client's `env` for this server.")
        # Not `sys.stdin` and `sys.stdout`: the interpreter aborts at exit if a daemon thread holds their locks.
        connection = ClientConnection(os.fdopen(0, "rb", closefd=False), os.fdopen(1, "wb", closefd=False))
        with Sayso(url, api_key, retry_seconds=_RETRY_SECONDS) as client:
            Relay(connection, upstream, ToolGates(client, upstream.identity, api_key), allowed_globs, hold).run()


def _create_upstream(
    command: list[str] | None, url: str | None, header_pairs: list[str] | None, label: str
) -> "Upstream":
    if command:
        from sayso.client.proxy.stdio_upstream import StdioUpstream

        return StdioUpstream(command, label)
    from sayso.client.proxy.http_upstream import HttpUpstream

    return HttpUpstream(url or "", _read_headers(header_pairs), label)


def _read_headers(header_pairs: list[str] | None) -> dict[str, str]:
    from sayso.client.proxy.http_headers import HEADER_NAME_PATTERN

    headers = {}
    for name, variable in split_pairs(header_pairs, "--header-env").items():
        value = os.environ.get(variable.strip(), "").strip()
        if not HEADER_NAME_PATTERN.fullmatch(name):
            raise typer.BadParameter("HEADER is not a valid header name", param_hint="--header-env")
        if not (value and value.isascii() and value.isprintable()):
            # The variable is not named, in case the user has passed the secret in its place.
            reason = f"the environment variable for {name} must be set, to printable ASCII text"
            raise typer.BadParameter(reason, param_hint="--header-env")
        headers[name] = value
    return headers
