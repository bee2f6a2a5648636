"""The Keys page and the account messages, in Chromium."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.browser import sign_in
from harness.waiting import wait_until
from tests.api.calls import format_time_from_now
from tests.web.test_accessibility import WCAG_22_AA


def assert_accessible(page):
    assert Axe().run(page, options=WCAG_22_AA | {"preload": False}).response["violations"] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_admin_reads_warning_then_renews_one_key_and_revokes_another(page, project):
    admin = project.add_member("admin")
    for name in ("Billing", "Unused"):
        project.add_key(name=name, agentId="billing-agent", expiresAt=format_time_from_now(days=2))
    page.set_viewport_size({"width": 360, "height": 2000})
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/inbox")
    sign_in(page, admin.email)
    wait_until(lambda: "2 unread messages" in page.request.get("/inbox").text(), 20)
    page.reload()
    page.get_by_role("link", name="2 unread messages").click()
    expect(page.locator("#messages")).to_contain_text("The key “Billing” of Refunds expires")
    assert_accessible(page)

    page.goto(f"/projects/{project.id}/keys")
    assert_accessible(page)
    billing_row, unused_row = (
        page.get_by_role("listitem").filter(has_text=name) for name in ("Billing sayso", "Unused")
    )
    unused_row.get_by_role("button", name="Revoke").click()
    expect(unused_row).to_have_count(0)
    page.goto(f"/projects/{project.id}/keys")
    billing_row.get_by_label("New expiry").fill("2999-01-31")
    billing_row.get_by_role("button", name="Rotate").click()
    expect(page.locator("#secret")).to_contain_text("sayso_pk_")
    expect(billing_row).not_to_contain_text("Expires soon")
    expect(billing_row).to_contain_text("Only for the agent billing-agent")
