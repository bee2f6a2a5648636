"""Each PostgreSQL configuration either works, or fails every command with one line that has the cause and the fix."""

import secrets

import psycopg
import pytest

from harness.instance import Instance, assert_json_response, run_sayso
from harness.postgres import Postgres
from harness.waiting import find_free_port
from tests.api.calls import list_approval_ids

SECRET_KEY = "k" * 32
SEARCH_INDEX_QUERY = "SELECT count(*) FROM pg_indexes WHERE indexname = 'search_index'"


def execute_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        rules_path = server.directory / "data/pg_hba.conf"
        rules_path.write_text(f"host all password_user 127.0.0.1/32 scram-sha-256\n{rules_path.read_text()}")
        execute_sql(
            server.create_database(), "CREATE ROLE password_user LOGIN PASSWORD 'right'; SELECT pg_reload_conf()"
        )
        yield server


@pytest.fixture
def admin_url(postgres):
    return postgres.create_database()


@pytest.fixture
def user_url(admin_url):
    """The same database, as a user without privileges."""
    user = f"user_{secrets.token_hex(4)}"
    execute_sql(admin_url, f"CREATE ROLE {user} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    return admin_url.replace("postgres@", f"{user}@")


@pytest.fixture(scope="module")
def backup_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backup")
    run_sayso("migrate", SAYSO_DATA=str(directory)).check_returncode()
    return directory


@pytest.fixture
def run_command(tmp_path):
    def run(url, *arguments):
        return run_sayso(
            *arguments, SAYSO_DATABASE_URL=url, SAYSO_DATA=str(tmp_path / "data"), SAYSO_SECRET_KEY=SECRET_KEY
        )

    return run


@pytest.fixture
def assert_setup_error(run_command, backup_directory):
    """A function that checks every command's error line, and returns the SQL that it recommends."""

    def assert_error(url, cause, fix):
        for arguments in (["serve", "--port=0"], ["migrate"], ["doctor"], ["restore", backup_directory]):
            completed = run_command(url, *arguments)
            assert (completed.returncode, completed.stdout, completed.stderr.count("\n")) == (1, "", 1), completed
            assert cause in completed.stderr
            assert fix in completed.stderr
            assert "wrong-password" not in completed.stderr
        return completed.stderr.partition("run: ")[2]

    return assert_error


@pytest.fixture
def assert_usable(tmp_path):
    def assert_lifecycle_succeeds(url):
        instance = Instance(tmp_path, SAYSO_DATABASE_URL=url, SAYSO_SECRET_KEY=SECRET_KEY)
        instance.should_check_leaks = False  # That search reads every table of schema public.
        with instance:
            project = instance.create_project()
            approval_id = project.create_approval(contextMarkdown="東京都 Zürich")
            assert list_approval_ids(instance.owner, q="東京都 zürich") == [approval_id]
            assert_json_response(instance.owner.decide(approval_id))
            assert project.poll(approval_id)["decision"] == "accept"
        assert "Traceback" not in instance.log

    return assert_lifecycle_succeeds


@pytest.mark.parametrize(("privilege", "cause"), [("CREATE", "cannot create tables"), ("ALL", "can use no schema")])
def test_missing_schema_privilege_error_gives_working_grant(
    admin_url, user_url, assert_setup_error, assert_usable, privilege, cause
):
    execute_sql(admin_url, f"REVOKE {privilege} ON SCHEMA public FROM PUBLIC")
    execute_sql(admin_url, assert_setup_error(user_url, cause, "GRANT ALL ON SCHEMA public"))
    assert_usable(user_url)


def test_tables_owned_by_another_user_are_rejected(admin_url, user_url, run_command, assert_setup_error):
    run_command(admin_url, "migrate").check_returncode()
    assert_setup_error(user_url, "lacks privileges on table", "Connect as the table's owner")


@pytest.mark.parametrize(
    ("pool_mode", "options"), [("transaction", {}), ("transaction", {"server_round_robin": 1}), ("statement", {})]
)
def test_pgbouncer_without_session_mode_is_rejected(postgres, admin_url, assert_setup_error, pool_mode, options):
    with postgres.run_pgbouncer(pool_mode, **options) as port:
        url = admin_url.replace(f":{postgres.port}/", f":{port}/")
        with psycopg.connect(url, autocommit=True) as first, psycopg.connect(url, autocommit=True) as second:
            for connection in (first, second):  # Overlapping statements leave two backends in the pool.
                connection.pgconn.send_query(b"SELECT pg_sleep(0.1)")
            for connection in (first, second):
                while connection.pgconn.get_result():
                    pass
        assert_setup_error(url, "transaction or statement mode", "pool_mode = session")


def test_pgbouncer_in_session_mode_is_usable(postgres, admin_url, assert_usable):
    with postgres.run_pgbouncer("session") as port:
        assert_usable(admin_url.replace(f":{postgres.port}/", f":{port}/"))


def test_trigram_extension_in_another_schema_is_used_for_index(admin_url, run_command):
    execute_sql(admin_url, 'CREATE SCHEMA "Extensions"; CREATE EXTENSION pg_trgm SCHEMA "Extensions"')
    run_command(admin_url, "migrate").check_returncode()
    assert execute_sql(admin_url, SEARCH_INDEX_QUERY) == [(1,)]


@pytest.mark.parametrize("setup", ["SELECT 1", "CREATE SCHEMA private; CREATE EXTENSION pg_trgm SCHEMA private"])
def test_doctor_prints_sql_that_creates_missing_search_index(admin_url, user_url, run_command, setup):
    execute_sql(admin_url, f"GRANT ALL ON SCHEMA public TO PUBLIC; {setup}")
    run_command(user_url, "migrate").check_returncode()
    [problem] = [line for line in run_command(user_url, "doctor").stdout.splitlines() if "search index" in line]
    execute_sql(admin_url, problem.partition("run: ")[2])
    assert "search index" not in run_command(user_url, "doctor").stdout
    assert execute_sql(admin_url, SEARCH_INDEX_QUERY) == [(1,)]


@pytest.mark.parametrize(
    ("table", "values"),
    [("alembic_version", "'3f2a9c'"), ("alembic_version", "'0001'"), ("alembic_version", ""), ("users", "'a'")],
)
def test_tables_of_another_application_are_reported_and_unchanged(
    admin_url, run_command, assert_setup_error, table, values
):
    execute_sql(admin_url, f"CREATE TABLE {table} AS SELECT unnest(ARRAY[{values}]::text[]) AS version_num")
    expected_rows = execute_sql(admin_url, f"SELECT * FROM public.{table}")
    execute_sql(admin_url, assert_setup_error(admin_url, f"another application's tables ({table})", "CREATE SCHEMA"))
    run_command(admin_url, "migrate").check_returncode()
    assert execute_sql(admin_url, f"SELECT * FROM public.{table}") == expected_rows


def test_own_schema_before_another_application_in_search_path_is_usable(admin_url, assert_usable):
    execute_sql(admin_url, "CREATE TABLE alembic_version AS SELECT '3f2a9c' AS version_num; CREATE TABLE users ()")
    execute_sql(admin_url, "CREATE SCHEMA AUTHORIZATION postgres")
    assert_usable(admin_url)
    assert execute_sql(admin_url, "SELECT * FROM public.alembic_version") == [("3f2a9c",)]


def test_failed_migration_is_rolled_back(admin_url, run_command):
    execute_sql(admin_url, "CREATE TABLE other (id int CONSTRAINT users_pk PRIMARY KEY)")
    completed = run_command(admin_url, "migrate")
    assert (completed.returncode, completed.stderr.count("\n")) == (1, 1)
    assert 'rolled back: relation "users_pk" already exists' in completed.stderr
    assert execute_sql(admin_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("other",)]


def test_read_only_replica_is_rejected(run_command, assert_setup_error):
    with Postgres() as server:
        run_command(url := server.create_database(), "migrate").check_returncode()
        server.stop()
        (server.directory / "data/standby.signal").touch()
        server.start()
        assert_setup_error(url, "read-only replica", "Use the primary")


def test_read_only_session_is_rejected(admin_url, assert_setup_error):
    url = f"{admin_url}?options=-cdefault_transaction_read_only%3Don"
    assert_setup_error(url, "transactions are read-only", "default_transaction_read_only")


def create_database_with_encoding(admin_url, encoding):
    name = f"{admin_url.rpartition('/')[2]}_encoded"
    execute_sql(admin_url, f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    return f"{admin_url}_encoded"


def test_new_latin1_database_is_rejected(admin_url, assert_setup_error):
    assert_setup_error(create_database_with_encoding(admin_url, "LATIN1"), "encoding is LATIN1", "ENCODING 'UTF8'")


def test_existing_latin1_database_can_be_backed_up(admin_url, run_command, tmp_path):
    run_command(admin_url, "migrate").check_returncode()
    encoding_update = (
        "UPDATE pg_database SET encoding = pg_char_to_encoding('LATIN1') WHERE datname = current_database()"
    )
    execute_sql(admin_url, encoding_update)
    assert "encoding is LATIN1" in run_command(admin_url, "doctor").stdout
    run_command(admin_url, "backup", tmp_path / "backup").check_returncode()


def test_sql_ascii_database_is_usable(admin_url, assert_usable):
    assert_usable(create_database_with_encoding(admin_url, "SQL_ASCII"))


def test_connection_errors_report_cause_and_fix(postgres, admin_url, assert_setup_error):
    assert_setup_error(f"{admin_url}_missing", '_missing" does not exist', "CREATE DATABASE")
    assert_setup_error(admin_url.replace("postgres@", "nobody@"), 'role "nobody" does not exist', "CREATE ROLE")
    wrong_password_url = admin_url.replace("postgres@", "password_user:wrong-password@")
    assert_setup_error(wrong_password_url, "password authentication failed", "Correct the user and password")
    closed_port_url = admin_url.replace(f":{postgres.port}/", f":{find_free_port()}/")
    assert_setup_error(closed_port_url, "Connection refused", "Check the host and port")
