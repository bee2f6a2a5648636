import hashlib
import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import rfc8785
from webauthn.helpers import base64url_to_bytes

from harness.chains import assert_valid_chain, compute_digest
from harness.instance import REFUND, assert_json_response, run_sayso
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.evidence import assertions
from tests.signing.voter import REQUIRE_PASSKEY, Voter, list_events
from tests.web.site import build_editable_envelope, parse_page

ACCEPT = {"decision": "accept"}
QUESTION = {"resumeSchema": {"type": "boolean"}, "allowedActions": {"respond": True}}


@pytest.fixture(scope="module")
def voters(instance):
    created_voters = Voter(instance), Voter(instance)
    yield created_voters
    for voter in created_voters:
        voter.session.close()


def build_edit(amount, seen_amount=100):
    return ACCEPT | {"field.0": str(amount), "seen": compute_digest(REFUND["args"] | {"amount": seen_amount})}


def assert_passkey_required(response):
    assert assert_json_response(response, 403)["code"] == "passkey_required"


def assert_signed_by(event, voter):
    assertion = assertions.read_assertion(event)
    challenge = assertions.compute_event_challenge(event, assertion.nonce, assertion.quorum)
    authenticator = voter.authenticator
    assertions.verify_assertion(
        assertion, challenge, public_key=authenticator.public_key, origin=authenticator.origin, rp_id="localhost"
    )
    assert (event["oversight"]["reviewer_id"], event["passkeyRequired"]) == (voter.user.id, True)


def test_every_vote_of_a_quorum_has_its_assertion_in_its_event(owner, project, voters):
    first, second = voters
    project.set_rules(("true", REQUIRE_PASSKEY | {"quorum": 2}))
    approval_id = project.create_approval(**build_editable_envelope())
    first.cast_signed_vote(approval_id, build_edit(60))
    second.cast_signed_vote(approval_id, {"decision": "edit", "field.0": "70", "seen": build_edit(0, 60)["seen"]})
    first.cast_signed_vote(approval_id, build_edit(70, 70))

    events = list_events(owner, approval_id)
    assert_valid_chain(events)
    assert [event["event_type"] for event in events] == ["requested", "voted", "voted", "voted", "decided"]
    assert [event["oversight"]["decision"] for event in events[1:]] == ["edit", "edit", "accept", "edit"]
    for event, voter in zip(events[1:4], (first, second, first), strict=True):
        assert_signed_by(event, voter)
        assert event["oversight"]["passkey"]["quorum"] == 2
    assert all(event["passkeyRequired"] for event in events)
    assert "passkey" not in events[-1]["oversight"]
    approval = owner.get_approval(approval_id)
    assert (approval["passkeyRequired"], [vote["signed"] for vote in approval["votes"]]) == (True, [True, True])


def test_signed_grant_matches_the_documented_challenge_and_skips_passkey_requests(owner, project, voters):
    voter, run = voters[0], {"runId": "run-1"}
    project.set_rules(("args.amount >= 100", REQUIRE_PASSKEY))
    approval_id = project.create_approval(**run)
    voter.cast_signed_vote(approval_id, {"decision": "grant", "grant.match": "action", "grant.minutes": "15"})

    event = list_events(owner, approval_id)[-1]
    assert_signed_by(event, voter)
    oversight = event["oversight"]
    expires_at, decided_at = map(datetime.fromisoformat, (oversight["grant"]["expiresAt"], oversight["decided_at"]))
    assert expires_at - decided_at == timedelta(minutes=15)
    statement = {
        "spec": "sayso.decision.v1",
        "approvalId": approval_id,
        "action": "send_refund",
        "argsSha256": compute_digest(REFUND["args"]),
        "reviewerId": voter.user.id,
        "decision": "accept",
        "response": None,
        "grant": {"match": "action", "commandPrefix": None, "durationMs": 900_000},
        "quorum": 1,
        "nonce": oversight["passkey"]["nonce"],
    }
    client_data = json.loads(base64url_to_bytes(oversight["passkey"]["clientDataJSON"]))
    assert base64url_to_bytes(client_data["challenge"]) == hashlib.sha256(rfc8785.dumps(statement)).digest()
    assert project.submit(**run).json()["status"] == "pending"
    assert project.submit(**run, action=REFUND | {"args": {"amount": 5}}).json()["status"] == "decided"


def test_assertion_for_anything_else_is_refused(owner, project, voters):
    voter, colleague = voters
    project.set_rules(("true", REQUIRE_PASSKEY))
    approval_id, other_id = (project.create_approval(**build_editable_envelope()) for _ in range(2))
    grant = {"decision": "grant", "grant.match": "args", "grant.minutes": "15"}
    answer = {"decision": "respond", "note": "No"}

    def sign(fields=ACCEPT, **overrides):
        return voter.sign_form(approval_id, fields, **overrides)

    forms = {
        "other args": build_edit(500) | sign(build_edit(60)),
        "an edit instead of an accept": build_edit(60) | sign(),
        "another approval": ACCEPT | voter.sign_form(other_id, ACCEPT),
        "another origin": ACCEPT | sign(origin="http://localhost:1"),
        "another user's assertion": ACCEPT | colleague.sign_form(approval_id, ACCEPT),
        "another user's passkey": ACCEPT | sign(authenticator=colleague.authenticator),
        "no user verification": ACCEPT | sign(is_user_verified=False),
        "another nonce": ACCEPT | sign() | {"passkey.nonce": sign()["passkey.nonce"]},
        "an added grant": grant | sign(),
        "a longer grant": grant | {"grant.minutes": "480"} | sign(grant),
        "a wider grant": grant | {"grant.match": "action"} | sign(grant),
        "another answer": answer | {"note": "Yes"} | sign(answer),
    }
    empty_response = dict.fromkeys(("clientDataJSON", "authenticatorData", "signature"), "")
    truncated = json.loads(sign()["passkey.credential"]) | {"response": empty_response}
    for credential in ("{", "[]", '{"id": 1}', "[" * 15_000, "x" * 20_000, json.dumps(truncated)):
        forms[credential[:20]] = ACCEPT | sign() | {"passkey.credential": credential}
    statuses = {name: voter.submit_decision(approval_id, form).status_code for name, form in forms.items()}
    assert statuses == dict.fromkeys(forms, 403)
    assert [event["event_type"] for event in list_events(owner, approval_id)] == ["requested"]
    voter.cast_signed_vote(approval_id, answer)
    assert_signed_by(list_events(owner, approval_id)[-1], voter)


def test_replayed_assertion_is_refused_when_the_same_args_return(owner, project, voters):
    voter, colleague = voters
    project.set_rules(("true", REQUIRE_PASSKEY | {"quorum": 2}))
    approval_id = project.create_approval(**build_editable_envelope())
    signature = voter.sign_form(approval_id, build_edit(60))
    assert voter.submit_decision(approval_id, build_edit(60) | signature).status_code == 303
    colleague.cast_signed_vote(approval_id, build_edit(70, 60))
    assert "has been used" in parse_page(voter.submit_decision(approval_id, build_edit(60, 70) | signature), 403).text
    assert [vote["delta"] for vote in owner.get_approval(approval_id)["votes"]] == [{"amount": 70}]


def test_assertion_from_a_removed_passkey_is_refused(instance, project):
    voter = Voter(instance)
    project.set_rules(("true", REQUIRE_PASSKEY))
    approval_id = project.create_approval()
    signature = voter.sign_form(approval_id, ACCEPT)
    [(passkey_id,)] = execute_sql(instance, f"SELECT id FROM passkeys WHERE user_id = '{voter.user.id}'")
    with closing(voter.session):
        assert voter.post_form("/account/passkeys", {"do": "remove", "id": passkey_id}).status_code == 303
        text = parse_page(voter.submit_decision(approval_id, ACCEPT | signature), 403).text
        assert "not registered to your account" in text
        assert "You have no passkey yet" in text
        assert voter.request_challenge(approval_id, ACCEPT) == {}


def test_token_command_and_bulk_accept_cannot_approve_but_can_reject(instance, owner, project):
    project.set_rules(("true", REQUIRE_PASSKEY))
    approval_id, question_id = project.create_approval(**build_editable_envelope()), project.create_approval(**QUESTION)
    assert_passkey_required(owner.decide(approval_id))
    assert_passkey_required(owner.decide(approval_id, grant={}))
    assert_passkey_required(owner.decide(approval_id, "edit", editedArgs={"amount": 1}))
    assert_passkey_required(owner.decide(approval_id, "respond", response="Yes"))
    assert_passkey_required(owner.decide(question_id, "respond", responseData=False))
    result = run_sayso("decide", approval_id, "accept", "--url", instance.url, SAYSO_TOKEN=owner.secret)
    assert result.returncode != 0
    assert f"{instance.origin}/inbox/{approval_id}" in result.stderr
    with instance.open_session(owner.email) as session:
        assert_passkey_required(session.post(f"/api/v1/approvals/{approval_id}/decide", json=ACCEPT))
        form = ACCEPT | {"csrf": session.headers["X-CSRF-Token"], "id": approval_id, "confirmed": "1"}
        assert "It needs your passkey" in parse_page(session.post("/bulk", data=form)).text
    assert project.poll(approval_id)["status"] == "pending"
    assert assert_json_response(owner.decide(approval_id, "reject"))["decision"] == "reject"


def test_slack_card_links_to_the_page_and_a_stale_button_is_refused(instance, owner, project, slack):
    project.configure(slackChannel="C1")
    project.set_rules(("true", REQUIRE_PASSKEY))
    approval_id = project.create_approval()
    buttons = slack.wait_for_buttons(approval_id)
    assert set(buttons) == {"reject", "open"}
    assert "with your passkey" in json.dumps(slack.find_cards(approval_id))
    click = slack.build_click_payload(buttons["reject"] | {"action_id": "accept"}, owner.email)
    slack.send_over_http(instance.url, click)
    wait_until(lambda: "must be signed with your passkey" in repr(slack.ephemeral))
    assert project.poll(approval_id)["status"] == "pending"


def test_failed_rule_and_edited_args_keep_the_requirement(owner, project, voters):
    voter = voters[0]
    project.set_rules(("args.total > 1", REQUIRE_PASSKEY), ("true", {"decide": "accept"}))
    assert_passkey_required(owner.decide(project.create_approval()))
    project.set_rules(("args.total > 1", {}), ("true", REQUIRE_PASSKEY))
    assert_passkey_required(owner.decide(project.create_approval()))

    project.set_rules(("args.amount > 200", REQUIRE_PASSKEY | {"quorum": 2}))
    approval_id = project.create_approval(**build_editable_envelope())
    project.set_rules()
    assert voter.request_challenge(approval_id, build_edit(150)) == {}
    assert_passkey_required(owner.decide(approval_id, "edit", editedArgs={"amount": 300}))
    page = parse_page(voter.submit_decision(approval_id, build_edit(300)), 403)
    assert "Nothing was decided. These values need a passkey’s signature. Decide again" in page.text
    assert page.find_all("noscript")
    voter.cast_signed_vote(approval_id, build_edit(300))
    assert_passkey_required(owner.decide(approval_id, "edit", editedArgs={"amount": 100}))
    assert [event.get("passkeyRequired") for event in list_events(owner, approval_id)] == [None, True]


def test_delegate_signs_with_their_own_passkey_and_a_reroute_keeps_the_requirement(owner, project, voters):
    absent_voter, delegate = voters
    project.set_rules(("true", REQUIRE_PASSKEY | {"reviewers": [absent_voter.user.id]}))
    approval_id, rerouted_id = project.create_approval(), project.create_approval()
    until = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    assert_json_response(absent_voter.user.call("PUT", "/me/delegation", {"userId": delegate.user.id, "until": until}))
    assert_passkey_required(delegate.user.decide(approval_id))
    borrowed_signature = delegate.sign_form(approval_id, ACCEPT, authenticator=absent_voter.authenticator)
    assert delegate.submit_decision(approval_id, ACCEPT | borrowed_signature).status_code == 403
    delegate.cast_signed_vote(approval_id, ACCEPT)
    assert_signed_by(list_events(owner, approval_id)[-1], delegate)
    assert absent_voter.user.call("DELETE", "/me/delegation").is_success

    assert_json_response(owner.post(f"/approvals/{rerouted_id}/reroute", {"reviewers": [owner.id], "reason": "Absent"}))
    assert_passkey_required(owner.decide(rerouted_id))


def test_escalation_keeps_the_requirement(owner, project, voters):
    voter = voters[0]
    escalation = {"escalateAfterMinutes": 0.001, "escalateTo": [voter.user.id]}
    project.set_rules(("true", REQUIRE_PASSKEY | {"reviewers": [owner.id]} | escalation))
    approval_id = project.create_approval()
    wait_until(lambda: voter.user.decide(approval_id).json()["code"] != "not_a_reviewer")
    assert_passkey_required(voter.user.decide(approval_id))
    voter.cast_signed_vote(approval_id, ACCEPT)
    assert_signed_by(list_events(owner, approval_id)[-1], voter)


def test_rule_is_refused_with_an_automatic_accept_or_an_ip_address(owner, project, shared_instances):
    def save_rule(user, project_id, then):
        rules = [{"name": "Signed", "when": "true", "then": REQUIRE_PASSKEY | then}]
        return assert_json_response(user.call("PUT", f"/projects/{project_id}/rules", {"rules": rules}), 400)["error"]

    for then in ({"decide": "accept"}, {"decide": "Accept", "samplePercent": 10}):
        assert save_rule(owner, project.id, then).startswith("rules.0.then.requirePasskey: an accept rule approves")
    server = shared_instances("sqlite")
    error = save_rule(server.owner, server.create_project().id, {})
    assert f"Set SAYSO_PUBLIC_URL to http://localhost:{server.port}" in error


def test_rule_editor_previews_saves_and_clears_the_option(owner, project, voters):
    voter, path = voters[0], f"/projects/{project.id}/rules"
    project.create_approval()
    form = {"do": "save", "rules.0.name": "Signed", "rules.0.when": "true"}
    checked_form = form | {"rules.0.requirePasskey": "on"}
    assert "Passkey required" in parse_page(voter.post_form(path, checked_form | {"do": "replay"})).text
    text = parse_page(voter.post_form(path, checked_form | {"rules.0.decide": "accept"}), 400).text
    assert "Require a passkey: an accept rule approves" in text
    assert voter.post_form(path, checked_form).status_code == 303
    page = parse_page(voter.session.get(path))
    assert "checked" in page.get_input("rules.0.requirePasskey")
    assert "ask 1 person to sign with a passkey" in page.text
    assert voter.post_form(path, form).status_code == 303
    assert "requirePasskey" not in assert_json_response(owner.get(path))["rules"][0]["then"]


def test_signed_grant_on_large_args_keeps_its_duration(owner, project, voters):
    """The vote is computed in a thread, at an earlier time than its transaction's."""
    project.set_rules(("true", REQUIRE_PASSKEY))
    approval_id = project.create_approval(action={"name": "write_file", "args": {"content": "x" * 600_000}})
    voters[0].cast_signed_vote(approval_id, {"decision": "grant", "grant.match": "action", "grant.minutes": "15"})
    assert_signed_by(list_events(owner, approval_id)[-1], voters[0])
