"""Opens the database for the commands that access it directly."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sayso.store.engine.database import Database


def run_with_database[Value](
    data_directory: Path | None, operation: Callable[["Database"], Awaitable[Value]], *, create: bool = False
) -> Value:
    import asyncio

    from sayso.runtime.logging_config import configure_logs
    from sayso.settings import Settings
    from sayso.store.opening import open_database

    async def run_operation() -> Value:
        async with open_database(Settings.load(data=data_directory), create=create) as db:
            return await operation(db)

    configure_logs()
    return asyncio.run(run_operation())
