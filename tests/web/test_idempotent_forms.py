"""A repeated form submission has one effect, and gets the first response."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import sayso.web
from harness.instance import PASSWORD, assert_json_response
from harness.waiting import wait_until
from tests.web.site import Visitor, parse_page


def post_twice(visitor, path, fields):
    """Send two identical requests concurrently, assert that the responses are equal, and return one."""
    fields = visitor.read_hidden_fields() | fields
    with ThreadPoolExecutor() as executor:
        first, second = executor.map(lambda _: visitor.post(path, data=fields), range(2))
    assert first.status_code == second.status_code < 400, first.text
    assert (first.text, first.headers.get("location")) == (second.text, second.headers.get("location"))
    return first


def test_every_post_form_renders_the_submission_token():
    for path in Path(sayso.web.__file__).with_name("templates").rglob("*.html"):
        for form in re.findall(r'<form method="post".*?</form>', path.read_text(), re.DOTALL):
            # Starting single sign-on changes nothing on the server.
            assert "render_hidden_fields(" in form or "/sso?" in form or "{{ sso_action }}" in form, path


def test_double_click_has_one_effect_and_returns_first_response(instance, reviewer, owner, project):
    response = post_twice(reviewer, "/projects/new", {"name": "Created once", "plugin": "http"})
    api_key = re.search(r"sayso_pk_[\w-]+", response.text)[0]
    assert parse_page(reviewer.get("/projects")).text.count("Created once") == 1
    assert not any(api_key.encode() in path.read_bytes() for path in instance.data.glob("*.db*"))

    invitation = post_twice(reviewer, "/people", {"do": "invite", "email": "once@example.com", "role": "member"})
    assert "/password?token=" in invitation.text

    approval_ids = [project.create_approval() for _ in range(4)]
    post_twice(reviewer, f"/inbox/{approval_ids[0]}/comment", {"text": "Only once"})
    assert reviewer.open_approval(approval_ids[0]).text.count("Only once") == 1
    post_twice(reviewer, f"/inbox/{approval_ids[0]}/decide", {"decision": "accept"})
    post_twice(reviewer, f"/inbox/{approval_ids[0]}/revoke", {})
    bulk_result = post_twice(reviewer, "/bulk", {"decision": "accept", "id": approval_ids[1:], "confirmed": ""})
    assert "Accepted 3 requests" in bulk_result.text


def test_errors_are_not_replayed_and_a_new_page_submits_again(reviewer, project):
    approval_id, tokens = project.create_approval(), reviewer.read_hidden_fields()
    path = f"/inbox/{approval_id}/comment"
    statuses = [reviewer.post(path, data=tokens | {"text": text}).status_code for text in ("", "", "Corrected")]
    assert statuses == [400, 400, 303]
    reviewer.post(path, data=reviewer.read_hidden_fields() | {"text": "Corrected"})
    assert reviewer.open_approval(approval_id).text.count("Corrected") == 2
    assert reviewer.post(path, data=tokens | {"text": "x", "submission": "a;b"}).status_code == 400


def test_password_change_is_replayed_but_a_secret_needs_the_session(instance):
    user = instance.create_user()
    with Visitor(instance) as visitor:
        visitor.sign_in(user.email)
        token_form = visitor.read_hidden_fields() | {"do": "add", "name": "Laptop"}
        assert 'id="secret"' in visitor.post("/account", data=token_form).text
        old_cookies = "; ".join(f"{name}={value}" for name, value in visitor.cookies.items())
        fields = visitor.read_hidden_fields() | {"do": "password", "current": PASSWORD, "password": PASSWORD + "2"}
        # The second click has the old cookie if the first response was aborted, and otherwise the new one.
        for headers in ({}, {"Cookie": old_cookies}, {}):
            assert visitor.post("/account", data=fields, headers=headers).headers["location"] == "/account?saved"
        assert assert_json_response(visitor.get("/api/v1/me"))["id"] == user.id
        assert visitor.post("/account", data=token_form).status_code == 403
        assert visitor.post("/account", data=token_form, headers={"Cookie": old_cookies}).status_code == 303


def test_result_of_an_aborted_request_is_replayed(instance, reviewer):
    """A browser closes the first connection when the second click starts a new navigation."""
    fields = reviewer.read_hidden_fields() | {"name": "Aborted once", "plugin": "http"}
    headers = {"Cookie": reviewer.headers["Cookie"], "Content-Type": "application/x-www-form-urlencoded"}
    with closing(HTTPConnection("127.0.0.1", instance.port, timeout=10)) as connection:
        connection.request("POST", "/projects/new", urlencode(fields), headers)
        wait_until(lambda: "Aborted once" in reviewer.get("/projects").text)
    assert "sayso_pk_" in reviewer.post("/projects/new", data=fields).text
    assert parse_page(reviewer.get("/projects")).text.count("Aborted once") == 1
