import json
import os
import signal
import subprocess
import sys
from itertools import count

import pytest
import typer

from harness.engines import sqlite_engine
from harness.forking import ForkedProcess
from harness.instance import assert_json_response, build_environment, run_sayso
from harness.waiting import wait_until
from sayso.cli.args_file import read_args_file
from sayso.protocol.envelope import MAX_BODY_BYTES

PRINT_ARGUMENTS = ("printf", "%s\\n")
# A test runner in the background ignores SIGINT, and one in a terminal would leave it to the terminal.
PRELUDE = "import os, signal; os.setsid(); signal.signal(signal.SIGINT, signal.default_int_handler)"

engine = sqlite_engine


class AskProcess(ForkedProcess):
    def __init__(self, arguments, environment, directory, stdin):
        directory.mkdir()
        self.paths = [directory / name for name in ("in", "out", "err")]
        for path, content in zip(self.paths, (stdin, "", ""), strict=True):
            path.write_text(content)
        super().__init__(["ask", "deploy", *map(str, arguments)], environment, PRELUDE, self.paths)

    @property
    def stdout(self):
        return self.paths[1].read_text()

    @property
    def stderr(self):
        return self.paths[2].read_text()

    def wait_for_approval_id(self):
        wait_until(lambda: "\n" in self.stderr, 30)
        assert self.stderr.startswith("Waiting for a decision at "), self.stderr
        return self.stderr.splitlines()[0].rpartition("/")[2]

    def get_result(self):
        return self.wait(30), self.stdout


@pytest.fixture
def environment(instance, project):
    return build_environment(SAYSO_URL=instance.url, SAYSO_API_KEY=project.secret)


@pytest.fixture
def ask(environment, tmp_path):
    processes, indexes = [], count()

    def start_process(*arguments, stdin="", **variables):
        processes.append(AskProcess(arguments, environment | variables, tmp_path / str(next(indexes)), stdin))
        return processes[-1]

    yield start_process
    for process in processes:
        process.send_signal(signal.SIGTERM)


@pytest.fixture
def accept_rule(project):
    project.set_rules(("true", {"decide": "accept"}))


def list_approvals(project):
    return assert_json_response(project.get("/inbox", scope="all"))["items"]


def get_execution(project):
    [approval] = list_approvals(project)
    execution = project.poll(approval["id"]).get("execution")
    return execution and (execution["status"], execution.get("summary"))


def test_command_is_shown_and_runs_with_edited_args(ask, owner, project):
    command = (*PRINT_ARGUMENTS, "--tag={args.tag}", "{args.share}", "two words", "--json", "{}", "{args}")
    options = ("--arg", "share=0.5", "--arg-string", "tag=1234567", "--editable", "share", "--editable", "tag")
    process = ask(*options, "--", *command)
    approval_id = process.wait_for_approval_id()
    assert owner.get_approval(approval_id)["envelope"]["action"]["args"] == {
        "command": "printf '%s\\n' '--tag={args.tag}' '{args.share}' 'two words' --json '{}' '{args}'",
        "share": 0.5,
        "tag": "1234567",
    }
    assert process.stdout == ""
    edit = {"share": 0.1, "tag": "$(echo a); {args.share}"}
    assert_json_response(owner.decide(approval_id, "edit", editedArgs=edit))
    exit_code, stdout = process.get_result()
    assert stdout.splitlines() == [f"--tag={edit['tag']}", "0.1", "two words", "--json", "{}", json.dumps(edit)]
    assert (exit_code, get_execution(project)) == (0, ("succeeded", "Exit code 0"))


def test_rejected_command_does_not_run(ask, owner, project):
    process = ask("--", "echo", "ran")
    owner.decide(process.wait_for_approval_id(), "reject")
    assert (process.get_result(), get_execution(project)) == ((1, ""), None)


@pytest.mark.parametrize(
    ("edit", "expected_result", "expected_status"),
    [
        ({"command": "echo 'b c' && d"}, (0, "b c && d\n"), "succeeded"),
        ({"command": "echo 'b"}, (1, ""), "failed"),
        ({"command": "echo b", "share": 2}, (1, ""), "failed"),
    ],
)
def test_edited_command_runs_only_if_valid(ask, owner, project, edit, expected_result, expected_status):
    process = ask("--arg", "share=1", "--editable", "share", "--editable", "command", "--", "echo", "{args.share}")
    assert_json_response(owner.decide(process.wait_for_approval_id(), "edit", editedArgs=edit))
    assert (process.get_result(), get_execution(project)[0]) == (expected_result, expected_status)


@pytest.mark.usefixtures("accept_rule")
@pytest.mark.parametrize(
    ("command", "exit_code", "summary"),
    [
        (("sh", "-c", "exit 3"), 3, "Exit code 3"),
        (("sh", "-c", "kill -KILL $$"), 137, "Exit code 137"),
        (("./missing-program",), 127, "The command could not start (exit code 127)"),
        ((os.devnull,), 126, "The command could not start (exit code 126)"),
    ],
)
def test_failure_is_reported_and_becomes_exit_code(ask, project, command, exit_code, summary):
    assert (ask("--", *command).wait(30), get_execution(project)) == (exit_code, ("failed", summary))


@pytest.mark.usefixtures("accept_rule")
def test_command_inherits_streams_and_environment_without_credentials(ask, project):
    script = 'cat; echo " $REGION $SAYSO_APPROVAL_ID $SAYSO_API_KEY$SAYSO_TOKEN."; echo warning >&2'
    process = ask("--", "sh", "-c", script, stdin="input", REGION="eu", SAYSO_TOKEN="sayso_pt_unused")
    assert process.get_result() == (0, f"input eu {list_approvals(project)[0]['id']} .\n")
    assert process.stderr.endswith("warning\n")


@pytest.mark.usefixtures("accept_rule")
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_signal_is_forwarded_to_command(ask, project, signal_number):
    process = ask("--", "sh", "-c", "trap 'exit 7' TERM HUP INT; echo ready; while :; do sleep 0.05; done")
    wait_until(lambda: process.stdout, 30)
    process.send_signal(signal_number)
    assert (process.wait(30), get_execution(project)) == (7, ("failed", "Exit code 7"))


@pytest.mark.usefixtures("accept_rule")
def test_ctrl_c_in_terminal_reaches_command_once(environment, project):
    program = (
        "import signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]); print(flush=True)\n"
        "signal.sigwait([signal.SIGINT]); sys.exit(9 if signal.sigtimedwait([signal.SIGINT], 0.5) else 0)"
    )
    launcher = (
        "import os, signal, sayso.cli\n"
        "os.login_tty(os.dup(0)); signal.signal(signal.SIGINT, signal.default_int_handler); sayso.cli.main()"
    )
    controller, terminal = os.openpty()
    command = [sys.executable, "-c", launcher, "ask", "deploy", "--", sys.executable, "-c", program]
    with (
        subprocess.Popen(command, env=environment, stdin=terminal) as process,
        os.fdopen(controller, "r+b", 0) as screen,
    ):
        os.close(terminal)
        while screen.readline().strip():
            pass
        screen.write(b"\x03")
        assert (process.wait(30), get_execution(project)) == (0, ("succeeded", "Exit code 0"))


@pytest.mark.parametrize(
    ("signal_number", "exit_code"),
    [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGHUP, -signal.SIGHUP), (signal.SIGINT, 130)],
)
@pytest.mark.parametrize(("options", "status"), [((), "cancelled"), (("--key", "build 7"), "pending")])
def test_signal_withdraws_request_unless_it_has_key(ask, project, signal_number, exit_code, options, status):
    process = ask(*options)
    approval_id = process.wait_for_approval_id()
    process.send_signal(signal_number)
    assert (process.wait(30), project.poll(approval_id)["status"]) == (exit_code, status)


def test_rerun_with_key_resumes_and_then_reports_recorded_result(ask, owner):
    arguments = ("--key", "build 7", "--", "sh", "-c", "echo ran; exit 3")
    first_run = ask(*arguments)
    approval_id = first_run.wait_for_approval_id()
    first_run.send_signal(signal.SIGTERM)
    first_run.wait(30)
    assert_json_response(owner.decide(approval_id))
    assert ask(*arguments).get_result() == (3, "ran\n")
    last_run = ask(*arguments)
    assert last_run.get_result() == (1, "")
    assert "already approved and used" in last_run.stderr
    assert "failed: Exit code 3" in last_run.stderr


def test_key_does_not_transfer_approval_to_another_command(ask, owner):
    first_run = ask("--key", "build 7", "--", "echo", "reviewed")
    approval_id = first_run.wait_for_approval_id()
    first_run.send_signal(signal.SIGTERM)
    first_run.wait(30)
    assert_json_response(owner.decide(approval_id))
    assert ask("--key", "build 7", "--", "echo", "other").wait_for_approval_id() != approval_id


def test_key_finds_approval_that_was_created_through_api(ask, project):
    headers = {"Idempotency-Key": "k1", "Idempotency-Match": "action"}
    response = project.call("POST", "/approvals", {"action": {"name": "deploy"}}, headers=headers)
    assert ask("--key", "k1", "--no-wait").get_result() == (0, response.json()["id"] + "\n")


@pytest.mark.usefixtures("accept_rule")
def test_without_command_no_result_is_promised(ask, project):
    process = ask("--args-file", "-", "--arg", "b=2", "--arg-string", "c=true", stdin='{"a": 12345678901234567890123}')
    assert process.get_result() == (0, '{"a": 12345678901234567890123, "b": 2, "c": "true"}\n')
    assert get_execution(project) is None


def test_editable_takes_nested_paths(ask, owner):
    args = {"address": {"city": "Oslo", "country": "NO"}, "lines": [{"id": 1, "price": 1}, {"id": 2, "price": 2.5}]}
    options = ("--args-file", "-", "--editable", "address.city", "--editable", "lines.price")
    process = ask(*options, "--", *PRINT_ARGUMENTS, "{args.address.city}", "{args.lines}", stdin=json.dumps(args))
    approval_id = process.wait_for_approval_id()
    assert owner.decide(approval_id, "edit", editedArgs={"address": {"city": "Oslo", "country": "SE"}}).is_client_error
    edit = {"address": {"city": "Bodø", "country": "NO"}, "lines": [{"id": 2, "price": 0.5}]}
    assert_json_response(owner.decide(approval_id, "edit", editedArgs=edit))
    assert process.get_result() == (0, 'Bodø\n[{"id": 2, "price": 0.5}]\n')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("production",), "A command must follow --"),
        (("production", "--", "echo"), "A command must follow --"),
        (("--",), "must be followed by a command"),
        (("--", ""), "The command is empty"),
        (("--no-wait", "--", "echo"), "cannot be used with a command"),
        (("--json", "--", "echo"), "cannot be used with a command"),
        (("--key", ""), "is blank"),
        (("--timeout", "inf"), "--timeout"),
        (("--arg", "command=ls", "--", "echo"), "is the name of the command"),
        (("--arg", "a=1", "--arg-string", "a=1"), "is set twice"),
        (("--arg", "a=1", "--arg", "ab=1", "--editable", "ab", "--", "echo", "{args.a}"), "ignore an edit of ab"),
        (("--arg", "a=1", "--", "sh", "-c", "echo {args.a}"), "must be a whole argument"),
        (("--", "echo", "{args.a}"), "names no arg"),
        (("--arg", 'a={"b": 1}', "--editable", "a.c"), "There is no field c"),
        (("--editable", "a"), "--editable"),
        (("--arg", "a=null", "--editable", "a"), "cannot be editable"),
        (("--args-file", "missing.json"), "missing.json: No such file"),
        (("--", "echo", "\udcff"), "sayso: "),
    ],
)
def test_invalid_usage_exits_2_without_request(ask, project, arguments, message):
    process = ask(*arguments)
    assert (process.get_result(), message in process.stderr, list_approvals(project)) == ((2, ""), True, []), (
        process.stderr
    )


@pytest.mark.parametrize("command", [("./deploy.sh",), ("timeout", "echo", "hello")])
def test_missing_action_exits_2_without_request(instance, project, command):
    project.set_rules(("true", {"decide": "accept"}))
    result = run_sayso("ask", "--", *command, SAYSO_URL=instance.url, SAYSO_API_KEY=project.secret)
    assert (result.returncode, result.stdout, list_approvals(project)) == (2, "", [])
    assert "must precede --" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_args_file_keeps_values_exactly(tmp_path, encoding):
    (path := tmp_path / "args.json").write_bytes('{\r\n"city": "Bodø",\r\n"id": 9007199254740993}\r\n'.encode(encoding))
    assert read_args_file(str(path)) == {"city": "Bodø", "id": 9007199254740993}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \r\n", "is empty"),
        (b"[1]", "must be a JSON object"),
        (b'{"a": 1,\n"b": }', "line 2, column 6"),
        (b'{"a": [{"b": 1, "b": 2}]}', "has the key 'b' twice"),
        (b'{"a": 0.12345678901234567890123}', "a has more digits"),
        (b'{"a": [NaN]}', "a.0 must be a finite number"),
        (b'{"a": "\xf8"}', "is not UTF-8 text"),
        pytest.param(b'{"a": ' + b"9" * 5000 + b"}", "at most 1,000 digits", id="digits"),
        pytest.param(b'{"a": ' + b"[" * 90_000 + b"]" * 90_000 + b"}", "nested more than", id="nesting"),
        pytest.param(b" " * (MAX_BODY_BYTES + 1), "must have at most", id="size"),
    ],
)
def test_invalid_args_file_names_cause(tmp_path, content, message):
    (path := tmp_path / "args.json").write_bytes(content)
    with pytest.raises(typer.BadParameter, match=message):
        read_args_file(str(path))
