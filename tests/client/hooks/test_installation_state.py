"""The files that the installer and the hook keep beside the hook's configuration."""

import pytest

from harness.coding_agents import run_hook_command


@pytest.fixture
def run_command(project, tmp_path):
    variables = {"SAYSO_URL": project.instance.url, "SAYSO_API_KEY": project.secret}
    return lambda name: run_hook_command(tmp_path, tmp_path, name, "claude-code", **variables).stdout


def test_install_reports_reset_of_invalid_config(run_command, tmp_path):
    assert "reset" not in run_command("install").replace(str(tmp_path), "")
    (tmp_path / ".config/sayso/hooks/claude-code.json").write_text('{"gatedTools": ["Read"],}')
    assert "was invalid and is reset" in run_command("install")


def test_uninstall_deletes_pending_calls_and_root_cache(run_command, tmp_path):
    run_command("install")
    directory = tmp_path / ".config/sayso/hooks"
    (directory / "claude-code.pending").mkdir(exist_ok=True)
    for name in ("claude-code.pending/call", "claude-code.root.pem"):
        (directory / name).touch()
    run_command("uninstall")
    assert list(directory.iterdir()) == []
