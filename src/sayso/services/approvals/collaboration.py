"""Comments on an approval, and its assignment to a user."""

from typing import Annotated

from pydantic import Field, StringConstraints

from sayso.domain.access import User
from sayso.domain.comment import Comment
from sayso.domain.quorum import Eligibility
from sayso.protocol.errors import ConflictError, InvalidFieldError
from sayso.protocol.models import ApiModel, Name
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.store.engine.database import Transaction
from sayso.store.queries import comments, rosters, users

MAX_COMMENTS = 200
_CommentText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=5000)]


class CommentRequest(ApiModel):
    text: Annotated[_CommentText, Field(min_length=1)]


class AssignmentRequest(ApiModel):
    user_id: Name | None = Field(None, description="A user id or email. If omitted, the approval is unassigned.")
    note: _CommentText | None = None


async def add_comment(ctx: Context, user: User, approval_id: str, request: CommentRequest) -> None:
    def save_comment(tx: Transaction) -> None:
        _, project = authorization.lock_actionable_approval(tx, user, approval_id)
        _insert_comment(tx, approval_id, Comment(tx.now, user.decider.display, request.text))
        tx.changed_topics[project.id] = None

    await ctx.db.write(save_comment)


async def assign_approval(ctx: Context, user: User, approval_id: str, request: AssignmentRequest) -> None:
    def save_assignment(tx: Transaction) -> None:
        approval, project = authorization.lock_actionable_approval(tx, user, approval_id)
        assignee = users.find_decider(tx, request.user_id, project.id) if request.user_id else None
        if request.user_id and not (
            assignee and Eligibility(approval, rosters.load_voter_roster(tx, approval, assignee)).can_vote(assignee.id)
        ):
            raise InvalidFieldError("userId", "must be a user who can decide this approval")
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.assign(assignee.id if assignee else None)
        assignee_name = assignee.decider.display if assignee else None
        _insert_comment(tx, approval_id, Comment(tx.now, user.decider.display, request.note, True, assignee_name))

    await ctx.db.write(save_assignment)


def _insert_comment(tx: Transaction, approval_id: str, comment: Comment) -> None:
    if len(comments.list_comments(tx, approval_id)) >= MAX_COMMENTS:
        raise ConflictError(
            f"An approval holds at most {MAX_COMMENTS} comments and assignments.", code="limit_exceeded"
        )
    comments.insert_comment(tx, approval_id, comment)
