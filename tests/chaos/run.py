"""Drives approvals through real servers, while it kills and freezes them and crashes their database."""

import asyncio
import itertools
import random
import secrets
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from harness.evidence import run_verify
from harness.instance import Instance
from harness.postgres import Postgres
from harness.rows import execute_sql
from tests.chaos.observer import Observer
from tests.chaos.races import RACES, create_race_project, load_stored_results


@dataclass
class ChaosPlan:
    engine: str
    approvals: int
    kills: int = 0
    restarts: int = 0
    freezes: int = 0
    nodes: int = 1
    seed: int = 1
    races: tuple = RACES
    race_interval: int = 4  # The next of `races` starts once for this many approvals.
    drain_timeout_seconds: float = 400
    prelude: str = ""  # Python that runs in each server first.


class ChaosRun:
    def __init__(self, plan, nodes, postgres, session):
        self.plan, self.nodes, self.postgres, self.session = plan, nodes, postgres, session
        self.rng = random.Random(plan.seed)
        self.observer, self.counters = Observer(random.Random(plan.seed)), Counter()
        self.observer.faults_disabled = not plan.kills
        self.faults = ["kill"] * plan.kills + ["restart"] * plan.restarts + ["freeze"] * plan.freezes
        self.rng.shuffle(self.faults)
        self.token = nodes[0].owner.secret
        self.race_project = create_race_project(nodes[0])

    async def call(self, method, path, secret, body=None, key=None, consume_key=None):
        """Retry on random nodes until one responds with a status below 500."""
        headers = {"Authorization": f"Bearer {secret}", "Prefer": "respond-async", "Idempotency-Key": key or ""}
        headers |= {"Consume-Key": consume_key} if consume_key else {}
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                url = f"{self.rng.choice(self.nodes).url}/api/v1{path}"
                async with self.session.request(method, url, json=body, headers=headers) as response:
                    assert response.status != 500, await response.text()
                    if response.status < 500:
                        return response.status, await (
                            response.json() if "json" in response.content_type else response.text()
                        )
            await asyncio.sleep(0.1)

    async def run_lifecycle(self, number, project, url):
        """Two reviewers disagree. One approval in ten is polled, and one in twenty expires."""
        body = {"runId": f"run-{number}", "action": {"name": "pay", "args": {"amount": number}}}
        body |= {} if number % 10 == 0 else {"resumeUrl": f"{url}/callback"}
        if should_expire := number % 20 == 1:
            body["action"]["name"] = "linger"
        approval = (await self.call("POST", "/approvals", project.secret, body, body["runId"]))[1]["id"]
        self.observer.created_ids.add(approval)
        if not should_expire:
            await asyncio.gather(
                *(self.decide(approval, verdict) for verdict in self.rng.sample(["accept", "reject"], 2))
            )
        return None if "resumeUrl" in body else approval

    async def decide(self, approval, verdict):
        if (await self.call("POST", f"/approvals/{approval}/decide", self.token, {"decision": verdict}))[0] < 300:
            self.observer.acknowledged[approval].add(verdict)

    async def collect(self, approval, project):
        while "decision" not in (poll := (await self.call("GET", f"/approvals/{approval}?wait=2", project.secret))[1]):
            pass
        self.observer.record_answer(approval, poll["decision"])
        for _ in range(2):
            status, _ = await self.call(
                "POST", f"/approvals/{approval}/consume", project.secret, key=secrets.token_hex(8)
            )
            self.observer.consumed[approval] += status == 200

    def inject_fault(self, fault, node):
        if fault == "kill":
            node.restart()
        elif fault == "restart":
            self.postgres.stop()
            self.postgres.start()
        else:
            node.process.send_signal(signal.SIGSTOP)
            time.sleep(12)  # Longer than a lease.
            node.process.send_signal(signal.SIGCONT)

    async def run_workload(self, project, url):
        """Split the approvals into one round per fault, and inject each fault in the middle of its round."""
        numbers, polls, rounds = iter(range(self.plan.approvals)), [], [*self.faults, None]
        races = itertools.cycle(self.plan.races)

        async def run_client(count):
            for _, number in zip(range(count), numbers, strict=False):
                if self.plan.races and number % self.plan.race_interval == 0:
                    polls.append(asyncio.create_task(next(races)(self, number, url)))
                if polled := await self.run_lifecycle(number, project, url):
                    polls.append(asyncio.create_task(self.collect(polled, project)))

        for fault in rounds:
            count_per_client = self.plan.approvals // len(rounds) // 8 if fault else self.plan.approvals
            fault_threshold = len(self.observer.created_ids) + self.rng.randrange(
                2 * count_per_client, 6 * count_per_client + 1
            )
            clients = asyncio.gather(*(run_client(count_per_client) for _ in range(8)))
            if fault:
                while len(self.observer.created_ids) < fault_threshold and not clients.done():
                    await asyncio.sleep(0.002)
                await asyncio.to_thread(self.inject_fault, fault, self.rng.choice(self.nodes))
                self.counters[fault] += 1
            await clients
            self.observer.checkpoints.append(
                (await self.call("GET", f"/projects/{project.id}/log/checkpoint", self.token))[1]
            )
        await self.drain_jobs(project, polls)
        await load_stored_results(self)

    async def drain_jobs(self, project, polls):
        self.observer.faults_disabled, deadline = True, time.monotonic() + self.plan.drain_timeout_seconds
        # A request that an ended grant did not accept stays pending in the race project.
        is_pending = f"state = 'pending' AND project_id = '{project.id}'"
        work = f"SELECT 1 FROM jobs UNION SELECT 1 FROM approvals WHERE {is_pending}"
        while time.monotonic() < deadline and (
            not all(task.done() for task in polls) or execute_sql(self.nodes[0], work)
        ):
            await asyncio.sleep(0.2)
        for task in polls:
            task.result() if task.done() else task.cancel()


async def _run(plan, directory, nodes, postgres):
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=5), connector=aiohttp.TCPConnector(limit=0)
    ) as session:
        run = ChaosRun(plan, nodes, postgres, session)
        runner = web.ServerRunner(web.Server(run.observer.receive, access_log=None), shutdown_timeout=0)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        project = nodes[0].create_project(evidenceSinkType="http", evidenceSinkUrl=f"{url}/events")
        project.set_rules(("action == 'linger'", {"deadlineMinutes": 0.02}))
        await run.run_workload(project, url)
        key, log = (nodes[0].owner.get(f"/projects/{project.id}/{path}") for path in ("log/key", "export/log"))
        race_key, race_export = (
            nodes[0].owner.get(f"/projects/{run.race_project.id}/{path}") for path in ("log/key", "export/events")
        )
        await runner.cleanup()
    statistics = {"approvals": len(run.observer.created_ids), "events": len(run.observer.events), **run.counters}
    tracebacks = [line for node in nodes for line in node.log.splitlines() if "Traceback" in line]
    violations = run.observer.find_violations(directory, key.text, log.content) | {"tracebacks": tracebacks}
    violations["broken or forked"] += run_verify("-", "--key", race_key.text, stdin=race_export.content)[1]["problems"]
    return statistics | {"revoked": len(run.observer.revoked), "results": len(run.observer.stored_results)}, violations


def run_plan(plan, directory):
    """Return the run's counters, and the violations of each invariant."""
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(durable=True)) if plan.engine == "postgres" else None
        settings = {"SAYSO_SECRET_KEY": secrets.token_hex(32)}
        settings |= {"SAYSO_DATABASE_URL": postgres.create_database()} if postgres else {}
        nodes = [stack.enter_context(Instance(directory, prelude=plan.prelude, **settings)) for _ in range(plan.nodes)]
        return asyncio.run(_run(plan, directory, nodes, postgres))
