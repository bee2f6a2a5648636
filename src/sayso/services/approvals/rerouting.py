"""Replaces the reviewers of an undecided approval."""

from typing import Annotated

from pydantic import Field, StringConstraints

from sayso.domain import access, lifecycle, satisfiability
from sayso.domain.access import User
from sayso.domain.quorum import Eligibility
from sayso.domain.rules import ReviewerReferences
from sayso.evidence.events import Reroute
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.models import ApiModel
from sayso.services.core import access_events, authorization
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.services.projects.reviewer_references import ReviewerResolver
from sayso.store.engine.database import Transaction
from sayso.store.queries import activity, coverage, rosters, users


class RerouteRequest(ApiModel):
    reviewers: ReviewerReferences = Field(description="User ids, emails or `team:NAME`. They replace all reviewers.")
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


async def reroute_approval(ctx: Context, user: User, approval_id: str, request: RerouteRequest) -> None:
    """Raise InvalidFieldError if the new reviewers could not meet the quorum."""

    def save_reroute(tx: Transaction) -> None:
        users.lock_users(tx)
        approval, project, role = authorization.get_visible_approval(tx, user, approval_id, lock=True)
        access.require_project_admin(role)
        lifecycle.require_undecided(approval, tx.now)
        references = ReviewerResolver(tx, project.id, lock=True).resolve_references("reviewers", request.reviewers)
        access_events.ensure_teams_recorded(tx, user, project.id, references)
        previous_references = tuple(sorted(approval.progress.routing.named_reviewer_ids))
        reroute = Reroute(user.decider, user.channel, tuple(references), previous_references, request.reason)
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.reroute(reroute)
            roster = rosters.load_roster(tx, transition.approval)
            if cause := satisfiability.get_approval_problem(transition.approval, roster):
                raise InvalidFieldError("reviewers", f"cannot decide this request: {cause}", code="quorum_unreachable")
            assignee_id = approval.assigned_user_id
            if assignee_id and not Eligibility(transition.approval, roster).can_vote(assignee_id):
                transition.assign(None)
        coverage.unflag_approval(tx, project.id, approval.id)
        names = (roster.deciders[item].email if item in roster.deciders else item for item in references)
        description = f"Rerouted {approval.id} to {', '.join(names)}"
        # The evidence is the `rerouted` event in the approval's own chain.
        activity.insert_entry(tx, user.decider, description, project_id=project.id, reader_change=description)

    await ctx.db.write(save_reroute)
