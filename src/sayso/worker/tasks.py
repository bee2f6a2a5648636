"""Background tasks whose exceptions are logged, and which get a grace period at shutdown."""

import asyncio
from collections.abc import Awaitable, Callable

from sayso.runtime.capacity import current_tenant
from sayso.services.core.failure_log import isolate_failure

DRAIN_TIMEOUT_SECONDS = 6


class BackgroundTasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        self._periodic_tasks: list[asyncio.Task[None]] = []

    def spawn(self, work: Awaitable[None], project_id: str | None = None) -> None:
        task = asyncio.create_task(_run_and_log_errors(work, project_id))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    def schedule_periodic(self, interval_seconds: float, periodic_task: Callable[[], Awaitable[None]]) -> None:
        async def run_periodically() -> None:
            while True:
                await _run_and_log_errors(periodic_task())
                await asyncio.sleep(interval_seconds)

        self._periodic_tasks.append(asyncio.create_task(run_periodically()))

    async def drain(self) -> None:
        """Wait up to DRAIN_TIMEOUT_SECONDS, then cancel all tasks. Cancelled work is retried when its lease expires."""
        if self._running:
            await asyncio.wait(self._running, timeout=DRAIN_TIMEOUT_SECONDS)
        remaining_tasks = [*self._running, *self._periodic_tasks]
        for task in remaining_tasks:
            task.cancel()
        await asyncio.gather(*remaining_tasks, return_exceptions=True)


async def _run_and_log_errors(work: Awaitable[None], project_id: str | None = None) -> None:
    current_tenant.set(project_id)  # Reads and work on large values count against this project's share.
    with isolate_failure("Background work failed.", project_id):
        await work
