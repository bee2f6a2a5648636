"""The engine-independent interface: a service passes a synchronous function, which runs in a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import structlog
from sqlalchemy import Dialect, Engine

from sayso.domain.sign_in_policy import SignInPolicy
from sayso.protocol.errors import UnavailableError
from sayso.store.engine.change_notifier import ChangeNotifier
from sayso.store.engine.encryption import SecretCipher
from sayso.store.engine.load_shedder import LoadShedder
from sayso.store.engine.request_coalescer import RequestCoalescer
from sayso.store.engine.statement import Row, Statement

log = structlog.get_logger()


class Scheduler(Protocol):
    def prefetch(self, fill_cache: Callable[[], object]) -> None: ...

    def declare_size(self, byte_count: int) -> None: ...

    def compute[Value](
        self, tx: "Transaction", get_key: Callable[[], Hashable], function: "TransactionFunction[Value]"
    ) -> Value: ...


class Transaction:
    """The argument of a transaction function.

    The function is rerun after a conflict, or when another function in its batch fails. So side effects outside the
    database belong in `after_commit` and `after_rollback`.
    """

    scheduler: Scheduler | None = None  # Set in a server process, by `store.engine.scheduling`.

    def __init__(self, database: "Database", cursor: Any, now: int) -> None:
        self.database = database
        self.now = now
        self.changed_topics: dict[str, object] = {}  # Payloads by topic. Watchers are woken after the commit.
        self.after_commit: list[Callable[[], None]] = []
        self.after_rollback: list[Callable[[], None]] = []
        self._execute = cursor.execute
        self._dialect = database.dialect

    @property
    def cipher(self) -> SecretCipher:
        return self.database.cipher

    def execute(self, statement: Statement, /, **values: Any) -> None:
        """PostgreSQL's result is not awaited, so an error may be raised by a later statement or by the commit."""
        self._execute(*statement.bind(self._dialect, values))

    def execute_and_check_affected(self, statement: Statement, /, **values: Any) -> bool:
        row_count: int = self._execute(*statement.bind(self._dialect, values)).rowcount
        return row_count > 0

    def fetch_all(self, statement: Statement, /, **values: Any) -> list[Row]:
        rows: list[Row] = self._execute(*statement.bind(self._dialect, values)).fetchall()
        return rows

    def fetch_one(self, statement: Statement, /, **values: Any) -> Row | None:
        rows = self.fetch_all(statement, **values)
        return rows[0] if rows else None

    def fetch_scalar(self, statement: Statement, /, **values: Any) -> Any:
        """Return the value of a query for one column of at most one row, or None if there is no row."""
        [(value,)] = self.fetch_all(statement, **values) or [(None,)]
        return value

    def declare_size(self, byte_count: int) -> None:
        """Call this before working on `byte_count` bytes. If that needs a slot, the transaction restarts with one."""
        if self.scheduler:
            self.scheduler.declare_size(byte_count)

    def compute[Value](self, get_key: Callable[[], Hashable], function: "TransactionFunction[Value]") -> Value:
        """Return the result of `function`, which must not write.

        In a transaction on large values it runs in a thread with no lock held, and the transaction then restarts.
        So the key must cover every input that a concurrent transaction can change.
        """
        return self.scheduler.compute(self, get_key, function) if self.scheduler else function(self)

    def prefetch(self, fill_cache: Callable[[], object]) -> None:
        """Call `fill_cache` in a thread, for the first large value of a transaction that could block the event loop."""
        if self.scheduler:
            self.scheduler.prefetch(fill_cache)

    def run_commit_hooks(self) -> None:
        for hook in self.after_commit:
            try:
                hook()
            except Exception:  # The transaction has committed, so its caller must still get the result.
                log.exception("An after_commit hook failed.")
        for topic, payload in self.changed_topics.items():
            self.database.changes.wake(topic, payload)

    def run_rollback_hooks(self) -> None:
        for hook in self.after_rollback:
            hook()


type TransactionFunction[Value] = Callable[[Transaction], Value]


class Database(ABC):
    dialect: Dialect
    cipher: SecretCipher
    sign_in_policy = SignInPolicy()  # From the settings. Transactions read it, so that no caller can omit it.

    def __init__(self) -> None:
        self.changes = ChangeNotifier()
        self.coalescer = RequestCoalescer()
        self.has_failed_write = False  # Reset by the health check after a successful write probe.
        self._load_shedder = LoadShedder()

    @abstractmethod
    async def write[Value](self, function: TransactionFunction[Value]) -> Value:
        """Run `function` and return its result once the commit is durable. If it raises, its writes are rolled back."""

    @abstractmethod
    async def read[Value](self, function: TransactionFunction[Value]) -> Value:
        """Run queries on one snapshot, off the event loop."""

    @abstractmethod
    async def read_without_snapshot[Value](self, function: TransactionFunction[Value]) -> Value:
        """For indexed lookups of a few rows only, since it may run on the event loop.

        Each statement has its own snapshot.
        """

    @abstractmethod
    async def acquire_server_lock(self) -> bool:
        """Prepare for serving. Return whether no other server can be using this database."""

    @abstractmethod
    async def exclude_servers(self) -> None:
        """Raise SetupError if a server is using this database."""

    @abstractmethod
    async def purge_deleted_data(self) -> None:
        """Overwrite deleted data that remains on disk, as far as the engine allows."""

    def is_disk_full(self) -> bool:
        """Return False if the engine cannot detect a full disk before a write fails."""
        return False

    @abstractmethod
    async def run_diagnostics(self) -> list[str]:
        """Return a message for each problem with the database engine or its configuration."""

    @abstractmethod
    def get_schema_revision(self) -> str | None: ...

    @abstractmethod
    def create_migration_engine(self) -> Engine:
        """Return an engine whose transactions are mutually exclusive, so that concurrent nodes migrate only once."""

    @abstractmethod
    async def aclose(self) -> None: ...


def build_unavailable_error() -> UnavailableError:
    return UnavailableError("Database unavailable. Retry after 2 seconds.", retry_after=2)
