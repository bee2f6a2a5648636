"""An unreliable origin and sink that record what they receive, and the invariant checks on those records."""

import asyncio
import json
from collections import defaultdict

from aiohttp import web

from harness.evidence import run_verify


class Observer:
    def __init__(self, rng):
        self.created_ids, self.acknowledged = set(), defaultdict(set)  # Acknowledged to clients.
        self.answers, self.consumed = defaultdict(set), defaultdict(int)  # Received by origins.
        self.events, self.recorded, self.delivered_before_evidence = set(), set(), set()
        self.revoked, self.used_late = set(), set()
        self.acknowledged_results, self.stored_results = defaultdict(list), {}
        self.holder_counts = {}  # For each gated call, the number of responses with `mayExecute`.
        self.revoked_grant_uses, self.expired_grant_uses = set(), set()
        self.checkpoints = []
        self.faults_disabled = False
        self._rng = rng

    def record_answer(self, approval_id, answer):
        self.answers[approval_id].add(answer)
        if answer != "expired" and approval_id not in self.recorded:
            self.delivered_before_evidence.add(approval_id)

    async def receive(self, request):
        """Randomly fail before or after recording, delay or disconnect. Also return 503 for one second in seven."""
        body, sample = await request.read(), 1 if self.faults_disabled else self._rng.random()
        if sample < 0.03 or (not self.faults_disabled and asyncio.get_running_loop().time() % 7 < 1):
            return web.Response(status=503)
        payload = json.loads(body)
        if request.path == "/callback":
            self.record_answer(payload["id"], payload.get("outcome", payload["decision"]))
        elif request.path == "/events":
            self.events.add(body)
            self.recorded.update([payload["approval_id"]] if payload["event_type"] == "decided" else [])
        if sample < 0.05:
            request.transport.close()
        elif sample < 0.08:
            await asyncio.sleep(6 if sample < 0.055 else 1)
        return web.Response(status=500 if 0.08 <= sample < 0.1 else 200)

    def find_violations(self, directory, key, log):
        """Return the approval ids, run ids or verifier problems that violate each invariant."""
        options = ["--key", key]
        for index, note in enumerate(self.checkpoints):
            (path := directory / f"checkpoint-{index}").write_text(note)
            options += ["--checkpoint", path]
        lost_result_ids = {
            approval_id
            for approval_id, result in self.stored_results.items()
            if result in (None, {"status": "unknown"})
        }
        return {
            "lost": sorted(
                approval_id
                for approval_id in self.created_ids
                if not self.answers[approval_id] or self.acknowledged[approval_id] - self.answers[approval_id]
            ),
            "contradicted": sorted(
                approval_id
                for approval_id in self.created_ids
                if len(self.answers[approval_id] | self.acknowledged[approval_id]) > 1
            ),
            "consumed twice": sorted(approval_id for approval_id, count in self.consumed.items() if count > 1),
            "revoked and consumed": sorted(approval_id for approval_id in self.revoked if self.consumed[approval_id]),
            "used after its validity": sorted(self.used_late),
            "not exactly one holder": sorted(run_id for run_id, count in self.holder_counts.items() if count != 1),
            "result lost": sorted(lost_result_ids),
            "result changed": sorted(
                approval_id
                for approval_id, result in self.stored_results.items()
                if approval_id not in lost_result_ids and self.acknowledged_results[approval_id] != [result]
            ),
            "accepted by a revoked grant": sorted(self.revoked_grant_uses),
            "accepted by an expired grant": sorted(self.expired_grant_uses),
            "before its evidence": sorted(self.delivered_before_evidence),
            "broken or forked": run_verify("-", *options, stdin=b"\n".join([log, *self.events]))[1]["problems"],
        }
