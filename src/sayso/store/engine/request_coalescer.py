"""Lets concurrent callers with the same key share one lookup."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any


class RequestCoalescer:
    """Not a cache: a lookup starts only after every caller that shares it has arrived, so no result is stale."""

    def __init__(self) -> None:
        self._unstarted_tasks: dict[Hashable, asyncio.Task[Any]] = {}

    async def get[Value](self, key: Hashable, lookup: Callable[[], Awaitable[Value]]) -> Value:
        async def run_lookup() -> Value:
            del self._unstarted_tasks[key]
            return await lookup()

        if key not in self._unstarted_tasks:
            self._unstarted_tasks[key] = asyncio.create_task(run_lookup())
        result: Value = await asyncio.shield(self._unstarted_tasks[key])
        return result
