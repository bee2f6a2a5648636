"""A missing plugin, invalid settings or a corrupt row affects only its own project or approval."""

import json
import secrets

import pytest

from harness.deliveries import get_receipt_event_types, wait_for_approval, wait_for_delivery
from harness.endpoint import StubResponse
from harness.instance import Instance, assert_json_response
from harness.rows import execute_sql, list_jobs
from harness.waiting import wait_until
from tests.worker.helpers import create_accepted_approval

PLUGINS = """
from pydantic import Field
from sayso.channels.base import Channel
from sayso.origins import base
from sayso.domain.attempt import DeliveryStatus, Result
from sayso.plugins import PluginSettings, declare_secret_field
from sayso.sinks.base import Sink

class SinkSettings(PluginSettings):
    acme_token: str | None = declare_secret_field("Token")
    acme_region: str = Field("", max_length=MAX_LENGTH)

class AcmeSink(Sink):
    name, title, settings = "acme", "Acme", SinkSettings

class OriginSettings(PluginSettings):
    acme_queue: str = Field("", max_length=MAX_LENGTH)

class AcmeOrigin(base.Origin):
    name, title, fields, settings = "acme", "Acme", base.OriginFields, OriginSettings

    def read(self, fields, settings):
        return base.Reading("run", address=("url", "http://127.0.0.1"))

    async def resume(self, call):
        return Result(DeliveryStatus.SUCCEEDED)

class ChannelSettings(PluginSettings):
    acme_url: str = Field("", max_length=20 * MAX_LENGTH)

class AcmeChannel(Channel):
    name, title, settings, needs, quiet_seconds = "acme", "Acme", ChannelSettings, "acmeUrl", 0

    def is_on(self, settings, instance):
        return bool(settings.acme_url)

    async def send(self, sending):
        await sending.post(sending.settings.acme_url, " ".join(n.approval_id for n in sending.notices).encode(), {})
"""
ENTRY_POINTS = "".join(
    f"[sayso.{plugin_type.lower()}s]\nacme = acme:Acme{plugin_type}\n" for plugin_type in ("Sink", "Origin", "Channel")
)


class PluginServer(Instance):
    """A server with a plugin package that provides a sink, an origin and a channel, all named `acme`."""

    def __init__(self, directory, **settings):
        self._directory = directory / "plugins"
        prelude = f"import sys; sys.dont_write_bytecode = True; sys.path.append({str(self._directory)!r})"
        super().__init__(directory, prelude=prelude, **settings)
        (self._directory / "acme-1.dist-info").mkdir(parents=True)
        (self._directory / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
        self.write_package("working")

    def write_package(self, condition):
        max_length = 1 if condition == "stricter" else 100
        source = "import missing_module" if condition == "broken" else f"MAX_LENGTH = {max_length}\n{PLUGINS}"
        (self._directory / "acme.py").write_text(source)
        entry_points = "" if condition == "uninstalled" else ENTRY_POINTS
        (self._directory / "acme-1.dist-info/entry_points.txt").write_text(entry_points)

    def restart_with_package(self, condition):
        self.write_package(condition)
        self.restart()


@pytest.fixture
def server(engine, new_database, tmp_path):
    with PluginServer(tmp_path, **new_database(engine)) as plugin_server:
        yield plugin_server
    assert "Traceback" not in plugin_server.log, plugin_server.log


def parametrize_package_conditions(condition):
    """`condition` and "stricter" both select the placeholder plugin and run the same SQL, so PostgreSQL gets one."""
    cases = [("sqlite", condition), ("sqlite", "stricter"), ("postgres", condition)]
    return pytest.mark.parametrize(("engine", "condition"), cases, indirect=["engine"])


def run_doctor(instance):
    return " ".join(json.loads(instance.run_command("doctor", "--json").stdout)["problems"])


def wait_for_expiry(instance, approval_id, seconds=15):
    wait_until(
        lambda: execute_sql(instance, f"SELECT 1 FROM approvals WHERE id = '{approval_id}' AND state = 'expired'"),
        seconds,
    )


def assert_pages_open(instance, *paths):
    with instance.open_session(instance.owner.email) as browser:
        responses = [browser.get(path) for path in paths]
    assert [response.status_code for response in responses] == [200] * len(paths)
    return responses[0].text


@parametrize_package_conditions("uninstalled")
def test_unavailable_sink_fails_closed_until_another_is_configured(server, origin, condition):
    owner, token = server.owner, secrets.token_hex(16)
    project = server.create_project(evidenceSinkType="acme", acmeToken=token, acmeRegion="eu-west")
    approval_id, overdue_id, other_id = (
        project.create_approval(resumeUrl=origin.url),
        project.create_approval(),
        server.create_project().create_approval(),
    )
    server.restart_with_package(condition)

    execute_sql(server, f"UPDATE approvals SET expires_at = 1 WHERE id <> '{approval_id}'")
    wait_for_expiry(server, other_id)
    wait_for_expiry(server, overdue_id)
    response = owner.decide(approval_id)
    assert response.status_code != 500
    assert "The sink plugin acme" in response.text
    assert (project.poll(approval_id)["status"], origin.received) == ("pending", [])
    assert "The sink plugin acme" in run_doctor(server)
    assert token not in json.dumps(project.configure(description="Other settings can still be saved."))
    page = assert_pages_open(server, f"/projects/{project.id}/settings", f"/inbox/{approval_id}", "/deliveries")
    assert "The sink plugin acme" in page
    assert "acme (unavailable)" in page

    project.configure(evidenceSinkType="database")

    assert get_receipt_event_types(wait_for_delivery(owner, approval_id)) == ["requested", "decided", "resumed"]
    stored_types = execute_sql(server, "SELECT event_type FROM events WHERE body IS NOT NULL AND seq = 2 ORDER BY 1")
    assert {("decided",), ("expired",)} <= set(stored_types)
    assert assert_json_response(
        owner.call("PATCH", f"/projects/{project.id}/config", {"evidenceSinkType": "nope"}), 400
    )


@parametrize_package_conditions("broken")
def test_unavailable_origin_rejects_requests_and_receives_decisions_after_repair(server, condition):
    owner, project = server.owner, server.create_project("acme", acmeQueue="refunds")
    approval_id = project.create_approval()
    server.restart_with_package(condition)

    assert assert_json_response(project.submit(), 409)["code"] == "plugin_unavailable"
    assert "The origin plugin acme" in owner.decide(approval_id).text
    assert "The origin plugin acme" in run_doctor(server)
    assert_pages_open(server, "/projects", f"/projects/{project.id}/settings", f"/inbox/{approval_id}")

    server.restart_with_package("working")

    wait_for_delivery(owner, approval_id)


@parametrize_package_conditions("uninstalled")
def test_unavailable_channel_keeps_notifications_queued(server, origin, condition):
    origin.response = StubResponse(500)
    project = server.create_project(acmeUrl=f"{origin.url}/notifications")
    approval_id = project.create_approval()
    wait_until(lambda: execute_sql(server, "SELECT 1 FROM lanes WHERE failures > 0 AND lease IS NULL"))
    server.restart_with_package(condition)
    origin.response = StubResponse()

    wait_until(lambda: b"The channel plugin acme" in execute_sql(server, "SELECT error FROM lanes")[0][0], 30)
    assert "The channel plugin acme" in run_doctor(server)
    project.create_approval()
    assert project.configure(paused=True)["paused"]
    assert_pages_open(server, f"/projects/{project.id}/channels")

    server.restart_with_package("working")

    origin.wait_for_successful_request(approval_id)


def test_corrupt_rows_affect_only_themselves_and_resume_after_repair(engine, new_database, tmp_path, origin):
    webhook = {"webhookUrl": f"{origin.url}/notify", "webhookSecret": "whsec_" + secrets.token_hex(16)}
    prelude = "import sayso.store.queries.jobs as jobs; jobs.POSTPONE_DELAY_MS = 300"
    with Instance(tmp_path, prelude=prelude, **new_database(engine)) as instance:
        owner, project, corrupt_project = (
            instance.owner,
            instance.create_project(**webhook),
            instance.create_project(**webhook),
        )
        origin.response = StubResponse(500)
        corrupt_id, healthy_id, in_corrupt_project_id = (
            project.create_approval(),
            project.create_approval(),
            corrupt_project.create_approval(),
        )
        corrupt_job_id, healthy_job_id = (
            create_accepted_approval(project, origin.url),
            create_accepted_approval(project, origin.url),
        )
        for approval_id in (corrupt_job_id, healthy_job_id):
            wait_for_approval(owner, approval_id, lambda approval: approval["attempts"])
        instance.kill()
        corrupt_row_filter = f"approval_id IN ('{corrupt_id}', '{corrupt_job_id}')"
        swap_columns = f"UPDATE requests SET pause = envelope, envelope = pause WHERE {corrupt_row_filter}"
        execute_sql(instance, swap_columns)
        execute_sql(instance, "CREATE TABLE intact_projects AS SELECT * FROM projects")
        project_filter = f"WHERE id = '{corrupt_project.id}'"
        execute_sql(
            instance, f"UPDATE projects SET sealed_settings = (SELECT wrapped_key FROM instance) {project_filter}"
        )
        execute_sql(instance, "UPDATE approvals SET expires_at = 1 WHERE state = 'pending'")
        execute_sql(instance, "UPDATE timers SET due_at = 1")
        origin.response, origin.received = StubResponse(), []
        instance.start()

        wait_for_expiry(instance, healthy_id)
        wait_for_delivery(owner, healthy_job_id)
        origin.wait_for_successful_request(healthy_id)
        origin.wait_for_successful_request(project.create_approval())
        problems = run_doctor(instance)
        assert all(text in problems for text in (corrupt_id, corrupt_job_id, "settings cannot be decoded"))
        assert list_jobs(instance, corrupt_job_id)

        execute_sql(instance, swap_columns)
        intact_settings = f"SELECT sealed_settings FROM intact_projects {project_filter}"
        execute_sql(instance, f"UPDATE projects SET sealed_settings = ({intact_settings}) {project_filter}")

        for approval_id in (corrupt_id, in_corrupt_project_id):
            wait_for_expiry(instance, approval_id)
        origin.wait_for_successful_request(corrupt_id)
        wait_for_delivery(owner, corrupt_job_id)
        for message in ("The expiry sweep failed", "The timer sweep failed", "approval cannot be decoded"):
            assert instance.log.count(message) == 1
