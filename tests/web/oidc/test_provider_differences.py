"""The documented behavior of Okta and Entra ID, and provider failures, against a mock."""

import pytest

from harness.endpoint import StubResponse
from harness.instance import Instance
from sayso.domain.provider_claims import MAX_GROUP_COUNT, read_groups, read_verified_email
from tests.web.oidc.providers import CLIENT_SETTINGS, MockProvider, list_team_names, start_authorization
from tests.web.site import Visitor, parse_page

JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    settings = CLIENT_SETTINGS | {"SAYSO_OIDC_GROUPS_CLAIM": "groups", "SAYSO_OIDC_ALLOWED_GROUPS": '["cn=a,dc=b"]'}
    with (
        MockProvider() as provider,
        Instance(tmp_path_factory.mktemp("mock"), SAYSO_OIDC_ISSUER=provider.url, **settings) as server,
    ):
        server.provider = provider
        assert server.owner
        yield server
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def provider(instance):
    yield instance.provider
    instance.provider.overrides.clear()


@pytest.fixture
def visitor(instance):
    with Visitor(instance) as client:
        yield client


def test_okta_thin_id_token_is_completed_from_userinfo(instance, provider, visitor):
    user = instance.create_user()
    userinfo = {"email": user.email, "email_verified": True, "groups": ["Everyone"]}
    assert provider.sign_in(visitor, {"email": user.email}, userinfo | {"sub": "other"}).status_code == 503
    other_userinfo = userinfo | {"email": "other@example.com"}
    assert provider.sign_in(visitor, {"email": user.email}, other_userinfo).status_code == 403
    provider.sign_in(visitor, {"sub": "okta", "email": user.email}, userinfo)
    assert (visitor.get("/api/v1/me").json()["id"], list_team_names(instance, user.id)) == (user.id, {"everyone"})

    provider.overrides["/userinfo"] = StubResponse(500)
    assert provider.sign_in(visitor, {"sub": "okta"}).status_code == 503
    assert list_team_names(instance, user.id) == {"everyone"}
    assert provider.sign_in(visitor, {"sub": "okta", "groups": []}).status_code == 303
    assert list_team_names(instance, user.id) == set()


def test_entra_links_by_xms_edov_and_overage_removes_teams(instance, provider, visitor):
    user, group_id = instance.create_user(), "07dd8a60-0000-4e17-8844-230b77145381"
    claims = {"sub": "entra", "email": user.email, "xms_edov": True}
    assert provider.sign_in(visitor, claims | {"xms_edov": False}).status_code == 403
    provider.sign_in(visitor, claims | {"groups": [group_id]})
    assert provider.authorization["scope"] == "openid email profile"
    assert list_team_names(instance, user.id) == {group_id}

    overage = {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": f"{provider.url}/graph"}}}
    assert provider.sign_in(visitor, claims | overage).status_code == 303
    assert list_team_names(instance, user.id) == set()
    assert "group overage" in instance.log

    visitor.cookies.clear()
    new_claims = {"email": "new@example.com", "xms_edov": True}
    assert "assigned to the application" in parse_page(provider.sign_in(visitor, new_claims | overage), 403).text
    assert provider.sign_in(visitor, new_claims | {"groups": ["CN=a,DC=b"]}).status_code == 303
    assert "/graph" not in {request.target for request in provider.received}


def test_expired_client_secret_is_logged_and_fix_is_named(instance, provider, visitor):
    description = "AADSTS7000222: The provided client secret keys are expired.\r\nSent: client-secret"
    body = {"error": "invalid_client", "error_description": description}
    provider.overrides["/token"] = StubResponse(401, body, JSON_HEADERS)
    assert "SAYSO_OIDC_CLIENT_SECRET" in parse_page(provider.sign_in(visitor, {}), 403).text
    assert "AADSTS7000222" in instance.log
    assert "client-secret" not in instance.log


def test_callback_error_is_logged_but_not_shown(instance, visitor):
    query = {"state": start_authorization(visitor).params["state"], "error": "access_denied"}
    text = parse_page(visitor.get("/sso", params=query | {"error_description": "AADSTS50105"}), 403).text
    assert ("not assigned you" in text, "AADSTS50105" in text, "AADSTS50105" in instance.log) == (True, False, True)


@pytest.mark.parametrize("claims", [{"aud": "other"}, {"iss": "http://127.0.0.1:9"}, {"nonce": "other"}, {"exp": 1}])
def test_invalid_id_token_returns_403(instance, provider, visitor, claims):
    valid_claims = {"email": instance.owner.email, "email_verified": True}
    assert "did not sign you in" in parse_page(provider.sign_in(visitor, valid_claims | claims), 403).text


def test_multi_tenant_issuer_error_names_fix(tmp_path):
    with MockProvider() as provider:
        metadata = provider.metadata | {"issuer": f"{provider.url}/{{tenantid}}/v2.0"}
        provider.overrides["/common/v2.0/.well-known/openid-configuration"] = StubResponse(200, metadata, JSON_HEADERS)
        settings = CLIENT_SETTINGS | {"SAYSO_OIDC_ISSUER": f"{provider.url}/common/v2.0"}
        with Instance(tmp_path, **settings) as server, Visitor(server) as visitor:
            assert "/TENANT_ID/v2.0" in parse_page(visitor.post("/sso"), 403).text
            assert "{tenantid}" in server.log


@pytest.mark.parametrize(
    ("claims", "expected_email"),
    [
        ({"email_verified": "true"}, "kim@example.com"),
        ({"email_verified": False, "xms_edov": True}, None),
        ({"email_verified": ["true"]}, None),
        ({"email_verified": True, "email": "\u212aim@example.com"}, None),
        ({"email_verified": True, "email": ["kim@example.com"]}, None),
    ],
)
def test_read_verified_email(claims, expected_email):
    assert read_verified_email({"email": " Kim@Example.com "} | claims) == expected_email


def test_read_groups_supports_paths_and_limits_count():
    assert read_groups({"realm_access": {"roles": ["a"]}}, "realm_access.roles").names == ("a",)
    assert read_groups({"https://example.com/groups": ["a"]}, "https://example.com/groups").names == ("a",)
    assert read_groups({"realm_access": "a"}, "realm_access.roles") is None
    for claims in ({"groups": ["a"] * (MAX_GROUP_COUNT + 1)}, {"groups": ["a", 1]}, {"hasgroups": True}):
        groups = read_groups(claims, "groups")
        assert (groups.names, bool(groups.problem)) == ((), True)
