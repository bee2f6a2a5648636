"""Only a client on this machine may have Sayso call a loopback address that no admin has configured."""

import httpx
import pytest

from harness.deliveries import wait_for_approval
from harness.engines import sqlite_engine
from harness.instance import HTTP_CLIENT_OPTIONS, REFUND, Instance, assert_json_response
from harness.nginx import create_nginx
from harness.waiting import find_free_port
from tests.api.calls import assert_error_response

engine = sqlite_engine

PROXY_HEADERS = {"X-Forwarded-For": "203.0.113.7"}
# Every host name resolves to loopback, without a DNS query.
RESOLVE_TO_LOOPBACK = """
import sayso.outbound.client as client
from harness.resolver import FakeResolver
client.ThreadPerLookupResolver = lambda: FakeResolver("127.0.0.1")
"""


def submit_with_resume_url(project, resume_url, headers):
    return project.post("/approvals", {"action": REFUND, "runId": "run", "resumeUrl": resume_url}, headers=headers)


@pytest.mark.parametrize(
    "headers",
    [PROXY_HEADERS, {"X-Forwarded-For": "127.0.0.1"}, {"Forwarded": "for=203.0.113.7"}, {"Host": "sayso.example.com"}],
    ids=str,
)
def test_proxied_request_cannot_name_a_loopback_address(project, origin, headers):
    assert assert_error_response(submit_with_resume_url(project, origin.url, headers), 400).startswith(
        "address_not_allowed: resumeUrl"
    )


def test_request_through_a_local_nginx_cannot_name_a_loopback_address(instance, project, origin, tmp_path):
    port = find_free_port()
    location = f"location / {{ proxy_pass {instance.url}; proxy_set_header X-Forwarded-For $remote_addr; }}"
    with create_nginx(tmp_path, port, f"server {{ listen 127.0.0.1:{port}; {location} }}"):
        body = {"action": REFUND, "runId": "run", "resumeUrl": origin.url}
        headers = {"Authorization": f"Bearer {project.secret}"}
        response = httpx.post(
            f"http://127.0.0.1:{port}/api/v1/approvals", json=body, headers=headers, **HTTP_CLIENT_OPTIONS
        )
    assert assert_error_response(response, 400).startswith("address_not_allowed")


def test_proxied_request_can_name_the_projects_base_url(owner, project, origin):
    project.configure(baseUrl=origin.url)
    approval_id = assert_json_response(submit_with_resume_url(project, f"{origin.url}/resume", PROXY_HEADERS))["id"]
    assert assert_json_response(owner.decide(approval_id))["status"] == "decided"


def test_proxied_request_can_name_an_allowed_network(tmp_path, origin):
    with Instance(tmp_path, SAYSO_ALLOW_NETWORKS="127.0.0.1/32") as instance:
        approval_id = assert_json_response(
            submit_with_resume_url(instance.create_project(), origin.url, PROXY_HEADERS)
        )["id"]
        assert assert_json_response(instance.owner.decide(approval_id))["status"] == "decided"


def test_host_name_that_resolves_to_loopback_is_called_only_for_a_local_request(tmp_path, origin):
    resume_url = origin.url.replace("127.0.0.1", "agent.test")
    with Instance(tmp_path, prelude=RESOLVE_TO_LOOPBACK) as instance:
        owner, project = instance.owner, instance.create_project()
        local_id = assert_json_response(submit_with_resume_url(project, resume_url, {}))["id"]
        assert assert_json_response(owner.decide(local_id))["status"] == "decided"
        project.configure(sla=0.002)
        remote_id = assert_json_response(submit_with_resume_url(project, resume_url, PROXY_HEADERS))["id"]
        approval = wait_for_approval(owner, remote_id, lambda approval: approval["resumeError"])
        assert ("SAYSO_ALLOW_NETWORKS" in approval["resumeError"], origin.find_requests(remote_id)) == (True, [])
