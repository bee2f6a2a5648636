"""Searches a server's log and database for secrets. Every test server is searched when it exits."""

import re

from harness.rows import connect_database

_ISSUED_SECRET = re.compile(rb"sayso_(?:pk|pt|ws|pl|rl)_[0-9a-f]{48}|whsec_[\w+/]{40}")
_SECRET_FIELDS = re.compile(r"token|password|resumeUrl|tlsKey|.*(Secret|SecretAccessKey|AuthHeader|SinkHeaders|Token)")
# The scheme, host and port of a URL are stored unencrypted by design.
_URL_WITHOUT_PATH = re.compile(r"\w+://[^/]+/?")


def extract_secrets(body):
    fields = body.items() if isinstance(body, dict) else ()
    texts = (value for name, value in fields if _SECRET_FIELDS.fullmatch(name) and isinstance(value, str))
    return {
        text.encode(errors="replace") for text in texts if len(text) >= 10 and not _URL_WITHOUT_PATH.fullmatch(text)
    }


def _read_stored_values(instance):
    if "SAYSO_DATABASE_URL" not in instance.settings:
        return [path.read_bytes() for path in instance.data.glob("sayso.db*")]
    with connect_database(instance) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        values = [value for (table,) in tables for row in connection.execute(f"SELECT * FROM {table}") for value in row]
    return [value if isinstance(value, bytes) else str(value).encode() for value in values]


def find_leaks(instance, secrets):
    searched_bytes = b"\n".join([instance.log.encode(), *_read_stored_values(instance)])
    return [*_ISSUED_SECRET.findall(searched_bytes), *(secret for secret in secrets if secret in searched_bytes)]
