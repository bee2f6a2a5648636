"""Runs deliveries. A commit starts its own jobs; the sweep claims retries and the jobs of a dead process."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from sayso.domain.attempt import DeliveryStatus
from sayso.protocol.errors import UnavailableError
from sayso.services.core.context import Context
from sayso.services.core.outbox import Delivery
from sayso.services.delivery import delivery_attempts
from sayso.services.maintenance import periodic_tasks
from sayso.store.queries import jobs
from sayso.store.queries.jobs import Route
from sayso.worker.lease_keeper import LeaseKeeper
from sayso.worker.tasks import BackgroundTasks

MAX_CONCURRENT_CLAIMS_PER_PROJECT = 4


class DeliveryWorker:
    def __init__(self, ctx: Context, tasks: BackgroundTasks) -> None:
        self._ctx = ctx
        self._tasks = tasks
        self.lease_keeper = LeaseKeeper(ctx.db, jobs.LEASES)
        self._backlog: set[Route] = set()
        self._claiming_routes: set[Route] = set()
        self._claim_semaphores: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(MAX_CONCURRENT_CLAIMS_PER_PROJECT)
        )

    def start(self, delivery: Delivery) -> None:
        self.lease_keeper.add(delivery.lease.row_lease)
        self._tasks.spawn(self._deliver(delivery), delivery.project.id)

    def mark_backlog(self, route: Route) -> None:
        self._backlog.add(route)

    def has_lease(self, token: int) -> bool:
        return self.lease_keeper.has_lease(token)

    async def sweep(self) -> None:
        routes = await periodic_tasks.list_due_routes(self._ctx.db)
        self._backlog = set(routes)
        for route in routes:
            self._schedule_claim(route)

    async def _deliver(self, delivery: Delivery) -> None:
        job, started_at = delivery.lease.job, time.monotonic()
        try:
            attempt_result = await delivery_attempts.run_attempt(self._ctx, delivery)
            if self._ctx.metrics:
                self._ctx.metrics.observe_attempt(
                    job.stage, attempt_result.result.outcome, time.monotonic() - started_at
                )
            self._ctx.outbox.release_capacity(job.route, delivery.reserved_bytes)
            await self._record_attempt(delivery, attempt_result)
        finally:
            self.lease_keeper.remove(delivery.lease.row_lease)
        # After a failure only the sweep claims more jobs, so that a dead destination's backlog cannot keep the server
        # busy.
        if attempt_result.result.outcome is DeliveryStatus.SUCCEEDED:
            self._schedule_claim(job.route)

    async def _record_attempt(self, delivery: Delivery, attempt_result: delivery_attempts.AttemptResult) -> None:
        """Retry until the database is available: the call has been made, and losing its result would repeat it."""
        while True:
            with suppress(UnavailableError):
                return await delivery_attempts.record_attempt(self._ctx, delivery, attempt_result)
            await asyncio.sleep(1)

    def _schedule_claim(self, route: Route) -> None:
        if route in self._backlog and route not in self._claiming_routes and self._ctx.outbox.has_capacity(route):
            self._backlog.remove(route)
            self._claiming_routes.add(route)
            self._tasks.spawn(self._claim_jobs(route), route.project_id)

    async def _claim_jobs(self, route: Route) -> None:
        try:
            # One project with thousands of destinations must not fill the database's queue with claims.
            async with self._claim_semaphores[route.project_id]:
                await periodic_tasks.claim_jobs(self._ctx, route)
        finally:
            self._claiming_routes.remove(route)
