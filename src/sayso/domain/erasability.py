"""Whether an approval's content may be erased, and whether the erasure's reason would preserve some of it."""

import re
from collections.abc import Iterator

from sayso.domain import idempotency, usability
from sayso.domain.approval import OPEN_STATES, Approval, State

_MIN_QUOTE_LENGTH = 8
_WORD_PATTERN = re.compile(r"\w[\w.@+-]*\w")


def get_blocker(approval: Approval, now: int) -> str | None:
    """Return why the content is still needed and how to end that, or None if it is not needed."""
    progress = approval.progress
    if approval.state is State.PENDING:
        return "It is undecided. Decide or cancel it first."
    if usability.is_unused(approval) and not usability.is_past_validity(progress, now):
        return "It is approved and can still be used. Revoke it first."
    if progress.confirmed_event_count < progress.event_count:
        return "The sink has not confirmed its evidence. Wait for that, or fix the sink and retry the delivery."
    if progress.is_resume_pending or approval.state in OPEN_STATES:
        return (
            "Its outcome has not reached the agent. Wait for that, retry the delivery, or cancel it to stop retrying."
        )
    return None


def may_be_replayed(approval: Approval, now: int) -> bool:
    """Whether a repeated request would return `approval`, under any `Idempotency-Match`."""
    return idempotency.is_replayed(approval, now) or idempotency.is_replayed_until_used(approval, now)


def _iter_texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for element in value.values() if isinstance(value, dict) else value:
            yield from _iter_texts(element)
    elif isinstance(value, str | int):
        yield str(value).strip().casefold()


def quotes_content(reason: str, approval: Approval) -> bool:
    """Whether `reason` has a whole arg value, or an email address or a number from the args or the context."""
    reason, envelope = reason.casefold(), approval.envelope
    identifiers = [
        word
        for word in _WORD_PATTERN.findall(reason)
        if len(word) >= _MIN_QUOTE_LENGTH and ("@" in word or any(map(str.isdigit, word)))
    ]
    content = [envelope.action.args, envelope.context_markdown, approval.decision and approval.decision.delta]
    return any(
        text in reason or any(identifier in text for identifier in identifiers)
        for text in _iter_texts(content)
        if len(text) >= _MIN_QUOTE_LENGTH
    )
