import gc
import os
import signal
import time
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from harness.endpoint import Endpoint
from harness.engines import ENGINES
from harness.forking import enable_warm_caches
from harness.instance import AWS_ISOLATION, Instance
from harness.postgres import Postgres

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# A background job ignores SIGINT, and `nohup` SIGHUP. The processes that tests send them to would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
# `sayso verify` also runs in this process.
for variable_name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[variable_name]
os.environ.update(AWS_ISOLATION)
enable_warm_caches()


def pytest_configure(config):
    # Hypothesis looks for a reference to its own generator with `gc.get_referrers`, which omits frozen objects.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random` was passed an object")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection allocates millions of long-lived objects. Keep the garbage collector from traversing them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session", params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def new_database():
    """A function that creates an empty database on an engine, and returns the settings that select it."""
    get_cluster = cache(lambda: stack.enter_context(Postgres()))

    def create_database_settings(engine):
        return {} if engine == "sqlite" else {"SAYSO_DATABASE_URL": get_cluster().create_database()}

    with ExitStack() as stack:
        yield create_database_settings


class SharedInstances:
    """A callable that returns the shared server of an engine, and starts it on first use."""

    def __init__(self, new_database, tmp_path_factory):
        self._new_database, self._tmp_path_factory = new_database, tmp_path_factory
        self._instances, self._last_used_at = {}, {}

    def __call__(self, engine):
        if engine not in self._instances:
            directory, database_settings = self._tmp_path_factory.mktemp(engine), self._new_database(engine)
            self._instances[engine] = Instance(directory, **database_settings, SAYSO_LOG_LEVEL="info").start()
        self._last_used_at[engine] = time.monotonic()
        return self._instances[engine]

    def stop(self, engine, min_idle_seconds=0):
        if engine in self._instances and time.monotonic() - self._last_used_at[engine] >= min_idle_seconds:
            self._instances.pop(engine).__exit__()


@pytest.fixture(scope="session")
def shared_instances(new_database, tmp_path_factory):
    """Only a function-scoped fixture may hold the PostgreSQL server, because it is stopped when idle."""
    instances = SharedInstances(new_database, tmp_path_factory)
    with ExitStack() as stack:
        for engine in ENGINES:
            stack.callback(instances.stop, engine)
        yield instances


@pytest.fixture(autouse=True)
def stop_idle_postgres_server(shared_instances):
    """pytest runs the PostgreSQL tests together. Afterwards, the server's sweeps would use CPU time for minutes."""
    shared_instances.stop("postgres", min_idle_seconds=30)


@pytest.fixture
def instance(engine, shared_instances):
    """A shared server, one per engine. A test fails if the server logs a traceback during it."""
    server = shared_instances(engine)
    log_offset = len(server.log)
    yield server
    assert "Traceback" not in server.log[log_offset:], server.log[log_offset:]


@pytest.fixture
def isolated_server(engine, new_database, tmp_path):
    """A server for one test, which may kill it."""
    with Instance(tmp_path, **new_database(engine)) as server:
        yield server
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def owner(instance):
    return instance.owner


@pytest.fixture
def project(instance):
    return instance.create_project()


@pytest.fixture
def origin():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def sink():
    with Endpoint() as endpoint:
        yield endpoint
