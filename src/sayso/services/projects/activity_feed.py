"""Lists Activity: who changed what, in one project or in the whole workspace."""

from typing import Annotated, NamedTuple

from pydantic import Field

from sayso.domain import access
from sayso.domain.access import ProjectRole, User
from sayso.domain.project import Project
from sayso.protocol.ids import build_id_pattern
from sayso.protocol.models import Query
from sayso.services.core import authorization
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import activity

MAX_PAGE_SIZE = 100


class ActivityQuery(Query):
    project_id: Annotated[str, Field(pattern=build_id_pattern("prj"))] | None = Field(
        None, description="Required, except for an admin of the workspace."
    )
    cursor: Annotated[str, Field(pattern=build_id_pattern("act"))] | None = None
    limit: int = Field(MAX_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE)


class ActivityPage(NamedTuple):
    entries: list[activity.Entry]
    next_cursor: str | None
    project: Project | None
    role: ProjectRole


async def list_activity(db: Database, user: User, query: ActivityQuery) -> ActivityPage:
    """A user who is not an admin of the project gets only what its exports disclose."""

    def load_page(tx: Transaction) -> ActivityPage:
        project: Project | None = None
        role: ProjectRole = "admin"
        if query.project_id:
            project, role = authorization.get_visible_project(tx, user, query.project_id)
        else:
            access.require_workspace_admin(user)
        entries = activity.list_entries(tx, query.project_id, query.cursor, query.limit + 1, for_admin=role == "admin")
        next_cursor = entries[query.limit - 1].id if len(entries) > query.limit else None
        return ActivityPage(entries[: query.limit], next_cursor, project, role)

    return await db.read(load_page)
