"""Accepts or rejects several approvals. Each goes through `review.decide_approval`, and fails independently."""

import asyncio
from functools import partial
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from sayso.domain import access, lifecycle, voting
from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.domain.redaction import has_secret_args
from sayso.protocol.decisions import DecisionRequest, FreeText
from sayso.protocol.envelope import Envelope, classify_risk
from sayso.protocol.errors import ForbiddenError, SaysoError
from sayso.protocol.exact_json import dumps
from sayso.protocol.models import ApiModel, CaseInsensitive, Name
from sayso.services.approvals import definition_checks, review
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.store.engine.database import Transaction
from sayso.store.queries import projects, rosters

MAX_BULK_APPROVALS = 200
_MAX_ARGS_BYTES = 10_000


class BulkDecisionRequest(ApiModel):
    decision: Annotated[Literal["accept", "reject"], CaseInsensitive]
    ids: Annotated[
        list[Name],
        Field(min_length=1, max_length=MAX_BULK_APPROVALS),
        AfterValidator(lambda ids: list(dict.fromkeys(ids))),
    ]
    reason: FreeText | None = None


class BulkRow(NamedTuple):
    id: str
    approval: Approval | None  # None if the user may not see it.
    project: Project | None
    skip_reason: str | None  # Why the approval cannot be decided in bulk, or None if it can.


def _build_decision_request(bulk_request: BulkDecisionRequest, envelope: Envelope) -> DecisionRequest:
    """Raise ForbiddenError if `envelope` may be accepted only individually."""
    if bulk_request.decision == "accept":
        if classify_risk(envelope.risk_tier) == "high":
            raise ForbiddenError("It is high risk, so it has to be accepted by itself.")
        if len(dumps(envelope.action.args)) > _MAX_ARGS_BYTES:
            raise ForbiddenError("Its args are too long to review in a list, so it has to be accepted by itself.")
    return DecisionRequest.parse({"decision": bulk_request.decision, "reason": bulk_request.reason})


async def preview_bulk_decision(ctx: Context, user: User, bulk_request: BulkDecisionRequest) -> list[BulkRow]:
    """Check each approval in `bulk_request.ids` without deciding it."""

    def check_approval(tx: Transaction, approval_id: str) -> BulkRow:
        approval = project = None
        try:
            approval, project, role = authorization.get_visible_approval(tx, user, approval_id)
            access.require_can_decide(role)
            lifecycle.require_undecided(approval, tx.now)
            if approval.proposed_edit and bulk_request.decision == "accept":
                raise ForbiddenError("Someone has changed its args, so it has to be accepted by itself.")
            if approval.progress.routing.has_failed and bulk_request.decision == "accept":
                raise ForbiddenError("A rule could not be applied to it, so it has to be accepted by itself.")
            if approval.progress.routing.requires_passkey and bulk_request.decision == "accept":
                raise ForbiddenError("It needs your passkey, so it has to be accepted by itself, on its page.")
            if bulk_request.decision == "accept":
                definition_checks.require_unchanged_definition(tx, approval)
            voting.check_vote(
                approval,
                user,
                _build_decision_request(bulk_request, approval.envelope),
                tx.now,
                partial(projects.get_rule_set, tx, project),
                rosters.load_voter_roster(tx, approval, user),
            )
            if bulk_request.decision == "accept" and has_secret_args(project, approval.envelope):
                raise ForbiddenError("Part of its args is redacted, so it has to be accepted by itself.")
        except SaysoError as error:
            return BulkRow(approval_id, approval, project, str(error))
        return BulkRow(approval_id, approval, project, None)

    return await ctx.db.read(lambda tx: [check_approval(tx, approval_id) for approval_id in bulk_request.ids])


async def apply_bulk_decision(ctx: Context, user: User, bulk_request: BulkDecisionRequest) -> list[BulkRow]:
    async def decide_row(row: BulkRow) -> BulkRow:
        if row.skip_reason:
            return row
        try:
            result = await review.decide_approval(
                ctx,
                user,
                row.id,
                partial(_build_decision_request, bulk_request),
                wait_seconds=0,
                shows_definition=False,
            )
        except SaysoError as error:
            return row._replace(skip_reason=str(error))
        return row._replace(approval=result.approval, skip_reason=None)

    return await asyncio.gather(*map(decide_row, await preview_bulk_decision(ctx, user, bulk_request)))
