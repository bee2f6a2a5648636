import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.deliveries import BlockingResponder
from harness.instance import assert_json_response, run_sayso
from harness.rows import execute_sql, list_jobs
from harness.waiting import is_listening, wait_until
from sayso.protocol.errors import SetupError
from sayso.settings import Settings


@pytest.fixture
def get_startup_error(tmp_path):
    """Run `sayso serve`, assert that it fails with a one-line error, and return that line."""

    def run_serve(*arguments, **settings):
        completed = run_sayso("serve", "--port=0", "--data", tmp_path / "data", *arguments, **settings)
        assert (completed.returncode, completed.stdout) == (1, "")
        assert re.fullmatch("sayso: .*\n", completed.stderr), completed.stderr
        return completed.stderr

    return run_serve


def test_port_in_use_fails_before_creating_data_directory(get_startup_error, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port}: Address already in use. See" in get_startup_error(f"--port={port}")
    assert list(tmp_path.iterdir()) == []


def test_multiple_workers_on_sqlite_are_rejected(get_startup_error):
    assert "needs PostgreSQL" in get_startup_error("--workers=2")


def test_invalid_network_error_names_setting_and_value(get_startup_error):
    assert "SAYSO_ALLOW_NETWORKS: 10.0.0.0/33" in get_startup_error(SAYSO_ALLOW_NETWORKS="10.0.0.0/33")


def test_unreachable_database_error_omits_password(get_startup_error):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        message = get_startup_error(
            SAYSO_DATABASE_URL=f"postgres://ann:hunter2@127.0.0.1:{bound_socket.getsockname()[1]}/db"
        )
    assert "SAYSO_DATABASE_URL" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SAYSO_SECRET_KEY", "hunter2"),
        ("SAYSO_SECRET_KEY", "hunter2" + " " * 32),
        ("SAYSO_DATABASE_URL", "mysql://ann:hunter2@db.example/sayso"),
        ("SAYSO_RATE_LIMIT", "-1"),
        ("SAYSO_RATE_LIMIT", "many"),
        ("SAYSO_PUBLIC_URL", "sayso.example"),
        ("SAYSO_PUBLIC_URL", "https://sayso.example/?a=1"),
        ("SAYSO_PUBLIC_URL", "https://sayso.example:port"),
        ("SAYSO_PUBLIC_URL", "https://sayso.example:99999"),
        ("SAYSO_PUBLIC_URL", "https://[::1"),
        ("SAYSO_PUBLIC_URL", "https://ann:hunter2@sayso.example"),
    ],
)
def test_invalid_setting_error_names_variable_and_omits_value(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=f"^{name} ") as exception_info:
        Settings.load()
    assert "hunter2" not in str(exception_info.value)


def test_sigterm_completes_long_polls_and_records_in_flight_callback(isolated_server, origin):
    assert f"Sayso is running at {isolated_server.url}\n" in isolated_server.log
    assert f"{isolated_server.url}/setup?token=" in isolated_server.log
    owner, project = isolated_server.owner, isolated_server.create_project()
    origin.response = gate = BlockingResponder()
    callback_id, polled_id = project.create_approval(resumeUrl=origin.url), project.create_approval()
    assert_json_response(owner.decide(callback_id, wait=False), 202)
    wait_until(lambda: origin.find_requests(callback_id))

    with ThreadPoolExecutor() as pool:
        poll = pool.submit(project.poll, polled_id, wait=60)
        project.poll(polled_id, wait=0.3)
        isolated_server.process.send_signal(signal.SIGTERM)
        assert poll.result()["status"] == "pending"
    wait_until(lambda: not is_listening(isolated_server.port))
    gate.open()

    assert isolated_server.process.wait(20) == 0
    assert execute_sql(isolated_server, f"SELECT state FROM approvals WHERE id = '{callback_id}'") == [("done",)]
    assert list_jobs(isolated_server, callback_id) == []
