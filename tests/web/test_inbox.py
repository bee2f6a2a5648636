"""Browser tests of the inbox: search, keyboard shortcuts, live updates, bulk decisions and comments."""

import re

import pytest
from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field, sign_in
from harness.instance import Instance, assert_json_response
from harness.nginx import create_nginx
from harness.rows import execute_sql
from harness.waiting import find_free_port
from tests.api.calls import create_expired_approval
from tests.web.site import build_editable_envelope

pytestmark = pytest.mark.usefixtures("phone_viewport")


def get_rows(page):
    return page.locator(".row")


def press_keys_and_navigate(page, *names):
    """Press the keys in `names`, and wait for the navigation that the last one causes."""
    with page.expect_navigation():
        for name in names:
            page.keyboard.press(name)


def test_search_matches_any_script_and_case_and_filters_are_in_url(owner_page, project):
    page = owner_page
    expected_id = project.create_approval(
        action={"name": "send_refund", "args": {"id": "OR-123", "cut": "50%", "to": "Zürich 東京"}}, riskTier="High"
    )
    project.create_approval(action={"name": "sendXrefund", "args": {"cut": "500"}})
    page.goto(f"/inbox?projectId={project.id}")
    for word in ("send_refund", "or-123", "50%", "ZÜRICH", "東京"):
        get_field(page, "Search").fill(word)
        press_keys_and_navigate(page, "Enter")
        assert get_rows(page).evaluate_all("rows => rows.map(row => row.id)") == [expected_id]
    page.goto(f"/inbox?projectId={project.id}")
    with page.expect_navigation():
        get_field(page, "Risk").select_option(label="High")
    expect(page).to_have_url(re.compile(f"projectId={project.id}&risk=high$"))
    expect(get_rows(page)).to_have_count(1)


def test_keyboard_shortcuts_decide_only_after_confirmation(page, open_new_approval, project):
    oldest_id, middle_id = project.create_approval(**build_editable_envelope()), project.create_approval()
    newest_id = open_new_approval(allowedActions={"respond": True})
    for key in ("a", "Enter", "y", "Enter", "Shift+A", "Space", "Enter", "Shift+A", "Escape", "Enter", "?"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()
    page.keyboard.press("Escape")
    press_keys_and_navigate(page, "j")
    expect(page).to_have_url(re.compile(middle_id))
    press_keys_and_navigate(page, "k")
    assert project.poll(newest_id)["status"] == "pending"

    expect(get_button(page, "Respond")).to_be_enabled()
    page.keyboard.type("mWhich card?")
    press_keys_and_navigate(page, "Escape", "Shift+S", "Enter")
    expect(page.locator("#done")).to_contain_text("Responded")
    expect(get_button(page, "Reject")).to_be_enabled()
    press_keys_and_navigate(page, "Shift+R", "Enter")
    expect(get_button(page, "Accept")).to_be_enabled()
    press_keys_and_navigate(page, "e", "Control+a", "5", "Escape", "Shift+A", "Enter")

    poll_results = [project.poll(approval_id) for approval_id in (newest_id, middle_id, oldest_id)]
    assert [result["decision"] for result in poll_results] == ["respond", "reject", "edit"]
    assert (poll_results[0]["response"], poll_results[2]["editedArgs"]["amount"]) == ("Which card?", 5)


def test_double_click_does_not_accept_next_approval(page, open_new_approval, project):
    next_id = project.create_approval()
    page.clock.install()
    open_new_approval()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    click_button(page, "Accept")
    expect(page).to_have_url(re.compile(next_id))
    expect(get_button(page, "Accept")).to_be_disabled()


def test_concurrent_decision_removes_form_and_preserves_input(page, open_new_approval, project):
    other_reviewer = project.add_member("user")
    approval_id = open_new_approval(**build_editable_envelope())
    get_field(page, "Refund amount").fill("37")
    get_field(page, "Message to the agent").fill("Say sorry")
    get_field(page, "Note for colleagues").fill("Hmm")
    assert_json_response(other_reviewer.decide(approval_id, "reject"))
    expect(page.locator("#outcome")).to_contain_text(f"Rejected by {other_reviewer.email}")
    expect(get_button(page, "Accept with changes")).to_have_count(0)
    for label, expected_value in (
        ("Refund amount", "37"),
        ("Message to the agent", "Say sorry"),
        ("Note for colleagues", "Hmm"),
    ):
        expect(get_field(page, label)).to_have_value(expected_value)


def test_title_and_filtered_list_show_live_open_count(page, project):
    user = project.add_member("user")
    for _ in range(6):
        project.create_approval()
    page.goto("/inbox?q=nested")
    sign_in(page, user.email)
    project.create_approval(action={"name": "nested", "args": {"lines": [{"sku": "A-1", "to": "evil\u202egpj\u200b"}]}})
    expect(page).to_have_title("(7) Inbox · Sayso")
    expect(page.get_by_role("link", name="Show all open requests (7)")).to_be_visible()
    get_rows(page).click()
    expect(page.locator(".args .entries")).to_have_text("skuA-1toevilU+202EgpjU+200B")


def test_bulk_accept_explains_exclusions_and_skips_new_approvals(owner_page, owner, project):
    page = owner_page
    ordinary_ids, high_risk_id, expired_id = (
        [project.create_approval() for _ in range(28)],
        project.create_approval(riskTier="critical"),
        project.create_approval(),
    )
    page.goto(f"/inbox?projectId={project.id}")
    expect(get_button(page, "Accept selected…")).to_be_hidden()
    page.get_by_role("checkbox", name="Select").first.check()
    get_button(page, "Select all").click()
    execute_sql(project.instance, f"UPDATE approvals SET expires_at = 1 WHERE id = '{expired_id}'")
    new_id = project.create_approval()
    expect(page.locator(f"#{new_id}")).to_be_visible()
    click_button(page, "Accept selected…")
    expect(page.locator("#included > li")).to_have_count(28)
    assert project.poll(ordinary_ids[0])["status"] == "pending"
    click_button(page, "Accept 28 requests")
    expect(page.locator("#left li")).to_contain_text(["high risk", "expired"])
    assert {project.poll(approval_id).get("decision") for approval_id in ordinary_ids} == {"accept"}
    assert [project.poll(approval_id)["status"] for approval_id in (high_risk_id, expired_id, new_id)] == [
        "pending",
        "expired",
        "pending",
    ]


def test_bulk_accept_without_preview_still_skips_high_risk(reviewer, project):
    high_risk_id, expired_id = project.create_approval(riskTier="tier 1"), create_expired_approval(project)
    reviewer.submit("/bulk", {"decision": "accept", "id": [high_risk_id, expired_id], "confirmed": ""})
    assert project.poll(high_risk_id)["status"] == "pending"
    reviewer.submit("/bulk", {"decision": "reject", "id": [high_risk_id], "confirmed": "", "reason": "No"})
    assert project.poll(high_risk_id)["reason"] == "No"


def test_assignment_and_comment_update_history_and_assignee_inbox(page, open_new_approval, project):
    colleague = project.add_member("user")
    project.create_approval()
    approval_id = open_new_approval()
    get_field(page, "Note for colleagues").fill("<b>Yours</b>")
    get_field(page, "Assignee").select_option(label=colleague.email)
    click_button(page, "Assign")
    assert_json_response(colleague.post(f"/approvals/{approval_id}/comments", {"text": "On it"}))
    expect(page.locator("#history > li")).to_contain_text(["Requested", "<b>Yours</b>", "On it"])
    assert [summary["id"] for summary in assert_json_response(colleague.get("/inbox", mine="true"))["items"]] == [
        approval_id
    ]
    assert_json_response(colleague.post(f"/approvals/{approval_id}/assign", {}))
    assert assert_json_response(colleague.get("/inbox", mine="true"))["items"] == []
    assert (
        colleague.post(f"/approvals/{approval_id}/assign", {"userId": project.add_member("reader").id}).status_code
        == 400
    )


def test_pages_and_live_updates_work_behind_nginx_sub_path(page, tmp_path):
    port = find_free_port()
    with Instance(tmp_path, SAYSO_PUBLIC_URL=f"http://127.0.0.1:{port}/approvals") as instance:
        proxy_config = f"server {{ listen 127.0.0.1:{port}; location /approvals/ {{ proxy_pass {instance.url}; }} }}"
        project, failed_urls = instance.create_project(), []
        page.on("response", lambda response: response.status >= 400 and failed_urls.append(response.url))
        with create_nginx(tmp_path, port, proxy_config):
            page.goto(assert_json_response(project.submit())["reviewUrl"])
            sign_in(page, instance.owner.email)
            second_id = project.create_approval()
            expect(page).to_have_title(re.compile(r"^\(2\)"))
            click_button(page, "Accept")
            expect(page).to_have_url(re.compile(f"/approvals/inbox/{second_id}"))
            assert page.evaluate("[...document.links].filter(a => !a.pathname.startsWith('/approvals/')).length") == 0
            assert failed_urls == []


def test_draft_edit_persists_across_comment_and_navigation(page, open_new_approval, project):
    project.create_approval()
    approval_id = open_new_approval(**build_editable_envelope())
    get_field(page, "Refund amount").fill("10")
    get_field(page, "Note for colleagues").fill("Lowering it")
    click_button(page, "Comment")
    expect(page.locator("#history")).to_contain_text("Lowering it")
    press_keys_and_navigate(page, "j")
    press_keys_and_navigate(page, "k")
    expect(get_field(page, "Note for colleagues")).to_have_value("")
    click_button(page, "Accept with changes")
    assert project.poll(approval_id)["editedArgs"]["amount"] == 10
