"""SAYSO_PASSWORD_LOGIN=off: the closed password paths, inactivity and recovery."""

import re

import pytest

from harness.instance import PASSWORD, Instance, assert_json_response, run_sayso
from harness.rows import execute_sql
from harness.slack import Slack
from harness.waiting import find_free_port, wait_until
from sayso.protocol.times import DAY, HOUR
from tests.api.grant_calls import create_grant, is_granted
from tests.web.oidc.providers import CLIENT_SETTINGS, MockProvider, RealProvider
from tests.web.site import Visitor, parse_page


def restart_server(server, password_login):
    server.settings["SAYSO_PASSWORD_LOGIN"] = password_login
    server.restart()


def advance_days(server, day_count):
    columns = {"users": "created_at", "instance": "sso_first_enforced_at", "identities": "signed_in_at"}
    for table, column in columns.items():
        execute_sql(server, f"UPDATE {table} SET {column} = {column} - {day_count * DAY}")


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"SAYSO_PASSWORD_LOGIN": " OFF "}, "needs SAYSO_OIDC_ISSUER"),
        ({"SAYSO_PASSWORD_LOGIN": "disabled"}, "SAYSO_PASSWORD_LOGIN"),
        ({"SAYSO_OIDC_ALLOWED_GROUPS": "staff"}, "needs SAYSO_OIDC_GROUPS_CLAIM"),
        ({"SAYSO_OIDC_ALLOWED_GROUPS": "[1]"}, "JSON array of strings"),
        ({"SAYSO_OIDC_MAX_INACTIVE_DAYS": "0"}, "SAYSO_OIDC_MAX_INACTIVE_DAYS"),
    ],
)
def test_invalid_settings_are_refused_at_start(tmp_path, settings, expected_text):
    result = run_sayso("serve", "--port", "0", "--data", tmp_path, **settings)
    assert (result.returncode != 0, expected_text in result.stderr) == (True, True), result.stderr


def test_password_paths_are_closed_and_recovery_works_without_provider(tmp_path):
    settings = CLIENT_SETTINGS | {"SAYSO_OIDC_ISSUER": f"http://127.0.0.1:{find_free_port()}"}
    with Instance(tmp_path, **settings) as server, Visitor(server) as visitor:
        owner = server.owner
        visitor.sign_in(owner.email)
        link = server.run_command("user", "link", owner.email).stdout.strip()
        restart_server(server, "off")

        assert visitor.get("/api/v1/me").status_code == 401
        for path in ("/login", "/forgot", link):
            assert 'type="password"' not in visitor.get(path).text
            response = visitor.post(path, data={"email": owner.email, "password": PASSWORD})
            assert "single sign-on only" in parse_page(response, 403).text
        assert assert_json_response(visitor.post("/login/passkey/options"), 403)["code"] == "sso_required"
        response = owner.post("/users", {"email": "new@example.com", "password": PASSWORD})
        assert "SAYSO_PASSWORD_LOGIN" in assert_json_response(response, 400)["error"]
        assert "sayso user recover" in server.run_command("user", "password", owner.email, stdin=PASSWORD).stderr
        assert "sayso user recover" in parse_page(visitor.post("/sso"), 503).text

        assert visitor.post(link.replace("/password", "/recover")).status_code == 403
        old_link, link = (server.run_command("user", "recover", owner.email.upper()).stdout.strip() for _ in range(2))
        assert visitor.post(old_link).status_code == 403
        assert owner.email in parse_page(visitor.get(link)).text
        assert [visitor.post(link).status_code for _ in range(2)] == [303, 403]
        assert execute_sql(server, "SELECT expires_at - created_at FROM credentials WHERE kind = 'SESSION'") == [
            (HOUR,)
        ]
        advance_days(server, 31)
        activity_text = parse_page(visitor.get("/activity")).text
        assert "Turned password sign-in off" in activity_text
        assert "Signed in with a recovery link" in activity_text
        change = {"do": "password", "current": PASSWORD, "password": "another long password"}
        assert visitor.submit("/account", change).status_code == 403


def test_inactive_user_loses_tokens_chat_and_grants_until_sign_in(tmp_path, engine, new_database):
    with MockProvider() as provider, Slack() as slack:
        settings = CLIENT_SETTINGS | new_database(engine) | slack.settings | {"SAYSO_OIDC_ISSUER": provider.url}
        with Instance(tmp_path, **settings) as server, Visitor(server) as visitor:
            owner, project = server.owner, server.create_project(slackChannel="C1")
            claims = {"sub": "owner", "email": owner.email, "email_verified": True}
            create_grant(project, owner)
            advance_days(server, 400)
            restart_server(server, "off")
            advance_days(server, 29)
            assert (owner.get("/me").status_code, is_granted(project)) == (200, True)

            advance_days(server, 1)
            restart_server(server, "on")
            restart_server(server, "off")
            error = assert_json_response(owner.get("/me"), 401)
            assert (error["code"], "30 days" in error["error"]) == ("sign_in_required", True)
            assert not is_granted(project)
            approval_id = project.create_approval()
            click = slack.build_click_payload(slack.wait_for_buttons(approval_id)["accept"], owner.email)
            slack.send_over_http(server.url, click)
            assert "not signed in for 30 days" in str(wait_until(lambda: slack.ephemeral))
            assert project.poll(approval_id)["status"] == "pending"

            provider.sign_in(visitor, claims)
            assert (owner.get("/me").status_code, is_granted(project)) == (200, True)
            assert visitor.get("/api/v1/me").status_code == 200
            advance_days(server, 30)
            assert (owner.get("/me").status_code, visitor.get("/api/v1/me").status_code) == (401, 401)


def test_setup_links_owner_to_provider_without_password(tmp_path):
    port = find_free_port()
    settings = {
        "SAYSO_OIDC_GROUPS_CLAIM": "groups",
        "SAYSO_OIDC_ALLOWED_GROUPS": "staff",
        "SAYSO_PASSWORD_LOGIN": "off",
    }
    server = Instance(tmp_path, SAYSO_OIDC_ISSUER=f"http://127.0.0.1:{port}", **CLIENT_SETTINGS, **settings)
    with RealProvider(port, tmp_path, f"{server.url}/sso") as provider, server, Visitor(server) as visitor:
        claims = {"email": "early@example.com", "email_verified": True, "groups": ["staff"]}
        assert "no owner yet" in parse_page(provider.sign_in(visitor, "early", claims), 403).text

        setup_url = re.search(r"\S+/setup\S+", server.log)[0]
        assert 'type="password"' not in visitor.get(setup_url).text
        link = visitor.post(setup_url, data={"email": "owner@example.com", "password": PASSWORD}).headers["Location"]
        assert visitor.get("/api/v1/me").status_code == 401
        provider.sign_in(visitor, "owner", {}, token=link.partition("token=")[2])
        assert visitor.get("/api/v1/me").json()["role"] == "owner"
        assert execute_sql(server, "SELECT password_hash FROM users") == [(None,)]

        # A node that has not restarted yet stores such a session.
        execute_sql(server, "UPDATE credentials SET name = '' WHERE kind = 'SESSION'")
        assert visitor.get("/api/v1/me").status_code == 401
