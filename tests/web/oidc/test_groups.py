"""Groups, teams and provisioning, against npm's `oidc-provider`."""

import secrets

import pytest

from harness.configuration import export_configuration_events
from harness.instance import PASSWORD, Instance, assert_json_response
from harness.rows import execute_sql
from harness.waiting import find_free_port
from tests.api.grant_calls import create_grant, is_granted
from tests.web.oidc.providers import CLIENT_SETTINGS, RealProvider, create_token, list_team_names
from tests.web.site import Visitor, parse_page


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("groups"), find_free_port()
    server = Instance(
        directory,
        SAYSO_OIDC_ISSUER=f"http://127.0.0.1:{port}",
        SAYSO_OIDC_GROUPS_CLAIM="groups",
        SAYSO_OIDC_ALLOWED_GROUPS=" Staff , contractors",
        **CLIENT_SETTINGS,
    )
    with RealProvider(port, directory, f"{server.url}/sso") as server.provider, server:
        assert server.owner
        yield server
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def visitor(instance):
    with Visitor(instance) as client:
        yield client


@pytest.fixture
def sign_in(instance, visitor):
    """Sign `visitor` in as one account of the provider."""
    default_subject = secrets.token_hex(6)
    default_claims = {"email": f"{default_subject}@example.com", "email_verified": True, "name": "Ada Lovelace"}

    def sign_in_with_claims(subject=default_subject, token="", **claims):
        visitor.cookies.clear()
        return instance.provider.sign_in(visitor, subject, default_claims | claims, token=token)

    return sign_in_with_claims


def get_current_user(visitor):
    return assert_json_response(visitor.get("/api/v1/me"))


def test_first_sign_in_creates_member_and_later_ones_sync_teams(instance, visitor, sign_in):
    sign_in(groups=["STAFF", "/finance/Zahlungsprüfung", "\0"])
    user = get_current_user(visitor)
    assert (user["role"], user["name"]) == ("member", "Ada Lovelace")
    assert list_team_names(instance, user["id"]) == {"staff", "/finance/zahlungsprüfung"}

    assert_json_response(instance.owner.post("/teams", {"name": "manual"}))
    assert_json_response(instance.owner.call("PUT", f"/teams/manual/members/{user['id']}"))
    many_groups = {f"group {index}" for index in range(500)}
    sign_in(groups=["staff", *many_groups])
    assert list_team_names(instance, user["id"]) == {"staff", "manual", *many_groups}

    sign_in(groups="contractors")
    assert list_team_names(instance, user["id"]) == {"contractors", "manual"}


@pytest.mark.parametrize(
    ("claims", "expected_text"),
    [
        ({}, "invitation"),
        ({"groups": ["staff-alumni", "staf"]}, "invitation"),
        ({"groups": "guests,staff"}, "invitation"),
        ({"groups": {"staff": False}}, "SAYSO_OIDC_GROUPS_CLAIM"),
        ({"groups": ["staff"], "email_verified": False}, "no verified email"),
        ({"groups": ["staff"], "email": "not an address"}, "no verified email"),
    ],
)
def test_ineligible_identity_gets_no_account(instance, sign_in, claims, expected_text):
    user_count = execute_sql(instance, "SELECT count(*) FROM users")
    assert expected_text in parse_page(sign_in(**claims), 403).text
    assert execute_sql(instance, "SELECT count(*) FROM users") == user_count


def test_leaving_allowed_groups_disables_access_until_return(instance, project, visitor, sign_in):
    sign_in(groups=["staff", "payments"])
    user = create_token(instance, visitor)
    assert_json_response(instance.owner.call("PUT", f"/projects/{project.id}/members/{user.id}", {"role": "user"}))
    create_grant(project, user)
    assert instance.run_command("user", "password", user.email, stdin=PASSWORD).returncode == 0
    sign_in(groups=["staff", "payments"])
    old_cookies = dict(visitor.cookies)

    assert "no longer in a group" in parse_page(sign_in(groups=["payments"]), 403).text
    assert "in no group" in assert_json_response(user.get("/me"), 401)["error"]
    assert "in no group" in parse_page(visitor.sign_in(user.email), 403).text
    assert (is_granted(project), list_team_names(instance, user.id)) == (False, set())

    sign_in(groups=["staff"])
    assert (user.get("/me").status_code, is_granted(project)) == (200, True)
    with Visitor(instance, cookies=old_cookies) as old_visitor:
        assert old_visitor.get("/api/v1/me").status_code == 401
    events = export_configuration_events(instance.owner, project)
    changes = [event["data"]["change"] for event in events if event["event_type"] == "user_changed"]
    assert changes == ["provider_denied", "provider_allowed"]


def test_group_gives_project_role_and_its_loss_ends_grants_and_votes(instance, project, visitor, sign_in):
    sign_in(groups=["staff", "refunds"])
    user = create_token(instance, visitor)
    assert_json_response(instance.owner.call("PUT", f"/projects/{project.id}/members/team:refunds", {"role": "user"}))
    create_grant(project, user)
    project.set_rules(("args.amount == 7", {"quorum": 2}))
    approval_id = project.create_approval(action={"name": "send_refund", "args": {"amount": 7}})
    assert_json_response(user.decide(approval_id), 202)
    project.set_rules()
    sign_in(groups=["staff"])
    assert user.decide(project.create_approval()).status_code == 404
    sign_in(groups=["staff", "refunds"])
    assert not is_granted(project)
    assert_json_response(instance.owner.decide(approval_id), 202)
    assert_json_response(user.decide(approval_id))
    removal, revocation, addition = export_configuration_events(instance.owner, project)[-3:]
    assert (removal["event_type"], removal["data"]["user"]["id"]) == ("team_member_removed", user.id)
    assert (revocation["event_type"], revocation["data"]["reason"]) == ("grant_revoked", "authority_lost")
    assert (addition["event_type"], addition["data"]["source"]) == ("team_member_added", "provider")


def test_group_fills_admins_team_only_while_team_follows_provider(instance, project, visitor, sign_in):
    owner = instance.owner
    assert_json_response(owner.post("/teams", {"name": "Treasury"}))
    assert_json_response(owner.call("PUT", f"/projects/{project.id}/members/team:treasury", {"role": "user"}))
    assert_json_response(owner.call("PUT", f"/teams/treasury/members/{owner.id}"))
    sign_in(groups=["staff", "TREASURY"])
    user = create_token(instance, visitor)
    assert user.get(f"/projects/{project.id}").status_code == 404

    with Visitor(instance) as admin_visitor:
        admin_visitor.sign_in(owner.email)
        assert "adds nobody" in parse_page(admin_visitor.get("/teams?team=treasury")).text
        assert admin_visitor.submit("/teams?team=treasury", {"do": "follow"}).status_code == 303
    sign_in(groups=["staff", "TREASURY"])
    create_grant(project, user)

    assert_json_response(owner.call("PATCH", "/teams/treasury", {"followsProvider": False}))
    team = assert_json_response(owner.get("/teams/treasury"))
    assert (team["followsProvider"], [member["userId"] for member in team["members"]]) == (False, [owner.id])
    assert not is_granted(project)


def test_removed_user_accepts_new_invitation_with_same_subject(instance, visitor, sign_in):
    sign_in(groups=["staff"])
    removed_user = get_current_user(visitor)
    assert_json_response(instance.owner.call("DELETE", f"/users/{removed_user['id']}"))
    user = assert_json_response(instance.owner.post("/users", {"email": f"new-{removed_user['email']}"}))
    token = instance.run_command("user", "link", user["email"]).stdout.strip().partition("token=")[2]
    for link_token in (token, ""):
        sign_in(token=link_token)
        assert get_current_user(visitor)["id"] == user["id"]


def test_invited_user_needs_no_allowed_group_and_missing_claim_removes_teams(instance, visitor, sign_in):
    user = instance.create_user()
    sign_in(email=user.email, groups=["payments"])
    assert list_team_names(instance, user.id) == {"payments"}
    sign_in()
    assert (get_current_user(visitor)["id"], list_team_names(instance, user.id)) == (user.id, set())


@pytest.mark.parametrize("command", ["suspend", "remove"])
def test_disabled_user_is_not_provisioned_again(instance, visitor, sign_in, command):
    sign_in(groups=["staff"])
    user = get_current_user(visitor)
    if command == "suspend":
        assert instance.run_command("user", "suspend", user["email"]).returncode == 0
    else:
        assert_json_response(instance.owner.call("DELETE", f"/users/{user['id']}"))
    for changed_claims in ({}, {"email": "renamed@example.com"}, {"subject": "recreated"}):
        assert "suspended or removed" in parse_page(sign_in(groups=["staff"], **changed_claims), 403).text

    if command == "suspend":
        assert instance.run_command("user", "reinstate", user["email"]).returncode == 0
    else:
        assert_json_response(instance.owner.post("/users", {"email": user["email"]}))
    sign_in(groups=["staff"])
    assert get_current_user(visitor)["email"] == user["email"]


def test_reset_link_finished_by_provider_revokes_old_access(instance, visitor, sign_in):
    user = instance.create_user()
    sign_in(subject="previous", email=user.email)
    token = instance.run_command("user", "link", user.email).stdout.strip().partition("token=")[2]
    with instance.open_session(user.email) as old_session:
        sign_in(token=token)
        assert get_current_user(visitor)["id"] == user.id
        assert old_session.get("/api/v1/me").status_code == 401
    assert user.get("/me").status_code == 401
    assert sign_in(subject="previous", email=user.email).status_code == 403
    assert visitor.sign_in(user.email).status_code == 401
