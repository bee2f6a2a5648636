"""The worker's transactions that belong to no single delivery, and the health check."""

from functools import partial

from sayso.protocol.errors import UnavailableError
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.services.delivery.approval_sweep import ApprovalSweep
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import account_messages, activity, jobs, logs, notifications, search, sweeps, users
from sayso.store.queries.jobs import Route


async def register_server(db: Database) -> None:
    """Take the server lock. If no other server is running, every lease holder is dead, so expire all leases now."""

    def expire_leases(tx: Transaction) -> None:
        for table in (jobs.LEASES, notifications.LEASES, logs.LEASES, account_messages.LEASES):
            table.expire_all(tx)

    if await db.acquire_server_lock():
        await db.write(expire_leases)


async def list_due_routes(db: Database) -> list[Route]:
    return await db.read_without_snapshot(jobs.list_due_routes)


async def claim_jobs(ctx: Context, route: Route) -> None:
    await ctx.db.write(lambda tx: ctx.outbox.claim_due_jobs(tx, route))


def create_expiry_sweep(ctx: Context) -> ApprovalSweep:
    return ApprovalSweep(ctx, "expiry", sweeps.OVERDUE_APPROVALS, transitions.expire_if_overdue)


def create_validity_sweep(ctx: Context) -> ApprovalSweep:
    return ApprovalSweep(ctx, "validity", sweeps.UNUSED_APPROVALS, transitions.expire_if_overdue)


async def update_search_index(db: Database) -> None:
    while await db.read_without_snapshot(search.has_unindexed_batch):
        await db.write(search.index_batch)


async def check_health(db: Database) -> None:
    """Raise UnavailableError unless the database responds and accepts writes."""
    await db.read_without_snapshot(users.has_any_user)
    if db.is_disk_full():
        raise UnavailableError("The disk that holds the database is full.", retry_after=2)
    if db.has_failed_write:
        await db.coalescer.get("write probe", partial(_probe_write, db))


async def _probe_write(db: Database) -> None:
    await db.write(activity.write_probe)
    db.has_failed_write = False
