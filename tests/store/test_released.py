"""Every later schema must open what a release stored, and finish its open work."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from standardwebhooks import Webhook

from harness.chains import assert_valid_chain
from harness.deliveries import wait_for_delivery
from harness.evidence import run_verify
from harness.instance import Project, User, assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.protocol.times import get_time_ms
from tests.api.calls import list_approval_ids
from tests.store.released.extended import NO_EXPIRY
from tests.store.released.freeze import create_instance

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*[0-9]/sqlite.sql"))
# The fields of the dump's requests.
EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}
AGENT = {"resumeUrl": "http://agent.example/resume?token=resume-token", "metadata": {"city": "Zürich"}}


def load_dump(dump, instance):
    if url := instance.settings.get("SAYSO_DATABASE_URL"):
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    else:
        instance.data.mkdir()
        with closing(sqlite3.connect(instance.data / "sayso.db")) as connection:
            connection.executescript(dump)


def test_released_approval_is_redacted_after_upgrade(engine, new_database, tmp_path, origin):
    manifest = json.loads((RELEASES[0] / f"{engine}.json").read_text())
    instance = create_instance(tmp_path, origin, **new_database(engine))
    load_dump((RELEASES[0] / f"{engine}.sql").read_text(), instance)
    # The dump has no secret, so this stands for one that the release indexed.
    approval_id = manifest["items"]["pending"]
    execute_sql(instance, f"UPDATE requests SET search_text = 'hunter2' WHERE approval_id = '{approval_id}'")
    with instance:
        owner, project = User(instance, *manifest["owner"]), Project(instance, manifest["project"])
        wait_until(lambda: list_approval_ids(owner, q="parcel") == [approval_id])
        project.create_approval(action={"name": "log_in", "args": {"password": "hunter2"}}, runId="new", **AGENT)
        assert list_approval_ids(owner, q="hunter2") == []


def test_first_release_has_frozen_dump():
    assert RELEASES[0].name == "0.1.0"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_released_database_opens_and_finishes_open_work(release, engine, new_database, tmp_path, origin):
    manifest = json.loads((release / f"{engine}.json").read_text())
    instance, approval_ids = create_instance(tmp_path, origin, **new_database(engine)), manifest["items"]
    load_dump((release / f"{engine}.sql").read_text(), instance)
    # As if the upgrade came right after the decisions, so that they are within their validity.
    execute_sql(instance, f"UPDATE approvals SET decided_at = {get_time_ms()} WHERE decided_at IS NOT NULL")
    with instance:
        owner, project = User(instance, *manifest["owner"]), Project(instance, manifest["project"])
        instance.open_session(owner.email).close()
        assert project.poll(approval_ids["edited"])["editedArgs"] == {"orderId": "OR-123", "amount": 50}
        assert project.poll(approval_ids["rejected"])["reason"] == "Too late\0"
        assert project.poll(approval_ids["cancelled"])["status"] == "cancelled"
        assert (
            assert_json_response(project.post(f"/approvals/{approval_ids['consumed']}/consume"), 409)["code"]
            == "already_consumed"
        )
        repeated_id = project.create_approval(
            "its key", runId="run", contextMarkdown="東京 parcel", **AGENT, **EDITABLE, **NO_EXPIRY
        )
        assert [repeated_id] == list_approval_ids(owner, q="parcel") == [approval_ids["pending"]]
        for name, approval_id in approval_ids.items():
            run_id = owner.get_approval(approval_id)["runId"]
            expected_ids = [] if run_id == approval_id else [approval_id]
            assert [
                match for match in list_approval_ids(owner, runId=run_id) if match == approval_id
            ] == expected_ids, name
        assert approval_ids["pending"] in list_approval_ids(owner, runId="run")
        assert "Looks fine" in owner.get(f"/approvals/{repeated_id}").text
        assert (
            owner.get_approval(project.create_approval(action={"name": "wire", "args": {"amount": 2000}}))[
                "votesNeeded"
            ]
            == 2
        )

        assert_json_response(owner.decide(approval_ids["pending"], "edit", editedArgs={"amount": 7}))
        assert_json_response(owner.decide(approval_ids["voted"]))
        assert_json_response(owner.post(f"/approvals/{approval_ids['given up']}/retry-resume"))
        expected_verdicts = {"pending": "edit", "overdue": "reject"}
        expected_verdicts |= dict.fromkeys(("voted", "given up", "retrying", "unrecorded"), "accept")
        for name in expected_verdicts:
            wait_for_delivery(owner, approval_ids[name])
        callbacks = [request for request in origin.received if request.target == "/resume?token=resume-token"]
        assert sorted((request.json["id"], request.json["decision"]) for request in callbacks) == sorted(
            (approval_ids[name], decision) for name, decision in expected_verdicts.items()
        )
        signed_request = origin.wait_for_successful_request(approval_ids["pending"])
        assert (
            Webhook(project.resume_secret).verify(signed_request.content, dict(signed_request.headers))["metadata"]
            == AGENT["metadata"]
        )
        origin.received = [request for request in origin.received if request.target == "/events"]
        assert assert_valid_chain(origin.wait_for_events(approval_ids["unrecorded"], "resumed")) == [
            "requested",
            "decided",
            "resumed",
        ]

        (tmp_path / "old.note").write_text(manifest["checkpoint"])
        export = owner.get(f"/projects/{project.id}/export/events").content
        exit_code, report = run_verify(
            "-", "--key", manifest["key"].strip(), "--checkpoint", tmp_path / "old.note", stdin=export
        )
        assert (exit_code, report["approvals"]) == (0, len(approval_ids))
