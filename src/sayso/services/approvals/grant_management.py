"""Lists and revokes grants, for their user and for the admins of their project."""

from functools import cache, partial
from typing import Annotated, NamedTuple

from pydantic import Field

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.redaction import Redactor
from sayso.protocol.errors import NotFoundError
from sayso.protocol.ids import build_id_pattern, is_id
from sayso.protocol.models import Query
from sayso.services.core import access_events
from sayso.services.identity import sso_enforcement
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import grants, projects, users
from sayso.store.queries.grants import GrantRecord, GrantUse


class GrantQuery(Query):
    cursor: Annotated[str, Field(pattern=build_id_pattern("grt"))] | None = None


class GrantSummary(NamedTuple):
    record: GrantRecord
    project_name: str
    latest_uses: list[GrantUse]
    is_suspended: bool  # The project is paused, or the grant's user may not decide in it.


class GrantPage(NamedTuple):
    items: list[GrantSummary]
    next_cursor: str | None


async def list_grants(db: Database, viewer: User, query: GrantQuery, *, for_page: bool = False) -> GrantPage:
    """Secrets are redacted on a page, and in the API for a reader."""

    def load_page(tx: Transaction) -> GrantPage:
        get_project = cache(partial(projects.get_existing_project, tx))
        can_decide = cache(partial(users.can_user_decide, tx))

        def build_summary(record: GrantRecord) -> GrantSummary:
            project = get_project(record.project_id)
            if for_page or not can_decide(viewer.id, project.id):
                record = _redact_record(record, Redactor(project, for_page=for_page))
            is_suspended = (
                project.config.paused
                or not can_decide(record.user.id, project.id)
                or sso_enforcement.get_access_error(tx, record.user.id) is not None
            )
            return GrantSummary(record, project.config.name, grants.list_latest_uses(tx, record.scope.id), is_suspended)

        records = grants.list_active_grants(tx, viewer, query.cursor)
        items = list(map(build_summary, records[: grants.PAGE_SIZE]))
        return GrantPage(items, items[-1].record.scope.id if len(records) > len(items) else None)

    return await db.read(load_page)


def _redact_record(record: GrantRecord, redactor: Redactor) -> GrantRecord:
    return record._replace(
        scope=redactor.redact_grant_scope(record.scope),
        action_name=redactor.redact_text(record.action_name),
        run_id=redactor.redact_text(record.run_id),
    )


async def revoke_grant(db: Database, user: User, grant_id: str) -> None:
    """Revoking a grant that has already ended is a no-op. The approvals that it has accepted are not affected."""

    def save_revocation(tx: Transaction) -> None:
        owner = grants.get_owner(tx, grant_id) if is_id(grant_id) else None
        if owner is None:
            raise NotFoundError("grant")
        if owner.user_id != user.id:
            if (role := users.get_project_role(tx, user, owner.project_id)) is None:
                raise NotFoundError("grant")
            access.require_project_admin(role)
        access_events.revoke_grant(tx, user, grant_id, "requested")

    await db.write(save_revocation)
