"""Checks of the `sayso` distribution."""

import json
import os
import re
import shlex
import zipfile

import httpx

from harness.demo import Demo
from harness.instance import HTTP_CLIENT_OPTIONS
from harness.programs import CHECKOUT
from harness.waiting import wait_until
from tests.installs.environments import PYTHON_VARIABLES, UV, run_command
from tests.installs.programs import check_adapters_name_their_extras, check_offline_sdk
from tests.web.site import parse_page

SETTINGS_BY_EXTRA = {
    "postgres": {"SAYSO_DATABASE_URL": "postgresql://127.0.0.1:9/sayso"},
    "slack": {"SAYSO_SLACK_BOT_TOKEN": "xoxb-unused"},
    "oidc": {"SAYSO_OIDC_ISSUER": "http://127.0.0.1:9", "SAYSO_OIDC_CLIENT_ID": "sayso"},
}


def check_install(environment, sources, source_type):
    requirement = sources.get_requirement("sayso", source_type)
    if source_type == "wheel":
        _check_wheel_contains_every_source_file(requirement)
    environment.install(requirement)
    assert environment.run_sayso("--version").stdout.strip() == environment.get_versions()["sayso"]
    for extra, settings in SETTINGS_BY_EXTRA.items():
        stderr = environment.run_sayso("serve", "--port", "0", exit_code=1, **settings).stderr
        assert f"pip install '.[{extra}]'" in stderr, stderr
    check_adapters_name_their_extras(environment, ".")
    _check_demo(environment.sayso, environment.directory)


def check_printed_install_command(environment, sources):
    """On a Python that the server does not support, the SDK works and the server prints a command that works."""
    wheel = sources.get_requirement("sayso", "wheel")
    environment.install(wheel)
    check_offline_sdk(environment)
    assert json.loads(environment.run_sayso("verify", "--json", "-", exit_code=2).stdout)["events"] == 0
    assert "--demo" in environment.run_sayso("serve", "--help").stdout
    for command in ("doctor", "migrate", "export key none", "backup copy", "user token a@b.c", "serve --demo", "serve"):
        stderr = environment.run_sayso(*command.split(), exit_code=1).stderr
        assert stderr.startswith("sayso: The server needs Python 3.14"), stderr
    install_command = stderr.splitlines()[-1]
    assert shlex.split(install_command) == ["uv", "tool", "install", "--python", "3.14", f"sayso @ {wheel.as_uri()}"]

    sayso = run_uv_tool_command(install_command, environment.directory)
    run_command(sayso, "migrate", cwd=environment.directory)
    _check_demo(sayso, environment.directory)

    # The hint for an extra must also work in a tool's environment, which has no pip, and must keep previous extras.
    def get_extra_command(extra):
        settings = SETTINGS_BY_EXTRA[extra]
        completed = run_command(sayso, "serve", "--port", "0", cwd=environment.directory, exit_code=1, **settings)
        return completed.stderr.partition("run: ")[2].strip()

    run_uv_tool_command(get_extra_command("slack"), environment.directory, cwd=CHECKOUT)
    assert get_extra_command("oidc") == "uv tool install --python 3.14 '.[oidc,slack]'"


def run_uv_tool_command(shell_command, directory, cwd=None):
    """Run a printed command in a shell, with uv's tool directories in `directory`. Return the installed executable."""
    variables = {
        "PATH": f"{UV.parent}{os.pathsep}{os.environ['PATH']}",
        "UV_TOOL_DIR": str(directory / "tools"),
        "UV_TOOL_BIN_DIR": str(directory / "bin"),
    }
    run_command("sh", "-c", shell_command, cwd=cwd or directory, **variables)
    return directory / "bin/sayso"


def _check_wheel_contains_every_source_file(wheel):
    source_directory = CHECKOUT / "src"
    paths = (path for path in source_directory.glob("sayso/**/*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        missing_files = {str(path.relative_to(source_directory)) for path in paths} - set(archive.namelist())
    assert not missing_files, missing_files


def _check_demo(sayso, directory):
    """Load the static files, then edit and accept an approval, and wait for the demo's agent to resume."""
    with Demo(directory).run([sayso], **PYTHON_VARIABLES) as demo:
        base_url = demo.link.partition("/demo")[0]
        with httpx.Client(base_url=base_url, follow_redirects=True, **HTTP_CLIENT_OPTIONS) as site:
            asset_paths = re.findall(r'"(/static/[^"]+)"', site.get(demo.link).text)
            assert asset_paths
            for path in (*asset_paths, "/api/docs", "/api/v1/openapi.json", "/api/v1/evidence.schema.json"):
                site.get(path).raise_for_status()
            inbox = parse_page(site.get("/inbox", params={"q": "deploy"}))
            form = {"decision": "accept", "field.0": "0.1", "csrf": inbox.get_input("csrf")["value"]}
            site.post(inbox.links[-1].replace("?", "/decide?"), data=form).raise_for_status()
            wait_until(lambda: "deployed checkout 2.14.0 to 10%" in demo.log)
