"""Checks that Sayso can run on a PostgreSQL database. Each failure is one line that gives the cause and the fix."""

from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from sayso.protocol.errors import SetupError
from sayso.store.tables import log_tiles, metadata

type Connection = psycopg.Connection[Any]

# SQL_ASCII stores the client's UTF-8 bytes without conversion.
USABLE_ENCODINGS = ("UTF8", "SQL_ASCII")

_VERSION_TABLE = "alembic_version"
# Connection errors carry no SQLSTATE, so they are classified by the text of the server or the pooler.
_FIXES_BY_ERROR_TEXT = {
    "password": "Correct the user and password, and percent-encode characters such as @, / and #.",
    "authentication failed": "Correct the user and password.",
    'role "': "Correct the user, or create it with CREATE ROLE.",
    "permission denied for database": "Grant the user CONNECT on the database.",
    "no such database": "Correct the database name, or add it to the pooler's configuration.",
    "does not exist": "Correct the database name, or create it with CREATE DATABASE.",
    "pg_hba.conf": "Allow this host and user in the server's pg_hba.conf.",
    "unsupported startup parameter": "Remove that parameter from the URL, and set it with ALTER ROLE.",
}
_DEFAULT_FIX = "Check the host and port, and that the server accepts connections."

_SESSION_QUERY = """
    SELECT quote_ident(current_user), quote_ident(current_database()), current_schema(), quote_ident(current_schema()),
        has_schema_privilege(current_schema(), 'CREATE'), current_setting('server_encoding'),
        pg_is_in_recovery(), current_setting('transaction_read_only')::bool
"""
# One statement has one snapshot, so it sees all or none of the tables that another node is creating.
_RELATIONS_QUERY = """
    SELECT nspname, relname, has_table_privilege(pg_class.oid, 'SELECT')
        AND (relname = 'alembic_version' OR has_table_privilege(pg_class.oid, 'INSERT'))
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = ANY(current_schemas(false)) AND relname = ANY(%s)
    ORDER BY array_position(current_schemas(false), nspname), relname
"""


class _Session(NamedTuple):
    quoted_user: str
    quoted_database: str
    schema: str | None  # Where new tables are created. None if the user can use no schema of search_path.
    quoted_schema: str | None
    can_create: bool | None
    encoding: str
    is_replica: bool
    is_read_only: bool


class _Relation(NamedTuple):
    schema: str
    name: str
    is_accessible: bool


def read_schema_revision(options: dict[str, Any]) -> str | None:
    """Return None if Sayso's tables can be created. Raise SetupError if the database is unusable."""
    with _open_connection(options) as connection:
        _require_session_pooling(connection, options)
        [session_row] = connection.execute(_SESSION_QUERY).fetchall()
        session = _Session(*session_row)
        _require_writable(session)
        relations = [
            _Relation(*row) for row in connection.execute(_RELATIONS_QUERY, [[_VERSION_TABLE, *metadata.tables]])
        ]
        # Other applications also have `alembic_version` and `users`, so a distinctive table identifies the schema.
        schema = next((relation.schema for relation in relations if relation.name == log_tiles.name), None)
        if schema is None:
            _require_creatable(session, [relation.name for relation in relations if relation.schema == session.schema])
            return None
        _require_table_privileges(session, [relation for relation in relations if relation.schema == schema])
        query = sql.SQL("SELECT version_num FROM {}").format(sql.Identifier(schema, _VERSION_TABLE))
        has_version_table = any(relation.schema == schema and relation.name == _VERSION_TABLE for relation in relations)
        if not (row := has_version_table and connection.execute(query).fetchone()):
            raise _build_error(f"{_VERSION_TABLE} is missing or empty. Restore a backup into an empty database.")
        (revision,) = row
        return str(revision)


def _build_error(message: str) -> SetupError:
    return SetupError(f"SAYSO_DATABASE_URL: {message}")


def _open_connection(options: dict[str, Any]) -> Connection:
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.OperationalError as error:
        cause = " ".join(str(error).partition("\n")[0].rpartition("FATAL:")[2].split()).rstrip(".")
        fix = next((fix for text, fix in _FIXES_BY_ERROR_TEXT.items() if text in cause), _DEFAULT_FIX)
        raise _build_error(f"{cause}. {fix}") from None


def _get_backend_pid(connection: Connection) -> int:
    [(pid,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
    return int(pid)


def _require_session_pooling(connection: Connection, options: dict[str, Any]) -> None:
    """In session mode, each client keeps one backend that no other client uses."""
    if _get_backend_pid(connection) == connection.info.backend_pid:  # A pooler reports a process id of its own.
        return
    with _open_connection(options) as second_connection:
        clients = (connection, connection, second_connection, connection)
        first_pid, repeated_pid, other_client_pid, last_pid = map(_get_backend_pid, clients)
    if not first_pid == repeated_pid == last_pid != other_client_pid:
        raise _build_error(
            "the connection pooler is in transaction or statement mode, which breaks LISTEN, advisory locks and "
            "prepared statements. Set pool_mode = session for this database, or connect to PostgreSQL directly."
        )


def _require_writable(session: _Session) -> None:
    if session.is_replica:
        raise _build_error("the server is a read-only replica. Use the primary's host and port.")
    if session.is_read_only:
        raise _build_error("transactions are read-only. Turn default_transaction_read_only off for this user.")


def _require_creatable(session: _Session, conflicting_tables: list[str]) -> None:
    user = session.quoted_user
    if session.encoding not in USABLE_ENCODINGS:
        raise _build_error(
            f"the database's encoding is {session.encoding}, which cannot store all text. "
            "Use a database created with: CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0"
        )
    if conflicting_tables:
        raise _build_error(
            f"schema {session.quoted_schema} has another application's tables ({', '.join(conflicting_tables)}). "
            f"Use an empty database, or run: CREATE SCHEMA sayso AUTHORIZATION {user}; "
            f"ALTER ROLE {user} IN DATABASE {session.quoted_database} SET search_path = sayso"
        )
    if session.schema is None:
        raise _build_error(
            f"user {user} can use no schema of its search_path. "
            f"Create the schema that it names, or as the database's owner run: GRANT ALL ON SCHEMA public TO {user}"
        )
    if not session.can_create:
        raise _build_error(
            f"user {user} cannot create tables in schema {session.quoted_schema}. "
            f"As the database's owner, run: GRANT ALL ON SCHEMA {session.quoted_schema} TO {user}"
        )


def _require_table_privileges(session: _Session, relations: list[_Relation]) -> None:
    if denied := next((relation for relation in relations if not relation.is_accessible), None):
        raise _build_error(
            f"user {session.quoted_user} lacks privileges on table {denied.name}. Connect as the table's owner, "
            f"or grant the owner's role to {session.quoted_user}."
        )
