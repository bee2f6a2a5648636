"""Records the results that an agent reports for its approved actions."""

import asyncio
from itertools import batched

from sayso.domain.access import ProjectKey
from sayso.evidence.events import Execution
from sayso.protocol.errors import ConflictError, InvalidFieldError, NotFoundError, SaysoError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.executions import ResultEntry, ResultRequest
from sayso.services.approvals.polling import PollResult, build_poll_result
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.store.engine.database import Transaction

# Concurrent transactions share a commit. The limit keeps one request from filling the database's queue.
_MAX_CONCURRENT_RESULTS = 16


async def report_result(ctx: Context, key: ProjectKey, approval_id: str, request: ResultRequest) -> PollResult:
    execution = Execution(request.status, request.summary or None, request.url or None)

    def save_execution(tx: Transaction) -> PollResult:
        approval, project = authorization.get_approval_for_key(tx, key, approval_id, lock=True)
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.record_execution(execution)
        return build_poll_result(transition.approval, project, tx.now)

    return await ctx.db.write(save_execution)


def parse_entry(raw_entry: JsonObject) -> ResultEntry | InvalidFieldError:
    try:
        return ResultEntry.parse(raw_entry)
    except InvalidFieldError as error:
        return InvalidFieldError(error.field, error.reason)  # Without the traceback, which holds `raw_entry`.


async def report_results(
    ctx: Context, key: ProjectKey, entries: list[ResultEntry | InvalidFieldError]
) -> list[SaysoError | None]:
    """Return the error of each entry, or None if it is recorded. A retryable error is raised instead."""

    async def report_entry(entry: ResultEntry | InvalidFieldError) -> SaysoError | None:
        if isinstance(entry, InvalidFieldError):
            return entry
        try:
            await report_result(ctx, key, entry.id, entry)
        except (ConflictError, NotFoundError) as error:
            return error
        return None

    errors: list[SaysoError | None] = []
    for chunk in batched(entries, _MAX_CONCURRENT_RESULTS, strict=False):
        errors += await asyncio.gather(*map(report_entry, chunk))
    return errors
