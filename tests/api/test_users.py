from harness.instance import PASSWORD, Caller, assert_json_response
from tests.api.calls import assert_error_response, run_concurrently


def test_duplicate_email_in_other_case_returns_409(instance, owner):
    user = instance.create_user(name="Ada")
    expected = {"id": user.id, "email": user.email, "name": "Ada", "role": "member", "suspended": False}
    assert assert_json_response(user.get("/me")) == expected
    assert expected in assert_json_response(owner.get("/users"))["users"]
    assert assert_error_response(owner.post("/users", {"email": user.email.upper()}), 409).startswith("email_taken")


def test_invalid_user_returns_400_without_password(owner):
    cases = {"email": "a\0@example.com", "role": "king", "password": "hush", "name": "", "pasword": PASSWORD}
    for field, value in cases.items():
        message = assert_error_response(owner.post("/users", {"email": "new@example.com", field: value}), 400)
        assert message.startswith(f"invalid_input: {field}: ") and "hush" not in message and PASSWORD not in message


def test_member_cannot_manage_users_or_create_projects(instance):
    member = instance.create_user()
    assert_error_response(member.get("/users"), 403)
    assert_error_response(member.post("/users", {"email": "new@example.com"}), 403)
    assert_error_response(member.call("PATCH", f"/users/{member.id}", {"role": "admin"}), 403)
    assert_error_response(member.call("DELETE", f"/users/{member.id}"), 403)
    assert_error_response(member.post("/projects", {"name": "Mine"}), 403)


def test_admin_cannot_manage_owners_and_loses_access_when_demoted(instance, owner, project):
    admin = instance.create_user("admin")
    assert_error_response(admin.post("/users", {"email": "new@example.com", "role": "owner"}), 403)
    assert_error_response(admin.call("PATCH", f"/users/{admin.id}", {"role": "owner"}), 403)
    assert_error_response(admin.call("PATCH", f"/users/{owner.id}", {"role": "member"}), 403)
    assert_error_response(admin.call("DELETE", f"/users/{owner.id}"), 403)
    assert assert_json_response(admin.get(f"/projects/{project.id}"))["canAdmin"]
    assert assert_json_response(owner.call("PATCH", f"/users/{admin.id}", {"role": "member"}))["role"] == "member"
    assert_error_response(admin.get(f"/projects/{project.id}"), 404)


def test_concurrent_demotions_keep_one_owner(isolated_server):
    owners = [isolated_server.owner, isolated_server.create_user("owner")]
    responses = run_concurrently(
        2, lambda index: owners[index].call("PATCH", f"/users/{owners[index].id}", {"role": "admin"})
    )
    statuses = [response.status_code for response in responses]
    assert sorted(statuses) == [200, 409]
    last_owner = owners[statuses.index(409)]
    assert assert_error_response(last_owner.call("DELETE", f"/users/{last_owner.id}"), 409).startswith("last_owner")
    assert assert_json_response(last_owner.get("/me"))["role"] == "owner"


def test_removed_user_loses_access_and_stays_named_in_decisions(instance, owner, project):
    user, approval_id = project.add_member("user"), project.create_approval()
    assert_json_response(user.decide(approval_id))
    with instance.open_session(user.email) as browser:
        assert_json_response(owner.call("DELETE", f"/users/{user.id}"))
        assert_error_response(browser.get("/api/v1/me"), 401)
    assert_error_response(user.get("/me"), 401)
    assert assert_json_response(owner.get(f"/projects/{project.id}/members")) == {"members": [], "teams": []}
    assert owner.get_approval(approval_id)["decisions"][0]["decidedBy"]["display"] == user.email
    assert assert_json_response(owner.post("/users", {"email": user.email}))["id"] != user.id


def test_only_token_holder_can_list_rotate_and_revoke_it(instance, owner):
    user = instance.create_user()
    added = assert_json_response(user.post("/me/tokens", {"name": "Laptop"}))
    tokens_response = user.get("/me/tokens")
    assert [token["name"] for token in assert_json_response(tokens_response)["tokens"]] == ["Tests", "Laptop"]
    assert added["token"] not in tokens_response.text
    assert_error_response(owner.post(f"/me/tokens/{added['id']}/rotate"), 404)
    assert_error_response(owner.call("DELETE", f"/me/tokens/{added['id']}"), 404)

    rotated = assert_json_response(user.post(f"/me/tokens/{added['id']}/rotate"))
    assert_error_response(Caller(instance, added["token"]).get("/me"), 401)
    assert assert_json_response(Caller(instance, rotated["token"]).get("/me"))["id"] == user.id
    assert_json_response(user.call("DELETE", f"/me/tokens/{rotated['id']}"))
    assert_error_response(Caller(instance, rotated["token"]).get("/me"), 401)
