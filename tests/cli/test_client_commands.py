import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.engines import sqlite_engine
from harness.instance import assert_json_response, run_sayso
from harness.waiting import wait_until
from sayso.cli.terminal import parse_arg_options
from tests.api.calls import EDITABLE

engine = sqlite_engine


@pytest.fixture
def run_command(instance, project):
    settings = {
        "SAYSO_URL": instance.url,
        "SAYSO_API_KEY": project.secret,
        "SAYSO_TOKEN": project.add_member("user").secret,
    }
    return lambda *arguments, **overrides: run_sayso(*arguments, **settings | overrides)


def test_ask_prints_edited_args_once_per_idempotency_key(run_command, project):
    ask_arguments = [
        "ask",
        "deploy",
        "--arg",
        "share=0.5",
        "--arg",
        "tag=1",
        "--editable",
        "share",
        "--key",
        "build 7",
        "--wait",
    ]
    with ThreadPoolExecutor() as pool:
        script = pool.submit(run_command, *ask_arguments)
        wait_until(lambda: assert_json_response(project.get("/inbox"))["items"], 30)
        [approval] = json.loads(run_command("inbox", "--json").stdout)["items"]
        assert (
            "--arg is valid only with" in run_command("decide", approval["id"], "accept", "--arg", "share=0.1").stderr
        )
        assert (
            run_command("decide", approval["id"], "EDIT", "--arg", "share=0,10").stdout
            == f"{approval['id']} is decided.\n"
        )
        assert (script.result().returncode, json.loads(script.result().stdout)) == (0, {"share": 0.1, "tag": 1})
    rerun = run_command(*ask_arguments)
    assert (rerun.returncode, rerun.stdout) == (1, "")


def test_decide_reads_edit_from_args_file(run_command, project):
    arguments = ("decide", approval_id := project.create_approval(**EDITABLE))
    file_options, content = ("--args-file", "-"), '\ufeff{"amount": 50}\r\n'
    assert "valid only with" in run_command(*arguments, "accept", *file_options, stdin=content).stderr
    assert "set by both" in run_command(*arguments, "edit", *file_options, "--arg", "amount=1", stdin=content).stderr
    assert run_command(*arguments, "edit", *file_options, stdin=content).returncode == 0
    assert project.poll(approval_id)["editedArgs"]["amount"] == 50


def test_ask_exits_1_on_expiry_and_2_on_error(run_command):
    assert run_command("ask", "deploy", "--timeout", 1).returncode == 1
    assert run_command("ask", "deploy", SAYSO_API_KEY="wrong").returncode == 2


def test_output_escapes_control_characters(run_command, project):
    approval_id = project.create_approval(
        action={"name": "ls\x1b[2K", "args": {"path": "a\u202eb"}}, contextMarkdown="\x1b]0;x\x07"
    )
    output = (
        run_command("show", approval_id).stdout
        + run_command("inbox").stdout
        + run_command("show", approval_id, "--json").stdout
    )
    assert (output.replace("\n", "").isprintable(), "a\\u202eb" in output) == (True, True)


def test_arg_value_is_parsed_as_json_only_if_it_round_trips():
    arg_pairs = ["a=100", "b=1.10", "c=007", "d=true", 'e="5"', "f=[1]", " g =x=y", "h=NaN", "i="]
    assert list(parse_arg_options(arg_pairs).values()) == [100, "1.10", "007", True, "5", [1], "x=y", "NaN", ""]


def test_accepting_another_reviewers_edit_requires_seen_hash(run_command, owner, project):
    project.set_rules(("true", {"quorum": 2}))
    assert_json_response(
        owner.decide(approval_id := project.create_approval(**EDITABLE), "edit", editedArgs={"amount": 50}), 202
    )
    assert run_command("decide", approval_id, "accept").returncode == 2
    edit_hash = re.search(r"--seen (\w+)", run_command("show", approval_id).stdout)[1]
    assert run_command("decide", approval_id, "accept", "--seen", edit_hash).stdout == f"{approval_id} is decided.\n"
    assert "--seen" not in run_command("show", approval_id).stdout


def test_seen_accepts_full_hash_but_not_shorter_prefix(run_command, owner, project):
    project.set_rules(("true", {"quorum": 2}))
    owner.decide(approval_id := project.create_approval(**EDITABLE), "edit", editedArgs={"amount": 50})
    full_hash = owner.get_approval(approval_id)["votes"][0]["final_sha256"]
    assert run_command("decide", approval_id, "accept", "--seen", full_hash[:4]).returncode == 2
    assert run_command("decide", approval_id, "accept", "--seen", full_hash.upper()).returncode == 0


def test_decide_and_show_report_quorum_progress(run_command, project):
    project.set_rules(("true", {"quorum": 3}))
    approval_id = project.create_approval()
    assert "Your vote is recorded" in run_command("decide", approval_id, "accept").stdout
    assert "Votes still needed: 2" in run_command("show", approval_id).stdout


def test_revoke_cancels_unused_approval_and_show_reports_it(instance, owner, project):
    approval_id, settings = project.create_approval(), {"SAYSO_URL": instance.url, "SAYSO_TOKEN": owner.secret}
    owner.decide(approval_id)
    assert "Approval: usable, valid until" in run_sayso("show", approval_id, **settings).stdout
    assert run_sayso("revoke", approval_id, "--reason", "Wrong order", **settings).returncode == 0
    assert project.poll(approval_id) == {"id": approval_id, "status": "cancelled", "reason": "Wrong order"}
    assert "Approval: revoked" in run_sayso("show", approval_id, **settings).stdout
