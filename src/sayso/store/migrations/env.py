"""Alembic runs this file. The caller holds the transaction."""

from contextlib import suppress

from alembic import context
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

_SAYSO_SCHEMA = """SELECT coalesce(
    (SELECT nspname FROM pg_namespace JOIN pg_class ON relnamespace = pg_namespace.oid
        WHERE pg_class.oid = to_regclass('log_tiles')),
    current_schema()
)"""
_TRIGRAM_SCHEMA = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_trgm'"


def _create_search_index(connection: Connection) -> None:
    """Revision 0001 skips the index when pg_trgm is outside search_path. Without the index, searches scan."""
    if schema := connection.exec_driver_sql(_TRIGRAM_SCHEMA).scalar():
        with suppress(DBAPIError), connection.begin_nested():
            connection.exec_driver_sql(
                f"CREATE INDEX IF NOT EXISTS search_index ON requests USING gin (search_text {schema}.gin_trgm_ops)"
            )


def _run_migrations(connection: Connection) -> None:
    is_postgres = connection.dialect.name == "postgresql"
    # Unqualified, `alembic_version` could resolve to another application's table later in search_path.
    schema = connection.exec_driver_sql(_SAYSO_SCHEMA).scalar() if is_postgres else None
    context.configure(connection=connection, version_table_schema=schema)
    context.run_migrations()
    if is_postgres:
        _create_search_index(connection)


_run_migrations(context.config.attributes["connection"])
