"""Keys and tokens that expire, and the warning before they do."""

import json

import pytest

from harness.engines import sqlite_only
from harness.instance import PASSWORD, Caller, assert_json_response
from harness.waiting import wait_until
from sayso.client import Sayso, WrongKey
from tests.api.calls import assert_error_response, format_time_from_now
from tests.web.site import Visitor, parse_page


def create_token(user, **fields):
    token = assert_json_response(user.post("/me/tokens", {"name": "Deploy"} | fields))
    return Caller(user.instance, token["token"]), token


@sqlite_only
def test_expiry_is_normalized_and_validated(owner, project):
    path = f"/projects/{project.id}/keys"
    for submitted, expected in [
        (" 2999-01-31 ", "2999-01-31T00:00:00.000Z"),
        ("2999-01-31t17:00:00+01:00", "2999-01-31T16:00:00.000Z"),
        ("31 Jan 2999", "2999-01-31T00:00:00.000Z"),
        ("2999-01-31 17:00", "2999-01-31T17:00:00.000Z"),
        ("2999-01-31 17:00 UTC", "2999-01-31T17:00:00.000Z"),
        (None, None),
    ]:
        assert assert_json_response(owner.post(path, {"name": "a", "expiresAt": submitted}))["expiresAt"] == expected
    for submitted, reason in [
        ("2001-01-01", "must be in the future"),
        ("2999-02-30", "must be a valid date"),
        ("1/2/2999", "is ambiguous"),
        (5, "must be text"),
    ]:
        assert f"expiresAt: {reason}" in assert_error_response(
            owner.post(path, {"name": "a", "expiresAt": submitted}), 400
        )
    assert "agentId" in assert_error_response(owner.post(path, {"name": "a", "agentId": " "}), 400)
    assert "agentId" in assert_error_response(owner.post("/me/tokens", {"name": "a", "agentId": "billing"}), 400)


def test_expired_credential_gets_401_that_says_so_until_it_is_renewed(instance, owner, project):
    expires_at = format_time_from_now(seconds=1.5)
    key, (token, _) = project.add_key(expiresAt=expires_at), create_token(owner, expiresAt=expires_at)
    wait_until(lambda: token.get("/me").status_code == 401, 10)
    project.add_key()  # Issuing a credential deletes the owner's old ones.
    for caller, noun in ((key, "key"), (token, "token")):
        expected = (
            f"credential_expired: Authorization: this {noun} expired at {expires_at[:10]} {expires_at[11:16]} UTC."
        )
        assert assert_error_response(caller.get("/inbox"), 401).startswith(expected)
    with Sayso(url=instance.url, api_key=key.secret) as sayso, pytest.raises(WrongKey, match="this key expired"):
        sayso.requires_approval(create_token)(None)

    path = f"/projects/{project.id}/keys/{key.key_id}/rotate"
    assert "expiresAt: is required" in assert_error_response(owner.post(path), 400)
    renewed = assert_json_response(owner.post(path, {"expiresAt": "2999-01-01"}))
    assert_json_response(Caller(instance, renewed["apiKey"]).get("/inbox"))
    assert assert_error_response(key.get("/inbox"), 401).startswith("unauthenticated")


@sqlite_only
def test_token_cannot_create_credential_that_outlives_it(owner, project):
    expires_at, later = format_time_from_now(days=30), {"expiresAt": format_time_from_now(days=31)}
    (caller, token), (_, permanent_token) = create_token(owner, expiresAt=expires_at), create_token(owner)
    keys_path = f"/projects/{project.id}/keys"
    for path in ("/me/tokens", keys_path):
        assert assert_json_response(caller.post(path, {"name": "a"}))["expiresAt"] == expires_at
    permanent_key = project.add_key()
    for path, body in [
        ("/me/tokens", {"name": "a"} | later),
        (keys_path, {"name": "a"} | later),
        (f"/me/tokens/{token['id']}/rotate", later),
        (f"/me/tokens/{permanent_token['id']}/rotate", None),
        (f"{keys_path}/{permanent_key.key_id}/rotate", None),
    ]:
        assert f"at most {expires_at[:10]} {expires_at[11:16]} UTC" in assert_error_response(
            caller.post(path, body), 400
        ), path
    assert_json_response(permanent_key.get("/inbox"))

    project_id = assert_json_response(caller.post("/projects", {"name": "New"}))["id"]
    assert assert_json_response(owner.get(f"/projects/{project_id}/keys"))["keys"][0]["expiresAt"] == expires_at
    assert_error_response(caller.post("/users", {"email": "outlives@example.com", "password": PASSWORD}), 403)
    assert assert_json_response(caller.post(f"/me/tokens/{token['id']}/rotate"))["expiresAt"] == expires_at


def test_warning_goes_once_to_project_admins_and_token_owner(instance, project):
    admin, reviewer = project.add_member("admin"), project.add_member("user")
    project.add_key(name="Distant", expiresAt=format_time_from_now(days=8))
    project.add_key(name="Nightly", expiresAt=format_time_from_now(days=6))
    with instance.open_session(admin.email) as admin_browser, instance.open_session(reviewer.email) as browser:
        wait_until(lambda: "“Nightly” of Refunds expires" in admin_browser.get("/account").text, 20)
        create_token(reviewer, expiresAt=format_time_from_now(days=6))
        wait_until(lambda: "“Deploy”" in browser.get("/account").text, 20)
        assert "Nightly" not in browser.get("/account").text
        assert "1 unread message" in parse_page(admin_browser.get("/inbox")).text
        assert parse_page(admin_browser.get(f"/projects/{project.id}/keys")).text.count("Expires soon") == 1
    report = instance.run_command("doctor").stdout
    assert "“Nightly” of Refunds" in report and f"“Deploy” of {reviewer.email}" in report and "Distant" not in report
    for key in assert_json_response(admin.get(f"/projects/{project.id}/keys"))["keys"]:
        assert_json_response(admin.call("DELETE", f"/projects/{project.id}/keys/{key['id']}"))
    assert_json_response(instance.owner.call("DELETE", f"/users/{reviewer.id}"))


@sqlite_only
def test_pages_and_command_set_expiry(instance, owner, project):
    path, fields = f"/projects/{project.id}/keys", {"do": "add", "name": "Billing", "agentId": "billing"}
    with Visitor(instance) as browser:
        browser.sign_in(owner.email)
        page = parse_page(browser.submit(path, fields | {"expiresAt": "2001-01-01"}), 400)
        assert "This must be in the future." in page.text and page.get_input("agentId")["value"] == "billing"
        assert (
            "Only for the agent billing" in parse_page(browser.submit(path, fields | {"expiresAt": "2999-01-01"})).text
        )
        key_id = assert_json_response(owner.get(path))["keys"][-1]["id"]
        parse_page(browser.submit(path, {"do": "rotate", "id": key_id, "expiresAt": "2999-02-01"}))
        parse_page(browser.submit("/account", {"do": "add", "name": "Page", "expiresAt": "2999-03-01"}))
    key = assert_json_response(owner.get(path))["keys"][-1]
    assert (key["agentId"], key["expiresAt"]) == ("billing", "2999-02-01T00:00:00.000Z")
    result = instance.run_command("user", "token", owner.email, "--expires-at", "2999-04-01", "--json")
    tokens = assert_json_response(Caller(instance, json.loads(result.stdout)["token"]).get("/me/tokens"))["tokens"]
    assert [token["expiresAt"][:10] for token in tokens[-2:]] == ["2999-03-01", "2999-04-01"]
