"""The files in `deploy`. No image is built, because that needs a Docker engine."""

import json
import shutil
import ssl
import subprocess
import sys

import httpx
import pytest

from harness.certificates import create_self_signed_certificate
from harness.instance import PASSWORD, Instance
from harness.nginx import create_nginx
from harness.programs import CHECKOUT, find_program, get_tool_directory
from harness.waiting import find_free_port
from sayso.settings import Settings

DEPLOY = CHECKOUT / "deploy"
REQUIRED_VARIABLES = ("SAYSO_PUBLIC_URL", "SAYSO_SECRET_KEY", "POSTGRES_PASSWORD")


def test_nginx_proxies_sign_in_polls_and_live_updates_but_not_metrics(tmp_path):
    port, (certificate, key) = find_free_port(), create_self_signed_certificate(tmp_path)
    with Instance(tmp_path, SAYSO_PUBLIC_URL=f"https://localhost:{port}", SAYSO_METRICS_TOKEN="t") as instance:
        config = (DEPLOY / "nginx.conf").read_text()
        addresses = {"127.0.0.1:3001": f"127.0.0.1:{instance.port}", "443": f"127.0.0.1:{port}"}
        for placeholder, value in (addresses | {"/etc/ssl/sayso.pem": certificate, "/etc/ssl/sayso.key": key}).items():
            config = config.replace(f" {placeholder}", f" {value}")
        project, tls_context = instance.create_project(), ssl.create_default_context(cafile=certificate)
        with (
            create_nginx(tmp_path, port, config),
            httpx.Client(base_url=f"https://localhost:{port}", verify=tls_context) as client,
        ):
            assert (
                "Secure"
                in client.post("/login", data={"email": instance.owner.email, "password": PASSWORD}).headers[
                    "Set-Cookie"
                ]
            )
            with client.stream("GET", "/changes") as events:
                assert "data: changed" in events.iter_lines()
            client.headers["Authorization"] = f"Bearer {project.secret}"
            approval = client.post(
                "/api/v1/approvals", json={"actionName": "pay", "contextMarkdown": "x" * 2_000_000}
            ).json()
            assert client.get(f"/api/v1/approvals/{approval['id']}?wait=1").json()["status"] == "pending"
            assert client.get("/metrics", headers={"Authorization": "Bearer t"}).status_code == 404


def run_compose_config(directory, env_file_variables=None, **shell_variables):
    shutil.copy(DEPLOY / "compose.yaml", directory)
    if env_file_variables:
        (directory / ".env").write_text("".join(f"{name}={value}\n" for name, value in env_file_variables.items()))
    command = [
        get_tool_directory("servers") / "bin/docker-compose",
        "-f",
        directory / "compose.yaml",
        "config",
        "--format=json",
    ]
    return subprocess.run(command, env=shell_variables, capture_output=True, text=True)


def get_container_environment(completed):
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)["services"]["sayso"]["environment"]


@pytest.mark.parametrize("missing_name", REQUIRED_VARIABLES)
def test_compose_requires_variable(tmp_path, missing_name):
    completed = run_compose_config(tmp_path, {name: "x" for name in REQUIRED_VARIABLES if name != missing_name})
    assert (completed.returncode != 0, missing_name in completed.stderr) == (True, True)


def test_compose_uses_its_own_database_and_needs_no_env_file(tmp_path):
    environment = get_container_environment(run_compose_config(tmp_path, **dict.fromkeys(REQUIRED_VARIABLES, "x")))
    assert environment["SAYSO_DATABASE_URL"] == "postgresql://sayso:x@postgres/sayso"
    assert environment["FORWARDED_ALLOW_IPS"] == "172.16.0.0/12"


def test_compose_passes_every_setting_from_env_file(tmp_path):
    names = [f"SAYSO_{name.upper()}" for name in Settings.model_fields]
    names += ["FORWARDED_ALLOW_IPS", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_SERVICE_NAME"]
    expected = {name: f"value-of-{name}" for name in names}
    environment = get_container_environment(run_compose_config(tmp_path, expected | {"POSTGRES_PASSWORD": "x"}))
    assert {name: environment.get(name) for name in names} == expected


def test_systemd_accepts_unit_file(tmp_path):
    unit = tmp_path / "sayso.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/sayso/bin/sayso", sys.executable))
    completed = subprocess.run(
        [find_program("systemd-analyze", "sudo apt-get install systemd"), "verify", unit],
        capture_output=True,
        text=True,
    )
    assert (completed.returncode, unit.name in completed.stderr) == (0, False)
