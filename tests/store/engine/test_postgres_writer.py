"""Transaction functions that share a transaction on PostgreSQL."""

import asyncio
import time
from contextlib import aclosing, suppress

import psycopg
import pytest

from sayso.protocol.errors import UnavailableError
from sayso.store.engine import postgres_writer, write_batches
from sayso.store.engine.postgres import Postgres
from tests.store.engine.number_writes import INSERT_NUMBER, build_insert_function, build_statement, write_concurrently

GET_TRANSACTION_ID = build_statement("SELECT txid_current()")
LOCK_NUMBER = build_statement("SELECT number FROM numbers WHERE number = :number FOR UPDATE")
TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def url(new_database):
    return new_database("postgres")["SAYSO_DATABASE_URL"]


@pytest.fixture
def connection(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP TABLE IF EXISTS numbers; CREATE TABLE numbers (number bigint PRIMARY KEY)")
        yield connection


@pytest.fixture
def run_scenario(url, connection, monkeypatch):
    """Return a function that runs a coroutine function on the database. Concurrent writes form one batch."""
    monkeypatch.setattr(write_batches, "MAX_BATCH_SECONDS", 60)
    monkeypatch.setattr(postgres_writer, "_SLOW_TRANSACTION_SECONDS", 60)
    monkeypatch.setattr(postgres_writer, "_MAX_BATCH_AGE_MS", 60_000)
    monkeypatch.setattr(postgres_writer, "POOL_SIZE", 1)

    async def run_with_database(run_steps):
        async with aclosing(Postgres(url)) as database, asyncio.timeout(TIMEOUT_SECONDS):
            return await run_steps(database)

    return lambda run_steps: asyncio.run(run_with_database(run_steps))


def read_committed_numbers(connection):
    return [number for (number,) in connection.execute("SELECT number FROM numbers ORDER BY number")]


def list_committed_hooks(hooks):
    return sorted(number for kind, number in hooks if kind == "committed")


def suppress_database_error(tx):
    with suppress(psycopg.Error):
        tx.fetch_all(build_statement("SELECT 1 / 0"))


def test_concurrent_writes_share_a_transaction_and_see_earlier_writes(run_scenario, connection):
    def read_numbers(tx):
        own_numbers = tx.fetch_all(build_statement("SELECT number FROM numbers ORDER BY number"))
        return tx.fetch_scalar(GET_TRANSACTION_ID), own_numbers, read_committed_numbers(connection)

    functions = [build_insert_function(number, [], read_numbers) for number in (1, 2)]
    (transaction_id, _, _), second_result = run_scenario(write_concurrently(*functions))

    assert second_result == (transaction_id, [(1,), (2,)], [])
    assert read_committed_numbers(connection) == [1, 2]


@pytest.mark.parametrize(
    ("fail", "error_type"),
    [
        (lambda tx: 1 / 0, ZeroDivisionError),
        (lambda tx: tx.execute(INSERT_NUMBER, number=None), psycopg.errors.NotNullViolation),
        (lambda tx: tx.execute(INSERT_NUMBER, number=2), UnavailableError),
        (suppress_database_error, psycopg.errors.InFailedSqlTransaction),
    ],
    ids=["in Python", "in a statement that is not awaited", "a persistent conflict", "a suppressed error"],
)
@pytest.mark.parametrize("failing_index", [1, 2])
def test_failing_write_does_not_affect_others_in_batch(run_scenario, connection, fail, error_type, failing_index):
    hooks = []
    functions = [build_insert_function(number, hooks) for number in (1, 3)]
    functions.insert(failing_index, build_insert_function(2, hooks, fail))

    results = run_scenario(write_concurrently(*functions))

    assert (type(results.pop(failing_index)), results) == (error_type, [1, 3])
    assert read_committed_numbers(connection) == list_committed_hooks(hooks) == [1, 3]
    assert hooks.count(("rolled back", 1)) == 1


def test_function_that_fails_before_writing_causes_no_rerun(run_scenario, connection):
    hooks = []

    def fail_after_reading(tx):
        tx.after_commit.append(lambda: hooks.append(("committed", 2)))
        tx.after_rollback.append(lambda: hooks.append(("rolled back", 2)))
        raise LookupError(tx.fetch_scalar(LOCK_NUMBER, number=1))

    _, error = run_scenario(write_concurrently(build_insert_function(1, hooks), fail_after_reading))

    assert (type(error), error.args) == (LookupError, (1,))
    assert hooks == [("rolled back", 2), ("committed", 1)]


def test_lock_wait_delays_only_its_own_function(run_scenario, connection, monkeypatch):
    monkeypatch.setattr(postgres_writer, "_SLOW_TRANSACTION_SECONDS", 0.01)
    connection.execute("INSERT INTO numbers VALUES (1)")

    async def run_steps(database):
        def wait_for_lock():
            return asyncio.create_task(database.write(lambda tx: tx.fetch_scalar(LOCK_NUMBER, number=1)))

        with connection.transaction():
            connection.execute("SELECT FROM numbers FOR UPDATE")
            waiter_in_batch = wait_for_lock()
            await asyncio.create_task(database.write(build_insert_function(2, [])))
            lone_waiter = wait_for_lock()
            await asyncio.sleep(0.02)
            await database.write(build_insert_function(3, []))
            assert not waiter_in_batch.done() and not lone_waiter.done()
        return await asyncio.gather(waiter_in_batch, lone_waiter)

    assert run_scenario(run_steps) == [1, 1]
    assert read_committed_numbers(connection) == [1, 2, 3]


@pytest.mark.parametrize(
    "delay",
    [lambda tx: time.sleep(0.1), lambda tx: tx.execute(build_statement("SELECT pg_sleep(0.1)"))],
    ids=["in Python", "in a statement that is not awaited"],
)
def test_function_before_a_slow_one_is_rerun_on_current_rows(run_scenario, connection, monkeypatch, delay):
    monkeypatch.setattr(postgres_writer, "_MAX_BATCH_AGE_MS", 50)

    def insert_elsewhere_and_delay(tx):
        connection.execute("INSERT INTO numbers VALUES (1) ON CONFLICT DO NOTHING")
        delay(tx)

    def count_numbers(tx):
        return tx.fetch_scalar(build_statement("SELECT count(*) FROM numbers"))

    assert run_scenario(write_concurrently(count_numbers, insert_elsewhere_and_delay)) == [1, None]


def test_lost_connection_fails_the_batch_without_a_rerun(run_scenario, connection):
    hooks = []

    def terminate_backend(tx):
        pid = tx.fetch_scalar(build_statement("SELECT pg_backend_pid()"))
        connection.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])

    async def run_steps(database):
        functions = (build_insert_function(1, hooks), build_insert_function(2, hooks, terminate_backend))
        return await write_concurrently(*functions)(database), await database.write(build_insert_function(3, hooks))

    errors, later_result = run_scenario(run_steps)

    assert ([type(error) for error in errors], later_result) == ([UnavailableError, UnavailableError], 3)
    assert hooks == [("rolled back", 1), ("rolled back", 2), ("committed", 3)]
    assert read_committed_numbers(connection) == [3]
