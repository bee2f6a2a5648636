"""The part of the scenario that uses what the second release added. All of it happens in one project."""

from contextlib import closing

from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.teams import Team
from harness.tool_definitions import build_tool_call
from harness.waiting import wait_until
from sayso.protocol.times import DAY, get_time_ms, to_iso
from tests.api.grant_calls import RUN_ID, build_shell_call, create_grant
from tests.quorum.calls import delegate, set_suspended
from tests.signing.voter import REQUIRE_PASSKEY, Voter
from tests.store.released.extended import NO_EXPIRY, YEAR_MINUTES, build_action, build_callback, create_project
from tests.web.site import Visitor

RESULT = {"status": "failed", "summary": "Timeout in Zürich", "url": "https://ci.example/runs/7"}


def populate_features(instance):
    """Return the users, the projects and the approval ids, each by name."""
    project = create_project(instance, evidenceSinkType="database", approvalValidityMinutes=10 * YEAR_MINUTES)
    users = {name: project.add_member("user") for name in ("absent", "delegate", "suspended")}
    team = Team(instance, users["absent"], name="Finance")
    team.set_role(project, "user")
    project.set_rules(
        ("action == 'sign'", REQUIRE_PASSKEY),
        ("action == 'pay'", {"reviewers": [team.id]}),
        ("action == 'release'", {"quorum": 2, "reviewers": [users["absent"].id, users["suspended"].id]}),
        ("action == 'drop'", {"decide": "reject"}),
    )
    bound_key = project.add_key(agentId="billing", expiresAt="2999-01-01")
    # Its expiry warning is due at once.
    project.add_key(expiresAt=to_iso(get_time_ms() + DAY))
    approval_ids = _create_used_approvals(instance.owner, bound_key)
    approval_ids |= _create_granted_approvals(instance.owner, project)
    approval_ids |= _create_voted_approvals(instance.owner, project, users)

    voter = Voter(instance)
    with closing(voter.session):
        approval_ids["signed"] = project.create_approval(**build_action("sign"))
        voter.cast_signed_vote(approval_ids["signed"], {"decision": "accept"})
    with Visitor(instance) as visitor:
        visitor.sign_in(instance.owner.email)
        comment = visitor.read_hidden_fields() | {"text": "Signed on my laptop"}
        assert visitor.post(f"/inbox/{approval_ids['signed']}/comment", data=comment).status_code == 303
    wait_until(lambda: execute_sql(instance, "SELECT count(warn_at) FROM credentials") == [(1,)])
    return users | {"voter": voter.user}, {"features": project, "bound_key": bound_key}, approval_ids


def _create_used_approvals(owner, project):
    approval_ids = {name: project.create_approval() for name in ("usable", "revoked", "executed", "erased_on_request")}
    approval_ids["tool_baseline"] = project.create_approval(**build_tool_call(description="An earlier description."))
    approval_ids["tool_changed"] = project.create_approval(**build_tool_call())
    approval_ids["callback_skipped"] = project.create_approval(**build_callback("failing"))
    for approval_id in approval_ids.values():
        assert_json_response(owner.decide(approval_id))
    assert_json_response(owner.post(f"/approvals/{approval_ids['revoked']}/cancel"))
    for name in ("executed", "erased_on_request", "callback_skipped"):
        assert_json_response(project.post(f"/approvals/{approval_ids[name]}/consume?report=true"))
    for name in ("executed", "erased_on_request"):
        assert_json_response(project.post(f"/approvals/{approval_ids[name]}/result", RESULT))
    erasure = {"reason": "Requested by the customer", "confirm": True}
    assert_json_response(owner.post(f"/approvals/{approval_ids['erased_on_request']}/erase", erasure))

    question = {"resumeSchema": {"type": "array"}, "allowedActions": {"accept": False, "respond": True}}
    approval_ids["question"] = project.create_approval(**question)
    assert_json_response(owner.decide(approval_ids["question"], "respond", responseData=["DHL", None]))
    return approval_ids


def _create_granted_approvals(owner, project):
    granting = create_grant(project, owner, build_shell_call("git log"), match="command", commandPrefix="git log")
    granted_id = project.create_approval(runId=RUN_ID, **build_shell_call("git log -3"))
    # A forwarding header marks the client as remote.
    body = build_action("deploy") | build_callback("ok") | {"runId": "remote"}
    remote = assert_json_response(project.post("/approvals", body, headers={"X-Forwarded-For": "192.0.2.1"}))
    return {"granting": granting["id"], "granted": granted_id, "remote_callback": remote["id"]}


def _create_voted_approvals(owner, project, users):
    approval_ids = {name: project.create_approval(**build_action("pay")) for name in ("delegated", "team", "rerouted")}
    approval_ids["withdrawn_vote"] = project.create_approval(**build_action("release"))
    approval_ids["blocked"] = project.create_approval(
        action={"name": "drop"}, allowedActions={"reject": False}, **NO_EXPIRY
    )
    delegate(users["absent"], users["delegate"])
    assert_json_response(users["delegate"].decide(approval_ids["delegated"]))
    reroute = {"reviewers": [owner.id], "reason": "On leave"}
    assert_json_response(owner.post(f"/approvals/{approval_ids['rerouted']}/reroute", reroute))
    assert_json_response(users["suspended"].decide(approval_ids["withdrawn_vote"]), 202)
    set_suspended(owner, users["suspended"], is_suspended=True)
    wait_until(lambda: execute_sql(owner.instance, "SELECT 1 FROM unsatisfiable_approvals, unsatisfiable_rules"))
    return approval_ids
