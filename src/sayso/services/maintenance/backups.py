"""Backup, restore, migration to PostgreSQL and key rotation. A backup is a SQLite data directory for both engines."""

import secrets
import shutil
import tempfile
from pathlib import Path

from pydantic import SecretStr

from sayso.protocol.errors import SetupError
from sayso.runtime.atomic_files import create_file_atomically, rename_durably
from sayso.services.identity.passkey_records import report_restored_passkeys
from sayso.settings import MIN_SECRET_KEY_LENGTH, Settings
from sayso.store import copying
from sayso.store.engine.sqlite import LOCK_FILE
from sayso.store.opening import (
    DATABASE_FILE,
    KEY_FILE,
    MOVED_FILE,
    load_secret_key,
    open_database,
    open_migrated_database,
    rewrap_data_key,
)


def _build_sqlite_settings(settings: Settings, directory: Path) -> Settings:
    return settings.model_copy(update={"data": directory, "database_url": None})


async def create_backup(settings: Settings, directory: Path, *, with_key: bool) -> None:
    """`directory` is created atomically, once the backup is complete."""
    if directory.exists():
        raise SetupError(f"{directory} already exists. Specify a new directory.")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sayso-", dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "backup")
        async with (
            open_database(settings, create=False) as source,
            open_migrated_database(_build_sqlite_settings(settings, staging_directory)) as target,
        ):
            await copying.copy_database(source, target, key := load_secret_key(settings))
        (staging_directory / LOCK_FILE).unlink()
        if with_key:
            create_file_atomically(staging_directory / KEY_FILE, f"{key}\n".encode())
        rename_durably(staging_directory, directory)


async def restore_backup(settings: Settings, directory: Path) -> None:
    """Restore from a temporary copy of `directory`, which can be migrated without changing the backup.

    The restored database uses the backup's secret key unless the target already has one.
    """
    if not (directory / DATABASE_FILE).exists():
        raise SetupError(f"There is no backup in {directory}.")
    settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    backup_settings = _build_sqlite_settings(settings, directory)
    if (directory / KEY_FILE).exists():
        backup_settings = backup_settings.model_copy(update={"secret_key": None})
    key = load_secret_key(backup_settings)
    with tempfile.TemporaryDirectory(prefix=".sayso-", dir=settings.data) as temporary_directory:
        for path in directory.glob(f"{DATABASE_FILE}*"):
            shutil.copy(path, temporary_directory)
        backup_settings = backup_settings.model_copy(
            update={"data": Path(temporary_directory), "secret_key": SecretStr(key)}
        )
        async with open_database(backup_settings) as source, open_migrated_database(settings) as target:
            if settings.secret_key is None:
                create_file_atomically(settings.data / KEY_FILE, f"{key}\n".encode())
            await source.write(report_restored_passkeys)
            await copying.copy_database(source, target, load_secret_key(settings), is_restore=True)


async def move_to_postgres(settings: Settings) -> Path:
    """Return the new path of the SQLite file. It is renamed, so that two databases cannot serve the same approvals."""
    if settings.database_url is None:
        raise SetupError("Set SAYSO_DATABASE_URL to the empty PostgreSQL database.")
    async with (
        open_database(_build_sqlite_settings(settings, settings.data), create=False) as source,
        open_migrated_database(settings) as target,
    ):
        await source.exclude_servers()
        await copying.copy_database(source, target, load_secret_key(settings))
    rename_durably(settings.data / DATABASE_FILE, settings.data / MOVED_FILE)
    return settings.data / MOVED_FILE


async def rotate_key(settings: Settings, new_key: str | None) -> None:
    """If `new_key` is None, generate a key and write it to the key file."""
    if new_key is None and settings.secret_key:
        raise SetupError("The key comes from SAYSO_SECRET_KEY, so pass the new one with --stdin.")
    if new_key is not None and len(new_key) < MIN_SECRET_KEY_LENGTH:
        raise SetupError(f"The new key must be at least {MIN_SECRET_KEY_LENGTH} characters of random text.")
    new_key, new_key_path = (
        new_key or secrets.token_urlsafe(32),
        settings.data / f"{KEY_FILE}.new-{secrets.token_hex(4)}",
    )
    async with open_database(settings, create=False) as database:
        # Write the new key to disk before the database depends on it, so that a crash cannot lose it.
        if settings.secret_key is None:
            create_file_atomically(new_key_path, f"{new_key}\n".encode())
        await rewrap_data_key(database, load_secret_key(settings), new_key)
    if settings.secret_key is None:
        rename_durably(new_key_path, settings.data / KEY_FILE)
