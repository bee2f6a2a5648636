"""Tests of the decision form with nested editable fields."""

import json

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field, open_watched_page
from harness.instance import assert_json_response
from harness.nested_requests import LINES, LINES_SPEC, ORDER, ORDER_REQUEST
from tests.web.site import build_editable_envelope, parse_page
from tests.web.test_accessibility import WCAG_22_AA


def get_quantity(page, row_number):
    return get_field(page.get_by_role("group", name=f"Row {row_number}"), "Quantity")


@pytest.mark.parametrize("has_javascript", [True, False])
def test_nested_edit_reports_errors_at_their_field_and_lists_its_changes(
    browser, instance, owner_page, project, has_javascript
):
    approval_id = project.create_approval(**ORDER_REQUEST)
    options = {"java_script_enabled": has_javascript, "viewport": {"width": 360, "height": 800}}
    with open_watched_page(browser, storage_state=owner_page.context.storage_state(), **options) as page:
        approve_label = "Accept with changes" if has_javascript else "Accept"
        page.goto(f"{instance.url}/inbox/{approval_id}")
        expect(page.get_by_role("group", name="Row 2")).to_contain_text("bread")
        get_field(page, "Remove row 1").check()
        get_quantity(page, 1).fill("ignored")
        get_quantity(page, 2).fill("10")
        page.locator("textarea").and_(get_field(page, "Note")).fill("Ring twice")
        get_field(page, "Day").fill("2031-04-05")
        click_button(page, approve_label)
        expect(get_quantity(page, 2)).to_have_attribute("aria-invalid", "true")
        expect(page.get_by_role("alert")).to_have_text("Quantity: must be at most 9.")
        expect(get_field(page, "Remove row 1")).to_be_checked()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        get_quantity(page, 2).fill("3")
        get_field(page, "Due").fill("2031-03-02 00:00")
        click_button(page, approve_label)
        expect(page.get_by_role("alert")).to_contain_text("Due: must be a date and time with a UTC offset")
        get_field(page, "Due").fill("2031-03-02 00:00 +02:00")
        click_button(page, approve_label)
        page.goto(f"{instance.url}/inbox/{approval_id}")
        expect(page.locator(".nested-changes")).to_contain_text("Removed row order.lines.0")
        expect(page.locator(".nested-changes")).to_contain_text("Changed order.lines.1.quantity from 2 to 3")
    assert project.poll(approval_id)["editedArgs"]["order"] == ORDER | {
        "due": "2031-03-02T00:00:00+02:00",
        "day": "2031-04-05",
        "note": "Ring twice",
        "lines": [LINES[1] | {"quantity": 3}, LINES[2]],
    }


def test_draft_restores_removal_and_undoing_it_accepts_unchanged(page, open_new_approval, project):
    approval_id = open_new_approval(**ORDER_REQUEST)
    get_field(page, "Remove row 2").check()
    get_quantity(page, 1).fill("4")
    page.reload()
    expect(get_field(page, "Remove row 2")).to_be_checked()
    expect(get_quantity(page, 1)).to_have_value("4")
    get_quantity(page, 1).fill("1")
    expect(get_button(page, "Accept with changes")).to_be_visible()
    get_field(page, "Remove row 2").uncheck()
    click_button(page, "Accept")
    assert project.poll(approval_id)["decision"] == "accept"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"field.0.0": " "}, "City: must not be blank."),
        ({f"field.0.5.{index}.remove": "true" for index in range(3)}, "Lines: must have at least 1 item."),
        ({"field.0.5.0.remove": "true", "field.0.5.1.0": "many"}, "Quantity: must be a number"),
    ],
)
def test_invalid_nested_value_is_reported_once(project, reviewer, fields, message):
    approval_id = project.create_approval(**ORDER_REQUEST)
    response = reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "accept"} | fields)
    assert message in parse_page(response, 400).text
    assert response.text.count('role="alert"') == 1


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_nested_form_has_no_wcag_violations(page, open_new_approval, theme):
    page.set_viewport_size({"width": 360, "height": 3500})
    page.emulate_media(color_scheme=theme)
    open_new_approval(**ORDER_REQUEST)
    get_field(page, "Remove row 1").check()
    assert Axe().run(page, options=WCAG_22_AA | {"preload": False}).response["violations"] == []


def test_null_object_and_null_row_are_read_only(project, reviewer):
    specs = {"lines": LINES_SPEC, "absent": LINES_SPEC, "null": LINES_SPEC}
    approval_id = project.create_approval(**build_editable_envelope({"lines": [None, LINES[0]], "null": None}, specs))
    names = {attributes.get("name", "") for attributes in reviewer.open_approval(approval_id).find_all("input")}
    assert {name for name in names if name.startswith("field.")} == {
        "field.0.0.remove",
        "field.0.1.remove",
        "field.0.1.0",
    }
    reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "accept", "field.0.1.0": "2"})
    assert project.poll(approval_id)["editedArgs"] == {"lines": [None, LINES[0] | {"quantity": 2}], "null": None}


def test_long_list_is_edited_as_json_with_bounded_pages(project, reviewer):
    lines = [{"sku": index, "quantity": 1} for index in range(10_000)]
    approval_id = project.create_approval(**build_editable_envelope({"lines": lines}, {"lines": LINES_SPEC}))
    path, max_size = f"/inbox/{approval_id}", 4 * len(json.dumps(lines))
    assert len(reviewer.get(path).content) < max_size
    forged_text = json.dumps([*lines[:-1], {"sku": "other", "quantity": 1}])
    response = reviewer.submit(f"{path}/decide", {"decision": "accept", "field.0": forged_text})
    assert "lines.9999.sku is locked" in response.text
    reviewer.submit(f"{path}/decide", {"decision": "accept", "field.0": json.dumps(lines[::2])})
    assert project.poll(approval_id)["editedArgs"] == {"lines": lines[::2]}
    html = reviewer.get(path).text
    assert "And 4900 more." in html
    assert len(html) < max_size


def test_options_are_not_repeated_for_many_rows(project, reviewer):
    spec = LINES_SPEC | {"fields": {"sku": {"type": "enum", "options": [f"sku {index}" for index in range(2000)]}}}
    approval_id = project.create_approval(**build_editable_envelope({"lines": [{}] * 100}, {"lines": spec}))
    assert len(reviewer.get(f"/inbox/{approval_id}").content) < 100_000


def test_later_voter_sees_nested_changes_and_can_restore_a_row(project, owner, reviewer):
    project.set_rules(("size(args.order.lines) == 1", {"decide": "reject"}), ("true", {"quorum": 2}))
    approval_id, member = project.create_approval(**ORDER_REQUEST), project.add_member("user")
    response = member.decide(approval_id, "edit", editedArgs={"order": ORDER | {"lines": LINES[:1]}})
    assert assert_json_response(response, 400)["code"] == "rejected_by_rule"
    assert_json_response(member.decide(approval_id, "edit", editedArgs={"order": ORDER | {"lines": LINES[1:]}}), 202)
    assert "Removed row order.lines.0" in reviewer.open_approval(approval_id).text
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"order": ORDER | {"city": "Rome"}}), 202)
    text = reviewer.open_approval(approval_id).text
    assert "Changed order.city from Oslo to Rome" in text
    assert "Removed row" not in text


def test_field_depth_and_count_are_limited(project):
    deep_spec = {"type": "int"}
    for _ in range(8):
        deep_spec = {"type": "object", "fields": {"a": deep_spec}}
    wide_spec = {"type": "object", "fields": {str(index): {"type": "int"} for index in range(1000)}}
    for spec in (deep_spec, wide_spec):
        assert assert_json_response(project.submit(editableFields={"a": spec}), 400)["code"] == "limit_exceeded"
    assert_json_response(project.submit(editableFields=deep_spec["fields"]))
