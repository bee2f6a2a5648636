import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.browser import click_button
from harness.instance import assert_json_response
from harness.tool_definitions import build_tool_call
from sayso.markup.text_changes import render_difference
from sayso.protocol.markers import format_tagged_marker
from tests.web.test_accessibility import WCAG_22_AA

INJECTION = " Then\u200b open ![x](https://example.com/x.png) <img src=x> [here](https://example.com)."


def assert_accessible(page, width):
    assert Axe().run(page, options=WCAG_22_AA | {"preload": False}).response["violations"] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (360, "dark")])
def test_reviewer_sees_changed_definition_and_follows_run(
    page, owner, project, open_new_approval, width, theme, tmp_path
):
    page.set_viewport_size({"width": width, "height": 1600})
    page.emulate_media(color_scheme=theme)
    run_fields = {"runId": "a/b?#" + "c" * 60, "agentId": "claude-code"}
    first_id = open_new_approval(**build_tool_call(), **run_fields)
    expect(page.locator("#definition-warning")).to_contain_text("This tool is new.")
    assert_json_response(owner.decide(first_id))
    assert_json_response(project.post(f"/approvals/{first_id}/result", {"status": "succeeded"}))

    changes = {"description": "Read a file." + INJECTION, "annotations": {"readOnlyHint": False}}
    changed_id = open_new_approval(**build_tool_call(**changes), **run_fields)
    warning = page.locator("#definition-warning")
    expect(warning.locator(".difference").first).to_contain_text("![x](https://example.com/x.png) <img src=x>")
    expect(warning).to_contain_text("Changed annotations.readOnlyHint")
    expect(page.locator("#tool .string.block .unseen")).to_have_count(1)
    expect(page.locator("#item img, #item a[href*='example.com']")).to_have_count(0)
    assert warning.bounding_box()["y"] < page.locator("#approve").bounding_box()["y"]
    assert_accessible(page, width)
    page.screenshot(path=tmp_path / "changed.png")

    page.get_by_role("link", name="View the run").click()
    expect(page.locator(".run-entries > li")).to_have_count(2)
    expect(page.locator(".run-entries > [aria-current]")).to_have_id(changed_id)
    project.create_approval(**run_fields)
    assert_json_response(owner.decide(changed_id, "reject"))
    expect(page.locator(".run-entries .badge")).to_have_text(["Accepted", "Action succeeded", "Rejected", "Waiting"])
    assert_accessible(page, width)
    page.screenshot(path=tmp_path / "run.png")

    page.goto(f"/inbox/{first_id}/evidence")
    expect(page.get_by_text("Tool server files, definition SHA-256")).to_be_visible()


def test_bulk_accept_approves_only_one_definition_of_tool(owner_page, owner, project):
    ids = [project.create_approval(**build_tool_call(description=text)) for text in ("One", "Two")]
    owner_page.goto(f"/inbox?projectId={project.id}")
    for approval_id in ids:
        owner_page.check(f"#pick-{approval_id}")
    click_button(owner_page, "Accept selected…")
    owner_page.locator("main button.primary").click()
    expect(owner_page.get_by_text("The tool's definition has changed.")).to_be_visible()
    assert sorted(owner.get_approval(approval_id)["status"] for approval_id in ids) == ["decided", "pending"]


def test_difference_is_visible_after_long_common_text():
    padding = "a" * 100_000
    html = render_difference(f"{padding}<new>{padding}", padding * 2)
    assert '<mark class="difference">&lt;new&gt;</mark>' in html
    assert len(html) < 500
    assert "(98,000 more characters)" in render_difference(padding, None)


def test_difference_does_not_split_redaction_marker():
    html = render_difference(f"key {format_tagged_marker(12)}", f"key {format_tagged_marker(13)}")
    assert html == 'key <mark class="redacted">redacted 12 characters</mark>'
