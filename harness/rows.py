"""Direct access to an instance's database, for state that the API does not expose."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg

# At most one entry, by URL. Tests poll with SQL, and a new PostgreSQL backend costs far more than their queries.
_idle_connections = {}


def connect_database(instance):
    """Return a context manager for a connection in autocommit mode."""
    if url := instance.settings.get("SAYSO_DATABASE_URL"):
        return closing(psycopg.connect(url, autocommit=True))
    return closing(sqlite3.connect(instance.data / "sayso.db", timeout=10, isolation_level=None))


def _is_alive(connection):
    try:
        connection.execute("")
    except psycopg.OperationalError:
        connection.close()
    return not connection.closed


@contextmanager
def _reuse_postgres_connection(url):
    connection = _idle_connections.pop(url, None)
    if connection is None or not _is_alive(connection):
        connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
    try:
        yield connection
    finally:
        for idle_url in list(_idle_connections):
            if idle_connection := _idle_connections.pop(idle_url, None):
                idle_connection.close()
        _idle_connections[url] = connection


def execute_sql(instance, statement):
    """Run and commit one statement. Return its rows."""
    url = instance.settings.get("SAYSO_DATABASE_URL")
    with _reuse_postgres_connection(url) if url else connect_database(instance) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def count_lock_waits(instance, application_name="sayso"):
    """Count the PostgreSQL connections of `application_name` that are waiting for a lock."""
    condition = f"wait_event_type = 'Lock' AND datname = current_database() AND application_name = '{application_name}'"
    return execute_sql(instance, f"SELECT count(*) FROM pg_stat_activity WHERE {condition}")[0][0]


def list_jobs(instance, approval_id):
    return execute_sql(instance, f"SELECT stage, due_at, lease FROM jobs WHERE approval_id = '{approval_id}'")
