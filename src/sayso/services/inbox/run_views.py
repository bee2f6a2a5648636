"""The view of one run, redacted for a page."""

import msgspec
from msgspec.structs import replace

from sayso.domain.access import User
from sayso.domain.redaction import Redactor
from sayso.domain.runs import PAGE_SIZE, RunEntry, RunPage, RunQuery, RunTotals, compute_run_key
from sayso.protocol.errors import NotFoundError
from sayso.services.core import authorization
from sayso.services.inbox.redacted_views import prepare_preview
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import runs


class RunView(msgspec.Struct, frozen=True):
    run_id: str
    agent_id: str | None
    project_name: str
    totals: RunTotals
    page: RunPage


async def get_run_view(db: Database, user: User, approval_id: str, query: RunQuery) -> RunView:
    """Return the run that contains `approval_id`. Without `query.start`, the page contains that approval."""

    def load_view(tx: Transaction) -> RunView:
        approval, project, _ = authorization.get_visible_approval(tx, user, approval_id)
        if (run_id := approval.agent_run_id) is None:
            raise NotFoundError("run")
        run, redactor = runs.RunReference(project.id, compute_run_key(run_id)), Redactor(project, for_page=True)

        def redact_entry(entry: RunEntry) -> RunEntry:
            return replace(
                entry,
                action_name=redactor.redact_text(entry.action_name),
                preview=prepare_preview(project, entry.preview),
                edited_keys=redactor.redact_value(entry.edited_keys),
            )

        start = query.start or runs.find_page_start(tx, run, approval.id, PAGE_SIZE // 2) or approval.id
        page = runs.get_page(tx, run, start, is_paused=project.config.paused)
        return RunView(
            redactor.redact_text(run_id),
            redactor.redact_optional(approval.envelope.agent_id),
            project.config.name,
            runs.get_totals(tx, run),
            replace(page, entries=list(map(redact_entry, page.entries))),
        )

    return await db.read(load_view)
