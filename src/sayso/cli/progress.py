"""The progress bar of the commands that export, download or verify evidence."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def create_progress(*, writes_to_stdout: bool = False) -> "Progress":
    """Return a context manager that draws its tasks on standard error, if that is a terminal, and erases them on exit.

    Pass `writes_to_stdout` if the command prints data meanwhile. The bar is then hidden if standard output is a
    terminal too, where it would overwrite that data. A task whose `total` is None shows only its elapsed time.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty() or (writes_to_stdout and sys.stdout.isatty()),
    )
