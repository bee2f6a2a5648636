"""How pages show the result of an approved action."""

import pytest
from playwright.sync_api import expect

from harness.instance import assert_json_response
from tests.api.calls import create_executed_approval, report_result
from tests.web.site import parse_page


def test_open_page_changes_from_unknown_to_failed(owner_page, project):
    approval_id = create_executed_approval(project, "unknown")
    create_executed_approval(project, "succeeded")
    owner_page.goto(f"/inbox/{approval_id}?projectId={project.id}&scope=all")
    expect(owner_page.locator("#standing")).to_have_text("Outcome unknown")
    expect(owner_page.locator("#outcome")).to_have_class("notice warn")

    url = "https://ci.example.com/runs/7"
    assert_json_response(report_result(project, approval_id, "failed", summary="<b>TimeoutError</b>", url=url))

    expect(owner_page.locator("#outcome")).to_have_class("notice bad")
    expect(owner_page.locator("#execution blockquote")).to_have_text("<b>TimeoutError</b>")
    expect(owner_page.locator("#execution a")).to_have_attribute("href", url)
    expect(owner_page.locator("#history li.bad")).to_contain_text("Action failed")
    with owner_page.expect_navigation():
        owner_page.get_by_label("Result").select_option("failed")
    expect(owner_page.locator("a.row")).to_have_count(1)
    expect(owner_page.locator(f"#{approval_id} .badge.bad")).to_have_text("Action failed")


@pytest.mark.parametrize("status", ["succeeded", "failed"])
def test_filter_widens_the_open_scope_and_the_evidence_page_shows_the_result(reviewer, project, status):
    approval_id = create_executed_approval(project, status, summary="Exit code 3")
    assert approval_id in reviewer.get("/inbox", params={"projectId": project.id, "execution": status}).text
    text = parse_page(reviewer.get(f"/inbox/{approval_id}/evidence")).text
    assert all(expected in text for expected in ("The chain verifies", f"4. Action {status}", "Exit code 3"))
