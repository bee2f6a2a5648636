"""Alembic migrations, one for each release. A file in `versions` starts with its revision, and revisions sort in order.

Revisions after 0001 end in `r`, because development builds used the plain numbers 0002 to 0020 for other schemas.
"""

from pathlib import Path

from sqlalchemy.exc import DBAPIError

from sayso.protocol.errors import SetupError
from sayso.store.engine.database import Database

_DIRECTORY = Path(__file__).parent
_DEVELOPMENT_REVISIONS = {f"{number:04}" for number in range(2, 21)}


def list_revisions() -> list[str]:
    return sorted(path.name.partition("_")[0] for path in _DIRECTORY.glob("versions/[0-9]*.py"))


def upgrade_schema(database: Database, *, allow_migration: bool = True) -> None:
    """Migrate to the latest revision. If one is needed and `allow_migration` is False, raise SetupError."""
    known_revisions = list_revisions()
    current_revision = database.get_schema_revision()
    if current_revision == known_revisions[-1]:
        return
    if current_revision in _DEVELOPMENT_REVISIONS:
        raise SetupError(
            f"The database has schema {current_revision}, from an unreleased development build, and cannot be "
            "migrated. Nothing was changed. Restore a backup of a released version, or use a new database."
        )
    if current_revision is not None and current_revision not in known_revisions:
        raise SetupError(
            f"The database has schema {current_revision}, from a newer Sayso. Install that version or a later one."
        )
    if not allow_migration:
        advice = "Check SAYSO_DATABASE_URL and --data." if current_revision is None else "Run `sayso migrate` first."
        raise SetupError(
            f"The database holds {'no' if current_revision is None else 'an older'} Sayso schema. {advice}"
        )

    # Importing Alembic would take a third of the time of a normal start.
    from alembic.command import upgrade
    from alembic.config import Config

    try:
        with database.create_migration_engine().begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", f"{__package__}:.")
            upgrade(config, "head")
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        advice = "Sayso needs a schema that no other application uses, and a user that owns its tables."
        raise SetupError(f"The migration failed and was rolled back: {cause}. {advice}") from None
