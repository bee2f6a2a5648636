"""Runs due background work in one task for each queue or project, so that a slow or failing one delays no other."""

from collections.abc import Awaitable, Callable

from sayso.services.core.context import Context
from sayso.services.core.fair_share import FairShare
from sayso.services.delivery.approval_sweep import ApprovalSweep
from sayso.store.engine.database import Transaction
from sayso.store.queries.leases import LeasedTable, RowKey, RowLease
from sayso.worker.lease_keeper import LeaseKeeper
from sayso.worker.tasks import BackgroundTasks

MAX_CONCURRENT_QUEUES = 100


class QueueRunner:
    """Processes each due row of `table` under a lease. `list_due` returns pairs of project id and row key.

    `process` releases the lease. If it raises, the row is due again when the lease expires.
    """

    def __init__(
        self,
        ctx: Context,
        tasks: BackgroundTasks,
        table: LeasedTable,
        list_due: Callable[[Transaction], list[tuple[str, RowKey]]],
        process: Callable[[Context, RowLease], Awaitable[None]],
    ) -> None:
        self.lease_keeper = LeaseKeeper(ctx.db, table)
        self._ctx = ctx
        self._tasks = tasks
        self._table = table
        self._list_due = list_due
        self._process = process
        self._slots = FairShare(MAX_CONCURRENT_QUEUES)
        self._running_keys: set[RowKey] = set()

    async def start_due(self) -> None:
        for project_id, key in await self._ctx.db.read_without_snapshot(self._list_due):
            if key not in self._running_keys and self._slots.has_capacity(project_id):
                self._running_keys.add(key)
                self._slots.allocate(project_id)
                self._tasks.spawn(self._run_queue(project_id, key), project_id)

    async def _run_queue(self, project_id: str, key: RowKey) -> None:
        try:
            if lease := await self._ctx.db.write(lambda tx: self._table.acquire(tx, key)):
                self.lease_keeper.add(lease)
                try:
                    await self._process(self._ctx, lease)
                finally:
                    self.lease_keeper.remove(lease)
        finally:
            self._running_keys.remove(key)
            self._slots.release(project_id)


class SweepRunner:
    def __init__(self, tasks: BackgroundTasks, sweep: ApprovalSweep) -> None:
        self._tasks = tasks
        self._sweep = sweep
        self._running_project_ids: set[str] = set()

    async def start_due(self) -> None:
        for project_id in await self._sweep.list_projects():
            if project_id not in self._running_project_ids:
                self._running_project_ids.add(project_id)
                self._tasks.spawn(self._run_project(project_id), project_id)

    async def _run_project(self, project_id: str) -> None:
        try:
            await self._sweep.process_project(project_id)
        finally:
            self._running_project_ids.remove(project_id)
