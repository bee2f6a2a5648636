"""Wakes the waiters of other nodes with LISTEN/NOTIFY, which is used only while another node has a waiter.

A subscriber runs LISTEN, takes an advisory lock, and then wakes its own waiters, which read again. A publisher commits,
and then sends NOTIFY if another node holds such a lock. So either the publisher sees the lock, or the waiter reads
after the commit.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import psycopg

from sayso.protocol.errors import UnavailableError
from sayso.store.engine.change_notifier import ChangeNotifier
from sayso.store.engine.statement import Row

_CHANNEL = "sayso_changes"
_MAX_TOPICS_PER_NOTIFICATION = 150  # A NOTIFY payload is limited to 8,000 bytes.
_PUBLISH_INTERVAL_SECONDS = 0.005
_NO_SUBSCRIBER_INTERVAL_SECONDS = 0.05
# A subscription ends after this long without a waiter, so that consecutive requests share it.
_SUBSCRIPTION_IDLE_SECONDS = 10.0
# The high 32 bits of a subscriber's advisory lock. The low 32 bits are its node id.
_SUBSCRIBER_LOCK_CLASS = int.from_bytes(b"says")
_NOTIFY_SUBSCRIBERS = f"""
    SELECT pg_notify('{_CHANNEL}', $1) WHERE EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND classid = {_SUBSCRIBER_LOCK_CLASS}
            AND objid::bigint <> $2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    )
"""


class NotificationRelay:
    def __init__(self, changes: ChangeNotifier, fetch_rows: Callable[[str, list[Any]], Awaitable[list[Row]]]) -> None:
        self._changes = changes
        self._fetch_rows = fetch_rows
        self._node_id = secrets.randbits(32)
        self._unpublished_topics: set[str] = set()
        self._publisher_task: asyncio.Task[None] | None = None

    def publish(self, topics: Iterable[str]) -> None:
        """Call this after the commit: NOTIFY inside a transaction serializes all commits."""
        self._unpublished_topics.update(topics)
        if self._unpublished_topics and self._publisher_task is None:
            self._publisher_task = asyncio.create_task(self._publish_batches())

    async def flush(self) -> None:
        if self._publisher_task:
            await self._publisher_task

    async def _publish_batches(self) -> None:
        while self._unpublished_topics:
            topics, self._unpublished_topics = list(self._unpublished_topics), set()
            try:
                has_subscriber = await self._notify_subscribers(topics)
            except (UnavailableError, psycopg.Error):
                self._unpublished_topics.update(() if self._changes.closing else topics)
                await asyncio.sleep(0.2)
            else:
                await asyncio.sleep(_PUBLISH_INTERVAL_SECONDS if has_subscriber else _NO_SUBSCRIBER_INTERVAL_SECONDS)
        self._publisher_task = None

    async def _notify_subscribers(self, topics: list[str]) -> bool:
        """Return False as soon as no other node is subscribed. All of `topics` were committed before that check."""
        for start in range(0, len(topics), _MAX_TOPICS_PER_NOTIFICATION):
            payload = " ".join([str(self._node_id), *topics[start : start + _MAX_TOPICS_PER_NOTIFICATION]])
            if not await self._fetch_rows(_NOTIFY_SUBSCRIBERS, [payload, self._node_id]):
                return False
        return True

    async def listen(self, connection: psycopg.AsyncConnection[Any]) -> None:
        """Subscribe whenever this process has a waiter. Raise psycopg.Error when `connection` is lost."""
        changes, lock_key = self._changes, _SUBSCRIBER_LOCK_CLASS << 32 | self._node_id
        while True:
            while not changes.is_watched:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changes.watch_opened.wait(), 1)
                await self._receive_notifications(connection, 0)  # Detects a lost connection.
            await connection.execute(f"LISTEN {_CHANNEL}; SELECT pg_advisory_lock_shared({lock_key})")
            changes.is_subscribed = True
            try:
                changes.wake_all()
                while changes.is_watched:
                    changes.watch_opened.clear()
                    await self._receive_notifications(connection, _SUBSCRIPTION_IDLE_SECONDS)
            finally:
                changes.is_subscribed = False
            await connection.execute(f"UNLISTEN {_CHANNEL}; SELECT pg_advisory_unlock_shared({lock_key})")

    async def _receive_notifications(self, connection: psycopg.AsyncConnection[Any], duration_seconds: float) -> None:
        async for notification in connection.notifies(timeout=duration_seconds):
            node_id, *topics = notification.payload.split(" ")
            for topic in topics if node_id != str(self._node_id) else ():
                self._changes.wake(topic)
