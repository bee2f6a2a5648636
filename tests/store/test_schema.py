import asyncio
import sqlite3

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, inspect

from harness.deliveries import get_receipt_event_types
from harness.instance import assert_json_response
from harness.rows import execute_sql
from sayso.settings import Settings
from sayso.store.opening import open_database
from sayso.store.tables import metadata


def describe_schema(engine):
    """Unlike Alembic's own comparison, this includes collations and the conditions of partial indexes."""
    inspector = inspect(engine)
    primary_keys, foreign_keys = inspector.get_multi_pk_constraint(), inspector.get_multi_foreign_keys()
    unique_constraints = inspector.get_multi_unique_constraints()
    table_descriptions = {
        name: [
            [column | {"type": repr(column["type"])} for column in columns],
            primary_keys[schema, name],
            sorted(foreign_keys[schema, name], key=repr),
            unique_constraints[schema, name],
        ]
        for (schema, name), columns in inspector.get_multi_columns().items()
        if not name.startswith(("alembic_version", "search_index"))
    }
    if engine.name == "sqlite":
        details_query = """SELECT tbl_name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL
                     UNION SELECT name, 'no rowid' FROM sqlite_master WHERE sql LIKE '%WITHOUT ROWID%'"""
    else:
        details_query = (
            "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public' AND indexname <> 'search_index'"
        )
    with engine.connect() as connection:
        return table_descriptions, {
            tuple(row) for row in connection.exec_driver_sql(details_query) if row[0] in table_descriptions
        }


def create_sqlalchemy_engine(database_url, sqlite_path):
    url = database_url.replace(":", "+psycopg:", 1) if database_url else f"sqlite:///{sqlite_path}"
    return create_engine(url, poolclass=NullPool)


def describe_declared_schema(empty_database_url, directory):
    declared_engine = create_sqlalchemy_engine(empty_database_url, directory / "declared.db")
    metadata.create_all(declared_engine)
    return describe_schema(declared_engine)


def test_migrations_produce_declared_schema(engine, new_database, tmp_path):
    url, other_url = (new_database(engine).get("SAYSO_DATABASE_URL") for _ in range(2))

    async def describe_migrated_schema():
        async with open_database(Settings(data=tmp_path, database_url=url)) as database:
            return describe_schema(database.create_migration_engine())

    assert asyncio.run(describe_migrated_schema()) == describe_declared_schema(other_url, tmp_path)


def assert_unique_violation(instance, statement):
    with pytest.raises((sqlite3.IntegrityError, psycopg.errors.UniqueViolation), match=r"(?i)unique"):
        execute_sql(instance, statement)


@pytest.mark.parametrize(("seq", "event_type"), [(2, "resumed"), (3, "decided")], ids=["a fork", "a second decision"])
def test_unique_index_rejects_conflicting_event(instance, project, owner, seq, event_type):
    approval_id = project.create_approval()
    assert_json_response(owner.decide(approval_id))
    columns = "approval_id, seq, event_id, event_type, occurred_at, content_sha256, project_id"

    assert_unique_violation(
        instance, f"INSERT INTO events ({columns}) VALUES ('{approval_id}', {seq}, 'evt', '{event_type}', 0, '', 'p')"
    )

    assert get_receipt_event_types(owner.get_approval(approval_id)) == ["requested", "decided"]


@pytest.mark.parametrize("column", ["key_fingerprint", "request_fingerprint"])
def test_unique_index_rejects_two_pending_approvals_with_same_fingerprint(instance, project, column):
    first_id, second_id = project.create_approval("first"), project.create_approval("second")
    first_value_query = f"SELECT {column} FROM approvals WHERE id = '{first_id}'"
    assert_unique_violation(instance, f"UPDATE approvals SET {column} = ({first_value_query}) WHERE id = '{second_id}'")


def test_unique_index_rejects_two_leased_jobs_for_same_run(instance, project):
    far_future = 2**62
    rows = [
        f"('{project.create_approval()}', 'resume', '{project.id}', 'nowhere', 'run', {far_future}, {lease})"
        for lease in (1, 2)
    ]
    columns = "approval_id, stage, project_id, destination, run_key, due_at, lease"
    assert_unique_violation(instance, f"INSERT INTO jobs ({columns}) VALUES {', '.join(rows)}")
