"""Applies a function to each due approval of a project, so that an approval that fails affects only itself."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.protocol.errors import UnavailableError
from sayso.services.core.context import Context
from sayso.services.core.failure_log import log_failure
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, projects
from sayso.store.queries.sweeps import FIRST_CURSOR, DueQuery, DueRow

MAX_BATCH_SIZE = 100
MAX_BATCH_SECONDS = 0.02
MAX_CONCURRENT_BATCHES = 2
MAX_RETRY_DELAY_SECONDS = 30

type ApprovalFunction = Callable[[Transaction, Context, Approval, Project], object]


class _Backoff(NamedTuple):
    cursor: DueRow  # The last row that failed. Until `retry_at`, the sweep starts after it.
    delay_seconds: float
    retry_at: float


class ApprovalSweep:
    """`apply` receives each approval locked, and must check that its work is due: another node may have done it."""

    def __init__(self, ctx: Context, name: str, query: DueQuery, apply: ApprovalFunction) -> None:
        self._name = name
        self._ctx = ctx
        self._query = query
        self._apply = apply
        self._backoffs: dict[str, _Backoff] = {}
        # Waiters are served in order, so projects alternate batch by batch.
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_BATCHES)

    async def list_projects(self) -> list[str]:
        return await self._ctx.db.read(self._query.list_projects)

    async def process_project(self, project_id: str) -> None:
        # If the project cannot be decoded, fail once here instead of once for each approval.
        await self._ctx.db.read_without_snapshot(partial(projects.get_project, project_id=project_id))
        backoff = self._backoffs.get(project_id)
        if backoff and time.monotonic() < backoff.retry_at:
            if cursor := await self._process_after(project_id, backoff.cursor):
                self._backoffs[project_id] = backoff._replace(cursor=cursor)
        elif cursor := await self._process_after(project_id, FIRST_CURSOR):
            delay = min(2 * backoff.delay_seconds, MAX_RETRY_DELAY_SECONDS) if backoff else 1
            self._backoffs[project_id] = _Backoff(cursor, delay, time.monotonic() + delay)
        else:
            self._backoffs.pop(project_id, None)

    async def _process_after(self, project_id: str, cursor: DueRow) -> DueRow | None:
        """Return the last row that failed, if any did."""
        last_failure = None
        while page := await self._fetch_page(project_id, cursor):
            failed_ids = await self._process_page(project_id, page)
            last_failure = max((row for row in page if row.approval_id in failed_ids), default=last_failure)
            cursor = page[-1]
        return last_failure

    async def _fetch_page(self, project_id: str, cursor: DueRow) -> list[DueRow]:
        async with self._semaphore:
            return await self._ctx.db.read(lambda tx: self._query.fetch_page(tx, project_id, cursor))

    async def _process_page(self, project_id: str, page: list[DueRow]) -> set[str]:
        """Return the ids that failed. After a failed batch, its approvals get one transaction each."""
        remaining_ids = deque(sorted({row.approval_id for row in page}))  # One lock order avoids deadlocks.
        failed_ids, isolated_count = set(), 0
        while remaining_ids:
            batch = list(islice(remaining_ids, 1 if isolated_count else MAX_BATCH_SIZE))
            try:
                async with self._semaphore:
                    processed_count = await self._ctx.db.write(partial(self._apply_batch, approval_ids=batch))
            except UnavailableError:
                raise
            except Exception as error:
                if len(batch) > 1:
                    isolated_count = len(batch)
                    continue
                log_failure(f"The {self._name} sweep failed for an approval.", error, project_id, approval=batch[0])
                failed_ids.add(batch[0])
                processed_count = 1
            isolated_count = max(0, isolated_count - 1)
            for _ in range(processed_count):
                remaining_ids.popleft()
        return failed_ids

    def _apply_batch(self, tx: Transaction, approval_ids: list[str]) -> int:
        """Return how many were processed. On SQLite this blocks the event loop, hence the time limit."""
        deadline = time.monotonic() + MAX_BATCH_SECONDS
        for processed_count, approval_id in enumerate(approval_ids, 1):
            if approval_with_project := approvals.get_approval(tx, approval_id, lock=True):
                self._apply(tx, self._ctx, *approval_with_project)
            if time.monotonic() > deadline:
                return processed_count
        return len(approval_ids)
