"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DataOption = Annotated[
    Path | None,
    typer.Option(
        "--data",
        metavar="DIR",
        help="Directory of the SQLite file and secret key. Default: SAYSO_DATA, else ./sayso-data.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ArgOption = Annotated[
    list[str] | None,
    typer.Option(
        "--arg", metavar="NAME=VALUE", help="A value that is valid JSON, such as 100 or true, keeps its type."
    ),
]
ArgsFileOption = Annotated[
    str | None,
    typer.Option("--args-file", metavar="FILE", help="A JSON object of args. With -, it is read from standard input."),
]
UrlOption = Annotated[str | None, typer.Option(envvar="SAYSO_URL", help="Server URL. Default: http://127.0.0.1:3001")]
