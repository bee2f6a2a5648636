"""`sayso backup`, `restore`, `migrate`, `rotate-key` and `doctor`."""

import sys
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sayso.cli.options import DataOption, JsonOption
from sayso.cli.server.database import run_with_database
from sayso.protocol.errors import SetupError
from sayso.protocol.invisible import escape_line, format_json

if TYPE_CHECKING:
    from sayso.settings import Settings
    from sayso.store.engine.database import Database

DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIRECTORY")]


def _run_with_settings[Value](
    data_directory: Path | None, operation: Callable[["Settings"], Coroutine[Any, Any, Value]]
) -> Value:
    import asyncio

    from sqlalchemy.exc import DBAPIError

    from sayso.runtime.logging_config import configure_logs
    from sayso.settings import Settings

    configure_logs()
    try:
        return asyncio.run(operation(Settings.load(data=data_directory)))
    except OSError as error:
        raise SetupError(f"{error.filename}: {error.strerror}.") from None
    except DBAPIError as error:  # Use the driver's message: SQLAlchemy's includes the row values.
        raise SetupError(f"The copy failed and was discarded: {str(error.orig).splitlines()[0]}") from None


def create_backup(
    directory: DirectoryArgument,
    key: Annotated[bool, typer.Option(help="With --no-key, omit the secret key from the backup.")] = True,
    data_directory: DataOption = None,
) -> None:
    """Copy the database and the secret key into a new directory. Servers may be running."""
    from sayso.services.maintenance import backups

    _run_with_settings(data_directory, lambda settings: backups.create_backup(settings, directory, with_key=key))
    key_warning = "It contains the secret key, so restrict access." if key else "Restoring it requires the secret key."
    print(f"Backed up to {directory}. {key_warning}")


def restore_backup(directory: DirectoryArgument, data_directory: DataOption = None) -> None:
    """Restore a backup into an empty data directory or PostgreSQL database."""
    from sayso.services.maintenance import backups

    _run_with_settings(data_directory, lambda settings: backups.restore_backup(settings, directory))
    print(
        "Restored, with every project paused. Requests that were decided after the backup are open again, and keys,\n"
        "passkeys and users that were removed since then exist again. Check them before you unpause each project.\n"
        "Each unused approval stays held in the open list until a reviewer confirms or revokes it."
    )


def migrate_database(
    from_sqlite: Annotated[
        bool, typer.Option("--from-sqlite", help="Move the SQLite database into SAYSO_DATABASE_URL.")
    ] = False,
    data_directory: DataOption = None,
) -> None:
    """Upgrade the database schema, as `sayso serve` also does."""
    from sayso.services.maintenance import backups, periodic_tasks

    if from_sqlite:
        sqlite_path = _run_with_settings(data_directory, backups.move_to_postgres)
        print(f"Moved to PostgreSQL. The old file is now {sqlite_path}.")
    else:
        run_with_database(data_directory, periodic_tasks.check_health, create=True)
        print("The database is up to date.")


def rotate_key(
    stdin: Annotated[bool, typer.Option("--stdin", help="Read the new key from standard input.")] = False,
    data_directory: DataOption = None,
) -> None:
    """Replace the secret key. Running servers continue, and need the new key at their next start."""
    from sayso.services.maintenance import backups

    new_key = sys.stdin.read().removeprefix("\ufeff").strip() if stdin else None
    _run_with_settings(data_directory, lambda settings: backups.rotate_key(settings, new_key))
    print("The key is replaced. Configure the new key on every node. Older backups still need the old key.")


def run_diagnostics(data_directory: DataOption = None, as_json: JsonOption = False) -> None:
    """Check the settings, the database, the deliveries, the logs and the sinks. Exit 1 if there is a problem."""
    from sayso.services.core.context import create_outbound_client
    from sayso.services.maintenance import diagnostics
    from sayso.settings import Settings

    async def collect_problems(db: "Database") -> list[str]:
        settings = Settings.load(data=data_directory)
        async with aclosing(create_outbound_client(settings)) as outbound:
            return [problem async for problem in diagnostics.find_problems(settings, db, outbound)]

    problems = run_with_database(data_directory, collect_problems)
    summary = "\n".join(map(escape_line, problems)) or "Nothing is wrong."
    print(format_json({"problems": problems}) if as_json else summary)
    raise typer.Exit(1 if problems else 0)
