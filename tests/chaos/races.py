"""Races that run beside the lifecycles, in a project of their own. Each records its responses in the observer."""

import asyncio
import secrets
import time
from functools import partial

VALIDITY_SECONDS = 0.6  # Of an approval, and of a grant that is left to expire.
_CLOCK_MARGIN_SECONDS = 0.01


def create_race_project(node):
    project = node.create_project(approvalValidityMinutes=VALIDITY_SECONDS / 60)
    project.set_rules(("action == 'gated'", {"decide": "accept"}))
    return project


async def race_revoke_and_consume(run, number, url):
    """Two consumes and a revocation start at random times around the end of the approval's validity."""
    project, observer = run.race_project, run.observer
    body = {"runId": f"race-{number}", "action": {"name": "race"}}
    body |= {"resumeUrl": f"{url}/race"} if run.rng.random() < 0.5 else {}
    approval_id = (await run.call("POST", "/approvals", project.secret, body, body["runId"]))[1]["id"]
    await run.call("POST", f"/approvals/{approval_id}/decide", run.token, {"decision": "accept"})
    valid_at_most_until = time.monotonic() + VALIDITY_SECONDS
    delays = [run.rng.uniform(0, 1.5 * VALIDITY_SECONDS) for _ in range(2)]

    async def consume(delay):
        await asyncio.sleep(delay)
        is_late, key = time.monotonic() > valid_at_most_until, secrets.token_hex(8)
        status, response = await run.call("POST", f"/approvals/{approval_id}/consume", project.secret, key=key)
        observer.consumed[approval_id] += status == 200
        run.counters[f"consume: {response.get('code', 'ok')}"] += 1
        if status == 200 and is_late:
            observer.used_late.add(approval_id)

    async def revoke(delay):
        await asyncio.sleep(delay)
        status, response = await run.call("POST", f"/approvals/{approval_id}/cancel", run.token)
        if status == 200 or response["code"] == "cancelled":  # The latter is a retry after a lost response.
            observer.revoked.add(approval_id)

    await asyncio.gather(*map(consume, delays), *([revoke(delays[0])] if run.rng.random() < 0.7 else []))


async def _create_and_consume(run, body, idempotency_key, consume_key):
    path = "/approvals?consume=true&report=true"
    status, response = await run.call("POST", path, run.race_project.secret, body, idempotency_key, consume_key)
    assert status == 200, response
    return response


async def race_gated_calls(run, number, _url):
    """Two attempts at one call consume it in their create. Then two different results race, and both attempts retry."""
    secret, observer, run_id = run.race_project.secret, run.observer, f"gated-{number}"
    attempt = partial(_create_and_consume, run, {"runId": run_id, "action": {"name": "gated"}}, run_id)
    consume_keys = [secrets.token_hex(8) for _ in range(2)]
    responses = await asyncio.gather(*map(attempt, consume_keys))
    approval_id = responses[0]["id"]

    async def report_alone(result):
        if (await run.call("POST", f"/approvals/{approval_id}/result", secret, result))[0] == 200:
            observer.acknowledged_results[approval_id].append(result)

    async def report_in_batch(result):
        if not (await run.call("POST", "/results", secret, {"results": [result | {"id": approval_id}]}))[1]["errors"]:
            observer.acknowledged_results[approval_id].append(result)

    await asyncio.gather(
        report_alone({"status": "succeeded", "summary": run_id}),
        report_in_batch({"status": "failed", "summary": run_id}),
    )
    # After a result, not even the holder's Consume-Key may execute.
    responses += await asyncio.gather(*map(attempt, consume_keys))
    observer.holder_counts[run_id] = sum(response["mayExecute"] for response in responses)


async def load_stored_results(run):
    """Call this after the last fault."""
    for approval_id in run.observer.acknowledged_results:
        _, poll = await run.call("GET", f"/approvals/{approval_id}", run.race_project.secret)
        run.observer.stored_results[approval_id] = poll.get("execution")


async def _create_grant(run, run_id, minutes):
    """Return the id of the approval whose accept created the grant."""
    body = {"runId": run_id, "action": {"name": "granted"}}
    approval_id = (await run.call("POST", "/approvals", run.race_project.secret, body, run_id))[1]["id"]
    decision = {"decision": "accept", "grant": {"minutes": minutes, "match": "action"}}
    status, response = await run.call("POST", f"/approvals/{approval_id}/decide", run.token, decision)
    assert status in (200, 202, 409), response  # A retry after a lost response gets 409.
    return approval_id


async def _use_grant(run, run_id):
    """Return whether a grant accepts a new request of `run_id`."""
    key = secrets.token_hex(8)
    body = {"runId": run_id, "action": {"name": "granted", "args": {"key": key}}}
    is_accepted = (await _create_and_consume(run, body, key, key)).get("decision") == "accept"
    run.counters["grant uses"] += is_accepted
    return is_accepted


async def race_grant_revocation(run, number, _url):
    """A grant is used before, during and after its revocation."""
    run_id = f"revoked-grant-{number}"
    approval_id = await _create_grant(run, run_id, minutes=60)
    await _use_grant(run, run_id)
    grants = (await run.call("GET", "/grants", run.token))[1]["items"]
    [grant_id] = (grant["id"] for grant in grants if grant["approvalId"] == approval_id)
    (status, response), _ = await asyncio.gather(
        run.call("DELETE", f"/grants/{grant_id}", run.token), _use_grant(run, run_id)
    )
    assert status == 200, response
    if await _use_grant(run, run_id):
        run.observer.revoked_grant_uses.add(run_id)


async def race_grant_expiry(run, number, _url):
    """A grant is used at once, and just after its expiry."""
    run_id = f"expired-grant-{number}"
    await _create_grant(run, run_id, minutes=VALIDITY_SECONDS / 60)
    await asyncio.gather(_use_grant(run, run_id), asyncio.sleep(VALIDITY_SECONDS + _CLOCK_MARGIN_SECONDS))
    if await _use_grant(run, run_id):
        run.observer.expired_grant_uses.add(run_id)


RACES = (race_revoke_and_consume, race_gated_calls, race_grant_revocation, race_grant_expiry)
