"""`sayso verify` on a real server's period export that holds a signed vote."""

from contextlib import closing

from harness.deliveries import build_http_sink_config
from harness.evidence import encode_lines, get_problem_kinds, run_verify
from tests.signing.voter import REQUIRE_PASSKEY, Voter
from tests.verify.test_server_periods import create_time_boundary, export_period


def test_signed_decision_in_http_sink_verifies_with_earlier_passkey_and_rules(instance, owner, sink, tmp_path):
    voter, project = Voter(instance), instance.create_project(**build_http_sink_config(sink))
    project.set_rules(("true", REQUIRE_PASSKEY))
    earlier_id, approval_id = project.create_approval(), project.create_approval()
    with closing(voter.session):
        voter.cast_signed_vote(earlier_id, {"decision": "accept"})
        start = create_time_boundary()
        voter.cast_signed_vote(approval_id, {"decision": "accept"})
    sink_path = tmp_path / "sink.jsonl"
    chains = [sink.wait_for_events(decided_id, "decided") for decided_id in (earlier_id, approval_id)]
    sink_path.write_bytes(b"".join(map(encode_lines, chains)))
    arguments = export_period(owner, project, tmp_path / "period.jsonl", start, create_time_boundary())

    exit_code, report = run_verify(sink_path, *arguments)

    assert (exit_code, report["scope"], report["approvals"], report["signed_decisions"]) == (0, "period", 1, 1), report
    assert report["skipped"]["events"] == len(chains[0])
    assert b'"rules_saved"' in arguments[0].read_bytes()
    assert get_problem_kinds(run_verify(*arguments)[1]) == {"external_events"}
