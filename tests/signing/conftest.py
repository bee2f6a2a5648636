import pytest

from harness.authenticator import LocalhostInstance
from harness.engines import sqlite_engine
from harness.slack import Slack

engine = sqlite_engine


@pytest.fixture(scope="package")
def slack():
    with Slack() as running:
        yield running


@pytest.fixture(scope="package")
def instance(tmp_path_factory, slack):
    with LocalhostInstance(tmp_path_factory.mktemp("signing"), **slack.settings) as server:
        yield server
    assert "Traceback" not in server.log, server.log
