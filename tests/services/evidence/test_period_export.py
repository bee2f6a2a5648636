"""What the server puts in a period export."""

import asyncio
import csv
import hashlib
import io
import json
from base64 import b64decode
from itertools import combinations_with_replacement

import pytest
from sqlalchemy import insert

from harness.checkpoints import add_timed_checkpoint
from harness.deliveries import build_http_sink_config, wait_for_approval
from harness.engines import sqlite_only
from harness.evidence import get_problem_kinds, rehash_events, run_verify
from harness.in_process_database import run_with_database
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.evidence import merkle
from sayso.evidence.checkpoints import VerifierKey
from sayso.protocol.ids import generate_id
from sayso.protocol.times import from_iso
from sayso.services.evidence import timed_checkpoints
from sayso.store import tables
from sayso.store.engine.statement import Statement


@pytest.fixture
def project(instance):
    return instance.create_project(evidenceSinkType="database")


def encode_compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


class Export:
    """Downloads an export, and checks its signatures and range proof as docs/reference/signed-log.md specifies."""

    def __init__(self, project, start, end=None, user=None):
        client, path = user or project.instance.owner, f"/projects/{project.id}"
        self.key = VerifierKey.parse(client.get(f"{path}/log/key").text)
        response = client.get(f"{path}/export/events", **{"from": start, "to": end or ""})
        assert response.status_code == 200, response.text
        self.text, lines = response.text, response.content.splitlines(keepends=True)
        self.header, *self.documents, trailer = map(json.loads, lines)
        self.events = [document for document in self.documents if "approval_id" in document]
        self.entries = [entry for record in self.list_records("entries") for entry in record["entries"]]
        members = ("spec", "log", "from", "to", "exported_at", "sink", "first_index", "end_index", "checkpoint")
        self.assert_signed(self.header, *(self.header[member] for member in members))
        digest = hashlib.sha256(b"".join(lines[:-1])).hexdigest()
        self.assert_signed(trailer, "sayso.trailer.v1", self.header["signature"], len(lines) - 1, digest)
        self.omissions = {}
        for record in self.list_records("omission"):
            self.assert_signed(
                record, "sayso.omission.v1", self.header["signature"], record["reason"], record["entries"]
            )
            self.omissions |= {(approval_id, seq): record["reason"] for _, approval_id, seq in record["entries"]}
        self.assert_valid_range_proof()

    def list_problem_kinds(self):
        return get_problem_kinds(run_verify("-", "--key", self.key, stdin=self.text.encode())[1])

    def list_records(self, record_type):
        return [document for document in self.documents if document.get("record") == record_type]

    def list_event_keys(self):
        return [(event["approval_id"], event["seq"]) for event in self.events]

    def assert_signed(self, record, *message):
        assert self.key.has_signed(encode_compact(message), record["signature"])

    def assert_valid_range_proof(self):
        head = self.key.verify_checkpoint(self.header["checkpoint"])
        prefix, consistency = ([*map(b64decode, hashes)] for hashes in self.header["range_proof"].values())
        frontier = merkle.Frontier.from_prefix(self.header["first_index"], prefix)
        for content_sha256, _, _ in self.entries:
            frontier.add(merkle.hash_leaf(content_sha256))
        assert frontier.size == self.header["end_index"]
        assert merkle.verify_range(frontier, consistency, head.size, head.root)


def create_labelled_approval(project, label):
    return project.create_approval(action={"name": "pay", "args": {"label": label}})


def test_range_proof_accepts_every_range_and_rejects_altered_leaf():
    leaves = [merkle.hash_leaf(f"{index:064x}") for index in range(13)]

    def hash_subtree(start, end):
        return merkle.Frontier(leaves[start:end]).compute_root()

    def verify_leaves(first, end, size, range_leaves):
        prefix, consistency = merkle.build_range_proof(hash_subtree, first, end, size)
        frontier = merkle.Frontier.from_prefix(first, prefix)
        for leaf in range_leaves:
            frontier.add(leaf)
        return merkle.verify_range(frontier, consistency, size, hash_subtree(0, size))

    for first, end, size in combinations_with_replacement(range(len(leaves) + 1), 3):
        assert verify_leaves(first, end, size, leaves[first:end])
        assert first == end or not verify_leaves(first, end, size, [bytes(32), *leaves[first + 1 : end]])
    with pytest.raises(ValueError, match="needs 2 hashes"):
        merkle.Frontier.from_prefix(5, leaves[:1])


def test_period_selects_by_time_of_event_and_discloses_no_other_args(instance, owner, project):
    for action_name in ("superseded", "current"):
        project.set_rules((f"action == '{action_name}'", {"decide": "accept"}))
    carried_id = create_labelled_approval(project, "requested before, decided in the period")
    create_labelled_approval(project, "private: before the range")
    add_timed_checkpoint(project)
    margin_id = create_labelled_approval(project, "private: in the lower margin")
    carried_margin_id = create_labelled_approval(project, "requested in the margin")
    start = owner.get_approval(deferred_id := create_labelled_approval(project, "decided later"))["createdAt"]
    for approval_id in (carried_id, carried_margin_id):
        assert_json_response(owner.decide(approval_id))
    end = add_timed_checkpoint(project)
    assert_json_response(owner.decide(deferred_id))
    late_id = create_labelled_approval(project, "private: in the upper margin")
    add_timed_checkpoint(project)
    create_labelled_approval(project, "private: after the range")

    export = Export(project, start, end)
    assert export.list_event_keys() == [
        *((carried_margin_id, 1), (deferred_id, 1)),
        *((carried_id, 1), (carried_id, 2), (carried_margin_id, 2)),
    ]
    assert export.omissions == dict.fromkeys([(margin_id, 1), (deferred_id, 2), (late_id, 1)], "outside")
    assert "private" not in export.text
    assert export.list_problem_kinds() == set()
    assert len(export.entries) == 7
    rule_events = [document for document in export.documents if document.get("event_type") == "rules_saved"]
    assert [event["data"]["version"] for event in rule_events] == [2]
    lower, upper = (
        export.key.verify_checkpoint(export.header[name]["note"]) for name in ("lower_bound", "upper_bound")
    )
    assert lower.time < from_iso(start) < from_iso(end) <= upper.time
    assert (lower.size, upper.size) == (export.header["first_index"], export.header["end_index"])

    decisions = owner.get(f"/projects/{project.id}/export/decisions", **{"from": start, "to": end}).content
    rows = csv.DictReader(io.StringIO(decisions.decode("utf-8-sig")))
    assert [row["approval_id"] for row in rows] == [carried_id, carried_margin_id]
    assert Export(project, "2001-01-01", "2001-01-31").events == Export(project, "2100-01-01").events == []
    error = assert_json_response(owner.get(f"/projects/{project.id}/export/events", to="01/02/2030"), 400)["error"]
    assert error.startswith("to: ")


def test_event_that_commits_after_later_checkpoints_extends_range(instance, project):
    project.create_approval()
    start = add_timed_checkpoint(project)
    approval_id = project.create_approval()
    end = add_timed_checkpoint(project)
    for _ in range(2):
        project.create_approval()
        add_timed_checkpoint(project)
    [requested] = Export(project, start, end).events
    _, late_event = rehash_events([requested, requested | {"event_id": generate_id("evt"), "event_type": "rerouted"}])
    row = dict.fromkeys(tables.events.c.keys()) | late_event | late_event["integrity"] | {"project_id": project.id}
    row |= {"occurred_at": from_iso(late_event["occurred_at"]), "body": encode_compact(late_event)}
    run_with_database(instance, lambda db: db.write(lambda tx: tx.execute(Statement(insert(tables.events)), **row)))

    before_checkpoint = Export(project, start, end)
    add_timed_checkpoint(project)
    project.create_approval()
    after_checkpoint = Export(project, start, end)
    assert (
        before_checkpoint.list_event_keys()
        == after_checkpoint.list_event_keys()
        == [(approval_id, 1), (approval_id, 2)]
    )
    assert before_checkpoint.header["upper_bound"] is None
    assert before_checkpoint.list_problem_kinds() == after_checkpoint.list_problem_kinds() == set()
    assert after_checkpoint.header["end_index"] == before_checkpoint.header["end_index"]


def test_backlog_gets_retroactive_checkpoints_that_bound_range(instance, owner, project, monkeypatch):
    project.create_approval()
    add_timed_checkpoint(project)  # The server signs no other for a minute.
    approval_ids = [project.create_approval() for _ in range(13)]
    assert owner.get(f"/projects/{project.id}/log/checkpoint").is_success
    monkeypatch.setattr(timed_checkpoints, "RETROACTIVE_STEP", 2)
    monkeypatch.setattr(timed_checkpoints, "_MIN_BACKLOG_AGE_MS", -1000)
    # As two nodes would.
    run_with_database(
        instance, lambda db: asyncio.gather(*(timed_checkpoints.update_checkpoints(db, project.id) for _ in range(2)))
    )
    export = Export(project, *(owner.get_approval(approval_ids[index])["createdAt"] for index in (5, 8)))
    assert export.list_event_keys() == [(approval_id, 1) for approval_id in approval_ids[5:8]]
    assert [approval_id for _, approval_id, _ in export.entries] == approval_ids[4:10]
    assert export.key.verify_checkpoint(export.header["lower_bound"]["note"]).is_retroactive
    assert export.list_problem_kinds() == set()


@sqlite_only
def test_altered_rows_cannot_move_event_out_of_period(instance, owner, project):
    project.create_approval()
    start = add_timed_checkpoint(project)
    project.create_approval()
    add_timed_checkpoint(project)
    redated_id, rewritten_id, blanked_id = (project.create_approval() for _ in range(3))
    end = add_timed_checkpoint(project)
    for approval_id, body in (
        (redated_id, "body"),
        (rewritten_id, f"CAST(replace(body, '{start[:4]}-', '2001-') AS BLOB)"),
        (blanked_id, "NULL"),
    ):
        execute_sql(instance, f"UPDATE events SET occurred_at = 1, body = {body} WHERE approval_id = '{approval_id}'")
    export = Export(project, start, end)
    assert (redated_id, 1) in export.list_event_keys()
    assert export.omissions == {(rewritten_id, 1): "missing", (blanked_id, 1): "missing"}
    assert export.list_problem_kinds() == {"gap"}

    # Deleting a checkpoint puts the entries in a margin, and a forged row claims that another sink had them.
    size = export.header["end_index"]
    project.set_rules(("action == 'read'", {"decide": "accept"}))
    add_timed_checkpoint(project)
    this_project = f"project_id = '{project.id}'"
    execute_sql(instance, f"DELETE FROM timed_checkpoints WHERE {this_project} AND size IN ({size - 3}, {size})")
    forged_subject = "subject = 'setting:evidenceSinkType'"
    execute_sql(
        instance, f"UPDATE configuration_events SET {forged_subject} WHERE {this_project} AND log_index = {size}"
    )
    assert Export(project, start, end).omissions[blanked_id, 1] == "missing"

    execute_sql(instance, f"UPDATE timed_checkpoints SET time = 1 WHERE project_id = '{project.id}'")
    response = owner.get(f"/projects/{project.id}/export/events", **{"from": start})
    assert assert_json_response(response, 409)["code"] == "log_altered"


@sqlite_only
def test_unreadable_sinks_export_log_and_name_external_events(instance, owner, sink):
    project = instance.create_project(evidenceSinkType="none")
    unstored_id = project.create_approval()
    project.configure(**build_http_sink_config(sink))
    sent_id = project.create_approval()
    wait_for_approval(owner, sent_id, lambda approval: approval["receipts"])
    assert Export(project, "").omissions == {(unstored_id, 1): "external", (sent_id, 1): "external"}
    result = instance.run_command("export", "events", project.id, "--period", "today", "--time-zone", "asia/tokyo")
    assert json.loads(result.stdout.splitlines()[0])["from"].endswith("T15:00:00.000Z")
    assert "files of their sink" in result.stderr

    project.configure(evidenceSinkType="database")
    stored_id = project.create_approval()
    export = Export(project, owner.get_approval(stored_id)["createdAt"])
    assert export.list_event_keys() == [(stored_id, 1)]
    assert set(export.omissions.values()) <= {"outside"}
    assert export.list_problem_kinds() == set()


def test_worker_signs_timed_checkpoint_without_export_request(instance, project):
    project.create_approval()
    query = f"SELECT note FROM timed_checkpoints WHERE project_id = '{project.id}'"
    [(note,)] = wait_until(lambda: execute_sql(instance, query))
    assert note.splitlines()[3].startswith("time 20")
    assert instance.owner.get(f"/projects/{project.id}/log/checkpoint").text.splitlines()[3] == ""
