"""Brings the index of the inbox's filters up to date before a query reads it."""

import time

from sayso.domain.access import Caller, ProjectKey
from sayso.domain.filter_terms import list_query_terms
from sayso.domain.listing import InboxQuery
from sayso.protocol.errors import UnavailableError
from sayso.services.evidence import log_projections, signed_log
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import logs, projections, projects

CATCH_UP_TIMEOUT_SECONDS = 5


async def catch_up_index(db: Database, caller: Caller, query: InboxQuery) -> None:
    """Index every event committed so far that `query` can match.

    Raise UnavailableError after CATCH_UP_TIMEOUT_SECONDS, so that a backlog never causes an incomplete list.
    """

    def list_stale_projects(tx: Transaction) -> dict[str, bool]:
        """Return whether each has unlogged events. An event is unlogged first, so that is read first."""
        unlogged_ids = set(logs.list_projects_with_unlogged_events(tx))
        if not (stale_ids := unlogged_ids.union(projections.list_lagging_projects(tx))):
            return {}
        visible_ids = [caller.project.id] if isinstance(caller, ProjectKey) else projects.get_project_names(tx, caller)
        return {
            project_id: project_id in unlogged_ids
            for project_id in stale_ids.intersection(visible_ids)
            if query.project_id in (None, project_id)
        }

    if not (list_query_terms(query) or (query.has_period and not isinstance(caller, ProjectKey))):
        return
    deadline = time.monotonic() + CATCH_UP_TIMEOUT_SECONDS
    for project_id, has_unlogged_events in (await db.read(list_stale_projects)).items():
        if has_unlogged_events:
            await signed_log.update_log(db, project_id)
        if not await log_projections.update_projections(db, project_id, deadline):
            raise UnavailableError("The filter index is still being built. Retry after 30 seconds.", retry_after=30)
