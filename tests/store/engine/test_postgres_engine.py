"""The PostgreSQL engine in this process, on a database without tables."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import psycopg
import pytest
from sqlalchemy import func, select

from sayso.store.engine import postgres_notifications
from sayso.store.engine.postgres import Postgres
from sayso.store.engine.statement import Statement

TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def url(new_database):
    return new_database("postgres")["SAYSO_DATABASE_URL"]


@asynccontextmanager
async def open_node(url):
    async with aclosing(Postgres(url)) as node:
        await node.acquire_server_lock()
        yield node


async def change_topics(node, *topics):
    await node.write(lambda tx: tx.changed_topics.update(dict.fromkeys(topics)))


async def wait_for_subscription_state(node, is_subscribed):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while node.changes.is_subscribed != is_subscribed:
            await asyncio.sleep(0.005)


def test_no_notification_is_sent_unless_another_node_has_a_waiter(url):
    async def change_watched_topic():
        async with open_node(url) as node, open_node(url):
            with node.changes.watch("topic"):
                await wait_for_subscription_state(node, True)
                await change_topics(node, "topic")

    with psycopg.connect(url, autocommit=True) as observer:
        observer.execute("LISTEN sayso_changes")
        asyncio.run(change_watched_topic())
        observer.execute("NOTIFY sayso_changes, 'last'")
        assert [notification.payload for notification in observer.notifies(timeout=0)] == ["last"]


def test_waiter_is_woken_for_a_commit_that_precedes_its_subscription(url):
    async def run_scenario():
        async with aclosing(Postgres(url)) as waiting_node:
            with waiting_node.changes.watch("topic") as watch:
                async with aclosing(Postgres(url)) as publisher:
                    await change_topics(publisher, "topic")
                assert not await watch.wait(0)
                await waiting_node.acquire_server_lock()
                assert await watch.wait(TIMEOUT_SECONDS)

    asyncio.run(run_scenario())


def test_subscription_ends_without_waiters_and_resumes_with_the_next(url, monkeypatch):
    monkeypatch.setattr(postgres_notifications, "_SUBSCRIPTION_IDLE_SECONDS", 0.02)
    topics = [f"apr_{number:026}" for number in range(400)]  # More than one payload holds.

    async def run_scenario():
        async with open_node(url) as waiting_node, aclosing(Postgres(url)) as publisher:
            for topic in (topics[0], topics[-1]):
                with waiting_node.changes.watch(topic) as watch:
                    assert await watch.wait(TIMEOUT_SECONDS)  # The subscription's own wake.
                    await change_topics(publisher, *topics)
                    assert await watch.wait(TIMEOUT_SECONDS)
                await wait_for_subscription_state(waiting_node, False)

    asyncio.run(run_scenario())


def test_sessions_disable_jit_compilation(url):
    async def read_setting():
        async with aclosing(Postgres(url)) as node:
            return await node.read(lambda tx: tx.fetch_scalar(Statement(select(func.current_setting("jit")))))

    assert asyncio.run(read_setting()) == "off"
