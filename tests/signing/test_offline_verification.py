"""`sayso verify` on the evidence that a real server wrote for signed votes."""

from contextlib import closing

from harness.deliveries import build_http_sink_config
from harness.evidence import encode_lines, get_problem_kinds, run_verify
from harness.forgery import forge_args
from harness.instance import assert_json_response
from harness.rows import execute_sql
from sayso.protocol.times import DAY, get_time_ms, to_iso
from tests.signing.voter import REQUIRE_PASSKEY, Voter

ACCEPT = {"decision": "accept"}


def test_signature_verifies_with_any_sink_after_its_passkey_is_removed(instance, owner, sink):
    voter, absent_user = Voter(instance), instance.create_user("admin")
    delegation = {"userId": voter.user.id, "until": to_iso(get_time_ms() + DAY)}
    assert absent_user.call("PUT", "/me/delegation", delegation).is_success
    # Both projects are newer than the passkey, so its first vote records the registration.
    local_project, remote_project = instance.create_project(), instance.create_project(**build_http_sink_config(sink))
    for project in (local_project, remote_project):
        project.set_rules(("true", REQUIRE_PASSKEY | {"reviewers": [absent_user.id]}))
    local_id, remote_id = local_project.create_approval(), remote_project.create_approval()
    with closing(voter.session):
        for approval_id in (local_id, remote_id):
            voter.cast_signed_vote(approval_id, ACCEPT)
        [(passkey_id,)] = execute_sql(instance, f"SELECT id FROM passkeys WHERE user_id = '{voter.user.id}'")
        assert voter.post_form("/account/passkeys", {"do": "remove", "id": passkey_id}).status_code == 303
    assert_json_response(owner.post(f"/approvals/{local_id}/cancel"))

    def verify(project, *documents):
        key = owner.get(f"/projects/{project.id}/log/key").text
        return run_verify("-", "--key", key, stdin=b"\n".join(documents))

    export = owner.get(f"/projects/{local_project.id}/export/events").content
    sink_events = encode_lines(sink.wait_for_events(remote_id, "decided"))
    for exit_code, report in [
        verify(local_project, export),
        verify(local_project, owner.get(f"/approvals/{local_id}/bundle").content),
        verify(remote_project, sink_events, owner.get(f"/projects/{remote_project.id}/export/log").content),
        verify(remote_project, sink_events, owner.get(f"/approvals/{remote_id}/bundle").content),
    ]:
        assert (exit_code, report["skipped"].get("configuration_events"), report["signed_decisions"]) == (0, None, 1)
        assert report["configuration_events"] >= 3  # The rules, the registration and the removal.
        assert [signature["reviewer_id"] for signature in report["signatures"]] == [voter.user.id]

    exit_code, report = verify(local_project, forge_args(instance, local_project.id, export, local_id, {"amount": 900}))
    assert (exit_code, get_problem_kinds(report)) == (1, {"passkey_signature"})
