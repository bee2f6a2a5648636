"""Tests of diffs in the approval page."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.browser import get_button, open_watched_page
from harness.diff_requests import EDITED_EMAIL, EMAIL_REQUEST, FILE_EDIT
from harness.instance import assert_json_response
from tests.web.test_accessibility import WCAG_22_AA


def test_change_is_visible_first_and_folds_open_without_javascript(browser, instance, owner_page, project):
    options = {"java_script_enabled": False, "viewport": {"width": 360, "height": 740}, "base_url": instance.url}
    with open_watched_page(browser, storage_state=owner_page.context.storage_state(), **options) as page:
        page.goto(f"/inbox/{project.create_approval(action={'name': 'Edit', 'args': FILE_EDIT})}")
        expect(page.locator(".diff ins")).to_have_text("invoice")
        expect(page.locator(".diff ins")).to_be_in_viewport()
        assert page.locator(".diff ins").bounding_box()["y"] < get_button(page, "Accept").bounding_box()["y"]
        first_line = page.locator(".diff-context").first
        expect(first_line).to_be_hidden()
        page.get_by_text("17 unchanged lines").click()
        expect(first_line).to_be_visible()

        first_voter, second_voter = project.add_member("user"), project.add_member("user")
        project.set_rules(("true", {"quorum": 2}))
        approval_id = project.create_approval(**EMAIL_REQUEST)
        assert_json_response(first_voter.decide(approval_id, "edit", editedArgs={"body": EDITED_EMAIL}), 202)
        page.goto(f"/inbox/{approval_id}")
        expect(page.locator(".edit-diff ins")).to_have_text("not ")
        expect(page.locator(".edit-diff ins")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        assert_json_response(second_voter.decide(approval_id, "edit", editedArgs={"body": EDITED_EMAIL}))
        page.reload()
        expect(page.locator("h2:text-is('The action') + .edit-diff ins")).to_have_text("not ")


def test_diff_is_accessible_in_both_color_schemes(page, open_new_approval):
    patch = "Note\n--- a/x\n+++ b/y\n@@ -1,9 +1,9 @@\n-\tpay 1 now\r\n+  pay 2 now\n"
    open_new_approval(
        action={"name": "Edit", "args": FILE_EDIT | {"patch": patch}},
        display={"patch": {"type": "code", "language": "diff"}},
    )
    expect(page.locator(".diff")).to_have_count(2)
    for color_scheme in ("light", "dark"):
        page.emulate_media(color_scheme=color_scheme)
        results = Axe().run(page, context=".diff", options=WCAG_22_AA | {"preload": False})
        assert not results.violations_count, results.generate_report()
