import json
import random
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import jsonschema
import psycopg
import pytest

from harness.deliveries import wait_for_delivery
from harness.erasure import ERASURE_CONFIG, backdate_approval, run_erasure
from harness.evidence import run_verify
from harness.instance import REFUND, Instance, assert_json_response, run_sayso
from harness.rows import count_lock_waits, execute_sql
from harness.waiting import wait_until
from tests.api.calls import assert_error_response
from tests.api.grant_calls import RUN_ID, build_shell_call, create_grant, is_granted, list_grants

OTHER_REFUND = REFUND | {"args": {"amount": 5}}
TOKEN = "ghp_" + "a1B2" * 9


def test_grant_accepts_and_consumes_in_one_request_and_is_in_the_evidence(owner, project):
    user, call = project.add_member("user"), build_shell_call("git status")
    created = create_grant(project, user, call, match=" Command ", commandPrefix=" git status\r\n", minutes=480)
    grant_id, body = created["grantId"], call | {"runId": RUN_ID}

    def submit_and_consume():
        return assert_json_response(project.post("/approvals?consume=true", body, headers={"Idempotency-Key": "k"}))

    use, replay = submit_and_consume(), submit_and_consume()

    assert use["decidedBy"] == {"kind": "service", "id": f"grant:{grant_id}", "display": f"a grant from {user.email}"}
    assert (use["mayExecute"], replay["mayExecute"], replay["id"]) == (True, False, use["id"])
    [grant] = list_grants(user, project)
    assert (grant["useCount"], grant["uses"][0]["approvalId"], grant["runId"]) == (1, use["id"], RUN_ID)
    scope = {"id": grant_id, "approvalId": created["id"], "userId": user.id, "match": "command"}
    scope["expiresAt"] = grant["expiresAt"]
    schema, key = owner.get("/evidence.schema.json").json(), owner.get(f"/projects/{project.id}/log/key").text
    for approval_id, expected in ((created["id"], scope | {"commandPrefix": "git status"}), (use["id"], scope)):
        bundle = owner.get(f"/approvals/{approval_id}/bundle")
        assert run_verify("-", "--key", key, stdin=bundle.content)[0] == 0
        [(event_json,)] = execute_sql(
            owner.instance, f"SELECT body FROM events WHERE approval_id = '{approval_id}' AND event_type = 'decided'"
        )
        jsonschema.validate(event := json.loads(event_json), schema)
        assert event["oversight"]["grant"] == expected == owner.get_approval(approval_id)["decisions"][0]["grant"]


def test_args_grant_requires_same_key_run_action_args_directory_and_tool(owner, project):
    tool = {"server": "files", "definition": {"name": "send_refund"}}
    fields = {"metadata": {"cwd": "/a", "turn": 1}, "toolDefinition": tool}
    create_grant(project, owner, fields)
    other_key = copy(project)
    other_key.secret = assert_json_response(owner.post(f"/projects/{project.id}/keys", {"name": "Other"}))["apiKey"]

    assert is_granted(project, **fields | {"metadata": {"cwd": "/a", "turn": 2}})
    assert not is_granted(other_key, **fields)
    for change in (
        {"runId": "session-2"},
        {"runId": None},
        {"action": OTHER_REFUND},
        {"action": REFUND | {"name": "other"}},
        {"metadata": {"cwd": "/b"}},
        {"toolDefinition": None},
        {"toolDefinition": tool | {"server": "other"}},
        {"toolDefinition": tool | {"definition": {"name": "send_refund", "description": "Changed"}}},
    ):
        assert not is_granted(project, **fields | change), change


def test_command_grant_requires_one_simple_command_and_the_same_other_args(owner, project):
    create_grant(project, owner, build_shell_call("git log -1"), match="command", commandPrefix="git log")

    assert is_granted(project, **build_shell_call("git  log --stat", description="Show changes", timeout=5))
    for command in ("git log; rm x", "git log > x", "git log $(rm x)", "git logs", "git", ["git", "log"], None):
        assert not is_granted(project, **build_shell_call(command)), command
    for other_args in ({"dangerouslyDisableSandbox": True}, {"dir_path": "/"}):
        assert not is_granted(project, **build_shell_call("git log", **other_args))
    assert not is_granted(project, **build_shell_call("git log"), metadata={"cwd": "/"})


@pytest.mark.parametrize("objection", ["reject", "edit", "cancel"])
def test_grant_does_not_accept_a_command_that_a_user_objected_to(owner, project, objection):
    options = {"allowedActions": {"edit": True}, "editableFields": {"command": {"type": "string"}}}
    earlier_id, later_id, other_run_id = (
        project.create_approval(runId=run_id, **build_shell_call(command), **options)
        for run_id, command in ((RUN_ID, "git push -f"), (RUN_ID, "git push -d a"), ("session-2", "git push b"))
    )

    def submit_objection(approval_id):
        if objection == "cancel":
            return assert_json_response(owner.post(f"/approvals/{approval_id}/cancel", {}))
        edit = {"editedArgs": {"command": "git push"}} if objection == "edit" else {}
        return assert_json_response(owner.decide(approval_id, objection, **edit))

    submit_objection(earlier_id)
    create_grant(project, owner, build_shell_call("git push"), match="command", commandPrefix="git push")
    submit_objection(later_id)
    submit_objection(other_run_id)

    assert not is_granted(project, **build_shell_call("git push -f"))
    assert not is_granted(project, **build_shell_call("git  push '-f'", description="Reworded"))
    assert not is_granted(project, **build_shell_call("git push -d a"))
    assert is_granted(project, **build_shell_call("git push b"))
    create_grant(project, owner, build_shell_call("git push -f"))
    assert is_granted(project, **build_shell_call("git push -f"))


def test_grant_does_not_accept_a_repeat_of_a_use_that_a_user_revoked(owner, project):
    create_grant(project, owner, match="action")

    assert_json_response(project.post(f"/approvals/{project.create_approval(runId=RUN_ID)}/cancel", {}))
    assert is_granted(project)  # The agent's own cancellation is not an objection.
    assert_json_response(owner.post(f"/approvals/{project.create_approval(runId=RUN_ID)}/cancel", {}))

    assert not is_granted(project)
    assert is_granted(project, action=OTHER_REFUND)


def test_grant_covers_large_args(owner, project):
    create_grant(project, owner, build_shell_call("ls", stdin="x" * 200_000), match="command", commandPrefix="ls")
    assert is_granted(project, **build_shell_call("ls -l", stdin="x" * 200_000))
    assert not is_granted(project, **build_shell_call("ls -l", stdin="y" * 200_000))


def test_invalid_grant_returns_400_and_decides_nothing(owner, project):
    approval_id = project.create_approval(**build_shell_call("sudo ls"))
    for grant in (
        {"minutes": 481},
        {"minutes": 0},
        {"match": "all"},
        {"match": "command"},
        {"commandPrefix": "ls"},
        *({"match": "command", "commandPrefix": prefix} for prefix in ("", "sudo", "ls", "sudo ls;")),
    ):
        assert "grant" in assert_error_response(owner.decide(approval_id, grant=grant), 400), grant
    assert "grant" in assert_error_response(owner.decide(approval_id, "reject", grant={}), 400)
    project.set_rules(("args.amount == 5", {"quorum": 2}))
    for fields in ({"runId": None}, {"riskTier": "severe"}, {"action": OTHER_REFUND}):
        response = owner.decide(project.create_approval(**{"action": REFUND} | fields), grant={})
        assert assert_error_response(response, 400).startswith("grant_not_allowed")

    assert project.poll(approval_id)["status"] == "pending"
    assert list_grants(owner, project) == []


def test_grant_never_accepts_what_its_user_could_not_accept_alone(owner, project):
    """Compare the grant with the real decide path, on an identical request of another run."""
    rng, user, colleague = random.Random(16), project.add_member("user"), project.add_member("user")
    consequences = [
        {},
        {"quorum": 2},
        {"reviewers": [user.id]},
        {"reviewers": [colleague.id]},
        {"reviewers": [user.id, colleague.id], "quorum": 2},
        {"decide": "reject"},
        {"decide": "reject", "samplePercent": 100},
        {"decide": "accept", "samplePercent": 100},
    ]
    membership_path, outcomes = f"/projects/{project.id}/members/{user.id}", set()
    for _ in range(20):
        assert_json_response(owner.call("PUT", membership_path, {"role": "user"}))
        if not list_grants(owner, project):  # Losing the role revokes the grant.
            project.set_rules()
            project.configure(paused=False)
            create_grant(project, user, {"action": REFUND | {"args": {"order": rng.random()}}}, match="action")
        conditions = rng.choices(["args.amount > 10", "args.amount < 10", "args.absent > 1"], [5, 5, 1], k=2)
        project.set_rules(*((condition, rng.choice(consequences)) for condition in conditions))
        project.configure(paused=(is_paused := rng.random() < 0.1))
        role = rng.choice(["user"] * 6 + ["reader", None])
        assert_json_response(owner.call("PUT" if role else "DELETE", membership_path, {"role": role}))
        for _ in range(5):
            fields = {
                "action": REFUND | {"args": {"amount": rng.choice([1, 10, 10, 100, "1"])}},
                "requestedBy": rng.choice([None] * 4 + [colleague.email, user.email.upper()]),
                "riskTier": rng.choice([None] * 4 + ["low", "medium", "High", "unheard-of"]),
                "allowedActions": {"accept": rng.random() < 0.9, "reject": rng.random() < 0.8},
            }
            control_id = project.create_approval(**fields)
            has_rule_remark = owner.get_approval(control_id)["ruleRemark"] is not None
            can_accept_alone = user.decide(control_id).json().get("decision") == "accept"
            is_excluded = is_paused or has_rule_remark or fields["riskTier"] in ("High", "unheard-of")
            assert is_granted(project, **fields) == (can_accept_alone and not is_excluded), fields
            outcomes.add((can_accept_alone, is_excluded))
    assert len(outcomes) == 4


def test_grant_ends_on_expiry_user_removal_or_revocation_of_its_accept(instance, owner, project):
    user = project.add_member("user")
    create_grant(project, user)
    assert_json_response(owner.call("DELETE", f"/users/{user.id}"))
    assert not is_granted(project)
    assert list_grants(owner, project) == []

    created = create_grant(project, owner, match="action")
    use_id = project.create_approval(runId=RUN_ID)
    assert_json_response(owner.post(f"/approvals/{use_id}/cancel"))
    assert is_granted(project, action=OTHER_REFUND)
    assert_json_response(owner.post(f"/approvals/{created['id']}/cancel"))
    assert not is_granted(project, action=OTHER_REFUND)

    grant_id = create_grant(project, owner, minutes=1)["grantId"]
    assert is_granted(project)
    execute_sql(instance, f"UPDATE grants SET expires_at = expires_at - 60000 WHERE id = '{grant_id}'")
    assert not is_granted(project)
    assert list_grants(owner, project) == []


def test_only_its_user_and_project_admins_list_and_revoke_a_grant(instance, project):
    user, colleague, admin = (project.add_member(role) for role in ("user", "user", "admin"))
    call = build_shell_call(f"gh auth {TOKEN}")
    created = create_grant(project, user, call, match="command", commandPrefix=f"gh auth {TOKEN}")
    path = f"/grants/{created['grantId']}"

    assert [len(list_grants(caller, project)) for caller in (user, colleague, admin)] == [1, 0, 1]
    assert_error_response(colleague.call("DELETE", path), 403)
    assert_error_response(user.call("DELETE", "/grants/%00"), 404)
    assert TOKEN in admin.get("/grants").text
    reader_text = project.add_member("reader").get(f"/approvals/{created['id']}").text
    assert ("gh auth " in reader_text, TOKEN in reader_text) == (True, False)
    assert [user.call("DELETE", path).status_code for _ in range(2)] == [200, 200]
    assert list_grants(admin, project) == []


def test_concurrent_accepts_create_one_grant_and_no_use_follows_a_revocation(instance, owner, project):
    with ThreadPoolExecutor(6) as pool:
        for _ in range(4):
            approval_id = project.create_approval(runId=RUN_ID)
            responses = [pool.submit(owner.decide, approval_id, grant={}) for _ in range(3)]
            assert sorted(response.result().status_code for response in responses) == [200, 409, 409]
            [grant] = list_grants(owner, project)
            uses = [pool.submit(is_granted, project) for _ in range(16)]
            uses[0].result()
            assert_json_response(owner.call("DELETE", f"/grants/{grant['id']}"))
            [(use_count,)] = execute_sql(instance, f"SELECT count(*) FROM grant_uses WHERE grant_id = '{grant['id']}'")
            assert sum(use.result() for use in uses) == use_count


def test_use_waits_for_an_uncommitted_revocation(instance, engine, owner, project):
    if engine == "sqlite":
        pytest.skip("SQLite has one writer, so its transactions cannot overlap.")
    grant_id = create_grant(project, owner)["grantId"]
    with ThreadPoolExecutor(1) as pool:
        with psycopg.connect(instance.settings["SAYSO_DATABASE_URL"]) as connection:
            connection.execute("UPDATE grants SET revoked_at = 1 WHERE id = %s", [grant_id])
            use = pool.submit(is_granted, project)
            wait_until(lambda: use.done() or count_lock_waits(instance))
        assert not use.result()


def test_list_is_paginated_and_omits_grants_of_a_revoked_key(instance, owner, project):
    user = project.add_member("user")
    grant_ids = [create_grant(project, user, {"runId": f"run-{index}"})["grantId"] for index in range(101)]
    first_page = assert_json_response(user.get("/grants"))
    last_page = assert_json_response(user.get("/grants", cursor=first_page["nextCursor"]))
    assert [grant["id"] for grant in first_page["items"] + last_page["items"]] == grant_ids[::-1]
    assert last_page["nextCursor"] is None

    [key] = assert_json_response(owner.get(f"/projects/{project.id}/keys"))["keys"]
    assert_json_response(owner.call("DELETE", f"/projects/{project.id}/keys/{key['id']}"))
    assert list_grants(user, project) == []


def test_erasure_removes_the_scope_and_restore_revives_no_grant(
    isolated_server, origin, tmp_path, engine, new_database
):
    owner, project = isolated_server.owner, isolated_server.create_project(**ERASURE_CONFIG)
    call = build_shell_call("cat private-file")
    erased = create_grant(
        project, owner, call | {"resumeUrl": origin.url}, match="command", commandPrefix="cat private-file"
    )
    wait_for_delivery(owner, erased["id"])
    backdate_approval(isolated_server, erased["id"])
    run_erasure(isolated_server, erased["id"])
    assert "private-file" not in owner.get(f"/approvals/{erased['id']}").text
    assert execute_sql(isolated_server, "SELECT lookup_key, args_sha256, command_prefix FROM grants") == [
        ("", None, None)
    ]
    assert not is_granted(project, **call)

    create_grant(project, owner)
    assert is_granted(project)
    assert isolated_server.run_command("backup", tmp_path / "backup").returncode == 0
    (tmp_path / "new").mkdir()
    restored = Instance(tmp_path / "new", **new_database(engine))
    assert restored.run_command("restore", tmp_path / "backup").returncode == 0
    with restored:
        restored.owner, owner.instance, project.instance = owner, restored, restored
        project.configure(paused=False)
        assert not is_granted(project)
        assert list_grants(owner, project) == []
        assert execute_sql(restored, "SELECT count(*) FROM grant_uses") == [(1,)]


def test_commands_create_list_and_revoke_a_grant(instance, project):
    user = project.add_member("user")
    approval_id = project.create_approval(runId=RUN_ID, **build_shell_call("git status -s"))

    def run_command(*arguments):
        return run_sayso(*arguments, SAYSO_URL=instance.url, SAYSO_TOKEN=user.secret)

    assert run_command("decide", approval_id, "accept", "--command-prefix", "git status").returncode == 2
    options = ("--grant", "command", "--command-prefix", "git status", "--grant-minutes", "5")
    output = run_command("decide", approval_id, "accept", *options).stdout
    [grant] = list_grants(user, project)
    assert grant["id"] in output
    assert is_granted(project, **build_shell_call("git status"))
    assert f'{RUN_ID}  Bash  command:"git status"  uses:1  {user.email}' in run_command("grants").stdout
    assert run_command("revoke", grant["id"]).stdout == f"{grant['id']} is revoked.\n"
    assert run_command("grants").stdout == "No grant is active.\n"
