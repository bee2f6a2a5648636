"""Any change to an event, a record or a CSV row is caught, also if the manifest is signed again."""

import copy
import csv
import io
import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.evidence import build_chain, get_problem_kinds, rehash_events
from sayso.evidence.audit_manifest import CSV_NAME
from sayso.evidence.decision_filters import DecisionFilters
from sayso.evidence.decision_rows import COLUMNS, encode_header
from sayso.evidence.events import compute_content_hash
from sayso.protocol.exact_json import dumps
from sayso.protocol.times import from_iso, to_iso
from tests.verify.audit_archives import Archive
from tests.verify.period_builder import sign_lines

MANIFEST_PROBLEM_KINDS = {"invalid_archive", "altered_member", "extra_member", "missing_member"}


def read_rows(archive):
    return list(csv.DictReader(io.StringIO(archive.members[CSV_NAME].decode("utf-8-sig"), newline="")))


def encode_csv(rows):
    buffer = io.StringIO()
    csv.DictWriter(buffer, COLUMNS, quoting=csv.QUOTE_ALL).writerows(rows)
    return encode_header() + buffer.getvalue().encode()


def list_problems(result):
    return [(problem["kind"], problem.get("approval_id")) for problem in result[1]["problems"]]


def iter_leaves(container):
    """Yield the parent and the key of each scalar."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield from iter_leaves(value) if isinstance(value, dict | list) else [(container, key)]


def alter_document(document, generator):
    """Change one scalar so that it keeps its type and form. Half of the events also get a valid hash again."""
    altered = copy.deepcopy(document)
    parent, key = generator.choice(list(iter_leaves(altered)))
    if isinstance(value := parent[key], str) and value:
        index = generator.randrange(len(value))
        parent[key] = value[:index] + ("2" if value[index] == "1" else "1") + value[index + 1 :]
    else:
        parent[key] = not value if isinstance(value, bool) else (value or 0) + 1
    if "integrity" in altered and key != "content_sha256" and generator.random() < 0.5:
        altered["integrity"]["content_sha256"] = compute_content_hash(altered)
    return altered


def assert_evidence_is_rejected(archive, lines, *, sign_trailer):
    lines = sign_lines(lines[:-1], archive.signers[0]) if sign_trailer else lines
    exit_code, report = archive.verify(archive.sign_members({archive.evidence_name: b"\n".join([*lines, b""])}))
    assert (exit_code, report["scope"]) == (1, "none")
    assert not get_problem_kinds(report) & MANIFEST_PROBLEM_KINDS
    assert not (sign_trailer and "export_altered" in get_problem_kinds(report))


def test_unchanged_archive_verifies_after_it_is_signed_again(archive):
    """Otherwise the other tests could fail for the way in which they encode and sign."""
    lines = archive.members[archive.evidence_name].splitlines()
    documents = [json.loads(line) for line in lines]
    assert {document.get("record") for document in documents} == {
        *(None, "header", "entries", "context", "omission", "checkpoint", "trailer")
    }
    assert encode_csv(read_rows(archive)) == archive.members[CSV_NAME]
    evidence = b"\n".join(sign_lines(list(map(dumps, documents[:-1])), archive.signers[0]))
    exit_code, report = archive.verify(archive.sign_members({archive.evidence_name: evidence}))
    assert (exit_code, report["scope"], report["problems"]) == (0, "period", [])
    assert report["archives"][0]["rows"] == {"checked": 5, "redacted": 1, "unchecked": 0, "undetermined_approvals": 0}


def test_removing_or_altering_each_line_is_caught(archive):
    """For an event, the export's trailer is signed again too, so that only the log can expose the change."""
    lines, generator = archive.members[archive.evidence_name].splitlines(), random.Random(0)
    for index, line in enumerate(lines):
        document = json.loads(line)
        for replacement in ([], [dumps(alter_document(document, generator))]):
            changed_lines = [*lines[:index], *replacement, *lines[index + 1 :]]
            assert_evidence_is_rejected(archive, changed_lines, sign_trailer="integrity" in document)


@settings(max_examples=25)
@given(operation=st.sampled_from(["repeat", "add altered", "add chain"]), seed=st.integers(0, 2**32))
def test_adding_any_line_is_caught(archive, audited_history, operation, seed):
    lines, generator = archive.members[archive.evidence_name].splitlines(), random.Random(seed)
    document = json.loads(generator.choice(lines))
    added = [document if operation == "repeat" else alter_document(document, generator)]
    if operation == "add chain":
        added = build_chain(at=from_iso(audited_history.period["from"]))
        for event in added:
            event["origin"]["projectId"] = audited_history.projects[0].id
        rehash_events(added)
    index = generator.randrange(1, len(lines))
    sign_trailer = operation != "repeat" and "integrity" in added[0]
    assert_evidence_is_rejected(
        archive, [*lines[:index], *map(dumps, added), *lines[index:]], sign_trailer=sign_trailer
    )


def test_altering_each_csv_cell_is_caught(archive):
    """Each archive has one altered cell in every row, and every row must be reported."""
    rows = read_rows(archive)
    for column in COLUMNS:
        altered_rows = [row | {column: f"1{row[column]}"} for row in rows]
        problems = archive.verify_csv(encode_csv(altered_rows))[1]["problems"]
        row_numbers = [int(problem["where"].split()[-1]) for problem in problems if problem["kind"] == "csv_row"]
        # An event names no rule if the project had none.
        is_determined = [not column.startswith("rule") or bool(row["rule_version"]) for row in rows]
        assert row_numbers == [number for number, expected in enumerate(is_determined, 2) if expected], column


def test_removing_repeating_adding_or_moving_a_csv_row_is_caught(archive, audited_history):
    rows = read_rows(archive)
    for index, row in enumerate(rows):
        result = archive.verify_csv(encode_csv(rows[:index] + rows[index + 1 :]))
        assert list_problems(result) == [("csv_missing_row", row["approval_id"])]
    # Neither a decision before or after the period, nor one in its margins, nor an invented one may have a row.
    whole_history = Archive(audited_history.owner, audited_history.projects, archive.path)
    added_rows = [*read_rows(whole_history), rows[0] | {"approval_id": f"apr_{'0' * 32}"}]
    assert len(added_rows) == len(rows) + 4
    result = archive.verify_csv(encode_csv(rows + added_rows))
    assert list_problems(result) == [("csv_row", row["approval_id"]) for row in added_rows]
    result = archive.verify_csv(encode_csv([rows[1], rows[0], *rows[2:]]))
    assert list_problems(result) == [("csv_row", rows[0]["approval_id"])]


def test_redaction_or_erasure_does_not_excuse_a_changed_cell(archive):
    rows, marker = read_rows(archive), "⟦redacted 3 characters⟧"
    changes = [
        {"args": f'{{"orderId":"{marker}","amount":1}}', "redacted": "args"},
        {"decided_by": marker, "redacted": "decided_by"},
        {"args": "", "erased": "true"},
        {"args": rows[3]["args"].replace("root", "guest")},
        {"action": "⟦⟧", "redacted": "action"},
    ]
    result = archive.verify_csv(encode_csv(row | cells for row, cells in zip(rows, changes, strict=True)))
    assert list_problems(result) == [("csv_row", row["approval_id"]) for row in rows]


def test_csv_must_follow_the_filters_and_period_of_the_manifest(archive, audited_history):
    history = audited_history
    filtered = Archive(history.owner, history.projects, archive.path, **history.period, agentId="billing")
    exit_code, report = filtered.verify()
    assert (exit_code, report["archives"][0]["filters"]) == (0, {"agent": "billing"})
    assert report["archives"][0]["rows"]["checked"] == 1
    for content, filters, expected_kind in (
        (filtered.members[CSV_NAME], DecisionFilters(), "csv_missing_row"),
        (archive.members[CSV_NAME], DecisionFilters(agent="billing"), "csv_row"),
    ):
        assert [kind for kind, _ in list_problems(archive.verify_csv(content, filters=filters))] == [expected_kind] * 4
    earlier_start = to_iso(from_iso(history.period["from"]) - 1)
    assert get_problem_kinds(archive.verify(archive.sign_members({}, start=earlier_start))[1]) == {"other_period"}
    swapped = {archive.evidence_name: archive.members[f"{history.projects[1].id}/evidence.jsonl"]}
    assert "other_period" in get_problem_kinds(archive.verify(archive.sign_members(swapped))[1])


def test_malformed_csv_is_reported_with_its_row(archive, monkeypatch):
    monkeypatch.setattr("sayso.verify.csv_reader.MAX_DOCUMENT_BYTES", 5000)
    original = archive.members[CSV_NAME]
    for content, row_number, cause in (
        (original[3:], 1, "is not the header"),
        (original + b"apr_1,accept\r\n", 7, "quoted cells followed by CRLF"),
        (original + b'"\xff"\r\n', 7, "is not UTF-8"),
        (original + b'"open\r\n', 7, "ends inside a cell"),
        (original + b'"' + b"\n" * 5000, 7, "is longer than"),
    ):
        [problem] = archive.verify_csv(content)[1]["problems"]
        assert problem["where"].endswith(f"decisions.csv, row {row_number}")
        assert cause in problem["cause"]
