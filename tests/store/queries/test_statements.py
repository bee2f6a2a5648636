"""Most tests run on one engine, so a statement that only PostgreSQL rejects could go unnoticed."""

import asyncio
import pkgutil
from importlib import import_module

import psycopg

from sayso.settings import Settings
from sayso.store import queries
from sayso.store.engine.statement import Statement
from sayso.store.opening import open_database

# These use SQLite's full-text index.
SQLITE_ONLY_MODULE = "search"


def iter_statements():
    for module in pkgutil.iter_modules(queries.__path__):
        for name, value in vars(import_module(f"{queries.__name__}.{module.name}")).items():
            if isinstance(value, Statement) and module.name != SQLITE_ONLY_MODULE:
                yield f"{module.name}.{name}", value


def test_postgres_accepts_every_statement(new_database, tmp_path):
    url = new_database("postgres")["SAYSO_DATABASE_URL"]

    async def migrate_and_get_dialect():
        async with open_database(Settings(data=tmp_path, database_url=url)) as database:
            return database.dialect

    dialect, statements, errors = asyncio.run(migrate_and_get_dialect()), dict(iter_statements()), {}
    with psycopg.connect(url, autocommit=True) as connection:
        for name, statement in statements.items():
            result = connection.pgconn.prepare(b"", statement._compile(dialect)[0].encode())
            if result.error_message:
                errors[name] = result.error_message.decode()
    assert len(statements) > 200
    assert errors == {}
