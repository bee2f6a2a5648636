"""Compares the inbox's filters with a naive filter, on approvals whose times are spread over years."""

import json
import random

from harness.instance import Instance, assert_json_response
from harness.rows import connect_database, execute_sql
from sayso.domain.filter_terms import list_column_terms, list_request_terms
from sayso.protocol.ids import get_first_id_at
from sayso.protocol.times import DAY, MINUTE, get_time_ms, to_iso
from sayso.store.queries.term_pairs import list_pairs
from tests.api.calls import cancel_approval

# Only requests update the filter index, and a few approvals are enough to select the plans for common terms.
PRELUDE = """
import sayso.worker.schedule
from sayso.store.queries import inbox_scans, term_pairs
sayso.worker.schedule.LOG_UPDATE_INTERVAL_SECONDS = 1e9
inbox_scans.MAX_COUNT = 2
term_pairs._MAX_PREFIX_COUNT = 3
"""


def backdate_approval(instance, approval_id, created_at, decided_at):
    """Return the approval's new id."""
    new_id = get_first_id_at("apr", created_at)[:18] + approval_id[18:]
    with connect_database(instance) as connection:
        marker = "%s" if "SAYSO_DATABASE_URL" in instance.settings else "?"
        if marker == "%s":
            connection.execute("SET session_replication_role = replica")  # Skips the foreign key checks.
        [(decision,)] = connection.execute(f"SELECT decision FROM approvals WHERE id = '{approval_id}'").fetchall()
        connection.execute(
            f"UPDATE approvals SET id = '{new_id}', created_at = {created_at}, decided_at = {marker}, "
            f"decision = {marker} WHERE id = '{approval_id}'",
            [decided_at, decision and json.dumps(json.loads(decision) | {"at": decided_at}).encode()],
        )
        for table in ("requests", "events"):
            connection.execute(f"UPDATE {table} SET approval_id = '{new_id}' WHERE approval_id = '{approval_id}'")
    return new_id


def create_random_approval(generator, projects, reviewers, creation_times):
    """Return its id, its time for a period, and the values of each filter that match it."""
    project, reviewer, risk = map(generator.choice, (projects, reviewers, ("low", "high")))
    agent_id, system_id = generator.choices([("a", "x"), ("b", "y"), ("a", "y"), ("c", "x")], [9, 9, 1, 2])[0]
    outcome = generator.choice([None, "approved", "reject", "revoked"])
    approval_id = project.create_approval(agentId=agent_id, systemId=system_id, riskTier=risk)
    values = {"projectId": {project.id}, "agentId": {agent_id}, "systemId": {system_id}, "risk": {risk}}
    created_at, decided_at = generator.choice(creation_times) + generator.randrange(MINUTE), None
    if outcome:
        assert_json_response(reviewer.decide(approval_id, "reject" if outcome == "reject" else "accept"))
        values |= {"reviewer": {reviewer.id}, "outcome": {outcome, "reject" if outcome == "reject" else "approved"}}
        decided_at = created_at + MINUTE * generator.choice([10, 60, 61, 900, 10_000, 200_000, 500_000])
    if outcome == "revoked":
        assert_json_response(cancel_approval(reviewer, approval_id))
    return backdate_approval(project.instance, approval_id, created_at, decided_at), decided_at or created_at, values


def list_all_ids(caller, query):
    approval_ids, cursor = [], ""
    while cursor is not None:
        page = assert_json_response(caller.get("/inbox", **query, limit=8, cursor=cursor))
        approval_ids, cursor = approval_ids + [row["id"] for row in page["items"]], page["nextCursor"]
    return approval_ids


def test_filters_match_naive_filter(tmp_path, new_database, engine):
    generator, first_time = random.Random(1), get_time_ms() - 800 * DAY
    with Instance(tmp_path, prelude=PRELUDE, **new_database(engine)) as instance:
        projects, owner = [instance.create_project() for _ in range(2)], instance.owner
        member, reviewers = projects[0].add_member("reader"), [owner, instance.create_user("admin")]
        creation_times = [first_time + index * 9 * DAY for index in range(12)]
        approvals = [create_random_approval(generator, projects, reviewers, creation_times) for _ in range(24)]
        approvals.sort(reverse=True)

        for _ in range(25):
            caller, (_, time, values) = generator.choice([owner, member]), generator.choice(approvals)
            values = values | dict([generator.choice(list(generator.choice(approvals)[2].items()))])
            filters = {name: max(values[name]) for name in generator.sample(list(values), generator.randint(0, 3))}
            start = generator.choice([None, time])
            expected_ids = [
                approval_id
                for approval_id, time, values in approvals
                if all(value in values.get(name, ()) for name, value in filters.items())
                and (caller is owner or projects[0].id in values["projectId"])
                and time >= (start or 0)
            ]
            query = filters | ({"from": to_iso(start)} if start else {})
            assert list_all_ids(caller, query) == expected_ids, query


def test_erasure_removes_only_pairs_that_no_other_approval_has(instance, owner, project):
    [agent_term], [system_term] = (
        list_request_terms(agent_id=project.id, system_id=None),
        list_request_terms(agent_id=None, system_id="billing"),
    )

    def count_rows(condition):
        return execute_sql(instance, f"SELECT count(*) FROM approval_terms WHERE {condition}")[0][0]

    def erase_approval(approval_id):
        assert_json_response(owner.post(f"/approvals/{approval_id}/erase", {"reason": "Requested.", "confirm": True}))

    approval_ids = [project.create_approval(agentId=project.id, systemId="billing", riskTier="high") for _ in range(2)]
    for approval_id, verdict in zip(approval_ids, ("accept", "reject"), strict=True):
        assert_json_response(owner.decide(approval_id, verdict))
    assert_json_response(cancel_approval(owner, approval_ids[0]))
    assert list_all_ids(owner, {"agentId": project.id}) == approval_ids[::-1]

    erase_approval(approval_ids[0])
    assert count_rows(f"term = {agent_term ^ system_term}") == 1
    erase_approval(approval_ids[1])
    ids = ", ".join(f"'{approval_id}'" for approval_id in approval_ids)
    kept_terms = {
        term for (term,) in execute_sql(instance, f"SELECT term FROM approval_terms WHERE approval_id IN ({ids})")
    }
    kept_terms.update(list_column_terms(project_id=project.id))
    pair_rows = execute_sql(instance, f"SELECT term FROM approval_terms WHERE approval_id LIKE '%{project.id}'")
    assert pair_rows
    assert {pair for (pair,) in pair_rows} <= set(list_pairs(kept_terms, ()))
