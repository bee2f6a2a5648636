import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.checkpoints import add_timed_checkpoint
from harness.deliveries import build_http_sink_config
from harness.evidence import get_problem_kinds, run_verify
from harness.instance import assert_json_response
from harness.programs import find_program, skip_missing_program
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.evidence.merkle import Frontier, hash_leaf
from sayso.store.queries import logs

GO_PATH = Path("/usr/share/gocode")
GO_INSTALL_COMMAND = "sudo apt-get install golang-go golang-golang-x-mod-dev"


@pytest.fixture(scope="session")
def run_go_verifier(tmp_path_factory):
    if not (GO_PATH / "src/golang.org/x/mod/sumdb").is_dir():
        skip_missing_program("Go's sumdb", GO_INSTALL_COMMAND)
    directory = tmp_path_factory.mktemp("go")
    offline_environment = {
        "GO111MODULE": "off",
        "GOPATH": str(GO_PATH),
        "GOCACHE": str(directory),
        "GOTOOLCHAIN": "local",
    }
    build_command = [
        find_program("go", GO_INSTALL_COMMAND),
        "build",
        "-o",
        directory / "check",
        Path(__file__).with_name("check_log.go"),
    ]
    subprocess.run(
        build_command, env=os.environ | offline_environment | {"CGO_ENABLED": "0", "GOTELEMETRY": "off"}, check=True
    )
    return lambda *arguments: subprocess.run([directory / "check", *arguments], capture_output=True, text=True)


def get_verifier_key(instance, project):
    return instance.http.get(f"{instance.url}/api/v1/projects/{project.id}/log/key").text.strip()


def test_go_sumdb_verifies_roots_proofs_and_signatures(instance, owner, project, run_go_verifier, tmp_path):
    records, times, approval_ids = [], [], []
    with ThreadPoolExecutor(8) as pool:
        for count in (1, 2, 253, 1, 44):
            if count == 44:  # Its request precedes the exported range, and so needs an inclusion proof.
                assert_json_response(owner.decide(approval_ids[0]))
            approval_ids += pool.map(lambda _: project.create_approval(), range(count))
            records.append(owner.get(f"/approvals/{approval_ids[-1]}/bundle", since=1).text)
            times.append(add_timed_checkpoint(project))
    records += [owner.get(f"/projects/{project.id}/log", since=size).text for size in (2, 7, 128, 255, 256, 300, 301)]
    export_path = f"/projects/{project.id}/export/events"
    exports = [
        owner.get(export_path, **{"from": times[1], "to": times[2]}),
        owner.get(export_path, **{"from": times[3]}),
    ]
    log_text = owner.get(f"/projects/{project.id}/export/log").text
    (tmp_path / "log").write_text("\n".join([log_text, *records, *(export.text for export in exports)]))
    result = run_go_verifier(get_verifier_key(instance, project), tmp_path / "log")
    note_count = (tmp_path / "log").read_text().count("— sayso/")
    assert (result.stderr, result.stdout) == ("", f"{note_count} 6 12 2\n")
    assert run_go_verifier(get_verifier_key(instance, instance.create_project()), tmp_path / "log").returncode == 1


def test_tiled_tree_root_matches_frontier_root_at_every_level():
    class InMemoryTiles(dict):
        def fetch_one(self, _, project, **parameters):
            return self.get((parameters["level"], parameters["position"]))

        def execute(self, _, project_id, level, position, hashes):
            self[level, position] = (hashes,)

    tiles, frontier = InMemoryTiles(), Frontier()
    for count in (255, 1, 1, 1000, 64_278, 1, 1, 700):
        leaves = [hash_leaf(f"{frontier.size + index:064x}") for index in range(count)]
        logs.Tree(tiles, "p").append(frontier.size, leaves)
        for leaf in leaves:
            frontier.add(leaf)
        assert logs.Tree(tiles, "p").hash_subtree(0, frontier.size) == frontier.compute_root()
    assert (2, 0) in tiles


def test_worker_appends_events_to_log_without_export_request(instance, project):
    project.create_approval()
    wait_until(lambda: execute_sql(instance, f"SELECT size FROM logs WHERE project_id = '{project.id}'") == [(2,)])


def test_log_altered_in_database_is_not_signed_again(isolated_server):
    project, owner = isolated_server.create_project(), isolated_server.owner
    project.create_approval(), project.create_approval()
    assert owner.get(f"/projects/{project.id}/log/checkpoint").text.split("\n")[1] == "3"
    execute_sql(isolated_server, "UPDATE log_tiles SET hashes = substr(hashes, 1, 32)")
    project.create_approval()
    assert assert_json_response(owner.get(f"/projects/{project.id}/log/checkpoint"), 409)["code"] == "log_altered"


def test_log_is_published_only_with_checkpoint_minutes_and_verifies_from_sink_alone(instance, owner, sink):
    project = instance.create_project(**build_http_sink_config(sink))
    first_id, second_id = project.create_approval(), project.create_approval()
    sink.wait_for_successful_request(first_id), sink.wait_for_successful_request(second_id)
    assert owner.get(f"/projects/{project.id}/log/checkpoint").is_success
    assert {request.json["spec"] for request in sink.received} == {"hitly.evidence.v1"}

    project.configure(checkpointMinutes=0.001)
    wait_until(lambda: any("checkpoint" in request.json for request in sink.received))
    assert_json_response(owner.decide(first_id))
    checkpoint = owner.get(f"/projects/{project.id}/log/checkpoint").text
    wait_until(lambda: any(request.json.get("checkpoint") == checkpoint for request in sink.received))
    lines, key = [request.content for request in sink.received], get_verifier_key(instance, project)
    assert run_verify("-", "--key", key, stdin=b"\n".join(lines))[1]["logs"][0]["events"] == 3
    remaining_lines = [line for line in lines if json.loads(line).get("approval_id") != second_id]
    assert get_problem_kinds(run_verify("-", "--key", key, stdin=b"\n".join(remaining_lines))[1]) == {"deleted"}


def test_checkpoint_covers_large_events_that_need_several_batches(instance, owner):
    project = instance.create_project(evidenceSinkType="database")
    for text_length in (1_500_000, 10, 600_000, 600_000, 10):
        project.create_approval(action={"name": "pay", "args": {"text": "a" * text_length}})
    checkpoint = owner.get(f"/projects/{project.id}/log/checkpoint").text
    assert checkpoint.splitlines()[1] == "6"
    key, export = (owner.get(f"/projects/{project.id}/{path}") for path in ("log/key", "export/events"))
    assert run_verify("-", "--key", key.text, stdin=export.content)[1]["problems"] == []
