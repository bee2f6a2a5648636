"""Stub responders and wait helpers for tests of callbacks and sinks."""

import threading

from harness.endpoint import StubResponse
from harness.waiting import wait_until


class BlockingResponder:
    """A responder that blocks every request until `open` is called."""

    def __init__(self, response=None):
        self._response = response or StubResponse()
        self._opened = threading.Event()

    def __call__(self, request):
        self._opened.wait(60)
        return self._response

    def open(self):
        self._opened.set()


def respond_in_sequence(*responses):
    """Return a responder that sends `responses` in order, one per request, and then 200."""
    remaining_responses = list(responses)
    return lambda request: remaining_responses.pop(0) if remaining_responses else StubResponse()


def respond_to_event(event_type, response):
    """Return a sink responder that sends `response` for `event_type`, and 200 for every other event."""

    def respond(request):
        if request.json["event_type"] != event_type:
            return StubResponse()
        return response(request) if callable(response) else response

    return respond


def build_http_sink_config(sink):
    return {"evidenceSinkType": "http", "evidenceSinkUrl": f"{sink.url}/events"}


def wait_for_approval(user, approval_id, condition, timeout_seconds=15):
    """Poll the approval until `condition(approval)` is truthy, and return it."""
    return wait_until(lambda: condition(approval := user.get_approval(approval_id)) and approval, timeout_seconds)


def get_receipt_event_types(approval):
    return [receipt["event_type"] for receipt in approval["receipts"]]


def wait_for_delivery(user, approval_id, timeout_seconds=15):
    return wait_for_approval(
        user, approval_id, lambda approval: "resumed" in get_receipt_event_types(approval), timeout_seconds
    )
