"""Sets, shows and ends a user's delegation for an absence."""

from contextlib import suppress
from typing import NamedTuple

from pydantic import Field

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.project import Project
from sayso.protocol.errors import InvalidFieldError, UnauthenticatedError
from sayso.protocol.models import ApiModel, Name
from sayso.protocol.times import DAY, format_utc_time, from_iso, get_time_ms, to_iso
from sayso.protocol.typed_dates import build_future_examples, parse_time_range, parse_time_zone
from sayso.services.core import access_events
from sayso.services.identity.account_messages import enqueue_account_message
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import delegations, projects, suspensions, users
from sayso.store.queries.delegations import Delegation

MAX_DELEGATION_DAYS = 366


class DelegationRequest(ApiModel):
    user_id: Name = Field(description="The delegate's user id or email address.")
    until: Name = Field(description="An ISO 8601 time with a UTC offset, or a date or local time in `timeZone`.")
    time_zone: Name | None = Field(None, description="An IANA name, such as Europe/Berlin.")


class DelegationParty(NamedTuple):
    user: User
    expires_at: int


class DelegationStatus(NamedTuple):
    delegate: DelegationParty | None
    uncovered_projects: list[Project]  # Where the user may decide and the delegate may not.
    delegators: list[DelegationParty]


async def get_status(db: Database, user: User) -> DelegationStatus:
    return await db.read(lambda tx: _load_status(tx, user))


async def set_delegation(db: Database, user: User, request: DelegationRequest) -> DelegationStatus:
    """Replace the user's delegation. Votes that a previous delegate has cast still count."""
    expires_at = _parse_expiry(request)

    def save_delegation(tx: Transaction) -> DelegationStatus:
        if expires_at <= tx.now:
            raise InvalidFieldError("until", "must be in the future")
        if expires_at > tx.now + MAX_DELEGATION_DAYS * DAY:
            raise InvalidFieldError("until", f"must be at most {MAX_DELEGATION_DAYS} days from now")
        delegate = _lock_parties(tx, user, request.user_id)
        delegation, previous = Delegation(user.id, delegate.id, expires_at), delegations.get_delegation(tx, user.id)
        if delegation != previous:
            if previous and previous.delegate_id != delegate.id:
                _record_end(tx, user, previous)
            delegations.set_delegation(tx, delegation)
            _record_start(tx, user, delegate, expires_at)
        return _load_status(tx, user)

    return await db.write(save_delegation)


async def end_delegation(db: Database, user: User) -> None:
    """A no-op if the user has no delegation."""

    def delete_delegation(tx: Transaction) -> None:
        users.lock_users(tx)
        suspensions.lock_account(tx, user.id)
        if delegation := delegations.get_delegation(tx, user.id):
            delegations.delete_delegation(tx, user.id)
            _record_end(tx, user, delegation)

    await db.write(delete_delegation)


def _parse_expiry(request: DelegationRequest) -> int:
    try:
        zone = parse_time_zone(request.time_zone) if request.time_zone else None
    except ValueError as error:
        raise InvalidFieldError("timeZone", str(error)) from None
    with suppress(ValueError):
        return from_iso(request.until)
    now = get_time_ms()
    if zone is None:
        example = f"{to_iso(now + 30 * DAY)[:10]}T17:00:00Z"
        reason = f"must be an ISO 8601 time with a UTC offset, such as {example}, or come with a timeZone"
        raise InvalidFieldError("until", reason)
    try:
        return parse_time_range(request.until, zone, now, build_future_examples(now)).end
    except ValueError as error:
        raise InvalidFieldError("until", str(error)) from None


def _lock_parties(tx: Transaction, user: User, delegate_reference: str) -> User:
    """Return the delegate. The lock makes a concurrent suspension of either user delete the new delegation."""
    users.lock_users(tx)
    if users.get_user(tx, user.id) is None:
        raise UnauthenticatedError("This account is suspended or removed.")
    if (delegate := users.find_user(tx, delegate_reference)) is None:
        raise InvalidFieldError("userId", "must be the email address or id of an active user")
    if delegate.id == user.id:
        raise InvalidFieldError("userId", "must be a user other than yourself")
    return delegate


def _record_start(tx: Transaction, user: User, delegate: User, expires_at: int) -> None:
    until = format_utc_time(expires_at)
    description = f"Delegated their decisions to {delegate.email} until {until}"
    delegation = Delegation(user.id, delegate.id, expires_at)
    access_events.record_delegation_change(tx, user, "delegation_started", user, delegation, description)
    text = f"Until {until}, you can decide the requests that name {user.email} as a reviewer. They are listed as yours."
    enqueue_account_message(tx, delegate.id, f"You decide for {user.email}", text)
    # A token can set a delegation, so the user must learn of one that someone else has set.
    text = f"Until {until}, {delegate.email} can decide the requests that name you. You can end this under Account."
    enqueue_account_message(tx, user.id, f"{delegate.email} decides for you", text)
    tx.changed_topics[delegate.id] = None


def _record_end(tx: Transaction, user: User, delegation: Delegation) -> None:
    if delegate := users.get_user(tx, delegation.delegate_id):
        description = f"Ended their delegation to {delegate.email}"
        access_events.record_delegation_change(tx, user, "delegation_ended", user, delegation, description)
        text = f"{user.email} has ended the delegation to you. The votes that you have cast for them still count."
        enqueue_account_message(tx, delegate.id, f"You no longer decide for {user.email}", text)
        tx.changed_topics[delegate.id] = None


def _load_status(tx: Transaction, user: User) -> DelegationStatus:
    delegators = [
        DelegationParty(delegator, received.expires_at)
        for received in delegations.list_received_delegations(tx, user.id)
        if (delegator := users.get_user(tx, received.user_id))
    ]
    delegation = delegations.get_delegation(tx, user.id)
    if delegation is None or (delegate := users.get_user(tx, delegation.delegate_id)) is None:
        return DelegationStatus(None, [], delegators)
    covered_ids = {project.id for project in _list_decidable_projects(tx, delegate)}
    uncovered_projects = [project for project in _list_decidable_projects(tx, user) if project.id not in covered_ids]
    return DelegationStatus(DelegationParty(delegate, delegation.expires_at), uncovered_projects, delegators)


def _list_decidable_projects(tx: Transaction, user: User) -> list[Project]:
    return [project for project, role in projects.list_visible_projects(tx, user) if access.can_decide(role)]
