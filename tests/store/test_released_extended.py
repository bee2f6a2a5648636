"""Every value that a release stored must load with the same meaning. No test here depends on the current date."""

import json
import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from harness.configuration import export_configuration_events
from harness.endpoint import Endpoint, StubResponse
from harness.evidence import run_verify
from harness.instance import Instance, Project, User, assert_json_response, run_sayso
from harness.rows import execute_sql
from sayso.domain.approval import ApprovalProgress, Pause
from sayso.domain.comment import Comment
from sayso.domain.listing import Headline
from sayso.domain.statistics import OutcomeStatistics
from sayso.protocol.decisions import Decision
from sayso.protocol.envelope import Envelope
from sayso.protocol.times import to_iso
from tests.store.released.extended import build_action
from tests.store.released.freeze import SECRET_KEY, create_instance
from tests.store.test_released import load_dump
from tests.store.test_stored_keys import RELEASED_KEYS

RELEASES = sorted(Path(__file__).parent.glob("released/*-extended"))
ENUM_OPTIONS = [str(number) for number in range(3000)]
RELEASED_STATES = {"pending", "recording", "resuming", "resume_failed", "done", "expired", "cancelled"}
JSON_COLUMNS = {
    ("approvals", "progress"): ApprovalProgress,
    ("approvals", "decision"): Decision,
    ("requests", "pause"): Pause,
    ("requests", "headline"): Headline,
    ("notes", "note"): Comment,
    ("tallies", "tally"): OutcomeStatistics,
}


class ReleasedData:
    """The users, projects and approval ids of a dump's manifest, bound to a server."""

    def __init__(self, instance, manifest_path):
        manifest = json.loads(manifest_path.read_text())
        self.instance = instance
        self.users = {name: User(instance, *fields) for name, fields in manifest["users"].items()}
        self.projects = {name: Project(instance, fields) for name, fields in manifest["projects"].items()}
        self.approval_ids = manifest["approvals"]

    def get_approval(self, name):
        return self.users["owner"].get_approval(self.approval_ids[name])

    def decide(self, user_name, approval_name, *arguments, **fields):
        return self.users[user_name].decide(self.approval_ids[approval_name], *arguments, **fields)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def database(release, engine, new_database, tmp_path_factory):
    """The dump as it was written. No server runs on it."""
    instance = Instance(tmp_path_factory.mktemp(engine), **new_database(engine))
    load_dump((release / f"{engine}.sql").read_text(), instance)
    with instance.http:
        yield instance


@pytest.fixture(scope="module")
def released(release, engine, new_database, tmp_path_factory):
    with Endpoint() as endpoint:
        endpoint.response = StubResponse(503)
        instance = create_instance(tmp_path_factory.mktemp(engine), endpoint, **new_database(engine))
        load_dump((release / f"{engine}.sql").read_text(), instance)
        with instance:
            yield ReleasedData(instance, release / f"{engine}.json")
    assert "Traceback" not in instance.log, instance.log


def read_column(instance, table, column):
    return [value for (value,) in execute_sql(instance, f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL")]


def collect_keys(decoded, stored, keys_by_struct):
    if isinstance(decoded, msgspec.Struct) and isinstance(stored, dict):
        keys_by_struct[type(decoded)] |= stored.keys()
        for field in msgspec.structs.fields(decoded):
            collect_keys(getattr(decoded, field.name), stored.get(field.encode_name), keys_by_struct)
    elif isinstance(decoded, tuple) and isinstance(stored, list):
        for decoded_element, stored_element in zip(decoded, stored, strict=True):
            collect_keys(decoded_element, stored_element, keys_by_struct)


def list_missing_keys(database, expected_keys):
    """Return the `Struct.key` names in `expected_keys`, a mapping like RELEASED_KEYS, that no row contains."""
    keys_by_struct = defaultdict(set)
    for (table, column), struct in JSON_COLUMNS.items():
        for value in read_column(database, table, column):
            collect_keys(msgspec.json.decode(value, type=struct), json.loads(value), keys_by_struct)
    return [
        f"{struct.__name__}.{key}"
        for struct, keys in expected_keys.items()
        for key in keys.split()
        if key not in keys_by_struct[struct]
    ]


def assert_every_table_and_state(database, release):
    tables = re.findall(r"^CREATE TABLE public\.(\w+)", (release / "postgres.sql").read_text(), re.MULTILINE)
    assert len(tables) >= 22
    assert [table for table in tables if not execute_sql(database, f"SELECT 1 FROM {table} LIMIT 1")] == []
    assert set(read_column(database, "approvals", "state")) >= RELEASED_STATES


def assert_values_round_trip(database):
    for (table, column), struct in JSON_COLUMNS.items():
        for value in read_column(database, table, column):
            assert json.loads(msgspec.json.encode(msgspec.json.decode(value, type=struct))) == json.loads(value)


def test_dump_contains_every_released_key(database):
    assert list_missing_keys(database, RELEASED_KEYS) == []


def test_dump_contains_every_table_and_state(database, release):
    assert_every_table_and_state(database, release)


def test_decoding_and_encoding_preserves_every_stored_value(database):
    assert_values_round_trip(database)


def test_every_approval_loads_with_its_envelope(released):
    stored_envelopes = dict(execute_sql(released.instance, "SELECT approval_id, envelope FROM requests"))
    defaults = Envelope.parse({"action": {"name": "default"}}).dump_by_alias()
    owner = released.users["owner"]
    with released.instance.open_session(owner.email) as session:
        for approval_id, stored_envelope in stored_envelopes.items():
            expected = defaults | json.loads(stored_envelope)
            expected["action"] = {"args": {}} | expected["action"]
            assert owner.get_approval(approval_id)["envelope"] == expected
            assert session.get(f"/inbox/{approval_id}").status_code == 200


def test_closed_approvals_keep_their_outcomes(released):
    project, approval_ids = released.projects["default_sink"], released.approval_ids
    for name in ("expired", "cancelled"):
        assert project.poll(approval_ids[name])["status"] == name
    assert project.poll(approval_ids["responded"])["response"] == "Which order?"
    assert (
        assert_json_response(project.post(f"/approvals/{approval_ids['consumed']}/consume"), 409)["code"]
        == "already_consumed"
    )
    expected_verdicts = {"unconsumed": "accept", "edited": "edit", "failing_callback": "accept", "erased": "reject"}
    for name, verdict in expected_verdicts.items():
        assert [decision["decision"] for decision in released.get_approval(name)["decisions"]] == [verdict]
    assert released.get_approval("erased")["envelope"]["action"]["args"] == {}


def test_named_reviewers_are_still_enforced(released):
    for name in ("escalated", "quorum", "routed_after_edit", "routed_after_failure"):
        assert assert_json_response(released.decide("outsider", name, "reject"), 403)["code"] == "not_a_reviewer"
    assert assert_json_response(released.decide("bob", "escalated"), 403)["code"] == "not_a_reviewer"
    assert released.users["carol"].get_approval(released.approval_ids["escalated"])["canAct"]


def test_quorums_are_still_enforced(released):
    names = ("quorum", "routed_after_edit", "routed_after_failure")
    assert [released.get_approval(name)["votesNeeded"] for name in names] == [1, 1, 3]
    assert assert_json_response(released.decide("alice", "quorum"), 409)["code"] == "already_voted"
    assert assert_json_response(released.decide("alice", "routed_after_failure"), 202)["status"] == "pending"
    assert assert_json_response(released.decide("bob", "routed_after_failure"), 202)["status"] == "pending"


def test_stored_rules_still_route_new_requests(released):
    project, owner = released.projects["rules"], released.users["owner"]
    assert owner.get_approval(project.create_approval(**build_action("wire", amount=2000)))["votesNeeded"] == 2
    assert project.poll(project.create_approval(**build_action("ping")))["decision"] == "accept"


def test_released_project_gets_one_baseline_with_its_rule_versions(released):
    project, owner = released.projects["rules"], released.users["owner"]
    baseline, *events = export_configuration_events(owner, project)
    rules = owner.get(f"/projects/{project.id}/rules").json()
    assert (baseline["event_type"], baseline["data"]["rules_version"]) == ("baseline_recorded", rules["version"])
    assert owner.id in [member["user"]["id"] for member in baseline["data"]["members"]]
    versions = [event["data"] for event in events if event["event_type"] == "rules_saved"]
    assert [(data["version"], data["baseline"]) for data in versions] == [
        (number + 1, True) for number in range(rules["version"])
    ]
    assert versions[-1]["rules"] == rules["rules"]
    assert owner.get(f"/projects/{project.id}/rules/1").json()["savedBy"] is None


def test_large_enum_can_be_edited(released):
    assert released.get_approval("large_enum")["envelope"]["editableFields"]["sku"]["options"] == ENUM_OPTIONS
    assert (
        assert_json_response(released.decide("owner", "large_enum", "edit", editedArgs={"sku": "2999"}))["status"]
        == "decided"
    )


def test_first_release_settings_are_preserved(released, release):
    if release.name != "0.1.0-extended":
        pytest.skip("Only 0.1.0 could store these settings.")
    owner, projects = released.users["owner"], released.projects
    assert (
        assert_json_response(owner.get(f"/projects/{projects['default_sink'].id}/config"))["evidenceSinkType"] == "none"
    )
    rules = assert_json_response(owner.get(f"/projects/{projects['rules'].id}/rules"))["rules"]
    assert rules[0]["then"] == {"decide": "accept", "quorum": 2}
    assert owner.get_approval(projects["rules"].create_approval(**build_action("payout")))["votesNeeded"] == 2


def test_synthesized_receipt_link_is_not_shown(released):
    approval = released.get_approval("sink_without_uri")
    assert [receipt.get("store_uri") for receipt in approval["receipts"]] == [None, None]
    assert "evidenceReceipt" not in approval
    with released.instance.open_session(released.users["owner"].email) as session:
        assert "sink.example" not in session.get(f"/inbox/{approval['id']}").raise_for_status().text


def test_released_export_and_bundle_verify(release):
    options = ("--key", (release / "verifier.key").read_text().strip(), "--checkpoint", release / "checkpoint.note")
    for name, approval_count in (("events.jsonl", 2), ("bundle.json", 1)):
        exit_code, report = run_verify(release / name, *options)
        assert (exit_code, report["problems"], report["approvals"]) == (0, [], approval_count)


def test_released_log_continues_and_proves_period_before_upgrade(released, database, tmp_path):
    owner, project_id = released.users["owner"], released.get_approval("delivered")["projectId"]
    [(note,)] = execute_sql(database, f"SELECT checkpoint FROM logs WHERE project_id = '{project_id}'")
    (tmp_path / "kept.note").write_text(note)
    options = ("-", "--key", owner.get(f"/projects/{project_id}/log/key").text, "--checkpoint", tmp_path / "kept.note")
    rows = execute_sql(database, f"SELECT occurred_at FROM events WHERE project_id = '{project_id}' ORDER BY 1")
    times = [to_iso(occurred_at) for (occurred_at,) in rows]
    api_key = assert_json_response(owner.post(f"/projects/{project_id}/keys", {"name": "After the upgrade"}))["apiKey"]
    Project(released.instance, {"id": project_id, "apiKey": api_key, "resumeSecret": ""}).create_approval()

    def verify_export(**query):
        export = owner.get(f"/projects/{project_id}/export/events", **query).raise_for_status().content
        exit_code, report = run_verify(*options, stdin=export)
        assert (exit_code, report["problems"], report["logs"][0]["grew_from"]) == (0, [], [len(times)])
        return report

    assert verify_export()["scope"] == "complete_log"
    # The period omits the first chain's request, which is still exported as an earlier event, and the last event.
    report = verify_export(since=len(times), **{"from": times[1], "to": times[-1]})
    assert (report["scope"], report["events"], report["periods"][0]["events"]) == ("period", 5, 4)


def test_released_backup_restores(release, engine, new_database, tmp_path, origin):
    (tmp_path / "backup").mkdir()
    backup = Instance(tmp_path / "backup")
    backup.http.close()
    load_dump((release / "sqlite.sql").read_text(), backup)
    (backup.data / "secret.key").write_text(f"{SECRET_KEY}\n")
    instance = create_instance(tmp_path, origin, **new_database(engine))

    completed = run_sayso("restore", backup.data, **instance.settings)

    assert completed.returncode == 0, completed.stderr
    for table in ("approvals", "events", "users", "projects", "rule_sets", "notes"):
        assert execute_sql(instance, f"SELECT count(*) FROM {table}") == execute_sql(
            backup, f"SELECT count(*) FROM {table}"
        )
    with instance:
        restored = ReleasedData(instance, release / "sqlite.json")
        assert restored.get_approval("quorum")["votesNeeded"] == 1
        assert assert_json_response(restored.decide("outsider", "quorum"), 403)["code"] == "not_a_reviewer"
        bundle = assert_json_response(
            restored.users["owner"].get(f"/approvals/{restored.approval_ids['delivered']}/bundle")
        )
        assert bundle["events"] == json.loads((release / "bundle.json").read_text())["events"]


def test_inbox_filters_cover_released_rows(released):
    owner = released.users["owner"]
    rows = owner.get("/inbox", limit=200).json()["items"]
    for name, field in (("action", "actionName"), ("outcome", "decision")):
        for value in {row[field] for row in rows} - {None}:
            filtered_rows = owner.get("/inbox", limit=200, **{name: value}).json()["items"]
            assert [row["id"] for row in filtered_rows] == [row["id"] for row in rows if row[field] == value]
    assert owner.get("/inbox", reviewer=owner.email, to="today").json()["items"]


def test_statistics_are_recounted_by_user_id(released):
    instance = released.instance
    closed_query = "SELECT count(*) FROM approvals WHERE decision IS NOT NULL OR state IN ('expired', 'cancelled')"
    with closing(instance.open_session(released.users["owner"].email)) as session:
        for project_id in read_column(instance, "projects", "id"):
            session.get(f"/projects/{project_id}/insights").raise_for_status()

    rows = execute_sql(instance, "SELECT dimension, name, tally FROM tallies")

    action_totals = [
        msgspec.json.decode(tally, type=OutcomeStatistics).total
        for dimension, _, tally in rows
        if dimension == "action"
    ]
    assert [(sum(action_totals),)] == execute_sql(instance, closed_query)
    reviewers = {bytes(name).decode() for dimension, name, _ in rows if dimension == "reviewer"}
    assert released.users["owner"].id in reviewers
    assert not any("@" in reviewer for reviewer in reviewers)
