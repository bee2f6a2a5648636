"""Queries are written once in SQLAlchemy Core, compiled once for each engine, and run on the driver's cursor.

SQLAlchemy's own execution costs more than SQLite takes to run a statement.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sqlalchemy import ClauseElement, ColumnElement, Dialect, Table, bindparam

if TYPE_CHECKING:  # The PostgreSQL dialect takes 3 MB, which a server on SQLite does not need.
    from sqlalchemy.dialects import postgresql, sqlite

type Row = tuple[Any, ...]
type Insert = sqlite.Insert | postgresql.Insert
type InsertInto = Callable[[Table], Insert]

# The SQL, its parameter names in order, and the constant parameters' values.
type _Compiled = tuple[str, list[str], dict[str, Any]]


class Statement:
    """`source` is a clause, or for an upsert a function that builds one from the engine's own `insert`."""

    def __init__(self, source: ClauseElement | Callable[[InsertInto], ClauseElement]) -> None:
        self._source = source
        self._compiled: dict[str, _Compiled] = {}

    def bind(self, dialect: Dialect, values: dict[str, Any]) -> tuple[str, list[Any]]:
        sql, names, constants = self._compiled.get(dialect.name) or self._compile(dialect)
        return sql, list(map((constants | values if constants else values).__getitem__, names))

    def _compile(self, dialect: Dialect) -> _Compiled:
        insert: InsertInto = import_module(f"sqlalchemy.dialects.{dialect.name}").insert
        clause = self._source if isinstance(self._source, ClauseElement) else self._source(insert)
        compiled: Any = clause.compile(dialect=dialect)
        constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
        self._compiled[dialect.name] = compiled.string, compiled.positiontup, constants
        return self._compiled[dialect.name]


def build_upsert(table: Table, *updated_columns: str, where: ColumnElement[bool] | None = None) -> Statement:
    """Build an INSERT that, on a primary key conflict, updates `updated_columns` instead."""

    def build_clause(insert: InsertInto) -> ClauseElement:
        statement = insert(table)
        values = {name: statement.excluded[name] for name in updated_columns}
        return statement.on_conflict_do_update(index_elements=table.primary_key, set_=values, where=where)

    return Statement(build_clause)


def bind_columns(*names: str) -> dict[str, Any]:
    """Return `values()` arguments that set each column from the parameter of the same name."""
    return {name: bindparam(name) for name in names}
