import copy

import pytest

from harness.evidence import (
    BASE_TIME_MS,
    SIGNER,
    build_chain,
    build_log_records,
    encode_lines,
    get_problem_kinds,
    rehash_events,
    run_verify,
)
from sayso.evidence.checkpoints import Signer
from sayso.protocol.times import HOUR

FIRST, SECOND, THIRD = (build_chain(100 + hour, BASE_TIME_MS + hour * HOUR) for hour in range(3))
EVENTS = FIRST + SECOND + THIRD
LOG = build_log_records(EVENTS)


def verify_documents(documents, *options):
    return run_verify("-", "--key", SIGNER.key, *options, stdin=encode_lines(documents))


def build_rewritten_history():
    changed = copy.deepcopy(SECOND)
    changed[1]["oversight"]["reviewer_id"] = "usr_2"
    return FIRST + rehash_events(changed) + THIRD


@pytest.fixture
def older_checkpoint(tmp_path):
    """A checkpoint file with the BOM, CRLF and trailing spaces that an editor or email client adds."""
    path = tmp_path / "checkpoint.txt"
    path.write_bytes(build_log_records(FIRST + SECOND)["checkpoint"].replace("\n", " \r\n").encode("utf-8-sig"))
    return path


def test_complete_history_verifies_against_older_checkpoint(older_checkpoint):
    code, report = verify_documents([*EVENTS, LOG], "--checkpoint", older_checkpoint)
    assert (code, report["not_checked"]) == (0, [])
    assert report["logs"] == [{"log": SIGNER.key.log, "size": 9, "events": 9, "complete": True, "grew_from": [6]}]


def test_deleted_approval_is_reported_by_id():
    code, report = verify_documents([LOG, *FIRST, *THIRD])
    assert (code, get_problem_kinds(report)) == (1, {"deleted"})
    assert {problem["approval_id"] for problem in report["problems"]} == {SECOND[0]["approval_id"]}


def test_partial_allows_missing_approvals_but_not_truncated_chain():
    code, report = verify_documents([LOG, *SECOND], "--partial")
    assert (code, report["logs"][0]["complete"]) == (0, False)
    assert get_problem_kinds(verify_documents([LOG, *SECOND[:2]], "--partial")[1]) == {"not_as_logged"}


def test_partial_states_that_it_proves_no_period_and_names_interior_omission():
    unchecked = verify_documents([LOG, *FIRST, *THIRD], "--partial")[1]["not_checked"]
    assert "--partial proves no period" in unchecked[1]
    assert unchecked[2].endswith(f"two that are present (1), e.g. {SECOND[0]['approval_id']}.")
    assert "two that are present" not in str(verify_documents([LOG, *SECOND, *THIRD], "--partial")[1])


def test_rehashed_history_passes_only_without_log():
    assert run_verify("-", stdin=encode_lines(build_rewritten_history()))[0] == 0
    assert get_problem_kinds(verify_documents([LOG, *build_rewritten_history()])[1]) == {"not_as_logged", "not_logged"}
    assert get_problem_kinds(
        verify_documents(
            [
                build_log_records(build_rewritten_history()) | {"checkpoint": LOG["checkpoint"]},
                *build_rewritten_history(),
            ]
        )[1]
    ) == {"rewritten"}
    assert get_problem_kinds(
        verify_documents(
            [
                build_log_records(build_rewritten_history(), Signer(SIGNER.key.log, b"x" * 32)),
                *build_rewritten_history(),
            ]
        )[1]
    ) == {"signature"}


def test_older_checkpoint_detects_log_signed_again_with_same_key(older_checkpoint):
    assert verify_documents([build_log_records(build_rewritten_history()), *build_rewritten_history()])[0] == 0
    assert get_problem_kinds(
        verify_documents(
            [build_log_records(build_rewritten_history()), *build_rewritten_history()], "--checkpoint", older_checkpoint
        )[1]
    ) == {"rewritten"}
    assert get_problem_kinds(
        verify_documents([build_log_records(FIRST), *FIRST], "--checkpoint", older_checkpoint)[1]
    ) == {"log_cut"}


def test_missing_log_or_entries_fail_verification():
    assert get_problem_kinds(verify_documents(EVENTS)[1]) == {"no_log"}
    assert get_problem_kinds(verify_documents([LOG | {"first": None, "entries": []}, *EVENTS])[1]) == {"log_cut"}


def test_unlogged_event_passes_only_if_newer_and_allow_unlogged_is_set():
    assert get_problem_kinds(
        verify_documents([LOG, *EVENTS, *build_chain(7, BASE_TIME_MS)], "--allow-unlogged")[1]
    ) == {"not_logged"}
    newer_documents = [LOG, *EVENTS, *build_chain(7, BASE_TIME_MS + 9 * HOUR)]
    assert get_problem_kinds(verify_documents(newer_documents)[1]) == {"not_logged"}
    code, report = verify_documents(newer_documents, "--allow-unlogged")
    assert (code, "does not cover (3)" in report["not_checked"][0]) == (0, True)


def test_event_without_project_id_is_reported_as_not_logged():
    forged = copy.deepcopy(FIRST)
    del forged[2]["origin"]["projectId"]
    assert get_problem_kinds(verify_documents([build_log_records(FIRST[:2]), *rehash_events(forged)])[1]) == {
        "other_project",
        "not_logged",
    }
