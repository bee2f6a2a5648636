"""5,000 users in 200 teams beside 5 users in one. `python -m bench.teams` measures the same on PostgreSQL.

Every team is a reviewer in the project, and a rule routes each request to one of them. A member of it decides.
"""

from contextlib import ExitStack
from functools import partial

import uvloop

from bench import contenders, report
from bench.driver import Call, generate_refunds, open_driver
from bench.report import Target
from harness.instance import assert_json_response
from harness.postgres import Postgres
from harness.rows import execute_sql
from harness.teams import seed_directory

SIZES = ((5, 1), (5000, 200))  # Users and teams.
ROUND_COUNT = 7
CALLS_PER_ROUND = 30


class Workspace:
    def __init__(self, driver, server, user_count, team_count):
        self._driver, self._server = driver, server
        instance, self._api_url = server.instance, f"{server.instance.url}/api/v1"
        self._reviewer = instance.create_user()
        seed_directory(instance, server.project_id, user_count - 2, team_count)  # Besides the owner and the reviewer.
        for team_index in range(min(team_count, 5)):
            assert_json_response(instance.owner.call("PUT", f"/teams/{team_index}/members/{self._reviewer.id}"))
        rules = [{"name": "Refunds", "when": "true", "then": {"reviewers": ["team:0"]}}]
        assert_json_response(instance.owner.call("PUT", f"/projects/{server.project_id}/rules", {"rules": rules}))
        if "SAYSO_DATABASE_URL" in instance.settings:
            execute_sql(instance, "ANALYZE")  # Autovacuum would have run while a real directory grew.

    async def measure_create(self):
        calls = map(self._server.build_create_call, generate_refunds(CALLS_PER_ROUND))
        return await self._driver.measure_median_ms(calls)

    async def measure_inbox(self, query):
        call = Call("GET", f"{self._api_url}/inbox?{query}", self._reviewer.secret)
        assert (await self._driver.send(call))["items"]
        return await self._driver.measure_median_ms([call] * CALLS_PER_ROUND)

    async def measure_decide(self):
        token, inbox_url = self._reviewer.secret, f"{self._api_url}/inbox?status=pending&limit={CALLS_PER_ROUND}"
        rows = (await self._driver.send(Call("GET", inbox_url, token)))["items"]
        return await self._driver.measure_median_ms(
            Call("POST", f"{self._api_url}/approvals/{row['id']}/decide", token, {"decision": "accept"}) for row in rows
        )


MEASURES = {
    "create": Workspace.measure_create,
    "inbox": partial(Workspace.measure_inbox, query="scope=open"),
    "inbox with mine=true": partial(Workspace.measure_inbox, query="scope=open&mine=true"),
    "decide": Workspace.measure_decide,
}


async def measure_teams(driver, directory, database=dict):
    with ExitStack() as stack:
        workspaces = [
            Workspace(
                driver, stack.enter_context(contenders.start_sayso(directory / str(size[0]), **database())), *size
            )
            for size in SIZES
        ]
        rows = []
        for name, measure in MEASURES.items():
            medians = await report.run_alternating(
                ROUND_COUNT, *(partial(measure, workspace) for workspace in workspaces)
            )
            rows.append(Target(f"5,000 users in 200 teams: {name}, ms, against 5 users", *medians, at_most=1.5))
    return rows


async def main():
    async with open_driver() as driver:
        with report.create_scratch_directory() as directory, Postgres(durable=True) as postgres:
            report.print_targets(
                await measure_teams(driver, directory, lambda: {"SAYSO_DATABASE_URL": postgres.create_database()})
            )


if __name__ == "__main__":
    uvloop.run(main())
