"""`sayso serve`."""

from typing import Annotated

import typer

from sayso.cli.options import DataOption
from sayso.protocol.errors import SetupError


def run_server(
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 3001,
    data_directory: DataOption = None,
    workers: Annotated[int, typer.Option(min=1, help="Process count. More than 1 requires PostgreSQL.")] = 1,
    role: Annotated[str | None, typer.Option(metavar="all|api|worker", help="Default: SAYSO_ROLE, else all.")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Run with temporary sample approvals.")] = False,
) -> None:
    """Migrate the database, then run the API, the web app and the worker."""
    if demo:
        from sayso.demo import serve_demo

        if data_directory or role or workers > 1:
            raise SetupError(
                "--demo runs one process in a temporary directory, so it takes no --data, --workers or --role."
            )
        serve_demo(host, port)
    else:
        from sayso.server.supervisor import serve_instance

        serve_instance(host, port, data_directory, workers, role)
