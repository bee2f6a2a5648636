import os
import re
import secrets
import subprocess

import pytest
from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field
from harness.endpoint import StubResponse
from harness.instance import PASSWORD, Caller, assert_json_response
from tests.web.site import Visitor, parse_page


@pytest.fixture
def admin_page(owner_page, phone_viewport):
    owner_page.on("dialog", lambda dialog: dialog.accept())
    return owner_page


def click_button_in(container, name):
    with container.page.expect_navigation():
        get_button(container, name).click()


def test_new_project_page_shows_key_and_reports_first_approval(admin_page, instance):
    admin_page.goto("/projects/new")
    get_field(admin_page, "Name").fill("Deploys")
    click_button(admin_page, "Create the project")
    expect(admin_page.locator("#arrival")).to_contain_text("Waiting")
    script = "\n".join(admin_page.locator(selector).inner_text() for selector in ("#variables", "#snippet"))
    subprocess.run(["sh", "-c", script], check=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    expect(admin_page.locator("#arrival")).to_contain_text("It works")
    expect(admin_page.locator("#variables")).to_contain_text("sayso_pk_")

    admin_page.reload()
    expect(admin_page.get_by_role("heading", level=1)).to_have_text("Deploys")
    expect(admin_page.locator("#variables")).not_to_contain_text("sayso_pk_")


def test_settings_form_preserves_input_and_secrets_probes_sink_and_logs_changes(admin_page, owner, project, sink):
    sink.response = StubResponse(401, b"Who are you?")
    admin_page.goto(f"/projects/{project.id}/settings")
    expect(get_field(admin_page, "Sink URL")).to_be_hidden()
    get_field(admin_page, "Store evidence in").select_option(label="HTTP endpoint")
    get_field(admin_page, "Sink URL").fill(f" {sink.url} ")
    get_field(admin_page, "Authorization header").fill("Bearer hush-hush")
    get_field(admin_page, "Evidence retention").fill("1.000")
    click_button_in(admin_page.locator("#evidence"), "Save and test")
    expect(get_field(admin_page, "Evidence retention")).to_have_accessible_description(
        re.compile("could mean two numbers")
    )
    get_field(admin_page, "Evidence retention").fill("1 000")
    click_button_in(admin_page.locator("#evidence"), "Save and test")
    expect(admin_page.locator("#evidence [role=status]")).to_contain_text("Who are you?")
    assert "hush-hush" not in admin_page.content()

    sink.response = StubResponse()
    click_button_in(admin_page.locator("#evidence"), "Save and test")
    expect(admin_page.locator("#evidence [role=status]")).to_contain_text("succeeded")
    assert sink.received[-1].headers["Authorization"] == "Bearer hush-hush"
    get_field(admin_page, "Deadline").fill("1,5")
    click_button_in(admin_page.locator("#general"), "Save")
    click_button_in(admin_page.locator("#evidence"), "Save")
    expect(admin_page.locator("#evidence").get_by_text("Saved.")).to_be_in_viewport()
    config = assert_json_response(owner.get(f"/projects/{project.id}/config"))
    assert (config["sla"], config["retentionDays"], config["evidenceSinkType"]) == (1.5, 1000, "http")

    admin_page.get_by_role("link", name="Activity").click()
    for expected_text in ("Changed “Deadline” from 1440 minutes to 1.5 minutes", "”, a secret", owner.email):
        expect(admin_page.locator("main")).to_contain_text(expected_text)


def test_keys_can_be_rotated_revoked_and_created_and_archived_project_rejects_requests(admin_page, instance, project):
    project.create_approval()
    admin_page.goto(f"/projects/{project.id}/keys")
    expect(admin_page.locator(".record-list")).to_contain_text("Last used")
    click_button(admin_page, "Rotate")
    rotated_key_caller = Caller(instance, admin_page.locator("#secret").inner_text())
    assert [caller.get("/inbox").status_code for caller in (project, rotated_key_caller)] == [401, 200]
    click_button(admin_page, "Revoke")
    get_field(admin_page, "Name of a new key").fill("Laptop")
    click_button(admin_page, "Create the key")
    project.secret = admin_page.locator("#secret").inner_text()
    admin_page.goto(f"/projects/{project.id}/settings")
    click_button(admin_page, "Archive the project")
    assert rotated_key_caller.get("/inbox").status_code == 401
    assert assert_json_response(project.submit(), 409)["code"] == "archived"
    click_button(admin_page, "Restore the project")
    assert_json_response(project.submit())


def test_invited_user_can_decide_until_removed_and_stays_in_history(admin_page, instance, owner, project):
    email, approval_id = f"new-{secrets.token_hex(4)}@example.com", project.create_approval()
    admin_page.goto("/people")
    get_field(admin_page, "Email").fill(f" {email.upper()} ")
    click_button(admin_page, "Invite")
    link = admin_page.locator("#link").inner_text()
    admin_page.goto(f"/projects/{project.id}/members")
    get_field(admin_page, "Email").fill(email)
    click_button(admin_page, "Add")
    with Visitor(instance) as colleague:
        assert [colleague.get(link).status_code for _ in range(2)] == [200, 200]
        assert "at least 12" in parse_page(colleague.post(link, data={"password": "short"}), 400).text
        assert [colleague.post(link, data={"password": PASSWORD}).status_code for _ in range(2)] == [303, 403]
        colleague.submit(f"/inbox/{approval_id}/decide", {"decision": "accept"})
        admin_page.goto(f"/people?q={email}")
        click_button_in(admin_page.locator("li", has_text=email), "Remove")
        assert colleague.get("/inbox").headers["Location"].startswith("/login")
    assert owner.get_approval(approval_id)["decisions"][0]["decidedBy"]["display"] == email


def test_password_change_and_global_sign_out_end_other_sessions(instance):
    user = instance.create_user()
    with Visitor(instance) as first_session, Visitor(instance) as second_session:
        first_session.sign_in(user.email)
        second_session.sign_in(user.email)
        change = {"do": "password", "current": "not the password", "password": "another long password"}
        assert "is not your password" in parse_page(first_session.submit("/account", change), 400).text
        first_session.submit("/account", change | {"current": PASSWORD})
        assert [session.get("/inbox").status_code for session in (first_session, second_session)] == [200, 303]
        second_session.sign_in(user.email, "another long password")
        assert "sayso_pt_" in parse_page(second_session.submit("/account", {"do": "add", "name": "Laptop"})).text
        second_session.submit("/account", {"do": "sign-out"})
        assert [session.get("/inbox").status_code for session in (first_session, second_session)] == [303, 303]


def test_only_latest_password_link_is_valid_and_admin_cannot_create_one_for_owner(instance, owner, anonymous_client):
    user = instance.create_user("admin")
    first_query, second_query = (
        instance.run_command("user", "link", user.email).stdout.strip().partition("/password")[2] for _ in range(2)
    )
    assert anonymous_client.get(f"/password{first_query}").status_code == 403
    assert anonymous_client.get(f"/password{second_query}").status_code == 200
    anonymous_client.sign_in(user.email)
    assert anonymous_client.submit("/people", {"do": "link", "id": owner.id}).status_code == 403


def test_removing_issuer_invalidates_link_and_password_reset_revokes_tokens(
    instance, owner, anonymous_client, reviewer
):
    admin, colleague = instance.create_user("admin"), instance.create_user()
    anonymous_client.sign_in(admin.email)
    link = re.search(
        r"/password\?token=\w+", anonymous_client.submit("/people", {"do": "link", "id": colleague.id}).text
    )[0]
    assert_json_response(owner.call("DELETE", f"/users/{admin.id}"))
    assert anonymous_client.get(link).status_code == 403
    link = re.search(r"/password\?token=\w+", reviewer.submit("/people", {"do": "link", "id": colleague.id}).text)[0]
    anonymous_client.post(link, data={"password": "another long password"})
    assert colleague.get("/me").status_code == 401


def test_settings_form_saves_only_changed_fields(admin_page, owner, project):
    admin_page.goto(f"/projects/{project.id}/settings")
    project.configure(sla=5)
    get_field(admin_page, "Name").fill("Payouts")
    click_button_in(admin_page.locator("#general"), "Save")
    assert (
        assert_json_response(owner.get(f"/projects/{project.id}/config")).items()
        >= {"name": "Payouts", "sla": 5}.items()
    )
