"""Verifies event chains with a third-party RFC 8785 implementation. The events must have no array-index keys."""

import copy
import hashlib

import rfc8785


def compute_digest(value):
    return hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def assert_valid_chain(events):
    """Assert that the events are one unforked chain, in order, and return their types."""
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    expected_link = (None, None)
    for event in events:
        unhashed_event = copy.deepcopy(event)
        unhashed_event["integrity"]["content_sha256"] = ""
        integrity = event["integrity"]
        assert integrity["content_sha256"] == compute_digest(unhashed_event)
        assert (integrity.get("prev_event_id"), integrity.get("prev_content_sha256")) == expected_link
        expected_link = (event["event_id"], integrity["content_sha256"])
    return [event["event_type"] for event in events]
