"""Makes a server erase approvals without waiting for the retention period."""

from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.protocol.times import DAY

ERASURE_CONFIG = {"evidenceSinkType": "database", "eraseAfterDays": 400}
BACKDATED_DAYS = 401


def backdate_approval(instance, approval_id):
    age_ms = BACKDATED_DAYS * DAY
    execute_sql(instance, f"UPDATE approvals SET created_at = created_at - {age_ms} WHERE id = '{approval_id}'")
    execute_sql(instance, f"UPDATE events SET occurred_at = occurred_at - {age_ms} WHERE approval_id = '{approval_id}'")


def run_erasure(instance, approval_id):
    """Restart the server, which starts a sweep, and wait until the approval is erased."""
    instance.restart()
    wait_until(lambda: instance.owner.get_approval(approval_id)["erased"])
