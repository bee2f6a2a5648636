"""The outbox. An approval has at most one job for each stage. Lock the approval before its jobs."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from sqlalchemy import and_, bindparam, delete, exists, func, select, update

from sayso.domain.attempt import Stage
from sayso.protocol.times import SECOND
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns, build_upsert
from sayso.store.queries.leases import LEASE_DURATION_MS, LeasedTable, RowLease, generate_token
from sayso.store.tables import approvals, jobs, projects

LEASES = LeasedTable(jobs.c.due_at)
POSTPONE_DELAY_MS = 10 * SECOND

LOCAL_DESTINATION = "local"  # For a job that makes no network call.


class Route(NamedTuple):
    """One project's queue of jobs for one destination."""

    project_id: str
    destination: str


class Job(msgspec.Struct, frozen=True):
    approval_id: str
    stage: Stage
    project_id: str
    destination: str
    run_key: bytes | None  # Jobs with the same run key never run concurrently.

    @property
    def route(self) -> Route:
        return Route(self.project_id, self.destination)


class Lease(msgspec.Struct, frozen=True):
    job: Job
    token: int
    interrupted: bool = False  # A previous holder never finished, so the outcome of its call is unknown.

    @property
    def row_lease(self) -> RowLease:
        return RowLease((self.job.approval_id, self.job.stage), self.token)


_this_job = and_(jobs.c.approval_id == bindparam("of_approval"), jobs.c.stage == bindparam("of_stage"))
_other_jobs = jobs.alias("other")


def _build_due_routes_query() -> Statement:
    """Build a skip scan over `jobs_by_route`, whose cost depends on the number of routes and not of jobs."""
    first_destination = select(func.min(jobs.c.destination)).where(jobs.c.project_id == projects.c.id).scalar_subquery()
    routes = select(projects.c.id.label("project_id"), first_destination.label("destination")).cte(
        "routes", recursive=True
    )
    in_project = jobs.c.project_id == routes.c.project_id
    next_destination = select(func.min(jobs.c.destination)).where(in_project, jobs.c.destination > routes.c.destination)
    routes = routes.union_all(
        select(routes.c.project_id, next_destination.scalar_subquery()).where(routes.c.destination.is_not(None))
    )
    earliest_due_at = select(func.min(jobs.c.due_at)).where(
        jobs.c.project_id == routes.c.project_id, jobs.c.destination == routes.c.destination
    )
    return Statement(select(routes).where(earliest_due_at.scalar_subquery() <= bindparam("now")))


_LIST_DUE_ROUTES = _build_due_routes_query()
_INSERT_LEASED = Statement(lambda insert: insert(jobs).on_conflict_do_nothing())
_ENQUEUE = build_upsert(jobs, "due_at", "destination", where=jobs.c.lease.is_(None))
_LOCK_DUE = Statement(
    select(jobs.c.approval_id, jobs.c.stage, jobs.c.project_id, jobs.c.destination, jobs.c.run_key, jobs.c.lease)
    .where(jobs.c.project_id == bindparam("project_id"), jobs.c.destination == bindparam("destination"))
    .where(jobs.c.due_at <= bindparam("now"))
    .where(
        ~exists().where(
            _other_jobs.c.run_key == jobs.c.run_key,
            _other_jobs.c.lease.is_not(None),
            _other_jobs.c.approval_id != jobs.c.approval_id,
        )
    )
    .order_by(jobs.c.due_at)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True, of=jobs)
)
_POSTPONE = Statement(update(jobs).where(_this_job).values(bind_columns("due_at")))
_WITHDRAW = Statement(delete(jobs).where(_this_job, jobs.c.lease.is_(None)))
_in_project = jobs.c.project_id == bindparam("of_project")
_in_group = jobs.c.approval_id.in_(select(approvals.c.id).where(approvals.c.pause_group == bindparam("group")))
_RESCHEDULE_GROUP = LEASES.build_reschedule(_in_group, jobs.c.stage == "resume")
_RESCHEDULE_RESUME_JOBS = LEASES.build_reschedule(_in_project, jobs.c.stage == "resume")
_REDIRECT_EVIDENCE = LEASES.build_reschedule(_in_project, jobs.c.stage == "evidence", **bind_columns("destination"))


def insert_leased_job(tx: Transaction, job: Job) -> Lease | None:
    """Return None if the job already exists, or if another job with its run key is leased."""
    token = generate_token()
    is_inserted = tx.execute_and_check_affected(
        _INSERT_LEASED, **msgspec.structs.asdict(job), due_at=tx.now + LEASE_DURATION_MS, lease=token
    )
    return Lease(job, token) if is_inserted else None


def enqueue_job(tx: Transaction, job: Job, due_at: int) -> None:
    """A leased job is not changed: its holder sees the approval's new state when it finishes."""
    tx.execute(_ENQUEUE, **msgspec.structs.asdict(job), due_at=due_at, lease=None)


def list_due_routes(tx: Transaction) -> list[Route]:
    return [Route(*row) for row in tx.fetch_all(_LIST_DUE_ROUTES, now=tx.now)]


def lock_due_jobs(
    tx: Transaction, route: Route, limit: int, is_held: Callable[[int], bool]
) -> list[tuple[Job, int | None]]:
    """Return at most one job for each run, each with the token of its expired lease, if it has one.

    An expired lease for which `is_held` is true is renewed and not returned: it expired during a database outage while
    this process's call was still running.
    """
    due_jobs, run_keys = [], set()
    for *fields, previous_token in tx.fetch_all(_LOCK_DUE, **route._asdict(), now=tx.now, limit=limit):
        job = Job(*fields)
        if previous_token is not None and is_held(previous_token):
            renew_lease(tx, Lease(job, previous_token))
        elif job.run_key is None or job.run_key not in run_keys:
            run_keys.add(job.run_key)
            due_jobs.append((job, previous_token))
    return due_jobs


def acquire_lease(tx: Transaction, job: Job, *, interrupted: bool) -> Lease | None:
    row_lease = LEASES.acquire(tx, (job.approval_id, job.stage))
    return Lease(job, row_lease.token, interrupted) if row_lease else None


def postpone_job(tx: Transaction, job: Job) -> None:
    """Delay a locked job. An expired lease token is kept, because it records that a call's outcome is unknown."""
    tx.execute(_POSTPONE, of_approval=job.approval_id, of_stage=job.stage, due_at=tx.now + POSTPONE_DELAY_MS)


def renew_lease(tx: Transaction, lease: Lease) -> bool:
    return LEASES.renew(tx, lease.row_lease)


def reschedule_group(tx: Transaction, group: str) -> None:
    """Make the resume jobs of a pause group due now, since they may have been deferred until a peer was decided."""
    tx.execute(_RESCHEDULE_GROUP, group=group, new_due_at=tx.now)


def reschedule_resume_jobs(tx: Transaction, project_id: str) -> None:
    tx.execute(_RESCHEDULE_RESUME_JOBS, of_project=project_id, new_due_at=tx.now)


def delete_leased_job(tx: Transaction, lease: Lease) -> bool:
    """Return False if the lease expired and another holder has acquired the job."""
    return LEASES.delete(tx, lease.row_lease)


def withdraw_job(tx: Transaction, approval_id: str, stage: Stage) -> None:
    tx.execute(_WITHDRAW, of_approval=approval_id, of_stage=stage)


def redirect_evidence(tx: Transaction, project_id: str, destination: str) -> None:
    tx.execute(_REDIRECT_EVIDENCE, of_project=project_id, destination=destination, new_due_at=tx.now)
