from types import SimpleNamespace

import pytest

from harness.instance import Instance, assert_json_response
from sayso.protocol.errors import RateLimitedError
from sayso.services.core import rate_limit
from tests.api.calls import assert_error_response, list_approval_ids


def test_rate_limit_is_per_key_and_excludes_long_polls(tmp_path):
    # 2 requests a minute, so that the token bucket does not refill while the test runs.
    with Instance(tmp_path, SAYSO_RATE_LIMIT="2") as instance:
        owner, project = instance.owner, instance.create_project()
        approval_id = project.create_approval()
        project.poll(approval_id)
        for response in (project.submit(), project.get(f"/approvals/{approval_id}"), project.get("/inbox")):
            assert "SAYSO_RATE_LIMIT" in assert_error_response(response, 429)
            assert 1 <= int(response.headers["Retry-After"]) <= 30
        assert project.poll(approval_id, wait=1)["status"] == "pending"
        assert [list_approval_ids(owner) for _ in range(3)] == [[approval_id]] * 3
        assert_json_response(owner.decide(approval_id))
        assert_error_response(project.get(f"/approvals/{approval_id}", wait=1), 429)
        instance.create_project().create_approval()


def test_token_bucket_refills_evenly_up_to_one_minute_of_requests(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(rate_limit, "time", clock)
    limit = rate_limit.RateLimit(60)
    for now, allowed_count in [(0, 60), (2, 2), (9000, 60)]:
        clock.monotonic = lambda now=now: now
        for _ in range(allowed_count):
            limit.record_request("key")
        with pytest.raises(RateLimitedError) as exception_info:
            limit.record_request("key")
        assert exception_info.value.retry_after == 1
