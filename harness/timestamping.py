"""Makes a server timestamp its checkpoints without the usual intervals."""

from harness.rows import execute_sql
from harness.waiting import wait_until

NO_INTERVALS_PRELUDE = """
from sayso.domain import retries
from sayso.services.evidence import timed_checkpoints, timestamping
from sayso.worker import schedule
retries.MAX_RETRY_DELAY_MS = timestamping.MIN_REQUEST_INTERVAL_MS = timed_checkpoints.CHECKPOINT_INTERVAL_MS = 10
schedule.LOG_UPDATE_INTERVAL_SECONDS = 0.1
"""


def has_checkpoint_of_all_events(server, project, condition="TRUE"):
    return execute_sql(
        server,
        f"""
        SELECT 1 FROM timed_checkpoints WHERE project_id = '{project.id}' AND {condition} AND NOT EXISTS (
            SELECT 1 FROM events WHERE project_id = '{project.id}' AND (log_index IS NULL OR log_index >= size)
        )
        """,
    )


def wait_for_token(server, project):
    def skip_interval_and_find_token():
        condition = f"project_id = '{project.id}' AND timestamp_token IS NOT NULL"
        if not (is_covered := has_checkpoint_of_all_events(server, project, condition)):
            execute_sql(server, f"UPDATE timed_checkpoints SET signed_at = 1 WHERE {condition}")
        return is_covered

    wait_until(skip_interval_and_find_token)
