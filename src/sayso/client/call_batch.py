"""Waits for the decisions on several calls without consuming them, for frameworks that pause before any tool runs."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from sayso.client.errors import RequestRefused, explain_refusal
from sayso.client.gated_call import GatedCall, run_or_withdraw
from sayso.client.operations import Operation
from sayso.protocol.errors import SaysoError

if TYPE_CHECKING:
    from sayso.client.outcome import Outcome


async def wait_for_decisions(calls: Sequence[GatedCall], timeout: float | None = None) -> list["Outcome | None"]:
    """Request all approvals and wait for them, without consuming any. An exempt call's outcome is None.

    On TimeoutError they stay open.
    """
    gated_calls = [call for call in calls if not call.is_exempt]
    if gated_calls:
        await run_or_withdraw(gated_calls[0].client, _request_and_wait(gated_calls, timeout), gated_calls)
    return [call.outcome for call in calls]


def wait_for_decisions_sync(calls: Sequence[GatedCall], timeout: float | None = None) -> list["Outcome | None"]:
    if gated_calls := [call for call in calls if not call.is_exempt]:
        try:
            gated_calls[0].client.transport.run(_request_and_wait(gated_calls, timeout))
        except BaseException as error:
            for call in gated_calls:
                call.withdraw_if_waiting(error)
            raise
    return [call.outcome for call in calls]


async def wait_for_refusals(calls: Sequence[GatedCall], timeout: float | None = None) -> list[str | None]:
    """Like `wait_for_decisions`. Return for each call why it will not run, as text for a model, or None if it may."""
    import asyncio

    try:
        outcomes = await wait_for_decisions(calls, timeout)
    except SaysoError as error:
        if len(calls) == 1 or not isinstance(error, RequestRefused):
            return [None if call.is_exempt else explain_refusal(error) for call in calls]
    else:
        return [None if outcome is None or outcome else outcome.message for outcome in outcomes]
    # The server refused one request, for example for its size. That must not affect the others.
    refusals = []
    for result in await asyncio.gather(*(wait_for_refusals([call], timeout) for call in calls), return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        refusals += result
    return refusals


def _request_and_wait(calls: Sequence[GatedCall], timeout: float | None) -> Operation[None]:
    deadline = None if timeout is None else time.monotonic() + timeout
    with ExitStack() as stack:
        for call in calls:
            stack.enter_context(call.track_wait())
            yield from call.create_approval()
        for call in calls:
            yield from call.wait_for_decision(deadline and deadline - time.monotonic())
