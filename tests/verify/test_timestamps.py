"""`sayso verify` on tokens that `openssl ts` issued."""

import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from typer.testing import CliRunner

from harness.evidence import (
    SIGNER,
    build_bundle,
    build_chain,
    build_entries,
    build_log_records,
    encode_lines,
    get_problem_kinds,
    run_verify,
)
from harness.timestamp_authority import TimestampAuthority
from harness.waiting import wait_until
from sayso.cli import app
from sayso.evidence.merkle import Frontier, build_consistency_proof, hash_leaf
from sayso.evidence.timestamps import TokenError, load_roots, verify_token
from sayso.protocol.times import DAY, MINUTE, from_iso, get_time_ms


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return TimestampAuthority(tmp_path_factory.mktemp("authority"))


def build_timestamp(authority, events, size, checkpoint_time=None):
    leaves = [hash_leaf(entry[0]) for entry in build_entries(events)]

    def get_subtree_root(start, end):
        return Frontier(leaves[start:end]).compute_root()

    note = SIGNER.sign(size, get_subtree_root(0, size), checkpoint_time or get_time_ms())
    hashes = build_consistency_proof(get_subtree_root, size, len(events))
    return msgspec.to_builtins({"note": note, "token": authority.issue_token(note.encode()), "hashes": hashes})


@pytest.fixture
def verify_log(tmp_path):
    def verify(events, timestamps, *roots):
        (path := tmp_path / "log.jsonl").write_bytes(
            encode_lines([build_log_records(events) | {"timestamps": timestamps}, *events])
        )
        return run_verify(path, "--key", SIGNER.key, *(f"--timestamp-root={root}" for root in roots))[1]

    return verify


def test_report_states_coverage_delay_and_whether_the_authority_was_checked(authority, verify_log, tmp_path):
    now = get_time_ms()
    events = [*build_chain(at=now - 30 * DAY + MINUTE), *build_chain(at=now), *build_chain(at=now + DAY)]
    timestamps = [build_timestamp(authority, events, size) for size in (2, 6)]

    report = verify_log(events, timestamps, authority.root_path)
    [result] = report["timestamps"]
    assert report["ok"]
    assert (result["tokens"], result["authorities"], result["authority_checked"]) == (2, ["CN=Test Authority"], True)
    assert (result["covered_events"], result["uncovered_events"], result["late_events"]) == (6, 3, 3)
    assert result["latest"]["size"] == 6
    assert now - 1000 < from_iso(result["latest"]["existed_by"]) <= get_time_ms()
    assert not any("--timestamp-root" in line for line in report["not_checked"])

    text = CliRunner().invoke(app, ["verify", str(tmp_path / "log.jsonl"), "--key", str(SIGNER.key)]).stdout
    assert "(2, from CN=Test Authority, unverified)" in text
    assert f"Its first 6 entries existed by {result['latest']['existed_by']}." in text
    assert "after the time that they state: 3. The longest delay is 30 days" in text
    assert "Not checked: The timestamp authority" in text


def test_time_after_a_covering_token_fails_beyond_the_tolerance(authority, verify_log):
    now = get_time_ms()
    for event_time, checkpoint_time, expected_count in (
        (now + 4 * MINUTE, now + 4 * MINUTE, 0),
        (now + 10 * MINUTE, now, 3),
        (now, now + 10 * MINUTE, 1),
    ):
        events = build_chain(at=event_time)
        report = verify_log(events, [build_timestamp(authority, events, 3, checkpoint_time)])
        assert [problem["kind"] for problem in report["problems"]] == ["postdated"] * expected_count


def test_wrong_or_absent_tokens_fail(authority, verify_log, tmp_path):
    events, other_events = build_chain(at=get_time_ms()), build_chain(at=get_time_ms())
    timestamp, other_timestamp = (build_timestamp(authority, chain, 3) for chain in (events, other_events))
    other_root = TimestampAuthority(tmp_path).root_path

    assert verify_log(events, [timestamp], other_root, authority.root_path)["ok"]
    for timestamps, roots, expected_kinds in (
        ([timestamp], [other_root], {"timestamp", "no_timestamp"}),
        ([], [authority.root_path], {"no_timestamp"}),
        ([timestamp | {"token": other_timestamp["token"]}], [], {"timestamp"}),
        ([timestamp | {"token": timestamp["token"][:400]}], [], {"timestamp"}),
        ([timestamp | {"note": timestamp["note"].replace("time 2", "time 1")}], [], {"signature"}),
        ([other_timestamp], [], {"rewritten"}),
    ):
        assert get_problem_kinds(verify_log(events, timestamps, *roots)) == expected_kinds

    for arguments, message in ((["--key", str(SIGNER.key)], "X.509"), ([], "--key")):
        result = CliRunner().invoke(app, ["verify", "-", "--timestamp-root", __file__, *arguments])
        assert (result.exit_code, message in result.output) == (2, True)


def test_token_of_another_tree_does_not_cover_a_bundle(authority):
    events, other_events = build_chain(at=get_time_ms()), build_chain(at=get_time_ms())
    other_head = build_bundle(other_events, []) | {"timestamps": [build_timestamp(authority, other_events, 3)]}
    stdin = encode_lines([build_bundle(events, [0, 1, 2]), other_head])
    _, report = run_verify("-", "--key", SIGNER.key, "--timestamp-root", authority.root_path, stdin=stdin)
    assert get_problem_kinds(report) == {"no_timestamp"}


def test_certificate_is_checked_at_the_time_of_the_token(tmp_path):
    def issue_token_before_expiry():
        authority = TimestampAuthority(tmp_path, lifetime=timedelta(seconds=2))
        token = authority.issue_token(b"note")
        return datetime.now(UTC) < authority.expires_at and (authority, token)

    authority, token = wait_until(issue_token_before_expiry, 60)
    wait_until(lambda: time.time() > authority.expires_at.timestamp() + 1)
    roots = load_roots(authority.root_path)
    assert verify_token(token, b"note", roots).authority == "CN=Test Authority"
    with pytest.raises(TokenError, match="certificate has expired"):
        verify_token(authority.issue_token(b"note"), b"note", roots)


def test_either_certificate_order_and_granted_with_modifications_verify(authority):
    token, roots = authority.issue_token(b"note"), load_roots(authority.root_path)
    paths = (authority.directory / name for name in ("signer.pem", "chain.pem"))
    first, second = sorted((load_roots(path)[0].public_bytes(Encoding.DER) for path in paths), key=token.index)
    variants = [token, token.replace(first + second, second + first), token.replace(b"\2\1\0", b"\2\1\1", 1)]
    assert len(set(variants)) == 3
    assert len({verify_token(variant, b"note", roots) for variant in variants}) == 1
