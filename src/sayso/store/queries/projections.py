"""The projections of a project's log: the inbox's filter terms and the statistics, which share one cursor.

A batch reads its rows and advances the cursor under the lock of the log's row. So each entry is applied exactly once,
whatever the number of nodes, and an erasure that holds the lock runs either before a batch or after it.
"""

from sqlalchemy import bindparam, select, update

from sayso.domain.approval import Approval
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.queries import filter_index, logged_events, statistics
from sayso.store.tables import logs

_BATCH_SIZE = 500

_this_log = logs.c.project_id == bindparam("project")
_LIST_LAGGING_PROJECTS = Statement(select(logs.c.project_id).where(logs.c.tallied_size < logs.c.size))
_LOCK_SIZES = Statement(select(logs.c.tallied_size, logs.c.size).where(_this_log).with_for_update())
_UPDATE_CURSOR = Statement(update(logs).where(_this_log).values(bind_columns("tallied_size")))


def list_lagging_projects(tx: Transaction) -> list[str]:
    return [project_id for (project_id,) in tx.fetch_all(_LIST_LAGGING_PROJECTS)]


def lock_cursor(tx: Transaction, project_id: str) -> range:
    """Return the log indexes that are not applied yet. Take this lock before that of any approval."""
    [(cursor, log_size)] = tx.fetch_all(_LOCK_SIZES, project=project_id)
    return range(cursor, log_size)


def apply_batch(tx: Transaction, project_id: str) -> bool:
    """Apply the next entries of the project's log, and return whether more remain."""
    if not (unapplied := lock_cursor(tx, project_id)):
        return False
    start = unapplied.start
    events, end = logged_events.read_batch(tx, project_id, start, min(unapplied.stop, start + _BATCH_SIZE))
    filter_index.insert_terms(tx, project_id, events)
    statistics.add_outcomes(tx, project_id, events)
    tx.execute(_UPDATE_CURSOR, project=project_id, tallied_size=end)
    return end < unapplied.stop


def remove_approval_content(tx: Transaction, approval: Approval) -> None:
    """Call this before erasing `approval`. Its entries that are not applied yet will be read from the erased rows."""
    cursor = lock_cursor(tx, approval.project_id).start
    filter_index.remove_erased_terms(tx, approval)
    statistics.subtract_content(tx, approval.project_id, logged_events.list_approval_events(tx, approval.id, cursor))
