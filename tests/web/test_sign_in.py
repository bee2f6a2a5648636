import re
from urllib.parse import urljoin

import pytest

from harness.instance import PASSWORD, Instance, assert_json_response
from tests.web.site import Visitor, parse_page


def test_setup_link_creates_one_owner_and_is_then_invalid(isolated_server):
    link = re.search(r"http://\S+/setup\S+", isolated_server.log)[0]
    owner = {"email": " Ada@Example.com ", "name": "Ada", "password": PASSWORD}
    with Visitor(isolated_server) as first_visitor, Visitor(isolated_server) as second_visitor:
        login = first_visitor.get("/login")
        assert "no owner yet" in parse_page(login).text
        assert link.partition("=")[2] not in login.text
        for invalid_link in ("/setup", link[:-1], "/setup?token=é"):
            assert (
                first_visitor.get(invalid_link).status_code
                == first_visitor.post(invalid_link, data=owner).status_code
                == 403
            )

        error_page = parse_page(first_visitor.post(link, data=owner | {"password": "short"}), 400)
        assert "must be at least 12 characters" in error_page.text
        assert error_page.get_input("name")["value"] == "Ada"
        assert "value" not in error_page.get_input("password")
        assert first_visitor.post(link, data=owner | {"password": ""}).status_code == 400

        assert "ada@example.com" in parse_page(first_visitor.post(link, data=owner, follow_redirects=True)).text
        assert "Create the first one" in parse_page(first_visitor.get("/inbox")).text
        assert "has been used" in parse_page(second_visitor.get(link), 403).text
        assert second_visitor.post(link, data=owner | {"email": "eve@example.com"}).status_code == 403
        assert second_visitor.sign_in("eve@example.com").status_code == 401


def test_sign_in_ignores_email_case_and_surrounding_spaces(anonymous_client, owner):
    response = anonymous_client.sign_in(f"  {owner.email.upper()} ")
    assert response.headers["Location"] == "/inbox"
    assert {"HttpOnly", "SameSite=lax"} <= set(response.headers["Set-Cookie"].split("; "))
    assert owner.email in parse_page(anonymous_client.get("/inbox")).text


def test_wrong_password_and_unknown_email_return_same_page(anonymous_client, owner):
    wrong_password_page, unknown_email_page = (
        parse_page(anonymous_client.sign_in(email, "guess"), 401) for email in (owner.email, "nobody@example.com")
    )
    assert "The email or the password is wrong." in wrong_password_page.text
    assert wrong_password_page.text == unknown_email_page.text
    assert wrong_password_page.get_input("email")["value"] == owner.email
    assert not anonymous_client.cookies


@pytest.mark.parametrize("body", [b"", b"email=a%00b@example.com&password=x", b"email=%ff", b"email=a@example.com"])
def test_malformed_sign_in_returns_400_page(anonymous_client, body):
    assert any(
        paragraph.get("role") == "alert"
        for paragraph in parse_page(anonymous_client.post("/login", content=body), 400).find_all("p")
    )


def test_ten_failed_sign_ins_lock_only_that_email(anonymous_client, instance, owner):
    user = instance.create_user()
    assert {anonymous_client.sign_in(user.email.upper(), "guess").status_code for _ in range(10)} == {401}
    locked_response = anonymous_client.sign_in(user.email)
    assert "Too many attempts" in parse_page(locked_response, 429).text
    assert int(locked_response.headers["Retry-After"]) > 0
    assert anonymous_client.sign_in(owner.email).status_code == 303


@pytest.mark.parametrize(
    "target",
    [
        "https://example.com/",
        "//example.com",
        "/\\example.com",
        "/\t/example.com",
        "javascript:alert(1)",
        "/inbox\r\nSet-Cookie: a=b",
        "/inbox/../../another-app",
        "/inbox/%2e%2e/%2e%2e/another-app",
    ],
)
def test_sign_in_ignores_non_local_next_path(anonymous_client, owner, target):
    assert anonymous_client.sign_in(owner.email, next=target).headers["Location"] == "/inbox"
    assert anonymous_client.get("/login", params={"next": target}).headers["Location"] == "/inbox"


@pytest.mark.parametrize(
    ("method", "path", "expected_path"),
    [
        ("GET", "/inbox?scope=all&q=a%20b", "/inbox?scope=all&q=a%20b"),
        ("POST", "/projects/new", "/projects/new"),
        ("POST", "/inbox/{id}/decide", "/inbox/{id}"),
        ("POST", "/inbox/{id}/retry", "/inbox/{id}"),
        ("POST", "/inbox/{id}/cancel", "/inbox/{id}"),
        ("POST", "/logout", "/inbox"),
    ],
)
def test_sign_in_redirects_to_originally_requested_page(anonymous_client, owner, project, method, path, expected_path):
    approval_id = project.create_approval()
    login = anonymous_client.request(method, path.format(id=approval_id), data={"decision": "accept"}).headers[
        "Location"
    ]
    response = anonymous_client.post(login, data={"email": owner.email, "password": PASSWORD}, follow_redirects=True)
    assert (response.status_code, response.url.raw_path.decode()) == (200, expected_path.format(id=approval_id))
    assert project.poll(approval_id)["status"] == "pending"


def test_sign_out_invalidates_session_on_server(anonymous_client, owner):
    cookie = anonymous_client.sign_in(owner.email).headers["Set-Cookie"].partition(";")[0]
    assert anonymous_client.submit("/logout").headers["Location"] == "/login"
    assert not anonymous_client.cookies
    assert anonymous_client.get("/inbox", headers={"Cookie": cookie}).headers["Location"].startswith("/login")


@pytest.mark.parametrize(
    "path", ["/logout", "/projects/new", "/inbox/{id}/decide", "/inbox/{id}/retry", "/inbox/{id}/cancel"]
)
def test_form_requires_session_csrf_token_and_same_origin(reviewer, anonymous_client, owner, project, path):
    approval_id = project.create_approval()
    anonymous_client.sign_in(owner.email)
    own_token, other_token = (
        visitor.open_approval(approval_id).get_input("csrf")["value"] for visitor in (reviewer, anonymous_client)
    )
    for token, headers in [
        ("", {}),
        (other_token, {}),
        (own_token, {"Origin": "https://example.com"}),
        (own_token, {"Origin": "null"}),
        (own_token, {"Sec-Fetch-Site": "same-site"}),
    ]:
        fields = {"csrf": token, "decision": "accept", "name": "Forged"}
        assert reviewer.post(path.format(id=approval_id), data=fields, headers=headers).status_code == 403
    assert project.poll(approval_id)["status"] == "pending"


def test_cross_site_sign_in_returns_403(anonymous_client, owner):
    fields = {"email": owner.email, "password": PASSWORD}
    assert anonymous_client.post("/login", data=fields, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert not anonymous_client.cookies


def test_new_project_page_escapes_name_and_is_not_cached(reviewer):
    response = reviewer.submit("/projects/new", {"name": "<i>Payouts</i>", "plugin": "http"})
    assert "Connect · <i>Payouts</i>" in parse_page(response).text
    assert response.headers["Cache-Control"] == "no-store"


def test_blank_project_name_returns_400_and_preserves_origin(reviewer):
    error_page = parse_page(reviewer.submit("/projects/new", {"name": "  ", "plugin": "mastra"}), 400)
    assert error_page.get_input("name")["aria-invalid"] == "true"
    assert [option["value"] for option in error_page.find_all("option") if "selected" in option] == [
        "false",
        "mastra",
        "database",
    ]


def test_member_cannot_create_project(anonymous_client, instance):
    anonymous_client.sign_in(instance.create_user().email)
    assert "/projects/new" not in parse_page(anonymous_client.get("/inbox")).links
    assert anonymous_client.get("/projects/new").status_code == 403
    assert anonymous_client.submit("/projects/new", {"name": "Mine", "plugin": "http"}).status_code == 403


def test_all_urls_include_public_url_sub_path(tmp_path):
    instance = Instance(tmp_path)
    base = instance.settings["SAYSO_PUBLIC_URL"] = f"{instance.url}/approvals"
    with instance, Visitor(instance, follow_redirects=True) as visitor:
        review_url = assert_json_response(instance.create_project().submit())["reviewUrl"]
        login = visitor.get(review_url)
        approval_response = visitor.post(login.url, data={"email": instance.owner.email, "password": PASSWORD})
        assert approval_response.url == review_url
        urls = {
            urljoin(str(response.url), attributes[name])
            for response in (login, approval_response, visitor.get(f"{base}/"))
            for _, attributes in parse_page(response).elements
            for name in attributes.keys() & {"href", "src", "action", "formaction"}
        }
        assert f"{review_url}/decide" in urls
        for url in urls:
            assert url.startswith(f"{base}/")
            assert visitor.get(url).status_code == 200
