"""An approval with its history, and the actions that one user may take on it."""

from operator import itemgetter

import msgspec

from sayso.domain import access, lifecycle, quorum, satisfiability
from sayso.domain.access import ProjectRole, User
from sayso.domain.approval import Approval, Status
from sayso.domain.attempt import Attempt
from sayso.domain.comment import Comment
from sayso.domain.execution import get_execution_status
from sayso.domain.project import Project
from sayso.domain.quorum import Eligibility, Roster
from sayso.domain.receipt import EventRecord
from sayso.domain.tool_definitions import DefinitionComparison
from sayso.domain.usability import Hold, Usability, get_hold, get_usability, is_unused
from sayso.protocol.decisions import Decider, Decision
from sayso.protocol.executions import ExecutionStatus
from sayso.sinks import get_project_sink, get_sink_destination, get_sink_settings
from sayso.store.queries import approvals


class ApprovalDetail(msgspec.Struct, frozen=True):
    approval: Approval
    project: Project
    viewer: User
    role: ProjectRole
    events: list[EventRecord]
    comments: list[Comment]
    roster: Roster
    earlier_rejection: approvals.PreviousRejection | None
    now: int
    definition: DefinitionComparison | None = None  # None unless the envelope has a tool definition.

    @property
    def byte_count(self) -> int:
        return self.approval.byte_count + (self.definition.byte_count if self.definition else 0)

    @property
    def deciders(self) -> list[User]:
        return list(self.roster.deciders.values())

    @property
    def counted_votes(self) -> list[Decision]:
        """The votes for the current args, by users who may still decide."""
        return quorum.list_counted_votes(self.approval.voters.values(), self.approval.progress.routing, self.roster)

    @property
    def votes_needed(self) -> int:
        if not self.approval.is_undecided(self.now):
            return 0
        # Only a vote decides, so one is needed even if a reroute has made the earlier votes sufficient.
        return max(1, quorum.count_missing_votes(self.counted_votes, self.approval.progress.routing))

    @property
    def reviewers(self) -> list[User]:
        """The users who may vote, including delegates."""
        eligibility = Eligibility(self.approval, self.roster)
        return [user for user in self.deciders if eligibility.can_vote(user.id)]

    @property
    def omits_reviewers(self) -> bool:
        """Whether `reviewers` is only a sample."""
        return Eligibility(self.approval, self.roster).omits_reviewers

    @property
    def is_restricted(self) -> bool:
        """Whether the named reviewers exclude some of the project's deciders."""
        if Eligibility(self.approval, self.roster).is_open_to_all:
            return False
        return self.roster.omits_deciders or len(self.reviewers) < len(self.roster.deciders)

    @property
    def delegations(self) -> list[tuple[User, User]]:
        """Pairs of a delegate and the named reviewer for whom they may vote."""
        eligibility = Eligibility(self.approval, self.roster)
        return [
            (self.roster.deciders[delegate_id], delegator)
            for delegate_id in self.roster.delegator_ids
            for delegator in eligibility.list_delegators(delegate_id)
        ]

    @property
    def viewer_delegator(self) -> Decider | None:
        """The absent user whom the viewer's accept would represent, or None if it would be the viewer's own."""
        vote = Eligibility(self.approval, self.roster).preview_accept(self.viewer.id)
        return vote.on_behalf_of if vote else None

    @property
    def assignee(self) -> User | None:
        return self.roster.deciders.get(self.approval.assigned_user_id or "")

    @property
    def origin_response_body(self) -> str | None:
        """The body of the origin's response to the last resume attempt, if that succeeded and the body is not `{}`."""
        results = [attempt.result for attempt in self.approval.progress.attempts if attempt.stage == "resume"]
        return results[-1].body if results and not results[-1].error and results[-1].body != "{}" else None

    @property
    def can_comment(self) -> bool:
        return access.can_decide(self.role)

    @property
    def timeline(self) -> list[tuple[str, EventRecord | Attempt | Comment]]:
        """Pairs of type and entry in time order. A failed attempt precedes the event that it caused."""
        attempts = self.approval.progress.attempts
        entries: list[tuple[int, str, EventRecord | Attempt | Comment]] = [
            *((attempt.at, "attempt", attempt) for attempt in attempts if attempt.result.error),
            *((event.occurred_at, "event", event) for event in self.events),
            *((comment.at, "note", comment) for comment in self.comments),
        ]
        return [(entry_type, entry) for _, entry_type, entry in sorted(entries, key=itemgetter(0))]

    @property
    def status(self) -> Status:
        return self.approval.get_status(self.now)

    @property
    def _is_reviewer(self) -> bool:
        return access.can_decide(self.role) and Eligibility(self.approval, self.roster).can_vote(self.viewer.id)

    @property
    def can_act(self) -> bool:
        return self._is_reviewer and self.approval.is_undecided(self.now)

    @property
    def is_accept_redundant(self) -> bool:
        """Whether an accept of the current args would be refused as a repeated vote. An edit is still possible."""
        if not self.approval.progress.votes or not self.can_act or self.is_own_request:
            return False
        return Eligibility(self.approval, self.roster).preview_accept(self.viewer.id) is None

    @property
    def coverage_problem(self) -> str | None:
        """Why the reviewers cannot decide this undecided approval, or None."""
        is_undecided = self.approval.is_undecided(self.now)
        return satisfiability.get_approval_problem(self.approval, self.roster) if is_undecided else None

    @property
    def can_reroute(self) -> bool:
        return self.role == "admin" and self.approval.is_undecided(self.now)

    @property
    def can_cancel(self) -> bool:
        is_cancellable = lifecycle.is_cancellable(self.approval, self.now) or self.approval.has_undelivered_rejection
        return access.can_decide(self.role) and is_cancellable

    @property
    def can_confirm(self) -> bool:
        return self._is_reviewer and not self.is_own_request and lifecycle.is_confirmable(self.approval, self.now)

    @property
    def usability(self) -> Usability:
        return get_usability(self.approval, self.now, is_paused=self.project.config.paused)

    @property
    def hold(self) -> Hold | None:
        return get_hold(self.approval, self.now, is_paused=self.project.config.paused)

    @property
    def failing_destination(self) -> str | None:
        """The URL origin of the delivery that `progress.retries` describes."""
        is_resume = self.approval.progress.resume_retries is not None
        return self.approval.request.pause.destination if is_resume else get_sink_destination(self.project)

    @property
    def execution_status(self) -> ExecutionStatus | None:
        return get_execution_status(self.approval)

    @property
    def is_unused(self) -> bool:
        return is_unused(self.approval)

    @property
    def can_retry(self) -> bool:
        stage = lifecycle.get_retryable_stage(self.approval)
        is_unconfirmed = stage == "resume" and self.approval.progress.needs_confirmation
        return access.can_decide(self.role) and stage is not None and not is_unconfirmed

    @property
    def is_own_request(self) -> bool:
        return access.is_own_request(self.viewer, self.approval.envelope)

    @property
    def receipts(self) -> list[EventRecord]:
        return self.events[: self.approval.progress.confirmed_event_count]

    @property
    def has_readable_events(self) -> bool:
        prefix = get_project_sink(self.project).readable_prefix(get_sink_settings(self.project))
        return all(
            event.is_stored_locally or (prefix and (event.store_uri or "").startswith(prefix)) for event in self.events
        )

    @property
    def receipt_uri(self) -> str | None:
        """The sink's URI of the `decided` event, or else of the latest stored event."""
        stored_events = [event for event in self.receipts if event.store_uri]
        return (
            max(stored_events, key=lambda event: (event.event_type == "decided", event.seq)).store_uri
            if stored_events
            else None
        )
