import pytest

from harness.instance import Instance
from harness.mail import Mailbox
from harness.rows import execute_sql
from harness.slack import Slack
from harness.waiting import wait_until
from sayso.protocol.times import get_time_ms


@pytest.fixture(scope="module")
def mailbox():
    with Mailbox() as running:
        yield running


@pytest.fixture(scope="module")
def slack():
    with Slack() as running:
        yield running


@pytest.fixture(scope="module")
def instance(engine, new_database, tmp_path_factory, mailbox, slack):
    with Instance(
        tmp_path_factory.mktemp(engine), **new_database(engine), **mailbox.settings, **slack.settings
    ) as running:
        yield running
    assert "Traceback" not in running.log, running.log


@pytest.fixture
def flush_notifications(instance):
    """A function that skips each channel's `quiet_seconds` and waits until every due notification is sent."""

    def is_idle():
        now = get_time_ms()
        execute_sql(instance, "UPDATE lanes SET next_at = 0 WHERE failures = 0 AND lease IS NULL")
        queued_query = "SELECT 1 FROM notices JOIN lanes ON lane = lanes.id WHERE failures = 0"
        return not execute_sql(instance, f"SELECT 1 FROM timers WHERE due_at <= {now} UNION {queued_query}")

    return lambda: wait_until(is_idle, 30)
