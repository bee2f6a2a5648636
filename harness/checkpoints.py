"""Makes a server sign a timed checkpoint without waiting for the interval."""

from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.protocol.times import get_time_ms, to_iso


def add_timed_checkpoint(project):
    """Cover every event so far. Return an ISO time that is after the checkpoint's, and not after any later event."""
    instance, condition = project.instance, f"WHERE project_id = '{project.id}'"
    execute_sql(instance, f"UPDATE timed_checkpoints SET signed_at = 0 {condition}")
    assert instance.owner.get(f"/projects/{project.id}/export/events", **{"from": "2100-01-01"}).is_success
    # If there was nothing to cover, the worker would otherwise sign the next checkpoint at an arbitrary time.
    execute_sql(instance, f"UPDATE timed_checkpoints SET signed_at = {get_time_ms()} {condition}")
    [(time,)] = execute_sql(instance, f"SELECT max(time) FROM timed_checkpoints {condition}")
    wait_until(lambda: get_time_ms() > time)
    return to_iso(time + 1)
