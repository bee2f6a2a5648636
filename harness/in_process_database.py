"""Opens an instance's database in the test process, to call services and queries directly."""

import asyncio
import os
from unittest.mock import patch

from sayso.settings import Settings
from sayso.store.opening import open_database


def run_with_database(instance, function):
    """Return the result of `await function(db)`. Meanwhile, `Settings.load()` returns the settings of `instance`."""

    async def open_and_run():
        async with open_database(Settings.load()) as db:
            return await function(db)

    with patch.dict(os.environ, instance.settings):
        return asyncio.run(open_and_run())
