import asyncio
import json
import secrets
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import aiohttp
import psutil

from harness.deliveries import build_http_sink_config, wait_for_delivery
from harness.endpoint import StubResponse
from harness.evidence import run_verify
from harness.instance import Instance, assert_json_response
from harness.leaks import find_leaks
from harness.postgres import Postgres
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.store.queries.search import BATCH_SIZE
from tests.api.calls import list_approval_ids
from tests.web.site import Visitor, parse_page


def test_concurrently_started_nodes_divide_work_by_role(new_database, tmp_path, origin):
    shared_settings = new_database("postgres") | {"SAYSO_SECRET_KEY": secrets.token_hex(32)}
    api, worker = (Instance(tmp_path, "--role", role, **shared_settings) for role in ("api", "worker"))
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Instance.start, (api, worker)))
        assert worker.http.get(f"{worker.url}/login").status_code == 404
        worker.kill()
        api.owner.decide(approval_id := api.create_project().create_approval(resumeUrl=origin.url), wait=False)
        assert execute_sql(api, "SELECT lease FROM jobs") == [(None,)]
        worker.start()
        wait_for_delivery(api.owner, approval_id)
    finally:
        api.kill(), worker.kill()


def test_full_disk_returns_503_and_recovers_without_restart(tmp_path):
    with Instance(tmp_path) as instance:
        project, process = instance.create_project(), psutil.Process(instance.process.pid)
        existing_id = project.create_approval()
        process.rlimit(psutil.RLIMIT_FSIZE, ((instance.data / "sayso.db-wal").stat().st_size, psutil.RLIM_INFINITY))
        response = project.submit(contextMarkdown="x" * 100_000)
        assert (response.status_code, response.headers["Retry-After"], project.poll(existing_id)["status"]) == (
            503,
            "2",
            "pending",
        )
        assert [project.get(path).status_code for path in ("/health", "/health", "/live")] == [503, 503, 200]
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        assert_json_response(project.get("/health"))
        assert execute_sql(instance, "SELECT id FROM activity WHERE actor = ''") == []
        assert_json_response(project.submit())
        assert len(assert_json_response(project.get("/inbox"))["items"]) == 2


def test_write_backlog_sheds_new_requests_with_503_and_commits_queued_ones(tmp_path):
    async def send_concurrent_creates(url, key, locking_connection):
        async with aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {key}"}, connector=aiohttp.TCPConnector(limit=0)
        ) as session:

            async def create_approval():
                async with session.post(url, json={"actionName": "pay"}) as response:
                    return response.status

            tasks = [asyncio.create_task(create_approval()) for _ in range(250)]
            while not any(task.done() for task in tasks):
                tasks.append(asyncio.create_task(create_approval()))
                await asyncio.sleep(0.1)
            locking_connection.rollback()
            return await asyncio.gather(*tasks)

    with Instance(tmp_path) as instance, closing(sqlite3.connect(instance.data / "sayso.db")) as locking_connection:
        (project := instance.create_project()).create_approval()
        locking_connection.execute("BEGIN IMMEDIATE")
        statuses = asyncio.run(
            send_concurrent_creates(f"{instance.url}/api/v1/approvals", project.secret, locking_connection)
        )
        assert (set(statuses), execute_sql(instance, "SELECT count(*) - 1 FROM approvals")) == (
            {200, 503},
            [(statuses.count(200),)],
        )


def test_slow_request_body_returns_408(tmp_path):
    short_timeout_server = Instance(
        tmp_path, prelude="import sayso.runtime.request_body; sayso.runtime.request_body.BODY_TIMEOUT_SECONDS = 0.2"
    )
    with short_timeout_server as instance, socket.create_connection(("127.0.0.1", instance.port), 10) as connection:
        connection.sendall(b"POST /login HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\nx")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_metrics_require_token_and_logs_contain_request_id_but_no_content(engine, new_database, tmp_path, origin):
    telemetry_settings = {"SAYSO_METRICS_TOKEN": "scraper", "SAYSO_LOG_LEVEL": "info", "SAYSO_LOG_FORMAT": "json"}
    with Instance(tmp_path, **new_database(engine), **telemetry_settings) as instance:
        origin.response, project = StubResponse(400), instance.create_project()
        approval_id = project.create_approval(resumeUrl=f"{origin.url}/secret-path")
        request_id = instance.owner.decide(approval_id).headers["X-Request-Id"]
        assert instance.http.get(f"{instance.url}/metrics").status_code == 401
        metrics = instance.http.get(f"{instance.url}/metrics", headers={"Authorization": "Bearer scraper"}).text
        assert find_leaks(instance, {b"OR-123"}) == [b"OR-123"], "find_leaks must detect content that is stored"
    for line in ("sayso_stuck_items 1.0", 'sayso_attempt_seconds_count{outcome="never",stage="resume"} 1.0', "/decide"):
        assert line in metrics
    assert "sayso_oldest_undelivered_seconds 0.0\n" not in metrics
    [log_record] = [json.loads(line) for line in instance.log.splitlines() if request_id in line]
    assert (log_record["route"], "OR-123" in instance.log) == ("POST /api/v1/approvals/{approval_id}/decide", False)


def test_bulk_retry_skips_deliveries_with_unknown_outcome(instance, project, origin):
    admin = project.add_member("admin")
    origin.response = lambda request: StubResponse(504 if "webhook" in request.target else 400)
    failed_id, unknown_outcome_id = (
        project.create_approval(resumeUrl=origin.url + path) for path in ("/", "/webhook-waiting/1")
    )
    admin.decide(failed_id), admin.decide(unknown_outcome_id)
    origin.response = StubResponse()
    with Visitor(instance) as browser:
        browser.sign_in(admin.email)
        assert [
            field["value"]
            for field in parse_page(browser.get("/deliveries")).find_all("input")
            if field["name"] == "id"
        ] == [failed_id]
        browser.submit("/deliveries", {"id": [failed_id, unknown_outcome_id]})
    wait_for_delivery(admin, failed_id)
    assert len(origin.find_requests(unknown_outcome_id)) == 1


def test_erasure_removes_closed_approval_content_and_receipts_still_verify(isolated_server, sink, origin):
    owner, project = (
        isolated_server.owner,
        isolated_server.create_project(**build_http_sink_config(sink), eraseAfterDays=1e-9),
    )
    private_fields = {
        "action": {"name": "pay", "args": {"iban": "private-args"}},
        "contextMarkdown": "private-context",
        "runId": "private-run",
    }
    closed_id, open_id, polled_id = (
        project.create_approval(**private_fields, resumeUrl=origin.url),
        project.create_approval(),
        project.create_approval(),
    )
    database_sink_project = isolated_server.create_project(evidenceSinkType="database")
    retained_id = database_sink_project.create_approval(resumeUrl=origin.url)
    database_sink_project.configure(**build_http_sink_config(sink), eraseAfterDays=1e-9)
    assert_json_response(owner.decide(polled_id)), assert_json_response(owner.decide(retained_id))
    assert_json_response(owner.post(f"/approvals/{closed_id}/comments", {"text": "private-comment"}))
    assert_json_response(owner.decide(closed_id, reason="private-reason"))
    wait_for_delivery(owner, closed_id), wait_for_delivery(owner, retained_id)
    isolated_server.restart()
    approval = wait_until(lambda: (current := owner.get_approval(closed_id))["erased"] and current)
    assert "private" not in json.dumps(approval)
    wait_until(lambda: not find_leaks(isolated_server, {b"private-"}))
    assert not any(owner.get_approval(approval_id)["erased"] for approval_id in (open_id, polled_id, retained_id))
    assert project.get(f"/approvals/{closed_id}").status_code == 404
    key, proofs = owner.get(f"/projects/{project.id}/log/key").text, owner.get(f"/approvals/{closed_id}/bundle").content
    assert (
        run_verify(
            "-",
            "--key",
            key,
            stdin=b"\n".join([proofs, *(request.content for request in sink.find_requests(closed_id))]),
        )[0]
        == 0
    )
    with isolated_server.open_session(owner.email) as browser:
        assert "has been erased" in browser.get(f"/inbox/{closed_id}").text


def test_erasure_removes_text_from_search_index(tmp_path, origin):
    with Instance(tmp_path) as instance:
        project = instance.create_project(eraseAfterDays=1e-9, evidenceSinkType="none")
        approval_id = project.create_approval(contextMarkdown="жщю", resumeUrl=origin.url)
        for _ in range(BATCH_SIZE):
            project.create_approval()
        wait_until(lambda: execute_sql(instance, "SELECT searchable_through FROM instance") == [(BATCH_SIZE,)])
        assert_json_response(instance.owner.decide(approval_id))
        instance.restart()
        wait_until(lambda: not find_leaks(instance, {"щю".encode()}))


def test_api_node_lists_overdue_approval_as_closed_and_reports_database_outage(tmp_path):
    with (
        Postgres() as postgres,
        Instance(tmp_path, "--role", "api", SAYSO_DATABASE_URL=postgres.create_database()) as api,
    ):
        approval_id = (project := api.create_project()).create_approval()
        execute_sql(api, "UPDATE approvals SET expires_at = 1")
        assert (list_approval_ids(project, scope="open"), list_approval_ids(project, scope="closed")) == (
            [],
            [approval_id],
        )
        postgres.stop()
        statuses = [api.http.get(f"{api.url}/api/v1/{route}").status_code for route in ("health", "live")]
        postgres.start()
        assert statuses == [503, 200]
