"""API calls that delegate and suspend."""

from harness.instance import assert_json_response
from sayso.protocol.times import DAY, get_time_ms, to_iso


def delegate(user, to_user, duration_ms=DAY):
    body = {"userId": to_user.id, "until": to_iso(get_time_ms() + duration_ms)}
    return assert_json_response(user.call("PUT", "/me/delegation", body))


def set_suspended(owner, user, *, is_suspended):
    assert_json_response(owner.post(f"/users/{user.id}/{'suspend' if is_suspended else 'reinstate'}"))
    if not is_suspended:  # The suspension has revoked the user's token.
        with user.instance.open_session(user.email) as session:
            user.secret = assert_json_response(session.post("/api/v1/me/tokens", json={"name": "Tests"}))["token"]
