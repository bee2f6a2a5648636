"""OpenID providers on loopback: npm's `oidc-provider`, and a mock for the behavior of Okta and Entra ID."""

import json
import secrets
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx
from joserfc import jwt
from joserfc.jwk import RSAKey

from harness.endpoint import Endpoint, StubResponse
from harness.instance import HTTP_CLIENT_OPTIONS, User, assert_json_response
from harness.processes import Process
from harness.programs import get_tool_directory
from harness.rows import execute_sql
from tests.web.site import parse_page

CLIENT_SETTINGS = {"SAYSO_OIDC_CLIENT_ID": "sayso", "SAYSO_OIDC_CLIENT_SECRET": "client-secret"}


def start_authorization(visitor, **query):
    return httpx.URL(parse_page(visitor.post("/sso", params=query)).links[-1])


def create_token(instance, visitor):
    """Return an API client for the user of `visitor`'s session."""
    user = assert_json_response(visitor.get("/api/v1/me"))
    response = visitor.post("/api/v1/me/tokens", json={"name": "Tests"}, headers={"X-CSRF-Token": user["csrfToken"]})
    return User(instance, assert_json_response(response)["token"], user["id"], user["email"])


def list_team_names(instance, user_id):
    rows = execute_sql(instance, f"SELECT team FROM team_members WHERE user_id = '{user_id}'")
    return {reference.removeprefix("team:") for (reference,) in rows}


class RealProvider(Process):
    """It requires PKCE, and returns every claim except `sub` only from /userinfo."""

    def __init__(self, port, directory, redirect_uri):
        node, script = get_tool_directory("servers") / "bin/node", Path(__file__).with_name("provider.mjs")
        super().__init__([node, script, get_tool_directory("oidc-provider"), port, redirect_uri], port, directory)

    def sign_in(self, visitor, subject, claims, **query):
        """Return Sayso's response to the callback."""
        return visitor.get(self.get_callback_url(visitor, subject, claims, **query))

    def set_account(self, subject, claims):
        (self.directory / "accounts.json").write_text(json.dumps({subject: claims}))

    def get_callback_url(self, visitor, subject, claims, **query):
        self.set_account(subject, claims)
        url = start_authorization(visitor, **query).copy_add_param("login_hint", subject)
        with httpx.Client(**HTTP_CLIENT_OPTIONS) as browser:
            while url.port == self.port:
                response = browser.get(url)
                assert response.is_redirect, response.text
                url = url.join(response.headers["Location"])
        return url


class MockProvider(Endpoint):
    """`overrides` replaces the response for a path."""

    def __init__(self):
        super().__init__()
        self.response = self._respond
        self.overrides = {}
        self.metadata = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "userinfo_endpoint": f"{self.url}/userinfo",
            "jwks_uri": f"{self.url}/keys",
            "scopes_supported": ["openid", "profile", "email", "offline_access"],
            "id_token_signing_alg_values_supported": ["RS256"],
        }
        self._key = RSAKey.generate_key(2048, auto_kid=True)
        self._bodies = {
            "/.well-known/openid-configuration": self.metadata,
            "/keys": {"keys": [self._key.as_dict(private=False)]},
        }

    def _respond(self, request):
        path = urlsplit(request.target).path
        return self.overrides.get(path) or StubResponse(200, self._bodies[path], {"Content-Type": "application/json"})

    def sign_in(self, visitor, id_token_claims, userinfo=None):
        """Return Sayso's response to the callback."""
        self.authorization = dict(parse_qsl(start_authorization(visitor).query.decode()))
        now = int(time.time())
        claims = {"iss": self.url, "aud": "sayso", "sub": secrets.token_hex(6), "iat": now, "exp": now + 600}
        claims |= {"nonce": self.authorization["nonce"]} | id_token_claims
        id_token = jwt.encode({"alg": "RS256", "kid": self._key.kid}, claims, self._key)
        self._bodies["/token"] = {"access_token": "access", "token_type": "Bearer", "id_token": id_token}
        self._bodies["/userinfo"] = {"sub": claims["sub"]} | (userinfo or {})
        return visitor.get("/sso", params={"state": self.authorization["state"], "code": "code"})
