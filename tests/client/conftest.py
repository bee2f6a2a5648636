from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.engines import sqlite_engine
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso import Sayso

engine = sqlite_engine


@pytest.fixture
def client(instance, project):
    with Sayso(instance.url, project.secret) as sayso_client:
        yield sayso_client


@pytest.fixture
def settings(instance, project):
    return {"SAYSO_URL": instance.url, "SAYSO_API_KEY": project.secret}


@pytest.fixture
def decide_in_background(owner, project):
    """A function that decides the next open approval in a thread, and returns a future of the approval's id."""

    def decide_next_approval(verdict, **fields):
        approval_id = wait_until(lambda: assert_json_response(project.get("/inbox", scope="open"))["items"], 40)[-1][
            "id"
        ]
        if verdict == "expire":
            execute_sql(project.instance, f"UPDATE approvals SET expires_at = 1 WHERE id = '{approval_id}'")
        elif verdict == "close":
            assert_json_response(owner.post(f"/approvals/{approval_id}/cancel"))
        else:
            assert_json_response(owner.decide(approval_id, verdict, **fields))
        return approval_id

    with ThreadPoolExecutor(1) as pool:
        yield lambda verdict, **fields: pool.submit(decide_next_approval, verdict, **fields)
