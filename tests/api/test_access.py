"""Authentication and roles. tests/web/test_authorization.py has the table of who may call each route."""

import pytest

from harness.instance import REFUND, Caller, assert_json_response
from tests.api.calls import assert_error_response, list_approval_ids


def test_request_without_credential_returns_401(instance):
    response = instance.http.get(f"{instance.url}/api/v1/inbox")
    assert assert_error_response(response, 401).startswith("unauthenticated: Authorization")


def test_only_exact_key_or_token_authenticates_as_bearer(instance, owner, project):
    with instance.open_session(owner.email) as browser:
        session = browser.headers["Cookie"].partition("=")[2]
    for secret in (project.secret[:-1], owner.secret + "0", project.resume_secret, session):
        assert_error_response(Caller(instance, secret).get("/inbox"), 401)
    assert_error_response(project.call("GET", "/inbox", headers={"Authorization": "Bearer ü".encode()}), 401)
    assert_json_response(project.call("GET", "/inbox", headers={"Authorization": f"bearer  {project.secret}"}))


def test_wrong_credential_type_message_has_prefix_that_released_sdk_matches(owner, project):
    for response in (owner.post("/approvals", {"action": REFUND}), project.get("/projects")):
        assert assert_error_response(response, 403).startswith("forbidden: Authorization")


@pytest.mark.parametrize("role", [None, "reader", "user", "admin"])
def test_project_role_determines_lists_and_capability_flags(instance, project, role):
    user = project.add_member(role) if role else instance.create_user()
    first_id, second_id = project.create_approval(), project.create_approval()
    assert list_approval_ids(user) == ([second_id, first_id] if role else [])
    visible_projects = [(row["id"], row["canAdmin"]) for row in assert_json_response(user.get("/projects"))["projects"]]
    assert visible_projects == ([(project.id, role == "admin")] if role else [])
    if role:
        approval = user.get_approval(first_id)
        assert approval["canAct"] == approval["canCancel"] == (role != "reader")
        assert user.decide(first_id).status_code == (403 if role == "reader" else 200)


def test_membership_change_applies_immediately(owner, project):
    user, approval_id = project.add_member("user"), project.create_approval()
    membership = f"/projects/{project.id}/members/{user.id}"
    assert_json_response(owner.call("PUT", membership, {"role": "reader"}))
    assert_error_response(user.decide(approval_id), 403)
    assert_json_response(owner.call("DELETE", membership))
    assert_error_response(user.get(f"/approvals/{approval_id}"), 404)
    assert_error_response(owner.call("DELETE", membership), 404)


def test_session_write_requires_own_csrf_token_and_same_origin(instance, owner, project):
    approval_id = project.create_approval()
    path, accept = f"/api/v1/approvals/{approval_id}", {"decision": "accept"}
    with instance.open_session(owner.email) as browser, instance.open_session(owner.email) as other_session:
        token = {"X-CSRF-Token": browser.headers.pop("X-CSRF-Token")}
        assert_json_response(browser.get(path))
        for headers in (
            {},
            {"X-CSRF-Token": other_session.headers["X-CSRF-Token"]},
            {"X-CSRF-Token": "ü".encode()},
            token | {"Origin": "https://example.com"},
            token | {"Origin": "null"},
            token | {"Sec-Fetch-Site": "same-site"},
        ):
            assert assert_error_response(browser.post(f"{path}/decide", json=accept, headers=headers), 403).startswith(
                "csrf"
            )
        assert_json_response(browser.post(f"{path}/decide", json=accept, headers=token | {"Origin": instance.url}))
    assert owner.get_approval(approval_id)["decisions"][0]["channel"] == "web"


def test_unknown_path_and_method_return_json_errors(owner):
    assert assert_error_response(owner.get("/nothing"), 404).startswith("not_found")
    assert assert_error_response(owner.call("PUT", "/inbox"), 405).startswith("method_not_allowed")
