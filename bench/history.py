"""Gives an instance a long history quickly: a thousand real approvals, copied in SQL."""

import asyncio
import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from bench.driver import generate_refunds, run_concurrently
from harness.rows import connect_database, execute_sql
from harness.waiting import wait_until
from sayso.evidence.merkle import hash_leaf
from sayso.protocol.times import DAY, HOUR
from sayso.services.evidence.signed_log import create_signer
from sayso.settings import Settings
from sayso.store import tables
from sayso.store.opening import open_database
from sayso.store.queries import logs, timed_checkpoints

SAMPLE_SIZE = 1000
# An id starts with its time in microseconds. A copy changes the first seven digits, whose unit is this.
_ID_PREFIX_UNIT_MS = 16**7 / 1000
_TABLES = (tables.approvals, tables.requests, tables.events, tables.approval_terms)


class _Copy(NamedTuple):
    """One copy of the sample. The last one has age 0 and is the sample itself."""

    number: int
    age_ms: int
    id_prefixes: dict[str, str]  # The new prefix for each one in the sample.
    first_log_index: int

    def build_insert(self, table):
        cases = " ".join(f"WHEN '{old}' THEN '{new}'" for old, new in self.id_prefixes.items())
        id_column = _get_id_column(table)
        new_id = f"'apr_' || CASE substr({id_column}, 5, 7) {cases} END || substr({id_column}, 12)"
        changes = {name: f"{name} - {self.age_ms}" for name in ("created_at", "decided_at", "occurred_at")} | {
            id_column: new_id,
            "log_index": f"{self.first_log_index} + row_index",
            "search_text": f"{new_id} || replace(substr(search_text, 37), 'or-', 'or-{self.number}')",
        }
        names = [column.name for column in table.c if column.name != "number"]
        values = [changes.get(name, name) for name in names] if self.age_ms else names
        return f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {', '.join(values)} FROM sample_{table.name}"


async def seed_history(driver, server):
    """One in a hundred stays open, and one in fifty is cancelled. An accepted one has a result."""

    async def create_approval(refund):
        call = server.build_create_call(refund, None)
        call.body["riskTier"] = random.choices(["low", "medium", "high"], [80, 18, 2])[0]
        call.body["agentId"], call.body["systemId"] = random.choices(
            [("refunds", "shop"), ("invoices", "billing"), ("payouts", "billing")], [50, 49, 1]
        )[0]
        call.body["expiresAt"] = "2999-01-01T00:00:00Z"
        approval_id = server.get_approval_id(await driver.send(call))
        decide = server.build_decide_call(approval_id, refund.approve)
        if (sample_value := random.random()) > 0.03:
            await driver.send(decide)
            if refund.approve:
                status = "succeeded" if random.random() < 0.98 else "failed"
                assert not (await driver.send(server.build_results_call([approval_id], status)))["errors"]
        elif sample_value > 0.01:
            await driver.send(decide._replace(url=decide.url.replace("/decide", "/cancel"), body={}))

    await run_concurrently(map(create_approval, generate_refunds(SAMPLE_SIZE)))
    server.instance.owner.get(f"/projects/{server.project_id}/log/checkpoint")


def grow_history(instance, count, hours_apart=1):
    """Copy the sample until there are `count` approvals. Each copy is `hours_apart` older than the next.

    The log, the filter terms and the statistics are copied too, because the worker takes far longer to derive them.
    """
    wait_until(lambda: not execute_sql(instance, "SELECT 1 FROM events WHERE log_index IS NULL"), 60)
    wait_until(lambda: not execute_sql(instance, "SELECT 1 FROM logs WHERE tallied_size < size"), 60)
    instance.kill()
    [(project_id, log_size)] = execute_sql(instance, "SELECT project_id, size FROM logs")
    hash_rows = execute_sql(instance, "SELECT content_sha256 FROM events ORDER BY approval_id, seq")
    leaves = [hash_leaf(content_hash) for (content_hash,) in hash_rows]
    prefixes = [prefix for (prefix,) in execute_sql(instance, "SELECT DISTINCT substr(id, 5, 7) FROM approvals")]
    copies = []
    for number, distance in enumerate(reversed(range(count // SAMPLE_SIZE))):
        age = round(distance * hours_apart * HOUR / _ID_PREFIX_UNIT_MS)
        new_prefixes = {prefix: f"{int(prefix, 16) - age:07x}" for prefix in prefixes}
        copies.append(_Copy(number, round(age * _ID_PREFIX_UNIT_MS), new_prefixes, log_size + number * len(leaves)))
    (_copy_on_postgres if "SAYSO_DATABASE_URL" in instance.settings else _copy_on_sqlite)(instance, copies)
    _copy_statistics(instance, copies)
    with patch.dict(os.environ, instance.settings):
        settings = Settings.load()
    with ThreadPoolExecutor(1) as executor:  # The caller's thread may be running an event loop.
        executor.submit(asyncio.run, _extend_log(settings, project_id, copies, leaves)).result()
    execute_sql(instance, "UPDATE logs SET tallied_size = size")
    instance.start()


def _get_id_column(table):
    return "id" if table is tables.approvals else "approval_id"


def _copy_table(connection, table, copies):
    """The sample is deleted and inserted last, so that rows are stored in order of age."""
    order = ", ".join(column.name for column in table.primary_key).replace("number", "approval_id")
    connection.execute(
        f"CREATE TEMPORARY TABLE sample_{table.name} AS "
        f"SELECT *, row_number() OVER (ORDER BY {order}) - 1 AS row_index FROM {table.name} ORDER BY {order}"
    )
    connection.execute("BEGIN")
    connection.execute(f"DELETE FROM {table.name}")
    for copy in copies:
        connection.execute(copy.build_insert(table))
    connection.execute("COMMIT")


def _copy_on_sqlite(instance, copies):
    with connect_database(instance) as connection:
        connection.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; "
            "PRAGMA cache_size = -200000; PRAGMA temp_store = MEMORY"
        )
        for table in _TABLES:
            _copy_table(connection, table, copies)
        connection.executescript(
            """
            INSERT INTO search_index (search_index) VALUES ('delete-all');
            INSERT INTO search_index (rowid, text) SELECT number, search_text FROM requests;
            UPDATE instance SET searchable_through = (SELECT max(number) FROM requests);
            """
        )
    with (instance.data / "sayso.db").open("rb") as file:
        os.fsync(file.fileno())  # Otherwise the kernel writes gigabytes during the measurements.


def _copy_on_postgres(instance, copies):
    def copy_table(table):
        with connect_database(instance) as connection:
            connection.execute("SET session_replication_role = replica")  # Skips the foreign key checks.
            connection.execute("SET maintenance_work_mem = '512MB'")
            gin_indexes = connection.execute(
                "SELECT indexname, indexdef FROM pg_indexes WHERE tablename = %s AND indexdef ~ 'USING gin'",
                [table.name],
            ).fetchall()
            for name, _ in gin_indexes:
                connection.execute(f"DROP INDEX {name}")
            _copy_table(connection, table, copies)
            for _, definition in gin_indexes:
                connection.execute(definition)

    with ThreadPoolExecutor(len(_TABLES)) as executor:
        list(executor.map(copy_table, _TABLES))
    execute_sql(instance, "VACUUM ANALYZE")


def _copy_statistics(instance, copies):
    """Each earlier day gets the statistics of one copy, even if it has several."""
    age_rows = ", ".join({f"({round(copy.age_ms / DAY)})" for copy in copies})
    execute_sql(
        instance,
        f"INSERT INTO tallies (project_id, day, dimension, name, tally) WITH ages (day_count) AS (VALUES {age_rows}) "
        "SELECT project_id, day - day_count, dimension, name, tally FROM ages, tallies WHERE day_count > 0 "
        "ON CONFLICT DO NOTHING",
    )


async def _extend_log(settings, project_id, copies, leaves):
    """Append `leaves` once for each copy, and sign the result."""

    def append_leaves(size, tx):
        logs.Tree(tx, project_id).append(size, leaves)

    def sign_checkpoints(tx):
        size, signer = copies[-1].first_log_index, create_signer(tx.database, project_id)
        root, earliest = logs.Tree(tx, project_id).hash_subtree(0, size), tx.now - copies[0].age_ms - DAY
        logs.update_log(tx, project_id, size, signer.sign(size, root))
        timed_checkpoints.insert_checkpoint(tx, project_id, size, tx.now, signer.sign(size, root, tx.now), earliest)

    async with open_database(settings) as db:
        for copy in copies[:-1]:
            await db.write(partial(append_leaves, copy.first_log_index))
        await db.write(sign_checkpoints)
