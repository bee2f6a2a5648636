"""Every part of a log record is verified, is reported as a problem, or is counted as skipped."""

import json

import pytest

from harness.evidence import (
    SIGNER,
    build_bundle,
    build_chain,
    build_entries,
    build_erasure_record,
    build_log_records,
    encode_lines,
    get_problem_kinds,
    run_verify,
)
from harness.instance import run_sayso
from sayso.evidence.checkpoints import Signer

EVENTS = build_chain(10) + build_chain(20) + build_chain(30)
LOG = build_log_records(EVENTS)
BUNDLE = build_bundle(EVENTS, [0, 1, 2], since=3)
OTHER_SIGNER = Signer(SIGNER.key.log, b"x" * 32)
EMPTY_RECORD = {"spec": "sayso.log.v1", "log": SIGNER.key.log}
ZERO_HASH = "A" * 43 + "="


def verify_documents(documents, *options):
    return run_verify("-", "--key", SIGNER.key, *options, stdin=encode_lines(documents))


def get_text_verdict(documents):
    return run_sayso("verify", "-", "--key", SIGNER.key, stdin=encode_lines(documents).decode()).stdout


@pytest.mark.parametrize("options", [[], ["--key", SIGNER.key, "--allow-unlogged", "--partial"]])
def test_forged_event_that_wraps_the_real_event_is_reported(options):
    forged = EVENTS[1] | {"oversight": {"decision": "accept"}, "spec": "sayso.log.v1", "log": "x"}
    documents = [LOG, EVENTS[0], forged | {"events": [EVENTS[1]]}, *EVENTS[2:]]
    code, report = run_verify("-", *options, stdin=encode_lines(documents))
    assert (code, report["problems"][0]["kind"]) == (1, "invalid_record")


INVALID_RECORDS = {
    "unknown member": (LOG | {"note": "approved"}, "invalid_record"),
    "unknown proof member": (BUNDLE | {"proofs": [BUNDLE["proofs"][0] | {"note": 1}]}, "invalid_record"),
    "unknown consistency member": (BUNDLE | {"consistency": BUNDLE["consistency"] | {"note": 1}}, "invalid_record"),
    "extra entry element": (LOG | {"entries": [[*LOG["entries"][0], "approved"]]}, "invalid_record"),
    "unknown spec": (LOG | {"spec": "sayso.log.v2"}, "unreadable"),
    "unknown log": (build_log_records(EVENTS, Signer("sayso/other", b"x" * 32)), "unknown_log"),
    "empty record": (EMPTY_RECORD, "invalid_record"),
    "empty checkpoint": (LOG | {"checkpoint": ""}, "invalid_record"),
    "events without proofs": (LOG | {"events": EVENTS[:1]}, "invalid_record"),
    "event without its proof": (BUNDLE | {"events": EVENTS[:4]}, "proof"),
    "nested record": (BUNDLE | {"events": [LOG]}, "unreadable"),
    "proofs without checkpoint": (BUNDLE | {"checkpoint": None}, "invalid_record"),
    "wrong proof": (BUNDLE | {"proofs": [*BUNDLE["proofs"], BUNDLE["proofs"][0] | {"index": 5}]}, "proof"),
    "wrong consistency": (LOG | {"consistency": {"old_size": 8, "hashes": [ZERO_HASH]}}, "proof"),
    "consistency from a larger size": (LOG | {"consistency": {"old_size": 10, "hashes": []}}, "proof"),
    "other verifier_key": (LOG | {"verifier_key": str(OTHER_SIGNER.key)}, "invalid_record"),
    "text as verifier_key": (LOG | {"verifier_key": "approved"}, "invalid_record"),
    "extra signature line": (LOG | {"checkpoint": LOG["checkpoint"] + "— auditor approved\n"}, "signature"),
    "unsigned entries": (EMPTY_RECORD | {"first": 9, "entries": build_entries(build_chain())}, "unsigned_entries"),
    "repeated entry with other label": (LOG | {"entries": [[LOG["entries"][0][0], "apr_x", 1]]}, "rewritten"),
    "erasure by another key": (build_erasure_record(EVENTS[:3], OTHER_SIGNER), "signature"),
    "erasure of unlogged events": (build_erasure_record(build_chain()), "not_logged"),
}


@pytest.mark.parametrize(("record", "expected_kind"), INVALID_RECORDS.values(), ids=INVALID_RECORDS)
def test_unverifiable_record_beside_a_valid_export_is_reported(record, expected_kind):
    code, report = verify_documents([LOG, *EVENTS, record])
    assert (code, get_problem_kinds(report)) == (1, {expected_kind})


def test_repeated_key_in_a_log_record_is_reported():
    line = json.dumps(LOG).replace('"first": 0', '"first": "approved", "first": 0')
    code, report = run_verify("-", stdin=encode_lines(EVENTS) + line.encode())
    assert (code, "repeats a key" in report["problems"][0]["cause"]) == (1, True)


def test_entry_label_must_match_its_event():
    entries = [[LOG["entries"][0][0], "apr_other", 1], *LOG["entries"][1:]]
    assert get_problem_kinds(verify_documents([LOG | {"entries": entries}, *EVENTS])[1]) == {"entry_mismatch"}


def test_skipped_input_is_counted():
    other_log = build_log_records(EVENTS, Signer("sayso/other", b"x" * 32))
    unsigned_entries = EMPTY_RECORD | {"first": 9, "entries": build_entries(build_chain())}
    code, report = verify_documents([LOG, *EVENTS, other_log, unsigned_entries, *build_chain()], "--allow-unlogged")
    assert (code, report["scope"]) == (0, "partial_log")
    assert report["skipped"] == {"log_records": 1, "log_entries": 3, "events": 3}
    assert verify_documents([LOG, *EVENTS[:3]], "--partial")[1]["skipped"] == {"log_entries": 6}
    code, report = run_verify("-", stdin=encode_lines([LOG, *EVENTS]))
    assert (code, report["scope"], report["skipped"]) == (0, "chains", {"log_records": 1})


@pytest.mark.parametrize("since", range(10))
def test_consistency_proof_without_its_checkpoint_is_verified_or_counted(since):
    bundle = build_bundle(EVENTS, [0, 1, 2], since)
    needs_checkpoint = since in (1, 2, 4, 8)
    code, report = verify_documents([bundle])
    assert (code, report["skipped"]) == (0, {"consistency_proofs": 1} if needs_checkpoint else {})
    bundle["consistency"]["hashes"][: int(not needs_checkpoint)] = [ZERO_HASH]
    assert get_problem_kinds(verify_documents([bundle])[1]) == {"proof"}


def test_verdict_for_one_event_and_its_proof_covers_only_that_event():
    bundle = build_bundle(EVENTS, [0])
    assert verify_documents([bundle])[1]["scope"] == "partial_log"
    assert get_text_verdict([bundle]).startswith("Verified only: 1 event of 1 approval. This is not the whole history.")
    assert verify_documents([LOG, *EVENTS])[1]["scope"] == "complete_log"


def test_log_without_events_exits_with_1_unless_it_is_empty():
    assert [verify_documents([LOG], *options)[0] for options in ([], ["--partial"])] == [1, 1]
    assert verify_documents([build_log_records([]) | {"first": None}])[0] == 0


def test_verdict_names_erased_approvals():
    documents, approval_id = [LOG, build_erasure_record(EVENTS[:3]), *EVENTS[3:]], EVENTS[0]["approval_id"]
    code, report = verify_documents(documents)
    assert (code, report["events"], report["erased_events"], report["erased_approval_ids"]) == (0, 6, 3, [approval_id])
    assert f"3 events of 1 approval.\n  {approval_id}\n" in get_text_verdict(documents)


def test_erasure_statement_covers_neither_partial_chain_nor_other_approval():
    statement = build_erasure_record(EVENTS[:3])
    assert get_problem_kinds(verify_documents([LOG, statement, *EVENTS[:2], *EVENTS[3:]])[1]) == {"not_as_logged"}
    assert get_problem_kinds(verify_documents([LOG, statement, *EVENTS[6:]])[1]) == {"deleted"}
    statement["erasure"]["entries"] += build_entries(EVENTS[3:6])
    assert get_problem_kinds(verify_documents([LOG, statement, *EVENTS[6:]])[1]) == {"signature", "deleted"}
