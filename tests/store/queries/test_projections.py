import json
from collections import Counter

from harness.instance import Instance, assert_json_response
from harness.rows import execute_sql
from tests.api.calls import list_approval_ids

# Only requests advance the cursor, and a batch holds at most two large approvals.
PRELUDE = """
import sayso.store.queries.batching, sayso.worker.schedule
sayso.worker.schedule.LOG_UPDATE_INTERVAL_SECONDS = 1e9
sayso.store.queries.batching.MAX_BATCH_BYTES = 25_000
"""


def test_large_erased_and_undecodable_approvals_are_applied_once(tmp_path, new_database, engine):
    with Instance(tmp_path, prelude=PRELUDE, **new_database(engine)) as instance:
        project, owner = instance.create_project(), instance.owner
        large_ids = [project.create_approval(agentId="large", contextMarkdown="x" * 10_000) for _ in range(5)]
        erased_id, damaged_id = (project.create_approval(agentId=name) for name in ("erased", "damaged"))
        for approval_id in (erased_id, damaged_id, *large_ids):
            assert_json_response(owner.decide(approval_id, "reject"))
        assert_json_response(owner.post(f"/approvals/{erased_id}/erase", {"reason": "Requested.", "confirm": True}))
        execute_sql(instance, f"UPDATE approvals SET decision = substr(decision, 2) WHERE id = '{damaged_id}'")
        assert execute_sql(instance, "SELECT tallied_size FROM logs") == [(0,)]

        assert list_approval_ids(owner, agentId="large", outcome="reject") == large_ids[::-1]
        assert list_approval_ids(owner, agentId="erased") == []
        assert list_approval_ids(owner, outcome="reject") == [erased_id, *large_ids[::-1]]
        rows = execute_sql(instance, "SELECT name, tally FROM tallies WHERE dimension != 'reviewer'")
        counts = Counter()
        for name, tally in rows:
            counts[name] += json.loads(tally)[0]["reject"]
        assert counts == {b"send_refund": 6, b"large": 5}
        assert damaged_id in instance.log
