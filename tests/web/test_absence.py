import re
from contextlib import closing
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from harness.browser import click_button, get_field, open_watched_page, sign_in
from harness.instance import assert_json_response


def test_user_delegates_with_typed_date_in_browser_time_zone_and_ends_delegation(browser, instance, project):
    absent_user, reader = project.add_member("user"), project.add_member("reader")
    last_day = datetime.now(UTC) + timedelta(days=10)
    options = {"base_url": instance.url, "timezone_id": "Asia/Tokyo", "viewport": {"width": 360, "height": 800}}
    with open_watched_page(browser, **options) as page:
        page.goto("/login")
        sign_in(page, absent_user.email)
        page.goto("/account")
        expect(get_field(page, "Time zone")).to_have_value("Asia/Tokyo")
        get_field(page, "Delegate's email address").fill(reader.email)
        get_field(page, "Last day").fill("1/2/2030")
        click_button(page, "Delegate")
        expect(get_field(page, "Last day")).to_have_accessible_description(re.compile("is ambiguous"))
        expect(page.get_by_role("alert")).not_to_contain_text("2026-12-01")

        get_field(page, "Last day").fill(f"{last_day:%d %b %Y}")
        click_button(page, "Delegate")
        expect(page.locator("#absence")).to_contain_text(re.compile(r"decides for you until .*\(Asia/Tokyo\)"))
        expect(page.locator("#absence")).to_contain_text("They cannot cover Refunds.")
        status = assert_json_response(absent_user.get("/me/delegation"))
        assert status["delegation"]["until"] == f"{last_day:%Y-%m-%d}T15:00:00.000Z"

        click_button(page, "End the delegation")
        assert assert_json_response(absent_user.get("/me/delegation"))["delegation"] is None


def test_pages_name_the_represented_user_and_separate_their_sentences(instance):
    project = instance.create_project()
    absent_user, delegate = project.add_member("user"), project.add_member("user")
    delegation = {"userId": delegate.id, "until": (datetime.now(UTC) + timedelta(days=7)).isoformat()}
    assert_json_response(absent_user.call("PUT", "/me/delegation", delegation))
    quorum_rule = {"reviewers": [absent_user.id, delegate.id], "quorum": 2}
    project.set_rules(("action == 'send_wire'", quorum_rule), ("true", {"reviewers": [absent_user.id]}))
    decided_id, open_id = project.create_approval(), project.create_approval(action={"name": "send_wire", "args": {}})
    assert_json_response(delegate.decide(decided_id))
    with closing(instance.open_session(delegate.email)) as session:
        assert f"{delegate.email} for {absent_user.email}" in session.get(f"/runs/{decided_id}").text
        assert re.search(r"must agree\.</strong>\s+It is for", session.get(f"/inbox/{open_id}").text)
