import json
from pathlib import Path

import pytest

from harness.configuration import export_configuration_events
from harness.deliveries import BlockingResponder, build_http_sink_config, wait_for_delivery
from harness.endpoint import StubResponse
from harness.erasure import BACKDATED_DAYS, ERASURE_CONFIG, backdate_approval, run_erasure
from harness.evidence import get_problem_kinds, run_verify
from harness.instance import Instance, assert_json_response
from harness.leaks import find_leaks
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.domain.statistics import OutcomeStatistics
from sayso.protocol.exact_json import loads
from sayso.protocol.signatures import generate_resume_secret
from tests.store.released.freeze import create_instance
from tests.store.test_released import load_dump

EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}
ACTION = {"name": "pay", "args": {"iban": "private-args", "amount": 100}}


def create_edited_approval(project, origin, edit_reason="other", **fields):
    owner = project.instance.owner
    approval_id = project.create_approval(**EDITABLE, resumeUrl=origin.url, **fields)
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 50}, editReason=edit_reason))
    wait_for_delivery(owner, approval_id)
    return approval_id


def get_statistics_totals(instance, project):
    rows = execute_sql(instance, f"SELECT dimension, name, tally FROM tallies WHERE project_id = '{project.id}'")
    return {
        (dimension, name.decode()): loads(statistics, type=OutcomeStatistics).total
        for dimension, name, statistics in rows
    }


def format_bytes_literal(instance, content):
    return f"'\\x{content.hex()}'" if "SAYSO_DATABASE_URL" in instance.settings else f"x'{content.hex()}'"


def write_residue(instance, approval_id):
    """Store the texts that only particular origins and channels produce."""
    [(progress,)] = execute_sql(instance, f"SELECT progress FROM approvals WHERE id = '{approval_id}'")
    retries = {"error": "private-error", "failures": 1, "since": 1}
    residue = {"waiting_for": "private-reason", "pause_mark": "private-mark"}
    residue |= {"resume_retries": retries, "evidence_retries": retries}
    literal = format_bytes_literal(instance, json.dumps(json.loads(progress) | residue).encode())
    execute_sql(instance, f"UPDATE approvals SET progress = {literal} WHERE id = '{approval_id}'")
    execute_sql(
        instance, f"INSERT INTO cards (approval_id, channel, place) VALUES ('{approval_id}', 'slack', 'private-card')"
    )


def verify_route(project, path):
    owner = project.instance.owner
    response = owner.get(path)
    assert response.status_code == 200, response.text
    return run_verify("-", "--key", owner.get(f"/projects/{project.id}/log/key").text, stdin=response.content)


def test_erasure_removes_all_content_and_export_lists_erased_approval(isolated_server, origin, sink):
    instance, owner = isolated_server, isolated_server.owner
    sink.response = lambda request: StubResponse(400, request.content[request.content.find(b"private-args") :])
    project = instance.create_project(**ERASURE_CONFIG, webhookUrl=sink.url, webhookSecret=generate_resume_secret())
    erased_id = create_edited_approval(project, origin, action=ACTION, agentId="private-agent", riskTier="high")
    other_erased_id, retained_id = (create_edited_approval(project, origin, agentId="shared") for _ in range(2))
    wait_until(
        lambda: any(b"private-args" in (error or b"") for (error,) in execute_sql(instance, "SELECT error FROM lanes"))
    )
    with instance.open_session(owner.email) as browser:
        assert browser.get(f"/projects/{project.id}/insights").status_code == 200
    totals = get_statistics_totals(instance, project)
    assert (totals["agent", "private-agent"], totals["agent", "shared"], totals["reason", "other"]) == (1, 2, 3)

    instance.kill()
    execute_sql(instance, f"UPDATE lanes SET next_at = {2**60}")  # A retry would replace the stored error.
    write_residue(instance, erased_id)
    for approval_id in (erased_id, other_erased_id, retained_id):
        backdate_approval(instance, approval_id)
    execute_sql(instance, f"UPDATE tallies SET day = day - {BACKDATED_DAYS}")
    execute_sql(
        instance, f"UPDATE approvals SET created_at = {2**50} WHERE id = '{retained_id}'"
    )  # Too recent to erase.
    instance.start()
    wait_until(lambda: owner.get_approval(other_erased_id)["erased"])
    wait_until(lambda: not find_leaks(instance, {b"private-"}))

    totals = get_statistics_totals(instance, project)
    assert (totals["agent", "shared"], totals["reason", "other"], totals["reviewer", owner.id]) == (1, 1, 3)
    assert execute_sql(instance, f"SELECT risk FROM approvals WHERE id = '{erased_id}'") == [(None,)]
    project.configure(retentionDays=1000, eraseAfterDays=None)  # Does not undo an erasure.
    exit_code, report = verify_route(project, f"/projects/{project.id}/export/events")
    assert (exit_code, report["events"], report["erased_approval_ids"]) == (0, 3, [erased_id, other_erased_id])
    exit_code, report = verify_route(project, f"/approvals/{erased_id}/bundle")
    assert (exit_code, report["events"], report["erased_approval_ids"]) == (0, 0, [erased_id])


def test_in_flight_notification_cannot_store_erased_content(engine, new_database, tmp_path, origin, sink):
    prelude = (
        "from sayso.worker.tasks import BackgroundTasks; schedule = BackgroundTasks.schedule_periodic;"
        "BackgroundTasks.schedule_periodic = lambda self, seconds, task: schedule(self, min(seconds, 0.5), task)"
    )
    sink.response = gate = BlockingResponder(StubResponse(400, b"private-args"))
    with Instance(tmp_path, prelude=prelude, **new_database(engine)) as instance:
        project = instance.create_project(**ERASURE_CONFIG, webhookUrl=sink.url, webhookSecret=generate_resume_secret())
        approval_id = create_edited_approval(project, origin, action=ACTION)
        wait_until(lambda: sink.received)
        backdate_approval(instance, approval_id)
        wait_until(lambda: instance.owner.get_approval(approval_id)["erased"])
        gate.open()
        wait_until(lambda: sink.received[0].response_status)
        sink.response = (
            BlockingResponder()
        )  # The next send stays in flight, so that it does not replace a stored error.
        execute_sql(instance, "UPDATE lanes SET next_at = 0 WHERE lease IS NULL")
        project.create_approval()
        wait_until(lambda: len(sink.received) > 1)
        assert execute_sql(instance, "SELECT error FROM lanes WHERE channel = 'webhook'") == [(None,)]
        sink.response.open()


def test_upgrade_removes_content_missed_by_previous_erasure(engine, new_database, tmp_path, origin):
    instance = create_instance(tmp_path, origin, **new_database(engine))
    load_dump((Path(__file__).parents[2] / f"store/released/0.1.0-extended/{engine}.sql").read_text(), instance)
    [(approval_id, project_id)] = execute_sql(instance, "SELECT id, project_id FROM approvals WHERE action_key = 0")
    write_residue(instance, approval_id)
    name, statistics = (format_bytes_literal(instance, content) for content in (b"private-agent", b'[{"reject":1},{}]'))
    execute_sql(instance, f"INSERT INTO tallies VALUES ('{project_id}', 1, 'agent', {name}, {statistics})")
    execute_sql(instance, f"INSERT INTO lanes VALUES ('lane', '{project_id}', 'webhook', NULL, 0, 1, {name})")
    with instance:
        wait_until(lambda: not find_leaks(instance, {b"private-"}))
        expected_dimensions = [("action",), ("reviewer",)]
        query = f"SELECT dimension FROM tallies WHERE project_id = '{project_id}' ORDER BY 1"
        wait_until(lambda: execute_sql(instance, query) == expected_dimensions)


def test_erasure_statement_is_not_signed_during_sink_retention(isolated_server, origin, sink):
    project = isolated_server.create_project(**build_http_sink_config(sink), eraseAfterDays=1e-9)
    approval_id = create_edited_approval(project, origin)
    wait_until(lambda: not execute_sql(isolated_server, "SELECT 1 FROM jobs"))
    run_erasure(isolated_server, approval_id)
    event = export_configuration_events(isolated_server.owner, project)[-1]
    assert (event["event_type"], event["data"]["approval_ids"]) == ("content_erased", [approval_id])
    assert get_problem_kinds(verify_route(project, f"/approvals/{approval_id}/bundle")[1]) == {"deleted"}
    backdate_approval(isolated_server, approval_id)
    assert verify_route(project, f"/approvals/{approval_id}/bundle")[1]["erased_approval_ids"] == [approval_id]


@pytest.mark.parametrize(
    "corruption",
    [
        "UPDATE projects SET sealed_settings = substr(sealed_settings, 2) WHERE id = '{}'",
        "UPDATE approvals SET decision = substr(decision, 2) WHERE project_id = '{}'",
        "UPDATE events SET log_index = NULL, content_sha256 = 'not hex' WHERE project_id = '{}'",
    ],
    ids=["erasure", "statistics", "log signing"],
)
def test_failing_project_does_not_stop_sweeps_of_other_projects(tmp_path, origin, corruption):
    prelude = "import sayso.worker.schedule as worker; worker.LOG_UPDATE_INTERVAL_SECONDS = 0.1"
    with Instance(tmp_path, prelude=prelude) as instance:
        failing, erasing, counting = (
            instance.create_project(**config) for config in (ERASURE_CONFIG, ERASURE_CONFIG, {})
        )
        approval_ids = [create_edited_approval(project, origin) for project in (failing, erasing, counting)]
        for approval_id in approval_ids:
            backdate_approval(instance, approval_id)
        wait_until(lambda: not execute_sql(instance, "SELECT 1 FROM events WHERE log_index IS NULL"))
        execute_sql(instance, corruption.format(failing.id))
        run_erasure(instance, approval_ids[1])
        wait_until(lambda: get_statistics_totals(instance, counting))
        counting.create_approval()
        wait_until(lambda: execute_sql(instance, f"SELECT size FROM logs WHERE project_id = '{counting.id}'") == [(5,)])
        wait_until(lambda: failing.id in instance.log)
