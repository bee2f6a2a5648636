import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

from harness.deliveries import respond_in_sequence
from harness.endpoint import StubResponse
from sayso import AsyncSayso, RequestRefused, Sayso, Unreachable, WrongKey


def test_wait_timeout_leaves_approval_open_and_consume_succeeds_once(client, owner):
    approval = client.request(
        "pay", {"amount": 2**70}, idempotency_key="Zürich", editable_fields={"amount": {"type": "int"}}
    )
    with pytest.raises(TimeoutError):
        approval.wait(0.05)
    assert ([summary["id"] for summary in client.list()], bool(client.get(approval.id))) == ([approval.id], False)
    owner.decide(approval.id)
    outcome = approval.wait()
    assert (outcome.approved, outcome.args, outcome.decided_by) == (True, {"amount": 2**70}, owner.email)
    assert [approval.consume(), approval.consume()] == [True, False]


def test_async_client_works_in_consecutive_event_loops(instance, project):
    client = AsyncSayso(f" {instance.url}/ ", f"{project.secret}\n")

    async def request_and_cancel():
        approval = await client.request("pay")
        assert (await approval.cancel("No need")).reason == "No need"
        return (await approval.wait()).status, await approval.consume()

    assert [asyncio.run(request_and_cancel()) for _ in range(2)] == [("cancelled", False)] * 2


def test_wrong_key_unreachable_server_and_invalid_request_raise_distinct_errors(instance, client, monkeypatch):
    monkeypatch.delenv("SAYSO_API_KEY", raising=False)
    for key in ("wrong", None, instance.owner.secret):
        with pytest.raises(WrongKey):
            Sayso(instance.url, key).request("pay")
    with pytest.raises(Unreachable):
        Sayso("http://127.0.0.1:9", "key", retry_seconds=0).request("pay")
    with pytest.raises(RequestRefused, match=r"action\.args\.amount"):
        client.request("pay", {"amount": float("nan")})


def test_forbidden_with_insufficient_scope_challenge_raises_wrong_key(origin):
    headers = {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}
    origin.response = StubResponse(403, {"error": "Any message.", "code": "forbidden"}, headers)
    with pytest.raises(WrongKey):
        Sayso(origin.url, "key").request("pay")


def test_forbidden_for_insufficient_role_raises_request_refused(instance, project):
    reader_client = Sayso(instance.url, project.add_member("reader").secret)
    with pytest.raises(RequestRefused) as exc_info:
        reader_client.cancel(project.create_approval())
    assert exc_info.value.code == "forbidden"


def test_retries_share_one_idempotency_key(origin):
    origin.response = respond_in_sequence(
        None, StubResponse(503), StubResponse(body={"id": "apr_1", "reviewUrl": "", "replayed": False})
    )
    assert Sayso(origin.url, "key").request("pay").id == "apr_1"
    assert (len(origin.received), len({request.headers["Idempotency-Key"] for request in origin.received})) == (3, 1)


def test_wait_survives_server_restart(isolated_server):
    approval = Sayso(isolated_server.url, isolated_server.create_project().secret, retry_seconds=0).request("pay")
    with ThreadPoolExecutor() as pool:
        outcome_future = pool.submit(approval.wait, 60)
        isolated_server.restart()
        isolated_server.owner.decide(approval.id)
        assert outcome_future.result().approved


def test_request_uses_trace_and_span_ids_of_active_span(client, owner):
    with TracerProvider().get_tracer("test").start_as_current_span("run") as span:
        envelope = owner.get_approval(client.request("pay").id)["envelope"]
    assert (int(envelope["traceId"], 16), int(envelope["spanId"], 16)) == span.get_span_context()[:2]


def test_sdk_import_loads_no_server_modules():
    program = "import json, sys; from sayso import Sayso; print(json.dumps(list(sys.modules)))"
    loaded_modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert not {"fastapi", "sqlalchemy", "aiohttp", "pydantic", "sayso.services", "sayso.domain"} & set(loaded_modules)


def test_display_option_is_sent_in_envelope(client, owner):
    display = {"migration": {"type": "code", "language": "sql"}}
    approval = client.request("migrate", {"migration": "DROP TABLE t"}, display=display)
    assert owner.get_approval(approval.id)["envelope"]["display"] == display
