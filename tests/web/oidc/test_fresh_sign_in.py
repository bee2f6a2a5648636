"""Single sign-on must not turn an old session, here or at the provider, into a fresh sign-in."""

import time

from harness.authenticator import LocalhostInstance
from harness.rows import execute_sql
from sayso.protocol.times import HOUR
from tests.web.oidc.providers import CLIENT_SETTINGS, MockProvider
from tests.web.site import Visitor, parse_page


def can_add_passkey(visitor):
    return visitor.submit("/account/passkeys/options").status_code == 200


def test_linking_and_confirming_need_a_recent_authentication(tmp_path):
    with (
        MockProvider() as provider,
        LocalhostInstance(tmp_path, SAYSO_OIDC_ISSUER=provider.url, **CLIENT_SETTINGS) as server,
        Visitor(server) as visitor,
    ):
        now = int(time.time())
        silent_claims = {"sub": "ada"}
        old_claims, recent_claims = (silent_claims | {"auth_time": auth_time} for auth_time in (now - 600, now))
        visitor.sign_in(server.owner.email)
        execute_sql(server, f"UPDATE credentials SET created_at = created_at - {HOUR}")
        assert "Linking needs a fresh sign-in" in parse_page(provider.sign_in(visitor, recent_claims), 403).text
        assert execute_sql(server, "SELECT subject FROM identities") == []

        visitor.sign_in(server.owner.email)
        for claims in (silent_claims, old_claims):
            assert provider.sign_in(visitor, claims).status_code == 303
            assert "prompt" not in provider.authorization
            assert not can_add_passkey(visitor)

        assert "/sso?confirm=1&" in visitor.get("/account/passkeys").text
        visitor.params = {"confirm": "1"}
        for claims in (silent_claims, old_claims):
            assert "auth_time" in parse_page(provider.sign_in(visitor, claims), 403).text
        assert (provider.authorization["prompt"], provider.authorization["max_age"]) == ("login", "0")
        assert provider.sign_in(visitor, recent_claims).status_code == 303
        assert can_add_passkey(visitor)
