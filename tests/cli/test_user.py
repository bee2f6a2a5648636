import json
import re
import secrets

import pytest

from harness.instance import PASSWORD, Caller, Instance, assert_json_response, run_sayso


@pytest.fixture
def server(shared_instances):
    return shared_instances("sqlite")


@pytest.fixture
def email():
    return f"user-{secrets.token_hex(4)}@example.com"


def get_current_user(instance, token):
    return assert_json_response(Caller(instance, token).get("/me"))


def test_add_creates_member_with_token_and_password_while_server_runs(instance, email):
    completed = instance.run_command("user", "add", email, "--password-stdin", "--json", stdin=f"{PASSWORD}\r\n")

    credentials = json.loads(completed.stdout)
    assert set(credentials) == {"id", "token"}
    assert {"id": credentials["id"], "email": email, "role": "member"}.items() <= get_current_user(
        instance, credentials["token"]
    ).items()
    instance.open_session(email).close()


def test_owner_added_before_first_start_suppresses_setup_link(tmp_path, email):
    completed = run_sayso(
        "user", "add", email, "--role", "owner", "--data", tmp_path / "data", SAYSO_DATA=str(tmp_path / "no")
    )

    [token] = re.findall(r"token: (\S+)", completed.stdout)
    with Instance(tmp_path) as server:
        assert get_current_user(server, token)["role"] == "owner"
    assert "setup?token=" not in server.log
    assert not (tmp_path / "no").exists()


def test_token_issues_another_token_and_leaves_the_first_valid(server):
    owner = server.owner

    credentials = json.loads(server.run_command("user", "token", owner.email.upper(), "--json").stdout)

    assert credentials["token"] != owner.secret
    assert (
        get_current_user(server, credentials["token"])["id"]
        == get_current_user(server, owner.secret)["id"]
        == credentials["id"]
    )


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["add", "{owner}"], "already has an account"),
        (["add", "not-an-address"], "email"),
        (["add", "new@example.com", "--role=king"], "role"),
        (["add", "new@example.com", "--password-stdin"], "password"),
        (["token", "nobody@example.com"], "user"),
    ],
    ids=["email taken", "not an email", "unknown role", "empty password", "unknown user"],
)
def test_invalid_input_prints_one_line_error(server, arguments, expected_text):
    completed = server.run_command("user", *(argument.format(owner=server.owner.email) for argument in arguments))

    assert (completed.returncode, completed.stdout) == (1, "")
    assert re.fullmatch(f"sayso: .*{expected_text}.*\n", completed.stderr)


def test_token_does_not_create_a_database_in_a_mistyped_directory(tmp_path, email):
    completed = run_sayso("user", "token", email, "--data", tmp_path / "typo")

    assert (completed.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "no Sayso database" in completed.stderr


def test_password_command_replaces_password_and_ends_sessions(instance):
    user = instance.create_user()
    previous_session = instance.open_session(user.email)
    assert instance.run_command("user", "password", user.email.upper(), stdin="a brand new phrase\r\n").returncode == 0
    assert previous_session.get("/api/v1/me").status_code == 401
    assert instance.open_session(user.email, "a brand new phrase").get("/api/v1/me").status_code == 200
