import pytest

from tests.chaos.races import race_gated_calls, race_grant_expiry, race_grant_revocation, race_revoke_and_consume
from tests.chaos.run import ChaosPlan, run_plan

# Each prelude makes the server violate one invariant.
FAULTY_PRELUDES = {
    "lost": "from sayso.domain.lifecycle import Transition as T; T._enqueue_resume = lambda self: None",
    "contradicted": """
import sayso.origins.callback as c, sayso.protocol.resume_payload as a
post = c.CallbackOrigin._post
async def post_twice(self, call, headers):
    await post(self, call, {})
    call.answer = a.ResumePayload("reject" if call.answer.approves else "accept")
    return await post(self, call, {})
c.CallbackOrigin._post = post_twice
""",
    "before its evidence": """
from sayso.domain.lifecycle import Transition as T, State
def release(self):
    if self.approval.state is State.RECORDING:
        self._set_state(State.DONE if self.approval.is_polled else State.RESUMING)
        self._enqueue_resume()
T._release_if_recorded = release
import asyncio, sayso.sinks.http as h
post = h._post
async def post_late(*arguments):
    await asyncio.sleep(0.3)
    return await post(*arguments)
h._post = post_late
""",
    "consumed twice": """
import sayso.domain.lifecycle as lifecycle
consume = lifecycle.Transition.consume
def consume_with_first_key(self, key, **options):
    consume(self, self.approval.progress.consumed_with or key, **options)
lifecycle.Transition.consume = consume_with_first_key
""",
    "revoked and consumed": """
import sayso.domain.lifecycle as lifecycle
lifecycle.Transition.cancel = lambda self, *arguments, **options: None
""",
    "used after its validity": """
import sayso.domain.usability as usability
usability.is_past_validity = lambda progress, now: False
""",
    "broken or forked": """
import sayso.services.delivery.transitions as t, msgspec
build = t.build_event
forge = lambda head: head and msgspec.structs.replace(head, event_id="x")
t.build_event = lambda s, kind, at, head, *more: build(s, kind, at, forge(head), *more)
""",
}
VALIDITY_INVARIANTS = ("consumed twice", "revoked and consumed", "used after its validity")
# These faults are independent, so they share one run.
GATED_CALL_PRELUDES = {
    "not exactly one holder": """
import sayso.services.delivery.transitions as transitions
transitions.consume_if_usable = lambda *arguments: True
""",
    "result changed": """
from sayso.domain.lifecycle import Transition
record_first_result = Transition.record_execution
def overwrite_result(self, execution):
    self._update_progress(execution=None)
    record_first_result(self, execution)
Transition.record_execution = overwrite_result
""",
    "result lost": """
from sayso.domain.lifecycle import Transition
record_execution = Transition.record_execution
def drop_first_run_results(self, execution):
    if execution.summary != "gated-0":
        record_execution(self, execution)
Transition.record_execution = drop_first_run_results
""",
    "accepted by a revoked grant": """
import sayso.store.queries.grants as grants
grants.revoke_grant = lambda tx, grant_id: True
""",
    "accepted by an expired grant": """
import copy, sayso.store.queries.grants as grants
insert_grant = grants.insert_grant
def insert_with_later_expiry(tx, project_id, grant):
    scope = copy.replace(grant.scope, expires_at=grant.scope.expires_at + 60_000)
    insert_grant(tx, project_id, copy.replace(grant, scope=scope))
grants.insert_grant = insert_with_later_expiry
""",
}


def test_short_run_violates_no_invariant(engine, tmp_path):
    options = {"nodes": 3, "restarts": 1} if engine == "postgres" else {}
    statistics, violations = run_plan(ChaosPlan(engine, approvals=200, kills=3, **options), tmp_path)
    assert (statistics["approvals"], statistics["kill"]) == (200, 3)
    assert statistics["results"] and statistics["grant uses"], statistics
    assert not any(violations.values()), violations


@pytest.mark.parametrize("invariant", FAULTY_PRELUDES)
def test_harness_detects_violated_invariant(invariant, tmp_path):
    plan = ChaosPlan(
        "sqlite",
        approvals=40 if "validity" in invariant else 10,
        races=(race_revoke_and_consume,) if invariant in VALIDITY_INVARIANTS else (),
        race_interval=1,
        drain_timeout_seconds=5,
        prelude=FAULTY_PRELUDES[invariant],
    )
    assert run_plan(plan, tmp_path)[1][invariant]


def test_harness_detects_violated_gated_call_invariants(tmp_path):
    races, prelude = (race_gated_calls, race_grant_revocation, race_grant_expiry), "".join(GATED_CALL_PRELUDES.values())
    _, violations = run_plan(ChaosPlan("sqlite", approvals=4, races=races, race_interval=1, prelude=prelude), tmp_path)
    # An overwritten result also leaves a second `executed` event, which the verifier refuses.
    assert {invariant for invariant, cases in violations.items() if cases} == {*GATED_CALL_PRELUDES, "broken or forked"}
