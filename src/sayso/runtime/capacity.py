"""Limits how much large work runs at once, and shares that capacity between tenants (projects and users)."""

import asyncio
import gc
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from enum import IntEnum

# The authenticated project or user of the current request. None for anonymous requests and background work.
current_tenant: ContextVar[str | None] = ContextVar("current_tenant", default=None)
current_body_size: ContextVar[int] = ContextVar("current_body_size", default=0)

MAX_SMALL_BYTES = 16 * 1024
MAX_MEDIUM_BYTES = 128 * 1024


class SizeClass(IntEnum):
    """Small work runs on the event loop. The other classes have a queue each, so medium work never waits for large."""

    SMALL = 0
    MEDIUM = 1
    LARGE = 2


def classify_size(byte_count: int) -> SizeClass:
    if byte_count <= MAX_SMALL_BYTES:
        return SizeClass.SMALL
    return SizeClass.MEDIUM if byte_count <= MAX_MEDIUM_BYTES else SizeClass.LARGE


class FairSemaphore:
    """A semaphore with a limit for each tenant. Waiting tenants are served in round-robin order."""

    def __init__(self, total_limit: int, tenant_limit: int) -> None:
        self._free_count = total_limit
        self._tenant_limit = tenant_limit
        self._held_counts: Counter[str | None] = Counter()
        self._queues: dict[str | None, deque[asyncio.Future[None]]] = {}

    async def acquire(self, tenant: str | None, *, has_priority: bool = False) -> None:
        """With `has_priority`, wait at the head of the tenant's own queue."""
        if self._free_count and self._held_counts[tenant] < self._tenant_limit:
            self._take_permit(tenant)
            return
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        queue = self._queues.setdefault(tenant, deque())
        queue.insert(0 if has_priority else len(queue), waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # The permit was granted before the cancellation arrived.
                self.release(tenant)
            raise

    def release(self, tenant: str | None) -> None:
        self._free_count += 1
        self._held_counts[tenant] -= 1
        if not self._held_counts[tenant]:
            del self._held_counts[tenant]
        if tenant in self._queues:
            self._queues[tenant] = self._queues.pop(tenant)  # Move it behind the tenants that hold no permit.
        self._grant_permit()

    def _take_permit(self, tenant: str | None) -> None:
        self._free_count -= 1
        self._held_counts[tenant] += 1

    def _grant_permit(self) -> None:
        for tenant in list(self._queues):
            if self._held_counts[tenant] >= self._tenant_limit:
                continue
            queue = self._queues.pop(tenant)
            while queue and queue[0].cancelled():
                queue.popleft()
            if queue:
                self._take_permit(tenant)
                queue.popleft().set_result(None)
                if queue:
                    self._queues[tenant] = queue
                return


@dataclass
class _Reservation:
    size_class: SizeClass


# Child tasks inherit the reservation, so that they do not wait for the slot that their parent holds.
_current_reservation: ContextVar[_Reservation | None] = ContextVar("current_reservation", default=None)


def get_reserved_class() -> SizeClass:
    reservation = _current_reservation.get()
    return reservation.size_class if reservation else SizeClass.SMALL


class Capacity:
    """The slots of one process. Threads share the GIL, so more slots would add latency and no throughput."""

    def __init__(self) -> None:
        self._slots = {SizeClass.MEDIUM: FairSemaphore(2, 1), SizeClass.LARGE: FairSemaphore(1, 1)}
        # malloc keeps freed memory for each thread, so large work always runs on the same one.
        self.large_executor = ThreadPoolExecutor(1, "large-work")

    @asynccontextmanager
    async def reserve(self, byte_count: int, *, has_priority: bool = False) -> AsyncIterator[None]:
        """Hold a slot for work on `byte_count` bytes. Reentrant. The block must not wait for a client or an origin.

        `has_priority` is for a request that already holds those bytes in memory.
        """
        size_class, tenant = classify_size(byte_count), current_tenant.get()
        if size_class <= get_reserved_class():
            yield
            return
        await self._slots[size_class].acquire(tenant, has_priority=has_priority)
        reservation = _Reservation(size_class)
        token = _current_reservation.set(reservation)
        if size_class is SizeClass.LARGE:
            gc.disable()  # Decoded JSON has no cycles, and each collection over it holds the GIL for tens of ms.
        try:
            yield
        finally:
            if size_class is SizeClass.LARGE:
                gc.enable()
            reservation.size_class = SizeClass.SMALL
            self._slots[size_class].release(tenant)
            _current_reservation.reset(token)

    async def compute[Value](self, byte_count: int, function: Callable[[], Value]) -> Value:
        """Call `function`, whose cost grows with `byte_count`: directly if that is small, else in a thread."""
        if byte_count <= MAX_SMALL_BYTES:
            return function()
        async with self.reserve(byte_count, has_priority=True):
            return await self.run_in_thread(function)

    async def run_in_thread[Value](self, function: Callable[[], Value]) -> Value:
        executor = self.large_executor if get_reserved_class() is SizeClass.LARGE else None
        return await asyncio.get_running_loop().run_in_executor(executor, copy_context().run, function)
