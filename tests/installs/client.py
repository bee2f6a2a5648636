"""Checks of the `sayso-client` distribution."""

import json
import re
import shlex
import subprocess
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from packaging.requirements import Requirement
from packaging.version import Version

from harness.instance import Instance, assert_json_response, build_environment
from harness.programs import CHECKOUT
from harness.waiting import wait_until
from tests.installs.environments import CLIENT_PROJECT, PYTHON_VARIABLES, UV, run_command
from tests.installs.programs import (
    ADAPTER_MODULES,
    GATED_FUNCTION,
    check_adapters_name_their_extras,
    check_offline_sdk,
)

MAX_PACKAGE_COUNT = 22
PYPROJECT = CLIENT_PROJECT / "pyproject.toml"
PROJECT_METADATA = tomllib.loads(PYPROJECT.read_text())["project"]
FASTAPI_AGENT_REQUIREMENTS = ("fastapi==0.133.1", "sqlalchemy<2.1", "mcp==1.26.0")
HERMES_REQUIREMENTS = ("hermes-agent[all]", "--constraint", CHECKOUT / "requirements/hermes.txt")


def check_install(environment, sources, source_type):
    environment.install(sources.get_requirement("sayso-client", source_type))
    _check_minimal_install(environment)
    # A wheel or an sdist does not lead to the server's source, so the command is for a checkout.
    expected_source = {"git": r"sayso @ git\+file:\S+@[0-9a-f]{40}", "path": re.escape(f"sayso @ {CHECKOUT.as_uri()}")}
    stderr = environment.run_sayso("serve", exit_code=1).stderr
    assert stderr.startswith("sayso: `sayso serve` is in the server's distribution, `sayso`"), stderr
    *command, source = shlex.split(stderr.splitlines()[-1])
    assert command == ["uv", "tool", "install", "--python", "3.14"], stderr
    assert re.fullmatch(expected_source.get(source_type, r"\."), source), stderr


def check_lowest_dependencies(environment, sources):
    environment.install("--resolution", "lowest-direct", "--requirement", PYPROJECT)
    environment.install(sources.get_requirement("sayso-client", "wheel"))
    _assert_lower_bounds_installed(environment, PROJECT_METADATA["dependencies"])
    _check_minimal_install(environment)


def check_lowest_extras(environment, sources):
    """The frameworks raise the versions of the base dependencies, so the extras have their own environment."""
    extras = PROJECT_METADATA["optional-dependencies"]
    requirements = [requirement for extra in extras.values() for requirement in extra]
    environment.install("--resolution", "lowest-direct", *requirements)
    environment.install(f"{sources.get_requirement('sayso-client', 'wheel')}[{','.join(extras)}]")
    _assert_lower_bounds_installed(environment, requirements)
    environment.run_python("\n".join(f"import sayso.client.{module}" for module in ADAPTER_MODULES))
    assert "mcp" in _list_commands(environment)
    _check_mcp_handshake(environment)


def check_existing_versions_are_kept(environment, sources, requirements):
    environment.install(*requirements)
    previous_versions = environment.get_versions()
    environment.install(sources.get_requirement("sayso-client", "wheel"))
    changed_packages = previous_versions.items() - environment.get_versions().items()
    assert not changed_packages, changed_packages
    run_command(UV, "pip", "check", "--python", environment.python)
    _check_sdk_and_commands(environment)
    _check_mcp_command_names_its_extra(environment)  # Both sets of requirements pin mcp 1.x.


def _check_minimal_install(environment):
    versions = environment.get_versions()
    assert len(versions) <= MAX_PACKAGE_COUNT, versions
    assert environment.run_sayso("--version").stdout.strip() == versions["sayso-client"]
    expected_commands = {"ask", "proxy", "hook", "inbox", "show", "decide", "revoke", "grants", "audit"}
    assert set(_list_commands(environment)) == expected_commands
    environment.run_python(
        "from importlib import metadata, resources\n"
        "assert metadata.entry_points(group='hermes_agent.plugins')['sayso'].load().register\n"
        "assert (resources.files('sayso') / 'py.typed').is_file()"
    )
    check_adapters_name_their_extras(environment, "./clients/python")
    _check_mcp_command_names_its_extra(environment)
    _check_sdk_and_commands(environment)


def _check_sdk_and_commands(environment):
    """Gate a function against a real server, and decide its approval with the installed commands."""
    check_offline_sdk(environment)
    # The server is the inner context, so that a failure stops it before the pool waits for the agent.
    with ThreadPoolExecutor() as pool, Instance(environment.directory) as server:
        project = server.create_project()
        settings = {"SAYSO_URL": server.url, "SAYSO_API_KEY": project.secret, "SAYSO_TOKEN": server.owner.secret}
        run_sayso = partial(environment.run_sayso, **settings)
        agent = pool.submit(environment.run_python, GATED_FUNCTION, **settings)
        wait_until(lambda: agent.done() or assert_json_response(project.get("/inbox"))["items"], 60)
        assert not agent.done(), agent.result()
        [approval] = json.loads(run_sayso("inbox", "--json").stdout)["items"]
        assert "amount: 100" in run_sayso("show", approval["id"]).stdout
        run_sayso("decide", approval["id"], "edit", "--arg", "amount=5")
        assert agent.result().stdout == "5\n"

        approval_id = run_sayso("ask", "deploy", "--arg", "share=0.5", "--no-wait").stdout.strip()
        assert run_sayso("revoke", approval_id).stdout == f"{approval_id} is cancelled.\n"

        archive_path = environment.directory / "audit.zip"
        run_sayso("audit", "--output", str(archive_path))
        assert approval["id"] in zipfile.Path(archive_path, "decisions.csv").read_text("utf-8-sig")


def _check_mcp_command_names_its_extra(environment):
    stderr = environment.run_sayso("mcp", exit_code=2).stderr
    assert "pip install './clients/python[mcp]'" in stderr, stderr


def _check_mcp_handshake(environment):
    parameters = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": parameters}
    variables = build_environment(**PYTHON_VARIABLES, SAYSO_API_KEY="sayso_pk_unused")
    with subprocess.Popen(
        [environment.sayso, "mcp"], env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        print(json.dumps(request), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "Sayso"


def _list_commands(environment):
    return re.findall(r"^  (\S+)", environment.run_sayso("--help").stdout.partition("Commands:")[2], re.M)


def _assert_lower_bounds_installed(environment, requirements):
    versions = environment.get_versions()
    for requirement in map(Requirement, requirements):
        [lower_bound] = requirement.specifier
        assert Version(versions[requirement.name]) == Version(lower_bound.version), (requirement, versions)
