"""Capacity is shared between tenants, and work on large values holds neither the event loop nor the writer."""

import asyncio
import threading

from sayso.runtime.capacity import Capacity, FairSemaphore, current_tenant
from sayso.settings import Settings
from sayso.store.engine.scheduling import schedule_transactions
from sayso.store.opening import open_database

LARGE_BYTE_COUNT = 1_000_000


def run_with_database(run_steps, engine, new_database, tmp_path):
    async def run_scenario():
        settings = Settings(data=tmp_path, database_url=new_database(engine).get("SAYSO_DATABASE_URL"))
        async with open_database(settings) as database, asyncio.timeout(30):
            await run_steps(schedule_transactions(database, Capacity()))

    asyncio.run(run_scenario())


def test_waiting_tenants_are_served_round_robin_and_cancellation_frees_permit():
    async def run_scenario():
        semaphore, order = FairSemaphore(1, 1), []

        async def use_permit(tenant):
            await semaphore.acquire(tenant)
            order.append(tenant)
            semaphore.release(tenant)

        await semaphore.acquire("a")
        tasks = [asyncio.create_task(use_permit(tenant)) for tenant in "aaaxybbc"]
        await asyncio.sleep(0)
        tasks[4].cancel()
        semaphore.release("a")
        tasks[3].cancel()  # After its permit was granted.
        await asyncio.wait(tasks, timeout=5)
        return "".join(order)

    assert asyncio.run(run_scenario()) == "bcabaa"


def test_blocked_reads_of_one_tenant_leave_readers_for_another(engine, new_database, tmp_path):
    async def run_steps(database):
        unblocked = threading.Event()
        current_tenant.set("busy")
        reads = [asyncio.ensure_future(database.read(lambda _: unblocked.wait(20))) for _ in range(20)]
        await asyncio.sleep(0)
        current_tenant.set("other")
        await database.read(lambda _: unblocked.set())
        assert all(await asyncio.gather(*reads))

    run_with_database(run_steps, engine, new_database, tmp_path)


def test_other_write_commits_during_deferred_computation(engine, new_database, tmp_path):
    async def run_steps(database):
        started, unblocked, commits = threading.Event(), threading.Event(), []

        def compute_slowly(_):
            started.set()
            return unblocked.wait(20)

        def write_large_value(tx):
            tx.after_commit.append(lambda: commits.append("large"))
            tx.declare_size(LARGE_BYTE_COUNT)
            return tx.compute(lambda: "key", compute_slowly)

        large_write = asyncio.ensure_future(database.write(write_large_value))
        await asyncio.to_thread(started.wait, 20)
        await database.write(lambda tx: tx.after_commit.append(lambda: commits.append("small")))
        unblocked.set()
        assert await large_write
        assert commits == ["small", "large"]

    run_with_database(run_steps, engine, new_database, tmp_path)
