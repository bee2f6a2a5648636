"""Every request passes through the same router and middleware, including the in-process calls of the MCP tools."""

import json

import pytest
from fastapi import Request

from harness.instance import Instance, assert_json_response
from sayso.api.authentication import CurrentUser
from sayso.api.direct_route import DirectRoute
from sayso.runtime.capacity import MAX_MEDIUM_BYTES
from tests.api.calls import assert_error_response, run_concurrently

# Makes the summary route fail, and prints the result of `is_from_loopback` for each created approval.
PRELUDE = """
import sys
from sayso.api import approvals, inbox
inbox.InboxCounts = None
is_from_loopback = approvals.is_from_loopback
def print_is_from_loopback(request):
    print(f"is_from_loopback={is_from_loopback(request)}", file=sys.stderr, flush=True)
    return is_from_loopback(request)
approvals.is_from_loopback = print_is_from_loopback
"""


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    settings = {"SAYSO_LOG_LEVEL": "info", "SAYSO_LOG_FORMAT": "json"}
    with Instance(tmp_path_factory.mktemp("dispatch"), prelude=PRELUDE, **settings) as server:
        yield server


@pytest.fixture
def project(instance):
    project = instance.create_project()
    instance.clear_log()
    return project


def request_approval_over_mcp(project, **arguments):
    params = {"name": "request_approval", "arguments": {"action": "pay", "wait_seconds": 0, **arguments}}
    response = project.instance.http.post(
        f"{project.instance.url}/mcp",
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
        headers={"Authorization": f"Bearer {project.secret}", "Accept": "application/json, text/event-stream"},
    )
    return assert_json_response(response)["result"]["structuredContent"]


def list_logged_requests(instance):
    records = [json.loads(line) for line in instance.log.splitlines() if line.startswith("{")]
    return [record for record in records if record["event"] == "request"]


def test_mcp_inner_calls_are_logged_by_route(instance, project):
    request_approval_over_mcp(project)
    routes = [record["route"] for record in list_logged_requests(instance)]
    assert routes[:2] == ["POST /api/v1/approvals", "GET /api/v1/approvals/{approval_id}"]


def test_mcp_inner_call_is_not_from_loopback(instance, project):
    request_approval_over_mcp(project)
    project.create_approval()
    results = [line for line in instance.log.splitlines() if line.startswith("is_from_loopback=")]
    assert results == ["is_from_loopback=False", "is_from_loopback=True"]


def test_concurrent_large_mcp_calls_do_not_deadlock_on_body_permits(project):
    context = "a" * (2 * MAX_MEDIUM_BYTES)
    results = run_concurrently(6, lambda _: request_approval_over_mcp(project, context=context))
    assert [result["status"] for result in results] == ["pending"] * 6


def test_unhandled_exception_returns_json_500_with_logged_request_id(instance, project):
    # uvicorn closes the connection after an unhandled exception, so the client must not reuse it.
    response = project.call("GET", "/inbox/summary", headers={"Connection": "close"})
    assert_error_response(response, 500)
    [record] = list_logged_requests(instance)
    expected = ("GET /api/v1/inbox/summary", 500, response.headers["X-Request-Id"])
    assert (record["route"], record["status"], record["request"]) == expected


def test_direct_route_answers_head_and_lists_allowed_methods(project):
    assert project.call("HEAD", "/inbox").status_code == 200
    response = project.call("PUT", "/inbox")
    assert (response.status_code, response.headers["Allow"]) == (405, "GET, HEAD")


async def get_without_caller(request: Request, approval_id: str): ...


async def get_with_query_parameter(request: Request, user: CurrentUser, approval_id: str, limit: int = 1): ...


@pytest.mark.parametrize("endpoint", [get_without_caller, get_with_query_parameter])
def test_direct_route_rejects_unsupported_signature(endpoint):
    with pytest.raises(TypeError, match="must take request, one caller and the path parameters"):
        DirectRoute("/approvals/{approval_id}", endpoint)
