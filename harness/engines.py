"""Restricts tests to one database engine. By default, a test that uses the `engine` fixture runs on both."""

import pytest

ENGINES = ("sqlite", "postgres")

sqlite_only = pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("engine", ["postgres"], indirect=True)


@pytest.fixture(scope="session")
def sqlite_engine():
    """For a whole module or directory that depends on no engine-specific SQL: `engine = sqlite_engine`."""
    return "sqlite"
