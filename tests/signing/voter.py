"""A user who submits the decision form over HTTP, with a software authenticator."""

import json

from harness.authenticator import SoftwareAuthenticator, register_passkey
from harness.instance import assert_json_response
from tests.web.site import parse_page

REQUIRE_PASSKEY = {"requirePasskey": True}


class Voter:
    def __init__(self, instance):
        self.user = instance.create_user("admin")
        self.session = instance.open_session(self.user.email)
        # Without a signature counter, only the nonce prevents a replay.
        self.authenticator = SoftwareAuthenticator(instance.origin, counter_step=0)
        response = register_passkey(self.session, self.authenticator)
        assert response.status_code == 303
        # Removing a passkey needs the cookie that proves its recent use.
        self.session.headers["Cookie"] += "".join(f"; {name}={value}" for name, value in response.cookies.items())

    def post_form(self, path, fields):
        return self.session.post(path, data={"csrf": self.session.headers["X-CSRF-Token"]} | fields)

    def request_challenge(self, approval_id, fields):
        return assert_json_response(self.post_form(f"/inbox/{approval_id}/decide/challenge", fields))

    def sign_form(self, approval_id, fields, authenticator=None, **overrides):
        """Return the fields that the page's script adds to `fields`."""
        challenge = self.request_challenge(approval_id, fields)
        credential = (authenticator or self.authenticator).get_assertion(challenge["options"], **overrides)
        return {"passkey.nonce": challenge["nonce"], "passkey.credential": json.dumps(credential)}

    def submit_decision(self, approval_id, fields):
        return self.post_form(f"/inbox/{approval_id}/decide", fields)

    def cast_signed_vote(self, approval_id, fields):
        response = self.submit_decision(approval_id, fields | self.sign_form(approval_id, fields))
        assert response.status_code == 303, parse_page(response, response.status_code).text


def list_events(user, approval_id):
    return assert_json_response(user.get(f"/approvals/{approval_id}/bundle"))["events"]
