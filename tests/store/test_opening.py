import asyncio
import sqlite3
import stat
from contextlib import closing

import pytest
from cryptography.exceptions import InvalidTag

from harness.deliveries import build_http_sink_config
from harness.instance import PASSWORD, Instance, assert_json_response, run_sayso
from harness.rows import execute_sql
from sayso.protocol.errors import SetupError
from sayso.settings import Settings
from sayso.store.opening import open_database
from sayso.store.tables import metadata
from tests.store.test_released import RELEASES, load_dump

KEY, OTHER_KEY = "k" * 32, "o" * 32


def load_cipher(data_directory, database_url=None, secret_key=None):
    async def open_and_get_cipher():
        async with open_database(
            Settings(data=data_directory, database_url=database_url, secret_key=secret_key)
        ) as database:
            return database.cipher

    return asyncio.run(open_and_get_cipher())


def get_file_modes(directory):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}


def test_database_opens_only_with_its_secret_key(engine, new_database, tmp_path):
    url = new_database(engine).get("SAYSO_DATABASE_URL")
    ciphertext = load_cipher(tmp_path, url, KEY).encrypt(b"secret", "row")

    with pytest.raises(SetupError, match="SAYSO_SECRET_KEY is not the key"):
        load_cipher(tmp_path, url, OTHER_KEY)
    with pytest.raises(SetupError, match="Set SAYSO_SECRET_KEY"):
        load_cipher(tmp_path, url)

    assert not (tmp_path / "secret.key").exists()
    cipher = load_cipher(tmp_path, url, KEY)
    assert cipher.decrypt(ciphertext, "row") == b"secret"
    with pytest.raises(InvalidTag):
        cipher.decrypt(ciphertext, "another row")


def test_server_with_wrong_key_fails_to_start(instance):
    completed = run_sayso("serve", "--port=0", **instance.settings, SAYSO_SECRET_KEY=OTHER_KEY)
    assert (completed.returncode, completed.stdout) == (1, "")
    assert completed.stderr == "sayso: SAYSO_SECRET_KEY is not the key that this database was created with.\n"


def test_generated_key_works_as_environment_variable(tmp_path):
    ciphertext = load_cipher(tmp_path).encrypt(b"secret", "row")
    key = (tmp_path / "secret.key").read_text()
    (tmp_path / "secret.key").unlink()
    assert load_cipher(tmp_path, secret_key=key).decrypt(ciphertext, "row") == b"secret"


@pytest.mark.parametrize("content", [b"", b"short\n", b"\xff" * 40])
def test_invalid_key_file_is_rejected(tmp_path, content):
    (tmp_path / "secret.key").write_bytes(content)
    with pytest.raises(SetupError, match=r"secret\.key must hold at least 32"):
        load_cipher(tmp_path)


def test_data_directory_is_accessible_only_to_owner(instance):
    assert stat.S_IMODE(instance.data.stat().st_mode) == 0o700
    assert set(get_file_modes(instance.data).values()) == {0o600}


def test_files_are_private_in_world_readable_directory(tmp_path):
    tmp_path.chmod(0o755)
    load_cipher(tmp_path)
    assert get_file_modes(tmp_path) == {"sayso.db": 0o600, "secret.key": 0o600}


def test_database_contains_no_plaintext_secret(instance, owner, origin, sink):
    config = {"token": "origin-token-4f9a1c", "evidenceSinkAuthHeader": "sink-token-93d1"}
    project = instance.create_project(**build_http_sink_config(sink), **config, baseUrl=origin.url)
    assert_json_response(
        owner.decide(
            project.create_approval(resumeUrl=f"{origin.url}/path-key-81c2", contextMarkdown="plain-context-0b7e")
        )
    )
    with instance.open_session(owner.email) as session:
        cookie = session.headers["Cookie"].partition("=")[2]

    database_dump = repr([execute_sql(instance, f"SELECT * FROM {table}") for table in metadata.tables])

    assert "plain-context-0b7e" in database_dump
    secrets = [*config.values(), "path-key-81c2", project.secret, project.resume_secret, owner.secret, cookie, PASSWORD]
    assert [secret for secret in secrets if secret in database_dump] == []


def test_second_server_on_same_sqlite_directory_fails_to_start(shared_instances):
    running_instance = shared_instances("sqlite")

    completed = running_instance.run_command("serve", "--port=0")

    assert completed.returncode == 1
    assert completed.stderr.startswith("sayso: Another Sayso server is using")
    assert running_instance.create_project().submit().status_code == 200


def test_database_from_newer_version_is_rejected(tmp_path):
    load_cipher(tmp_path)
    with closing(sqlite3.connect(tmp_path / "sayso.db", isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer Sayso"):
        load_cipher(tmp_path)


def test_database_from_development_build_is_rejected_and_unchanged(engine, new_database, tmp_path):
    instance = Instance(tmp_path, **new_database(engine))
    instance.http.close()
    load_dump((RELEASES[0] / f"{engine}.sql").read_text(), instance)
    approval_rows = execute_sql(instance, "SELECT * FROM approvals ORDER BY id")

    for revision in ("0002", "0003", "0020"):
        execute_sql(instance, f"UPDATE alembic_version SET version_num = '{revision}'")
        with pytest.raises(SetupError, match=f"schema {revision}, from an unreleased development build"):
            load_cipher(instance.data, instance.settings.get("SAYSO_DATABASE_URL"))
        assert execute_sql(instance, "SELECT * FROM alembic_version") == [(revision,)]

    assert execute_sql(instance, "SELECT * FROM approvals ORDER BY id") == approval_rows


def test_invalid_database_file_raises_setup_error(tmp_path):
    (tmp_path / "sayso.db").write_text("Not a database. " * 100)
    with pytest.raises(SetupError, match="cannot be opened"):
        load_cipher(tmp_path)
