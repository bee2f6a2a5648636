from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.engines import postgres_only, sqlite_only
from harness.instance import PASSWORD, assert_json_response
from harness.rows import count_lock_waits, execute_sql
from harness.waiting import wait_until
from sayso.protocol.times import HOUR, get_time_ms
from tests.api.calls import assert_error_response
from tests.api.grant_calls import create_grant, is_granted
from tests.quorum.calls import delegate
from tests.web.site import Visitor, parse_page


def set_suspended(owner, user, is_suspended):
    response = assert_json_response(owner.post(f"/users/{user.id}/{'suspend' if is_suspended else 'reinstate'}"))
    assert response["suspended"] is is_suspended


def test_suspension_ends_all_access_and_reinstatement_revives_none(instance, owner, project):
    user, colleague = project.add_member("user"), project.add_member("user")
    project.set_rules(("args.amount > 100", {"quorum": 2}))
    approval_id = project.create_approval(action={"name": "pay", "args": {"amount": 500}})
    assert_json_response(user.decide(approval_id), 202)
    create_grant(project, user)
    until = get_time_ms() + HOUR
    values = f"('{user.id}', '{colleague.id}', {until}), ('{colleague.id}', '{user.id}', {until})"
    execute_sql(instance, f"INSERT INTO delegations (user_id, delegate_id, expires_at) VALUES {values}")

    with instance.open_session(user.email) as session, Visitor(instance) as visitor, Visitor(instance) as admin:
        admin.sign_in(owner.email)
        link_page = parse_page(admin.submit("/people", {"do": "link", "id": user.id}))
        link_path = "/password?token=" + link_page.text.partition("/password?token=")[2].split("Copy")[0].strip()
        assert visitor.get(link_path).status_code == 200
        with session.stream("GET", "/changes", timeout=10) as stream:
            lines = stream.iter_lines()
            assert "data: changed" in lines
            set_suspended(owner, user, True)
            assert len(list(lines)) < 10  # The stream ends, or else this times out.
        assert visitor.sign_in(user.email).status_code == 401
        assert "is suspended" in parse_page(admin.submit("/people", {"do": "link", "id": user.id}), 409).text
        assert_error_response(owner.post("/users", {"email": user.email}), 409)
        assert "Suspended" in parse_page(admin.get("/people", params={"q": user.email})).text

        for is_suspended in (True, False):
            set_suspended(owner, user, is_suspended)
            assert (user.get("/me").status_code, session.get("/api/v1/me").status_code) == (401, 401)
            assert visitor.get(link_path).status_code == 403
            assert not is_granted(project, runId="session-1")
            assert owner.get_approval(approval_id)["votesNeeded"] == 2
    assert not execute_sql(instance, f"SELECT 1 FROM delegations WHERE '{user.id}' IN (user_id, delegate_id)")

    assert_json_response(colleague.decide(approval_id), 202)
    with instance.open_session(user.email) as session:
        assert_json_response(session.post(f"/api/v1/approvals/{approval_id}/decide", json={"decision": "accept"}))


@sqlite_only
@pytest.mark.parametrize("change", ["reader", "removal", "workspace role", "team member", "team role", "team"])
def test_restored_role_revives_no_grant_or_vote(instance, owner, project, change):
    user = instance.create_user()
    member_path, team_name = f"/projects/{project.id}/members/", f"Team {user.id}"
    join_team = ("PUT", f"/teams/{team_name}/members/{user.id}")
    add_team = ("PUT", f"{member_path}team:{team_name}", {"role": "user"})
    set_up_team = [("POST", "/teams", {"name": team_name}), join_team, add_team]
    add_member = [("PUT", member_path + user.id, {"role": "user"})]
    promote = [("PATCH", f"/users/{user.id}", {"role": "admin"})]
    set_up, demotion, restoration = {
        "reader": (add_member, ("PUT", member_path + user.id, {"role": "reader"}), add_member),
        "removal": (add_member, ("DELETE", member_path + user.id), add_member),
        "workspace role": (promote, ("PATCH", f"/users/{user.id}", {"role": "member"}), promote),
        "team member": (set_up_team, ("DELETE", join_team[1]), [join_team]),
        "team role": (set_up_team, ("DELETE", add_team[1]), [add_team]),
        "team": (set_up_team, ("DELETE", f"/teams/{team_name}"), set_up_team),
    }[change]
    for call in set_up:
        assert_json_response(owner.call(*call))
    project.set_rules(("args.amount > 100", {"quorum": 2}))
    approval_id = project.create_approval(action={"name": "pay", "args": {"amount": 500}})
    assert_json_response(user.decide(approval_id), 202)
    create_grant(project, user)
    assert is_granted(project)

    for call in (demotion, *restoration):
        assert_json_response(owner.call(*call))

    assert not is_granted(project)
    assert_json_response(owner.decide(approval_id), 202)
    assert_json_response(user.decide(approval_id))


@sqlite_only
def test_last_active_owner_cannot_be_suspended(isolated_server):
    owner, second_owner, admin = isolated_server.owner, *map(isolated_server.create_user, ("owner", "admin"))
    assert_error_response(admin.post(f"/users/{second_owner.id}/suspend"), 403)
    assert isolated_server.run_command("user", "suspend", f" {second_owner.email.upper()} ").returncode == 0

    for method, path, body in (("POST", "/suspend", None), ("DELETE", "", None), ("PATCH", "", {"role": "admin"})):
        assert assert_json_response(owner.call(method, f"/users/{owner.id}{path}", body), 409)["code"] == "last_owner"
    assert "needs an active owner" in isolated_server.run_command("user", "suspend", owner.email).stderr
    assert "is suspended" in isolated_server.run_command("user", "token", second_owner.email).stderr

    assert isolated_server.run_command("user", "reinstate", second_owner.email).returncode == 0
    set_suspended(owner, owner, True)
    with Visitor(isolated_server) as visitor:
        assert visitor.sign_in(second_owner.email, PASSWORD).status_code == 303
        assert visitor.submit("/people", {"do": "reinstate", "id": owner.id}).status_code == 303
        assert f"Reinstated {owner.email}" in parse_page(visitor.get("/activity")).text


@postgres_only
@pytest.mark.parametrize("first", ["vote", "suspension"])
def test_vote_that_races_with_suspension_never_counts(instance, owner, project, first):
    user = instance.create_user("admin")  # A workspace admin's role is not read again after authentication.
    project.set_rules(("true", {"quorum": 2}))
    approval_id = project.create_approval()
    calls = {"vote": lambda: user.decide(approval_id), "suspension": lambda: owner.post(f"/users/{user.id}/suspend")}
    # Each of these locks stalls the first request in the middle of its transaction.
    lock = f"SELECT 1 FROM approvals WHERE id = '{approval_id}' FOR UPDATE"
    if first == "suspension":
        lock = f"SELECT 1 FROM credentials WHERE owner_id = '{user.id}' FOR KEY SHARE"

    with ThreadPoolExecutor() as pool, psycopg.connect(instance.settings["SAYSO_DATABASE_URL"]) as connection:
        connection.execute(lock)
        futures = {}
        for name in (first, *calls.keys() - {first}):
            futures[name] = pool.submit(calls[name])
            wait_until(lambda: count_lock_waits(instance) >= len(futures))

    assert futures["vote"].result().status_code == (202 if first == "vote" else 404)
    assert_json_response(futures["suspension"].result())
    set_suspended(owner, user, False)
    assert_json_response(owner.decide(approval_id), 202)


@postgres_only
def test_delegate_cannot_vote_for_a_user_whose_suspension_is_in_progress(instance, owner, project):
    absent_user, substitute = project.add_member("user"), project.add_member("user")
    project.set_rules(("true", {"reviewers": [absent_user.id]}))
    approval_id = project.create_approval()
    delegate(absent_user, substitute)

    with ThreadPoolExecutor() as pool, psycopg.connect(instance.settings["SAYSO_DATABASE_URL"]) as connection:
        connection.execute("SELECT 1 FROM credentials WHERE owner_id = %s FOR KEY SHARE", [absent_user.id])
        suspension = pool.submit(owner.post, f"/users/{absent_user.id}/suspend")
        wait_until(lambda: count_lock_waits(instance))
        assert assert_json_response(substitute.decide(approval_id), 403)["code"] == "not_a_reviewer"
    assert_json_response(suspension.result())
