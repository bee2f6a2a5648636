"""`sayso receiver`."""

from pathlib import Path
from typing import Annotated

import typer


def run_receiver(
    directory: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Directory that stores the events.")],
    host: Annotated[
        str, typer.Option(help="Address to listen on. A non-loopback address requires --token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 3100,
    token: Annotated[
        str | None, typer.Option(envvar="SAYSO_RECEIVER_TOKEN", help="Bearer token required to write and read.")
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Base URL of receipt links. Default: the request's URL.")
    ] = None,
) -> None:
    """Run the reference HTTP sink: it stores events as files and shows their chains."""
    from sayso.receiver import serve_receiver

    serve_receiver(directory, host, port, token, public_url)
