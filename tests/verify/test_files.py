import codecs
import json

import pytest

from harness.evidence import build_chain, encode_lines, get_problem_kinds, run_verify
from harness.instance import run_sayso

EVENTS = build_chain()
LINES = encode_lines(EVENTS)
PRETTY = "\n".join(json.dumps(event, indent=2) for event in EVENTS).encode()


@pytest.mark.parametrize("name", ["events.jsonl", "EVENTS.JSON"])
@pytest.mark.parametrize(
    "content",
    [
        LINES.replace(b"\n", b"\r\n"),
        codecs.BOM_UTF8 + LINES,
        b"\n \n" + LINES.replace(b"\n", b"  \n\n"),
        LINES.rstrip(),
        codecs.BOM_UTF8 + PRETTY.replace(b"\n", b"\r\n"),
        json.dumps(EVENTS, indent=4).encode(),
    ],
    ids=["crlf", "bom", "blank lines", "no last line end", "pretty", "array"],
)
def test_encoding_and_layout_variants_verify(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    code, report = run_verify(tmp_path / name)
    assert (code, report["events"]) == (0, 3)


def test_directory_is_read_recursively_skipping_hidden_and_non_json_files(tmp_path):
    for name, event in zip(("a.json", "deep/b.json", "deep/er/c.jsonl"), EVENTS, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(event, indent="\t"))
    (tmp_path / ".cache").mkdir()
    for name in (".cache/x.json", ".draft.json", "notes.txt"):
        (tmp_path / name).write_text("no evidence")
    code, report = run_verify(tmp_path)
    assert (code, report["events"], report["skipped"]) == (0, 3, {"files": 3})


@pytest.mark.parametrize(
    ("content", "code", "location_suffix"),
    [
        (LINES[:-20], 1, ":3"),
        (LINES + b'{"name": "a package"}\n', 1, ":4"),
        (LINES + b"\xff\xfe\n", 1, ":4"),
        (PRETTY[:60], 2, ":1"),
        (b"[" * 100_000, 2, ":1"),
        (b"[]", 2, ":1"),
        (b"", 2, ""),
    ],
    ids=["truncated", "no evidence", "binary", "truncated pretty", "deep", "empty array", "empty"],
)
def test_unreadable_file_is_reported_with_its_location(tmp_path, content, code, location_suffix):
    (tmp_path / "events.json").write_bytes(content)
    exit_code, report = run_verify(tmp_path)
    assert (exit_code, report["ok"], get_problem_kinds(report)) == (code, False, {"unreadable"})
    assert report["problems"][0]["where"] == f"{tmp_path}/events.json{location_suffix}"


def test_empty_directory_and_missing_file_fail_despite_valid_evidence(tmp_path):
    assert run_verify(tmp_path)[0] == 2
    code, report = run_verify("-", tmp_path, tmp_path / "gone.jsonl", stdin=LINES)
    assert (code, [problem["where"] for problem in report["problems"]]) == (
        1,
        [str(tmp_path), f"{tmp_path}/gone.jsonl"],
    )


def test_text_report_lists_unchecked_parts_and_escapes_control_characters():
    valid_result = run_sayso("verify", "-", stdin=LINES.decode())
    assert valid_result.stdout.startswith("Verified: 3 events of 1 approval.")
    assert "Not checked: Whether an approval was deleted" in valid_result.stdout
    invalid_result = run_sayso("verify", "-", stdin=json.dumps(EVENTS[0] | {"approval_id": "\x1b[2J\nVerified"}))
    assert (invalid_result.returncode, "\x1b" in invalid_result.stdout, "\nVerified" in invalid_result.stdout) == (
        1,
        False,
        False,
    )


def test_symlink_cycle_is_read_once(tmp_path):
    for name in ("top", "more"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "events.jsonl").write_bytes(encode_lines(build_chain()))
    (tmp_path / "top/more").symlink_to(tmp_path / "more")
    (tmp_path / "more/top").symlink_to(tmp_path / "top")
    assert run_verify(tmp_path / "top")[1]["approvals"] == 2


def test_text_report_contains_approval_event_and_cause():
    altered = EVENTS[0] | {"toolName": "other"}
    output = run_sayso("verify", "-", stdin=json.dumps(altered)).stdout
    assert all(
        expected_text in output for expected_text in (altered["approval_id"], altered["event_id"], "does not match")
    )
