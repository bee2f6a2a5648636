"""Opens the configured database: connects, migrates the schema and unwraps the data key."""

import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from cryptography.exceptions import InvalidTag
from sqlalchemy import select, update

from sayso.domain.sign_in_policy import SignInPolicy
from sayso.protocol.errors import SetupError, format_missing_extra_message
from sayso.runtime.atomic_files import create_file_atomically
from sayso.settings import MIN_SECRET_KEY_LENGTH, Settings
from sayso.store import migrations
from sayso.store.engine.database import Database, Transaction
from sayso.store.engine.encryption import SecretCipher
from sayso.store.engine.sqlite import Sqlite
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.tables import instance

DATABASE_FILE = "sayso.db"
MOVED_FILE = "sayso.db.moved"
KEY_FILE = "secret.key"

_GET_WRAPPED_KEY = Statement(select(instance.c.wrapped_key))
_LOCK_WRAPPED_KEY = Statement(select(instance.c.wrapped_key).with_for_update())
_UPDATE_WRAPPED_KEY = Statement(update(instance).values(bind_columns("wrapped_key")))
_INSERT_INSTANCE = Statement(
    lambda insert: (
        insert(instance).values(bind_columns("id", "wrapped_key", "searchable_through")).on_conflict_do_nothing()
    )
)


@asynccontextmanager
async def open_database(settings: Settings, *, create: bool = True) -> AsyncIterator[Database]:
    if not (settings.database_url or (settings.data / DATABASE_FILE).exists()):
        if (settings.data / MOVED_FILE).exists():
            raise SetupError(f"The database in {settings.data} has moved to PostgreSQL. Set SAYSO_DATABASE_URL.")
        if not create:
            raise SetupError(f"There is no Sayso database in {settings.data}. Pass its directory with --data.")
    async with aclosing(_connect_database(settings)) as database:
        migrations.upgrade_schema(database, allow_migration=create)
        database.cipher = await _load_cipher(database, settings)
        database.sign_in_policy = SignInPolicy(
            settings.password_login == "off", settings.oidc_max_inactive_days, bool(settings.oidc_allowed_groups)
        )
        yield database


@asynccontextmanager
async def open_migrated_database(settings: Settings) -> AsyncIterator[Database]:
    """Open and migrate the database without unwrapping its data key, so `cipher` is not set."""
    async with aclosing(_connect_database(settings)) as database:
        migrations.upgrade_schema(database)
        yield database


async def rewrap_data_key(database: Database, old_key: str, new_key: str) -> None:
    def replace_wrapped_key(tx: Transaction) -> None:
        try:
            SecretCipher.unwrap_key(tx.fetch_scalar(_LOCK_WRAPPED_KEY), old_key)
        except InvalidTag:
            raise SetupError("Another process has already replaced the secret key. Nothing was changed.") from None
        tx.execute(_UPDATE_WRAPPED_KEY, wrapped_key=tx.cipher.wrap_key(new_key))

    await database.write(replace_wrapped_key)


def _connect_database(settings: Settings) -> Database:
    if settings.database_url is None:
        try:
            return Sqlite(_create_private_directory(settings.data) / DATABASE_FILE)
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"The database in {settings.data} cannot be opened: {error}.") from None
    try:
        from sayso.store.engine.postgres import Postgres
    except ImportError:
        raise SetupError(format_missing_extra_message("PostgreSQL", "postgres")) from None
    return Postgres(settings.database_url.get_secret_value())


def _create_private_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


async def _load_cipher(database: Database, settings: Settings) -> SecretCipher:
    row = await database.read_without_snapshot(lambda tx: tx.fetch_one(_GET_WRAPPED_KEY))
    secret_key = load_secret_key(settings, may_generate=row is None)
    new_wrapped_key = SecretCipher(secrets.token_bytes(32)).wrap_key(secret_key)
    await database.write(
        lambda tx: tx.execute(_INSERT_INSTANCE, id=1, wrapped_key=new_wrapped_key, searchable_through=0)
    )
    [(wrapped_key,)] = await database.read_without_snapshot(lambda tx: tx.fetch_all(_GET_WRAPPED_KEY))
    try:
        return SecretCipher.unwrap_key(wrapped_key, secret_key)
    except InvalidTag:
        source = "SAYSO_SECRET_KEY" if settings.secret_key else settings.data / KEY_FILE
        raise SetupError(f"{source} is not the key that this database was created with.") from None


def load_secret_key(settings: Settings, *, may_generate: bool = False) -> str:
    if settings.secret_key:
        return settings.secret_key.get_secret_value().strip()
    path = settings.data / KEY_FILE
    try:
        if may_generate and not path.exists():
            _create_private_directory(path.parent)
            create_file_atomically(path, f"{secrets.token_urlsafe(32)}\n".encode())
        key = path.read_text().strip()
    except UnicodeDecodeError:
        key = ""
    except OSError as error:
        raise SetupError(f"Set SAYSO_SECRET_KEY to this database's key; {path}: {error.strerror}.") from None
    if len(key) < MIN_SECRET_KEY_LENGTH:
        raise SetupError(f"{path} must hold at least {MIN_SECRET_KEY_LENGTH} characters of random text.")
    return key
