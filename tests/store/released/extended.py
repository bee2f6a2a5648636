"""The part of the scenario that stores every state, and every JSON key and table of the first release."""

from harness.deliveries import wait_for_approval, wait_for_delivery
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from tests.web.site import Visitor

YEAR_MINUTES = 365 * 24 * 60
NO_EXPIRY = {"expiresAt": "2999-01-01T00:00:00Z"}
EDITABLE = {"allowedActions": {"edit": True, "respond": True}, "editableFields": {"amount": {"type": "int"}}}
SUSPENDED_RUN = {"status": "suspended", "steps": {"pay": {"status": "suspended", "suspendedAt": 1}}}


def build_action(name, **args):
    return {"action": {"name": name, "args": args}} | NO_EXPIRY


def build_callback(path):
    return {"resumeUrl": f"http://agent.example/{path}?token=resume-token"}


def respond_by_path(endpoint, request):
    """Respond as every origin, sink and webhook of the scenario."""
    path = request.target.partition("?")[0]
    is_repeated = sum(received.target == request.target for received in endpoint.received) > 1
    if path == "/hanging" or (path == "/retried" and is_repeated):
        return endpoint.hang()
    if path.endswith("/runs/suspended"):
        return StubResponse(body=SUSPENDED_RUN)
    if path.endswith("/runs/unknown"):
        return StubResponse(404)
    if path in ("/ok", "/events"):
        return StubResponse()
    return StubResponse(502, b"Bad gateway", {"Retry-After": 3600})


def create_project(instance, plugin="http", **config):
    return instance.create_project(plugin, sla=10 * YEAR_MINUTES, **config)


def populate_before_backup(instance):
    """Return the ids of the approvals that the restore marks, and of the one that the next start erases."""
    restored_project = create_project(instance, evidenceSinkType="database", approvalValidityMinutes=10 * YEAR_MINUTES)
    erasing_project = create_project(instance, evidenceSinkType="none", eraseAfterDays=1e-8)
    approval_ids = {
        "restored": restored_project.create_approval(**build_callback("ok"), **NO_EXPIRY),
        "unconfirmed": restored_project.create_approval(),
        "erased": erasing_project.create_approval(**build_callback("ok")),
    }
    assert_json_response(instance.owner.decide(approval_ids["unconfirmed"]))
    assert_json_response(instance.owner.decide(approval_ids["erased"], "reject", reason="Duplicate order"))
    wait_for_delivery(instance.owner, approval_ids["erased"])
    return erasing_project, approval_ids


def populate_after_restore(instance, erasing_project, approval_ids, provider):
    """Return the users, the projects and the approval ids, each by name. Kill the server right afterwards."""
    wait_until(lambda: execute_sql(instance, "SELECT 1 FROM approvals WHERE action_key = 0"))
    erasing_project.configure(eraseAfterDays=None)

    users = {name: instance.create_user() for name in ("alice", "bob", "carol", "outsider")}
    projects = {
        "rules": create_project(instance, evidenceSinkType="database"),
        "default_sink": create_project(instance),
    }
    for user in users.values():
        assert_json_response(
            instance.owner.call("PUT", f"/projects/{projects['rules'].id}/members/{user.id}", {"role": "user"})
        )
    approval_ids |= _create_routed_approvals(instance.owner, projects["rules"], users)
    approval_ids |= _create_polled_approvals(instance.owner, projects["default_sink"], users)
    approval_ids |= _create_notified_approval(instance)
    _create_sign_in_rows(instance, users["outsider"], provider)
    return users, projects, approval_ids | _create_undelivered_approvals(instance)


def _create_routed_approvals(owner, project, users):
    alice, bob, carol = users["alice"], users["bob"], users["carol"]
    escalation = {"escalateAfterMinutes": 0.001, "escalateTo": [carol.id], "channels": ["webhook"]}
    rules = [
        ("action == 'deploy'", {"reviewers": [alice.id]} | escalation),
        ("action == 'wire' && args.amount > 1000", {"quorum": 2, "reviewers": [alice.id, bob.id]}),
        ("action == 'wire'", {"reviewers": [alice.id]}),
        ("action == 'audit' && args.missing > 0", {"reviewers": [alice.id, bob.id, carol.id]}),
        ("action == 'audit'", {"quorum": 3, "reviewers": [alice.id, bob.id, carol.id]}),
        ("action == 'ping'", {"decide": "accept"}),
    ]
    project.set_rules(*rules)
    approval_ids = {
        "escalated": project.create_approval(**build_action("deploy")),
        "quorum": project.create_approval(**build_action("wire", amount=2000)),
        "routed_after_edit": project.create_approval(**build_action("wire", amount=10), **EDITABLE),
        "routed_after_failure": project.create_approval(**build_action("audit")),
        "accepted_by_rule": project.create_approval(**build_action("ping")),
    }
    assert_json_response(alice.decide(approval_ids["quorum"]), 202)
    assert_json_response(alice.decide(approval_ids["routed_after_edit"], "edit", editedArgs={"amount": 5000}), 202)
    wait_until(lambda: carol.get_approval(approval_ids["escalated"])["canAct"])
    return approval_ids


def _create_polled_approvals(owner, project, users):
    approval_ids = {
        name: project.create_approval(**EDITABLE)
        for name in ("unconsumed", "consumed", "edited", "responded", "cancelled")
    }
    approval_ids["assigned"] = project.create_approval(
        riskTier="high", agentId="refund-agent", workflowName="Refunds", **NO_EXPIRY
    )

    assert_json_response(owner.decide(approval_ids["unconsumed"]))
    assert_json_response(owner.decide(approval_ids["consumed"]))
    assert_json_response(
        project.post(f"/approvals/{approval_ids['consumed']}/consume", headers={"Idempotency-Key": "consume-key"})
    )
    reasons = {"editReason": "other", "editReasonText": "Partial refund", "reason": "Agreed by phone"}
    assert_json_response(owner.decide(approval_ids["edited"], "edit", editedArgs={"amount": 50}, **reasons))
    assert_json_response(owner.decide(approval_ids["responded"], "respond", response="Which order?"))
    assert_json_response(owner.post(f"/approvals/{approval_ids['cancelled']}/cancel", {"reason": "Order withdrawn"}))
    assert_json_response(owner.call("PUT", f"/projects/{project.id}/members/{users['bob'].id}", {"role": "user"}))
    assert_json_response(
        owner.post(
            f"/approvals/{approval_ids['assigned']}/assign", {"userId": users["bob"].id, "note": "Your customer"}
        )
    )

    project.configure(sla=0.001)
    approval_ids["expired"] = project.create_approval()
    wait_until(lambda: execute_sql(owner.instance, "SELECT 1 FROM approvals WHERE state = 'expired'"))
    project.configure(sla=10 * YEAR_MINUTES)
    return approval_ids


def _create_notified_approval(instance):
    """The Slack message fills `cards`, the failing webhook `lanes` and `notices`, and the reminder `timers`."""
    webhook = {"webhookUrl": "http://hook.example/failing", "webhookSecret": "whsec_" + "A" * 43 + "="}
    project = create_project(instance, slackChannel="C1", **webhook)
    approval_id = project.create_approval(**NO_EXPIRY)
    wait_until(
        lambda: (
            execute_sql(instance, "SELECT 1 FROM cards")
            and execute_sql(instance, "SELECT 1 FROM lanes WHERE failures > 0")
        )
    )
    project.configure(slackChannel=None)
    return {"notified": approval_id}


def _create_sign_in_rows(instance, user, provider):
    with Visitor(instance) as visitor:
        provider.sign_in(
            visitor, {"sub": "subject-1", "email": user.email, "email_verified": True, "groups": ["Staff"]}
        )
    with Visitor(instance) as visitor:
        visitor.sign_in("nobody@example.com", "incorrect password")


def _create_undelivered_approvals(instance):
    """Call this last: the server must be killed while two callbacks hang and the Mastra resume is deferred."""
    owner, project = instance.owner, create_project(instance)
    failing_sink = create_project(instance, evidenceSinkType="http", evidenceSinkUrl="http://sink.example/failing")
    sink_without_uri = create_project(instance, evidenceSinkType="http", evidenceSinkUrl="http://sink.example/events")
    mastra = create_project(instance, "mastra", baseUrl="http://mastra.example")
    approval_ids = {
        "sink_without_uri": sink_without_uri.create_approval(),
        "recording": failing_sink.create_approval(),
        "failing_callback": project.create_approval(**build_callback("failing")),
        "manual_retry": project.create_approval(**build_callback("retried")),
        "pause_marked": mastra.create_approval(runId="suspended", workflowId="refunds", stepId="pay"),
    }
    for approval_id in approval_ids.values():
        owner.decide(approval_id).raise_for_status()
    wait_for_approval(owner, approval_ids["sink_without_uri"], lambda approval: len(approval["receipts"]) == 2)
    retry_path = f"/approvals/{approval_ids['manual_retry']}/retry-resume"
    owner.post(retry_path, headers={"Prefer": "respond-async"}).raise_for_status()

    approval_ids["resuming"] = project.create_approval(**build_callback("hanging"))
    approval_ids["deferred"] = mastra.create_approval(runId="unknown", workflowId="refunds", stepId="pay")
    for name in ("resuming", "deferred"):
        assert_json_response(owner.decide(approval_ids[name], wait=False), 202)
    wait_until(
        lambda: any(
            b"waiting_for" in progress for (progress,) in execute_sql(instance, "SELECT progress FROM approvals")
        )
    )
    return approval_ids
