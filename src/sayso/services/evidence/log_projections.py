"""Keeps the projections of each project's log current: the inbox's filter terms and the statistics."""

import math
import time
from functools import partial

from sayso.services.core.failure_log import isolate_failure
from sayso.store.engine.database import Database
from sayso.store.queries import projections


async def update_all_projections(db: Database) -> None:
    for project_id in await db.read_without_snapshot(projections.list_lagging_projects):
        with isolate_failure("Updating the filter index and the statistics failed.", project_id):
            await update_projections(db, project_id)


async def update_projections(db: Database, project_id: str, deadline: float = math.inf) -> bool:
    """Apply every logged entry. Return False if entries remain at `deadline`, a value of `time.monotonic`."""
    while await db.write(partial(projections.apply_batch, project_id=project_id)):
        if time.monotonic() > deadline:
            return False
    return True
