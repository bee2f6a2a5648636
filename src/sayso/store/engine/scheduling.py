"""Keeps one tenant's transactions from delaying another's: caps its reads, and defers work on large values."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

from sayso.runtime.capacity import (
    MAX_SMALL_BYTES,
    Capacity,
    FairSemaphore,
    SizeClass,
    classify_size,
    current_body_size,
    current_tenant,
    get_reserved_class,
)
from sayso.store.engine.database import Database, Transaction, TransactionFunction
from sayso.store.engine.load_shedder import LoadShedder

# Below either engine's thread count, which leaves threads for writes and for deferred computations.
_MAX_READS = 5
_MAX_READS_PER_TENANT = 2
# Each deferral restarts the transaction, so a transaction over many large approvals computes the rest in place.
_MAX_DEFERRALS = 8
_PREFETCH_KEY = "prefetch"


class _Interrupt(BaseException):
    """Passes through a transaction function's own `except Exception` clauses."""


class _RestartError(Exception):
    """Makes the engine roll the transaction back."""


class _Execution:
    """One call of a transaction function, across its restarts. It implements `Scheduler`."""

    def __init__(self, function: TransactionFunction[Any], *, defers_computations: bool) -> None:
        self._function = function
        self._defers_computations = defers_computations
        self._results: dict[Hashable, Any] = {}
        self._deferred: tuple[Hashable, TransactionFunction[Any]] | None = None
        self.byte_count = current_body_size.get()
        self.reserved_class = get_reserved_class()

    def __call__(self, tx: Transaction) -> Any:
        tx.scheduler = self
        try:
            return self._function(tx)
        except _Interrupt:
            pass
        finally:
            tx.scheduler = None
        raise _RestartError

    def declare_size(self, byte_count: int) -> None:
        self.byte_count = max(self.byte_count, byte_count)
        if self.byte_count > MAX_SMALL_BYTES and classify_size(self.byte_count) > self.reserved_class:
            raise _Interrupt

    def compute[Value](
        self, tx: Transaction, get_key: Callable[[], Hashable], function: TransactionFunction[Value]
    ) -> Value:
        if self.byte_count <= MAX_SMALL_BYTES or not self._defers_computations:
            return function(tx)
        self.declare_size(self.byte_count)
        if (key := get_key()) in self._results:
            return cast(Value, self._results[key])
        if len(self._results) >= _MAX_DEFERRALS:
            return function(tx)
        self._deferred = key, function
        raise _Interrupt

    def prefetch(self, fill_cache: Callable[[], object]) -> None:
        def try_fill_cache(_: Transaction) -> None:
            with suppress(Exception):  # The error recurs where the value is used, which can isolate it.
                fill_cache()

        if self._defers_computations and _PREFETCH_KEY not in self._results:
            self._deferred = _PREFETCH_KEY, try_fill_cache
            raise _Interrupt

    async def compute_deferred(self, read: Callable[[TransactionFunction[Any]], Awaitable[Any]]) -> None:
        if self._deferred:
            (key, function), self._deferred = self._deferred, None
            self._results[key] = await read(function)


class ScheduledDatabase:
    """Wraps a `Database`. A transaction that meets a large value is rolled back, and restarts once it has a slot."""

    __slots__ = ("_capacity", "_database", "_read_shedders", "_readers")

    def __init__(self, database: Database, capacity: Capacity) -> None:
        self._database = database
        self._capacity = capacity
        self._readers = FairSemaphore(_MAX_READS, _MAX_READS_PER_TENANT)
        self._read_shedders: defaultdict[str | None, LoadShedder] = defaultdict(LoadShedder)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._database, name)

    def __setattr__(self, name: str, value: object) -> None:
        """Assign through to the wrapped database, so that no attribute of it is ever shadowed."""
        object.__setattr__(self if name in self.__slots__ else self._database, name, value)

    def write[Value](self, function: TransactionFunction[Value]) -> Awaitable[Value]:
        return self._execute(self._database.write, _Execution(function, defers_computations=True))

    def read_without_snapshot[Value](self, function: TransactionFunction[Value]) -> Awaitable[Value]:
        return self._execute(self._database.read_without_snapshot, _Execution(function, defers_computations=True))

    def read[Value](self, function: TransactionFunction[Value]) -> Awaitable[Value]:
        return self._execute(self._read_fairly, _Execution(function, defers_computations=False))

    async def _read_fairly(self, function: TransactionFunction[Any]) -> Any:
        # The slots cap their holders' reads, and must not idle in a second queue.
        if get_reserved_class() is SizeClass.LARGE:
            return await self._database.read(lambda tx: self._capacity.large_executor.submit(function, tx).result())
        if get_reserved_class() is SizeClass.MEDIUM:
            return await self._database.read(function)
        tenant = current_tenant.get()
        with self._read_shedders[tenant]:
            await self._readers.acquire(tenant)
            try:
                return await self._database.read(function)
            finally:
                self._readers.release(tenant)

    async def _execute(
        self, run_transaction: Callable[[TransactionFunction[Any]], Awaitable[Any]], execution: _Execution
    ) -> Any:
        try:
            return await run_transaction(execution)
        except _RestartError as error:
            error.__traceback__ = None  # Its frames are in a reference cycle, and hold large values.
        async with AsyncExitStack() as stack:
            while True:
                await stack.enter_async_context(self._capacity.reserve(execution.byte_count))
                execution.reserved_class = get_reserved_class()
                await execution.compute_deferred(self._read_fairly)
                try:
                    return await run_transaction(execution)
                except _RestartError as error:
                    error.__traceback__ = None


def schedule_transactions(database: Database, capacity: Capacity) -> Database:
    return cast(Database, ScheduledDatabase(database, capacity))
