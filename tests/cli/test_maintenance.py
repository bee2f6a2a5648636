import json
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.deliveries import wait_for_delivery
from harness.endpoint import StubResponse
from harness.evidence import run_verify
from harness.instance import Instance, assert_json_response, run_sayso
from harness.rows import list_jobs
from tests.api.calls import list_approval_ids


def assert_success(completed):
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def redirect_callers(instance, *callers):
    for caller in callers:
        caller.instance = instance


def test_backup_under_load_restores_paused_with_valid_chains(isolated_server, origin, tmp_path, engine, new_database):
    owner, project = isolated_server.owner, isolated_server.create_project(evidenceSinkType="database")
    pending_id, stop = project.create_approval(resumeUrl=f"{origin.url}/waiting"), threading.Event()
    cancelled_id = project.create_approval(resumeUrl=origin.url)

    def generate_load():
        while not stop.is_set():
            assert_json_response(owner.decide(project.create_approval(resumeUrl=origin.url)))

    with ThreadPoolExecutor() as pool:
        load_futures = [pool.submit(generate_load) for _ in range(2)]
        backup = isolated_server.run_command("backup", tmp_path / "backups/monday")
        stop.set()
    for future in load_futures:
        future.result()
    assert assert_success(backup).startswith("Backed up")
    assert isolated_server.run_command("restore", tmp_path / "backups/monday").returncode == 1

    (tmp_path / "new").mkdir()
    restored = Instance(tmp_path / "new", **new_database(engine), SAYSO_SECRET_KEY="a newer key, " * 3)
    assert restored.run_command("backup", tmp_path / "empty backup").returncode == 1
    restored.start()
    assert "Sayso server is using" in restored.run_command("restore", tmp_path / "backups/monday").stderr
    restored.kill()
    assert_success(restored.run_command("restore", tmp_path / "backups/monday"))
    with restored:
        redirect_callers(restored, owner, project)
        restored.owner = owner
        key, export = (owner.get(f"/projects/{project.id}/{path}") for path in ("log/key", "export/events"))
        exit_code, report = run_verify("-", "--key", key.text, stdin=export.content)
        assert (exit_code, report["approvals"] > 5) == (0, True)
        owner.decide(pending_id)
        assert (project.poll(pending_id)["status"], origin.find_requests(pending_id)) == ("pending", [])
        assert_json_response(owner.post(f"/approvals/{cancelled_id}/cancel"))
        assert list_jobs(restored, cancelled_id) == []
        project.configure(paused=False)
        assert origin.wait_for_successful_request(pending_id).target == "/waiting"
        assert list_approval_ids(project, q=pending_id) == [pending_id]
        assert_json_response(project.submit())


def test_doctor_reports_project_without_configured_sink(tmp_path):
    remove_default_sink = "import sayso.services.projects.project_management as projects; projects.DEFAULT_SINK = None"
    with Instance(tmp_path, prelude=remove_default_sink) as instance:
        project = instance.create_project()
        assert "its events are discarded" in instance.run_command("doctor").stdout
        project.configure(evidenceSinkType="none")
        assert "its events are discarded" not in instance.run_command("doctor").stdout


def test_migrate_from_sqlite_to_postgres_keeps_pending_deliveries(tmp_path, origin, new_database):
    postgres_settings, origin.response = new_database("postgres"), StubResponse(503)
    with Instance(tmp_path) as sqlite_server:
        owner, project = sqlite_server.owner, sqlite_server.create_project()
        owner.decide(
            failing_id := project.create_approval(resumeUrl=origin.url, action={"name": "pay", "args": {"nul": "\0"}})
        )
        assert (
            "Stop it first."
            in run_sayso("migrate", "--from-sqlite", **sqlite_server.settings, **postgres_settings).stderr
        )
    assert_success(run_sayso("migrate", "--from-sqlite", **sqlite_server.settings, **postgres_settings))
    origin.response = StubResponse()
    with Instance(tmp_path, **postgres_settings) as postgres_server:
        redirect_callers(postgres_server, owner, project)
        assert wait_for_delivery(owner, failing_id, 40)["envelope"]["action"]["args"] == {"nul": "\0"}
        assert_json_response(project.submit())
    assert "has moved to PostgreSQL" in sqlite_server.run_command("migrate").stderr
    assert "has moved to PostgreSQL" in sqlite_server.run_command("doctor").stderr


def test_only_new_key_decrypts_secrets_after_rotation(isolated_server, origin):
    approval_id = isolated_server.create_project().create_approval(resumeUrl=f"{origin.url}/secret-path")
    old_key = (isolated_server.data / "secret.key").read_text()
    assert_success(isolated_server.run_command("rotate-key"))
    assert "not the key" in run_sayso("migrate", **isolated_server.settings, SAYSO_SECRET_KEY=old_key).stderr
    isolated_server.restart()
    isolated_server.owner.decide(approval_id)
    assert origin.wait_for_successful_request(approval_id).target == "/secret-path"


def test_doctor_reports_key_permissions_and_failing_sink(tmp_path, origin, sink):
    with Instance(tmp_path) as instance:
        project = instance.create_project(evidenceSinkType="http", evidenceSinkUrl=sink.url)
        assert assert_success(instance.run_command("doctor")) == "Nothing is wrong.\n"
        sink.response = StubResponse(401, b"Who are you?")
        instance.owner.decide(project.create_approval(resumeUrl=origin.url))
        (instance.data / "secret.key").chmod(0o644)
        problems = " ".join(json.loads(instance.run_command("doctor", "--json").stdout)["problems"])
    assert all(text in problems for text in ("chmod 600", "1 approvals are stuck", "Who are you?"))
