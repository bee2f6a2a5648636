import asyncio
import sqlite3
from contextlib import closing, redirect_stderr, suppress
from pathlib import Path

import pytest

from sayso.protocol.errors import UnavailableError
from sayso.runtime.logging_config import configure_logs
from sayso.store.engine import sqlite, write_batches
from tests.store.engine.number_writes import INSERT_NUMBER, build_insert_function, build_statement, write_concurrently


@pytest.fixture
def database_path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "test.db")) as connection:
        connection.execute("CREATE TABLE numbers (number INTEGER PRIMARY KEY, padding BLOB)")
    return tmp_path / "test.db"


@pytest.fixture
def run_scenario(database_path, monkeypatch):
    """Return a function that runs a coroutine function on the database. Concurrent writes always share a commit."""
    monkeypatch.setattr(write_batches, "MAX_BATCH_SECONDS", 60)

    async def run_with_database(run_steps):
        database = sqlite.Sqlite(database_path)
        try:
            return await asyncio.wait_for(run_steps(database), 60)
        finally:
            await database.aclose()

    return lambda run_steps: asyncio.run(run_with_database(run_steps))


def read_committed_numbers(database_path):
    with closing(sqlite3.connect(database_path)) as connection:
        return [number for (number,) in connection.execute("SELECT number FROM numbers")]


def test_writer_uses_wal_full_sync_and_foreign_keys(run_scenario):
    names = ("journal_mode", "synchronous", "foreign_keys")
    values = run_scenario(
        lambda database: database.write(lambda tx: [tx.fetch_one(build_statement(f"PRAGMA {name}")) for name in names])
    )
    synchronous_full = 2
    assert values == [("wal",), (synchronous_full,), (1,)]


def test_concurrent_writes_share_commit_and_return_only_after_it(run_scenario, database_path):
    async def run_steps(database):
        async def write_then_read():
            await database.write(build_insert_function(1, []))
            return read_committed_numbers(database_path)

        return await asyncio.gather(
            write_then_read(),
            database.write(build_insert_function(2, [], lambda tx: read_committed_numbers(database_path))),
        )

    numbers_after_return, numbers_during_batch = run_scenario(run_steps)
    assert (numbers_during_batch, numbers_after_return) == ([], [1, 2])


@pytest.mark.parametrize(
    ("fail", "error_type"),
    [
        (lambda tx: 1 / 0, ZeroDivisionError),
        (lambda tx: tx.execute(INSERT_NUMBER, number=1), sqlite3.IntegrityError),
        (lambda tx: tx.fetch_one(build_statement("SELECT abs(-9223372036854775808)")), sqlite3.OperationalError),
    ],
    ids=["in Python", "a constraint", "in SQL"],
)
def test_failing_write_does_not_affect_others_in_batch(run_scenario, database_path, fail, error_type):
    hooks = []

    first, failed, last = run_scenario(
        write_concurrently(
            build_insert_function(1, hooks), build_insert_function(2, hooks, fail), build_insert_function(3, hooks)
        )
    )

    assert (first, type(failed), last) == (1, error_type, 3)
    assert read_committed_numbers(database_path) == [1, 3]
    assert hooks == [("rolled back", 2), ("rolled back", 1), ("rolled back", 2), ("committed", 1), ("committed", 3)]


@pytest.fixture
def full_log_device():
    configure_logs()
    with suppress(OSError), Path("/dev/full").open("w") as device:  # Closing it fails too.
        yield device


def test_full_disk_fails_batch_and_later_write_succeeds(run_scenario, database_path, full_log_device):
    hooks = []

    def fill_disk(tx):
        tx.fetch_one(build_statement("PRAGMA max_page_count = 20"))
        tx.execute(build_statement("UPDATE numbers SET padding = zeroblob(1000000)"))

    async def run_steps(database):
        failures = await write_concurrently(
            build_insert_function(1, hooks), build_insert_function(2, hooks, fill_disk)
        )(database)
        return [type(failure) for failure in failures], await database.write(build_insert_function(3, hooks))

    with redirect_stderr(full_log_device):
        assert run_scenario(run_steps) == ([UnavailableError, UnavailableError], 3)
    assert (read_committed_numbers(database_path), hooks) == (
        [3],
        [("rolled back", 1), ("rolled back", 2), ("committed", 3)],
    )


def test_cancelled_caller_does_not_affect_batch(run_scenario, database_path):
    async def run_steps(database):
        cancelled_task = asyncio.create_task(
            database.write(build_insert_function(1, [], lambda tx: cancelled_task.cancel()))
        )
        return await asyncio.create_task(database.write(build_insert_function(2, [])))

    assert (run_scenario(run_steps), read_committed_numbers(database_path)) == (2, [1, 2])


def test_write_waits_for_other_writer_without_blocking_reads(run_scenario, database_path):
    async def run_steps(database):
        with closing(sqlite3.connect(database_path, isolation_level=None)) as other_writer:
            other_writer.execute("BEGIN IMMEDIATE")
            write_task = asyncio.create_task(database.write(build_insert_function(1, [])))
            rows = await database.read(lambda tx: tx.fetch_all(build_statement("SELECT number FROM numbers")))
            assert (rows, write_task.done()) == ([], False)
        return await write_task

    assert (run_scenario(run_steps), read_committed_numbers(database_path)) == (1, [1])
