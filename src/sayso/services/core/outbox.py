"""Passes jobs from the transaction that creates them to this process's worker, within each project's fair share."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

import msgspec

from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.domain.receipt import UnsentEvent
from sayso.services.core.failure_log import log_failure
from sayso.services.core.fair_share import FairShare
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, events, jobs
from sayso.store.queries.jobs import Job, Lease, Route
from sayso.store.queries.sweeps import DECODE_ERRORS

# One project gets at most half of each FairShare limit.
MAX_CALLS_PER_DESTINATION = 32  # Per project.
MAX_CONCURRENT_CALLS = 2000
MAX_IN_FLIGHT_BYTES = 64 << 20


class Delivery(msgspec.Struct, frozen=True):
    """A leased job, with the data that its attempt needs."""

    lease: Lease
    approval: Approval
    project: Project
    events: list[UnsentEvent]
    reserved_bytes: int
    leased_at: int


class DeliveryRunner(Protocol):
    def start(self, delivery: Delivery) -> None:
        """Run the attempt in the background, then call `Outbox.release_capacity`."""

    def mark_backlog(self, route: Route) -> None: ...

    def has_lease(self, token: int) -> bool:
        """Whether this process is running the attempt with the lease `token`, or has yet to save its result."""


class Outbox:
    def __init__(self) -> None:
        self.delivery_runner: DeliveryRunner | None = None  # None while this process runs no worker.
        self._calls = FairShare(MAX_CONCURRENT_CALLS)
        self._bytes = FairShare(MAX_IN_FLIGHT_BYTES)
        self._calls_by_destination: dict[str, FairShare] = {}
        self._lock = threading.RLock()  # On PostgreSQL, transaction functions run in threads.

    def enqueue_job(self, tx: Transaction, job: Job, due_at: int, approval: Approval, project: Project) -> None:
        """Insert `job`. If it can start now, it is inserted with a lease, which saves the commit of a claim."""
        delivery_runner = self.delivery_runner
        if delivery_runner and due_at <= tx.now:
            if self._try_start(tx, delivery_runner, job, approval, project, jobs.insert_leased_job):
                return
            tx.after_commit.append(partial(delivery_runner.mark_backlog, job.route))
        jobs.enqueue_job(tx, job, due_at)

    def claim_due_jobs(self, tx: Transaction, route: Route) -> None:
        """Start as many of a route's due jobs as its project has capacity for."""
        if (delivery_runner := self.delivery_runner) is None:
            return
        for job, previous_token in jobs.lock_due_jobs(tx, route, MAX_CALLS_PER_DESTINATION, delivery_runner.has_lease):
            if not self.has_capacity(route):
                return
            try:
                approval_with_project = approvals.get_approval(tx, job.approval_id)
            except DECODE_ERRORS as error:
                log_failure("A job's approval cannot be decoded.", error, job.project_id, approval=job.approval_id)
                jobs.postpone_job(tx, job)
                continue
            assert approval_with_project, "jobs.approval_id is a foreign key"
            acquire = partial(jobs.acquire_lease, interrupted=previous_token is not None)
            if self._try_start(tx, delivery_runner, job, *approval_with_project, acquire):
                tx.after_commit.append(partial(delivery_runner.mark_backlog, route))

    def has_capacity(self, route: Route) -> bool:
        with self._lock:
            shares = (self._calls, self._bytes, self._calls_by_destination.get(route.destination))
            return all(share.has_capacity(route.project_id) for share in shares if share)

    def release_capacity(self, route: Route, reserved_bytes: int) -> None:
        with self._lock:
            destination_calls = self._calls_by_destination[route.destination]
            destination_calls.release(route.project_id)
            self._calls.release(route.project_id)
            self._bytes.release(route.project_id, reserved_bytes)
            if not destination_calls.total_used:
                del self._calls_by_destination[route.destination]

    def _reserve_capacity(self, route: Route, size_bytes: int) -> bool:
        with self._lock:
            if not self.has_capacity(route):
                return False
            if route.destination not in self._calls_by_destination:
                self._calls_by_destination[route.destination] = FairShare(2 * MAX_CALLS_PER_DESTINATION)
            self._calls_by_destination[route.destination].allocate(route.project_id)
            self._calls.allocate(route.project_id)
            self._bytes.allocate(route.project_id, size_bytes)
            return True

    def _try_start(
        self,
        tx: Transaction,
        delivery_runner: DeliveryRunner,
        job: Job,
        approval: Approval,
        project: Project,
        acquire: Callable[[Transaction, Job], Lease | None],
    ) -> bool:
        """Reserve capacity, acquire the lease, and start the call after the commit."""
        route, size_bytes = job.route, _estimate_size_bytes(job, approval)
        if not self._reserve_capacity(route, size_bytes):
            return False
        release = partial(self.release_capacity, route, size_bytes)
        tx.after_rollback.append(release)
        if (lease := acquire(tx, job)) is None:
            tx.after_commit.append(release)
            return False
        is_retry = lease.interrupted or approval.progress.evidence_retries is not None
        unsent_events = (
            events.list_unsent_events(tx, approval, may_be_stored=is_retry) if job.stage == "evidence" else []
        )
        tx.after_commit.append(
            partial(delivery_runner.start, Delivery(lease, approval, project, unsent_events, size_bytes, tx.now))
        )
        return True


def _estimate_size_bytes(job: Job, approval: Approval) -> int:
    """Count the content's JSON size once for the approval, and once for each request body that can repeat it."""
    progress = approval.progress
    body_count = progress.event_count - progress.confirmed_event_count if job.stage == "evidence" else 1
    return approval.byte_count * (1 + body_count)
