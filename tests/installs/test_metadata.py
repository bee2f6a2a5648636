"""The two distributions agree with each other and with the code."""

import json
import sys
import tomllib
from importlib import metadata

import pytest
import typer

from harness.programs import CHECKOUT
from sayso import distribution
from sayso.cli.availability import SERVER_COMMANDS
from sayso.cli.server import register_server_commands

SERVER, CLIENT = (
    tomllib.loads((CHECKOUT / path).read_text())["project"]
    for path in ("pyproject.toml", "clients/python/pyproject.toml")
)
GIT = {"url": "https://git.example/sayso", "vcs_info": {"vcs": "git", "commit_id": "abc123"}}
TARBALL_URL = "https://git.example/main.tar.gz"


@pytest.mark.parametrize("key", ["version", "license", "scripts", "entry-points"])
def test_client_metadata_equals_server_metadata(key):
    assert CLIENT[key] == SERVER[key]


def test_client_license_file_equals_server_license_file():
    assert (CHECKOUT / "clients/python/LICENSE").read_text() == (CHECKOUT / "LICENSE").read_text()


def test_client_extras_have_the_server_requirements():
    adapter_extras = dict(CLIENT["optional-dependencies"])
    assert set(adapter_extras.pop("mcp")) <= set(SERVER["dependencies"])
    assert adapter_extras == {name: SERVER["optional-dependencies"][name] for name in adapter_extras}


def test_server_python_version_equals_python_version_file():
    assert (CHECKOUT / ".python-version").read_text().strip() == distribution.SERVER_PYTHON_VERSION


def test_server_command_names_equal_registered_commands():
    register_server_commands(app := typer.Typer())
    assert set(typer.main.get_command(app).commands) == SERVER_COMMANDS


@pytest.fixture
def get_install_arguments(monkeypatch, tmp_path):
    """Simulate an installation with a `direct_url.json`, and return the variable end of the printed command."""

    def simulate_installation(name, direct_url):
        if direct_url:
            (tmp_path / "direct_url.json").write_text(json.dumps(direct_url))
        monkeypatch.setattr(sys, "prefix", str(tmp_path))
        monkeypatch.setattr(distribution, "is_server_installed", lambda: name == "sayso")
        monkeypatch.setattr(distribution, "get_distribution", lambda: metadata.Distribution.at(tmp_path))
        return distribution.format_server_install_instructions().partition("\n  uv tool install --python 3.14 ")[2]

    return simulate_installation


@pytest.mark.parametrize(
    ("name", "direct_url", "expected"),
    [
        ("sayso", None, "."),
        ("sayso", {"url": "file:///deleted/sayso-0.1.0-py3-none-any.whl"}, "."),
        ("sayso", GIT, "'sayso @ git+https://git.example/sayso@abc123'"),
        ("sayso-client", GIT | {"subdirectory": "clients/python"}, "'sayso @ git+https://git.example/sayso@abc123'"),
        (
            "sayso-client",
            {"url": TARBALL_URL, "subdirectory": "vendor/sayso/clients/python"},
            f"'sayso @ {TARBALL_URL}#subdirectory=vendor/sayso'",
        ),
        ("sayso-client", {"url": "https://git.example/sayso_client-0.1.0.tar.gz"}, "."),
    ],
)
def test_install_command_names_the_server_source(get_install_arguments, name, direct_url, expected):
    assert get_install_arguments(name, direct_url) == expected


@pytest.mark.parametrize(("name", "expected"), [("sayso", "'.[temporal]'"), ("sayso-client", "--force .")])
def test_install_command_replaces_an_existing_uv_tool(get_install_arguments, tmp_path, name, expected):
    (tmp_path / "uv-receipt.toml").write_text(f'[tool]\nrequirements = [{{ name = "{name}", extras = ["temporal"] }}]')
    assert get_install_arguments(name, None) == expected
