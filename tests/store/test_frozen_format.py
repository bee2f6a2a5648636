"""What the second release stored and exported must keep opening and verifying."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from harness.endpoint import Endpoint, StubResponse
from harness.evidence import run_verify
from harness.instance import Instance, assert_json_response, run_sayso
from harness.rows import execute_sql
from harness.tool_definitions import build_tool_call
from sayso.protocol.times import DAY, get_time_ms
from sayso.store.migrations import list_revisions
from tests.api.grant_calls import build_shell_call, is_granted
from tests.store.released.features import RESULT
from tests.store.released.freeze import create_instance
from tests.store.test_released import load_dump
from tests.store.test_released_extended import (
    ReleasedData,
    assert_every_table_and_state,
    assert_values_round_trip,
    list_missing_keys,
)
from tests.store.test_schema import create_sqlalchemy_engine, describe_declared_schema, describe_schema
from tests.store.test_stored_keys import RELEASED_KEYS, SECOND_RELEASE_KEYS

RELEASES = [path for revision in list_revisions() if (path := Path(__file__).with_name("released") / revision).exists()]


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def released(release, engine, new_database, tmp_path_factory):
    with Endpoint() as endpoint:
        endpoint.response = StubResponse(503)
        instance = create_instance(tmp_path_factory.mktemp(engine), endpoint, **new_database(engine))
        load_dump((release / f"{engine}.sql").read_text(), instance)
        # As if the upgrade came right after the dump, when these had not expired.
        for table in ("grants", "delegations"):
            execute_sql(instance, f"UPDATE {table} SET expires_at = {get_time_ms() + DAY}")
        with instance:
            yield ReleasedData(instance, release / f"{engine}.json")
    assert "Traceback" not in instance.log, instance.log


@pytest.fixture
def sqlite_dump(release, tmp_path):
    """The dump as it was written. No server runs on it."""
    instance = Instance(tmp_path)
    instance.http.close()
    load_dump((release / "sqlite.sql").read_text(), instance)
    return instance


def test_second_release_has_frozen_dump():
    assert RELEASES[0].name == "0002r"


def test_frozen_schema_migrates_to_declared_schema(released, engine, new_database, tmp_path):
    instance = released.instance
    migrated_engine = create_sqlalchemy_engine(instance.settings.get("SAYSO_DATABASE_URL"), instance.data / "sayso.db")
    declared_schema = describe_declared_schema(new_database(engine).get("SAYSO_DATABASE_URL"), tmp_path)
    assert describe_schema(migrated_engine) == declared_schema, (
        "The schema of a frozen revision has changed. Add a migration, or, if that revision is unreleased, run "
        "`python -m tests.store.released.freeze --replace`."
    )


def test_dump_has_every_table_state_and_key_and_loses_none_in_decoding(sqlite_dump, release):
    assert_every_table_and_state(sqlite_dump, release)
    assert list_missing_keys(sqlite_dump, SECOND_RELEASE_KEYS) == []
    assert list_missing_keys(sqlite_dump, RELEASED_KEYS) == ["Routing.after_failure"]  # Only 0.1.0 wrote it.
    assert_values_round_trip(sqlite_dump)


def test_approvals_keep_their_usability_results_and_answers(released):
    approvals = {name: released.get_approval(name) for name in released.approval_ids}
    assert approvals["executed"]["execution"] == RESULT
    assert approvals["executed"]["projectKey"]["agentId"] == "billing"
    assert approvals["unconfirmed"]["canConfirm"]
    assert {name for name, approval in approvals.items() if approval["erased"]} == {"erased", "erased_on_request"}
    assert approvals["signed"]["passkeyRequired"]
    assert approvals["withdrawn_vote"]["votesNeeded"] == 2

    project, approval_ids = released.projects["bound_key"], released.approval_ids
    assert project.poll(approval_ids["question"])["responseData"] == ["DHL", None]
    for name, status in (("usable", 200), ("revoked", 409), ("executed", 409), ("callback_skipped", 409)):
        assert_json_response(project.post(f"/approvals/{approval_ids[name]}/consume"), status)


def test_grant_and_tool_baseline_apply_to_new_requests(released):
    project, owner = released.projects["features"], released.users["owner"]
    assert [is_granted(project, **build_shell_call(command)) for command in ("git log -1", "git push")] == [True, False]
    for changes, status in (({}, "unchanged"), ({"description": "Delete a file."}, "changed")):
        approval_id = project.create_approval(**build_tool_call(**changes))
        assert owner.get_approval(approval_id)["toolDefinition"]["status"] == status


def test_teams_delegations_reroutes_and_suspensions_are_still_enforced(released):
    assert assert_json_response(released.decide("absent", "rerouted"), 403)["code"] == "not_a_reviewer"
    assert released.users["suspended"].get("/me").status_code == 401
    assert assert_json_response(released.decide("delegate", "team"))["status"] == "decided"


def test_log_continues_from_stored_checkpoint_and_names_stored_passkey(released, tmp_path):
    instance, owner, project = released.instance, released.users["owner"], released.projects["features"]
    query = f"SELECT note FROM timed_checkpoints WHERE project_id = '{project.id}' AND timestamp_token IS NOT NULL"
    (tmp_path / "stored.note").write_text(execute_sql(instance, query)[0][0])
    project.create_approval()
    export = owner.get(f"/projects/{project.id}/export/events").raise_for_status().content
    options = ("--key", owner.get(f"/projects/{project.id}/log/key").text, "--checkpoint", tmp_path / "stored.note")

    exit_code, report = run_verify("-", *options, stdin=export)

    assert (exit_code, report["problems"], report["scope"]) == (0, [], "complete_log")
    with closing(instance.open_session(released.users["voter"].email)) as session:
        assert report["passkeys"][0]["fingerprint"] in session.get("/account/passkeys").text


@pytest.mark.parametrize(
    ("name", "expected_scope"),
    [("events.jsonl", "complete_log"), ("bundle.json", "partial_log"), ("audit.zip", "period")],
)
def test_frozen_export_verifies_with_its_signature_and_timestamp(release, name, expected_scope):
    options = ("--key", release / "verifier.key", "--checkpoint", release / "checkpoint.note")
    exit_code, report = run_verify(release / name, *options, "--timestamp-root", release / "timestamp-root.pem")
    assert (exit_code, report["problems"]) == (0, [])
    assert (report["scope"], report["signed_decisions"], report["skipped"]) == (expected_scope, 1, {})
    assert [timestamps["authority_checked"] for timestamps in report["timestamps"]] == [True]


def test_frozen_backup_restores_every_row(sqlite_dump, release, tmp_path):
    shutil.unpack_archive(release / "backup.tar.xz", tmp_path / "backup")
    (tmp_path / "restored").mkdir()
    restored = Instance(tmp_path / "restored")
    restored.http.close()

    completed = run_sayso("restore", tmp_path / "backup", **restored.settings)

    assert completed.returncode == 0, completed.stderr
    for table in ("requests", "events", "users", "passkeys", "team_members", "tool_baselines", "timed_checkpoints"):
        query = f"SELECT count(*) FROM {table}"
        assert execute_sql(restored, query) == execute_sql(sqlite_dump, query), table
