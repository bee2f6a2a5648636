"""In-process publish/subscribe: wakes the tasks that wait for a change to a topic."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

_SUBSCRIPTION_TOPIC = "subscription"
_SUBSCRIPTION_TIMEOUT_SECONDS = 2


def get_unpause_topic(project_id: str) -> str:
    return f"pause:{project_id}"


class Watch:
    """A subscription. Open it before reading, so that a change between the read and the wait is not missed."""

    __slots__ = ("_is_woken", "_waiter", "payload")

    def __init__(self) -> None:
        self.payload: object = None  # The value that a commit in this process published. It may already be stale.
        self._is_woken = False
        self._waiter: asyncio.Future[None] | None = None

    def wake(self, payload: object) -> None:
        self._is_woken, self.payload = True, payload
        self._resolve_waiter()

    def _resolve_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout_seconds: float) -> bool:
        """Return True after a change since the last wait, or False after `timeout_seconds`."""
        if not self._is_woken:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout_seconds, self._resolve_waiter)
            try:
                await self._waiter
            finally:
                timer.cancel()
        was_woken, self._is_woken = self._is_woken, False
        return was_woken


class ChangeNotifier:
    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = {}
        self.closing = False
        self.is_subscribed = True  # False while the changes of other nodes do not reach this process.
        self.watch_opened = asyncio.Event()  # Cleared by the subscriber.

    @property
    def is_watched(self) -> bool:
        """Whether a watch is open, or has been opened since `watch_opened` was cleared."""
        return bool(self._watches) or self.watch_opened.is_set()

    async def wait_for_subscription(self) -> None:
        """Subscribing wakes every open watch. Call this before opening a watch for which a spurious wake is costly."""
        with self.watch(_SUBSCRIPTION_TOPIC) as watch:
            if not self.is_subscribed:
                await watch.wait(_SUBSCRIPTION_TIMEOUT_SECONDS)

    @contextmanager
    def watch(self, *topics: str) -> Iterator[Watch]:
        watch = Watch()
        self.watch_opened.set()
        for topic in topics:
            self._watches.setdefault(topic, set()).add(watch)
        try:
            yield watch
        finally:
            for topic in topics:
                self._watches[topic].remove(watch)
                if not self._watches[topic]:
                    del self._watches[topic]

    def wake(self, topic: str, payload: object = None) -> None:
        for watch in self._watches.get(topic, ()):
            watch.wake(payload)

    def wake_all(self) -> None:
        for topic in self._watches:
            self.wake(topic)

    def close(self) -> None:
        """Signal shutdown, so that waiters respond with the current state."""
        self.closing = True
        self.wake_all()
