"""The metadata, and the column and index builders that all tables share."""

from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    Index,
    MetaData,
    Text,
    event,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "uq": "%(table_name)s_%(column_0_name)s_unique",
    }
)

# Ids sort by their bytes, whatever the database's locale.
Id = Text().with_variant(Text(collation="C"), "postgresql")


def build_required_column(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


def build_partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    index = Index(name, *columns, unique=unique)

    @event.listens_for(metadata, "before_create")
    def set_condition(_: MetaData, connection: Connection, **__: Any) -> None:
        """Passing `postgresql_where` to `Index` would import that dialect on SQLite too."""
        index.dialect_options[connection.dialect.name]["where"] = text(where)

    return index
