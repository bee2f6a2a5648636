"""Timestamping by one node on SQLite and two on PostgreSQL, with `openssl ts` as the authority."""

import json
import queue
from base64 import b64decode
from contextlib import ExitStack

from harness.endpoint import StubResponse
from harness.evidence import run_verify
from harness.instance import Instance, assert_json_response
from harness.rows import execute_sql
from harness.timestamp_authority import TimestampAuthority
from harness.timestamping import NO_INTERVALS_PRELUDE, has_checkpoint_of_all_events, wait_for_token
from harness.waiting import wait_until
from sayso.evidence.timestamps import build_request
from sayso.protocol.times import get_time_ms, to_iso


def read_gauge(server, name):
    lines = server.http.get(f"{server.url}/metrics", headers={"Authorization": "Bearer scraper"}).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"sayso_{name} "))


def test_failing_authority_delays_nothing_and_its_tokens_verify_after_recovery(engine, new_database, tmp_path, sink):
    authority, other_authority = TimestampAuthority(tmp_path), TimestampAuthority(tmp_path)
    responders = queue.Queue()
    sink.response = lambda request: responders.get(timeout=60)(request.content)  # Blocks until a responder is queued.
    settings = new_database(engine) | {
        "SAYSO_SECRET_KEY": "k" * 32,
        "SAYSO_METRICS_TOKEN": "scraper",
        "SAYSO_TIMESTAMP_URL": sink.url,
        "SAYSO_TIMESTAMP_ROOT": str(authority.root_path),
    }
    with ExitStack() as stack:
        [server] = nodes = [stack.enter_context(Instance(tmp_path, prelude=NO_INTERVALS_PRELUDE, **settings))]
        project = server.create_project(evidenceSinkType="database")
        approval_id = project.create_approval()
        wait_until(lambda: sink.received)
        assert sink.received[0].headers["Content-Type"] == "application/timestamp-query"

        # The first request is still unanswered.
        assert_json_response(server.owner.decide(approval_id))
        assert "timestamps" not in assert_json_response(server.owner.get(f"/approvals/{approval_id}/bundle"))

        def respond_with_other_nonce(query):
            notes = [note.encode() for (note,) in execute_sql(server, "SELECT note FROM timed_checkpoints")]
            imprint = query[query.index(b"\4\x20") :][:34]
            return next(
                StubResponse(body=authority.respond(body))
                for body in (build_request(note).body for note in notes)
                if imprint in body
            )

        refusal = authority.respond(authority.run_openssl("-query", "-sha512", stdin=b"data"))
        failures = [
            (lambda _: None, "connection was lost"),
            (lambda _: StubResponse(503), "HTTP 503"),
            (lambda _: StubResponse(body=b"<html>Sign in to the proxy</html>"), "not a valid RFC 3161 response"),
            (lambda _: StubResponse(body=bytes(100_000)), "larger than 64 KiB"),
            (lambda _: StubResponse(body=refusal), "PKIStatus 2 (Message digest algorithm is not supported.)"),
            (lambda _: StubResponse(body=authority.issue_token(b"data")), "covers other data"),
            (lambda query: StubResponse(body=other_authority.respond(query)), "under the given root"),
            (respond_with_other_nonce, "nonce"),
        ]
        for failure_count, (responder, expected_error) in enumerate(failures, 1):
            responders.put(responder)
            wait_until(lambda: len(sink.received) > failure_count)  # noqa: B023
            [(stored_count, error)] = execute_sql(server, "SELECT timestamp_failures, timestamp_error FROM instance")
            assert (stored_count, expected_error in error) == (failure_count, True), error
        assert execute_sql(server, "SELECT count(timestamp_token) FROM timed_checkpoints") == [(0,)]
        assert read_gauge(server, "timestamp_failures") == len(failures)
        assert read_gauge(server, "oldest_untimestamped_seconds") > 0
        assert (
            "Timestamping is failing (attempts: 8). The timestamp token has a nonce"
            in server.run_command("doctor").stdout
        )

        responders.put(lambda _: StubResponse(429, headers={"Retry-After": 600}))
        wait_until(
            lambda: execute_sql(server, f"SELECT 1 FROM instance WHERE timestamp_due_at > {get_time_ms() + 500_000}")
        )
        sink.response = lambda request: StubResponse(body=authority.respond(request.content))
        if engine == "postgres":
            nodes.append(stack.enter_context(Instance(tmp_path, prelude=NO_INTERVALS_PRELUDE, **settings)))
        execute_sql(server, "UPDATE instance SET timestamp_due_at = 0")
        wait_for_token(server, project)
        period_end = get_time_ms() + 1

        # Within its interval, a project is passed over for one that has waited less.
        execute_sql(server, f"UPDATE timed_checkpoints SET signed_at = {get_time_ms()}")
        project.create_approval()
        wait_until(lambda: has_checkpoint_of_all_events(server, project))
        other_project = server.create_project()
        other_project.create_approval()
        wait_for_token(server, other_project)
        assert not has_checkpoint_of_all_events(server, project, "timestamp_token IS NOT NULL")
        project.create_approval()
        wait_until(lambda: has_checkpoint_of_all_events(server, project))
        wait_for_token(server, project)
        [(token_count,)] = execute_sql(server, "SELECT count(timestamp_token) FROM timed_checkpoints")
        assert len(sink.received) == len(failures) + 1 + token_count
        assert read_gauge(server, "timestamp_failures") == read_gauge(server, "oldest_untimestamped_seconds") == 0

        def verify_export(path, **query):
            content = server.owner.get(path, **query).content
            (export_path := tmp_path / ("audit.zip" if "archive" in path else "export.jsonl")).write_bytes(content)
            key = server.owner.get(f"/projects/{project.id}/log/key").text.strip()
            exit_code, report = run_verify(export_path, "--key", key, "--timestamp-root", authority.root_path)
            assert exit_code == 0, report["problems"]
            [result] = report["timestamps"]
            assert (result["covered_events"] > 0, result["uncovered_events"], result["late_events"]) == (True, 0, 0)
            return content

        verify_export(f"/projects/{project.id}/export/events")
        verify_export("/audit/archive", project=project.id, **{"from": "2020-01-01", "to": to_iso(period_end)})
        timestamp = json.loads(verify_export(f"/approvals/{approval_id}/bundle"))["timestamps"][0]
        (token_path := tmp_path / "token.tsr").write_bytes(b64decode(timestamp["token"]))
        arguments = ("-verify", "-data", "/dev/stdin", "-in", token_path, "-CAfile", authority.root_path)
        assert b"Verification: OK" in authority.run_openssl(*arguments, stdin=timestamp["note"].encode())

        verify_export(f"/projects/{project.id}/export/events", to=to_iso(period_end))
        # Now only a checkpoint beyond the period's range has a token.
        execute_sql(server, f"UPDATE timed_checkpoints SET timestamp_token = NULL WHERE time < {period_end}")
        content = verify_export(f"/projects/{project.id}/export/events", to=to_iso(period_end))
        assert json.loads(content.splitlines()[0])["next_timestamp"]
    assert not any("Traceback" in node.log for node in nodes)
