"""Tests of `requireApproval` in the packaged TypeScript client. `tests/client/contract` has the shared scenarios."""

import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.instance import assert_json_response, build_environment
from harness.programs import get_tool_directory
from harness.waiting import wait_until

SOURCE_DIRECTORY = Path(__file__).parent / "typescript"


def build_node_command(*arguments):
    return [get_tool_directory("servers") / "bin/node", *arguments]


@contextmanager
def start_program(code, settings):
    script = f'import {{ requireApproval }} from "sayso-client"; {code}'
    command = build_node_command("--input-type=module", "-e", script)
    options = {"cwd": get_tool_directory("typescript"), "env": build_environment(**settings), "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_approval_id(project):
    return wait_until(lambda: assert_json_response(project.get("/inbox"))["items"], 40)[0]["id"]


@pytest.mark.parametrize("file_name", ["function.test.mjs", "frameworks.test.mjs"])
def test_node_suite_passes(file_name, owner, project, settings):
    project.set_rules(("has(args.auto)", {"decide": "accept"}))
    completed = subprocess.run(
        build_node_command("--import", SOURCE_DIRECTORY / "resolve-packages.mjs", SOURCE_DIRECTORY / file_name),
        cwd=get_tool_directory("typescript"),
        env=build_environment(**settings, SAYSO_TOKEN=owner.secret),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr


def test_typed_program_compiles(tmp_path):
    (tmp_path / "node_modules").symlink_to(get_tool_directory("typescript") / "node_modules")
    shutil.copy(SOURCE_DIRECTORY / "types.ts", tmp_path / "types.mts")
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"]
    command = build_node_command("node_modules/typescript/bin/tsc", *options, "types.mts")
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
    assert completed.returncode == 0, completed.stdout + completed.stderr


@pytest.mark.parametrize(
    ("signal_number", "setup", "expected_exit_code", "expected_output"),
    [
        (signal.SIGTERM, "", -signal.SIGTERM, ""),
        (signal.SIGINT, "", -signal.SIGINT, ""),
        (signal.SIGTERM, "process.once('SIGTERM', () => process.exit(7));", 7, ""),
        (signal.SIGTERM, "process.on('SIGTERM', () => console.log('handled'));", 0, "handled\nnot_approved\n"),
        (signal.SIGHUP, "process.on('SIGHUP', () => process.exit(3));", 3, ""),
    ],
)
def test_ending_process_withdraws_request_and_keeps_its_exit_code(
    project, settings, signal_number, setup, expected_exit_code, expected_output
):
    code = "await requireApproval(() => console.log('ran'), { name: 'pay' })().catch(({ code }) => console.log(code));"
    with start_program(setup + code, settings) as process:
        approval_id = wait_for_approval_id(project)
        process.send_signal(signal_number)
        assert (process.communicate(timeout=30)[0], process.returncode) == (expected_output, expected_exit_code)
    assert project.poll(approval_id)["status"] == "cancelled"


@pytest.mark.parametrize("ending", ["", "process.exit();"])
def test_result_is_flushed_on_exit(project, settings, ending):
    project.set_rules(("true", {"decide": "accept"}))
    with start_program("await requireApproval(() => {}, { name: 'pay' })();" + ending, settings) as process:
        assert process.wait(30) == 0
    assert project.poll(wait_for_approval_id(project))["execution"] == {"status": "succeeded"}


def test_killed_waiter_keeps_approval_and_killed_execution_is_not_repeated(owner, project, settings):
    code = """
        const pay = () => process.kill(process.pid, "SIGKILL");
        console.log(await requireApproval(pay, { runId: "run-1", tellModel: true })());
    """
    with start_program(code, settings):
        approval_id = wait_for_approval_id(project)
    owner.decide(approval_id)
    with start_program(code, settings) as process:
        assert process.wait(30) == -signal.SIGKILL
    assert project.poll(approval_id)["execution"] == {"status": "unknown"}
    with start_program(code, settings) as process:
        assert "The outcome of that execution is unknown." in process.communicate(timeout=30)[0]
