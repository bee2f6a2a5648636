import json
from html import unescape

import pytest
from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field
from harness.instance import assert_json_response
from harness.large_requests import END_MARKER, build_large_requests
from tests.web.site import build_editable_envelope

LARGE_REQUESTS = {
    name: fields for name, fields in build_large_requests(200_000).items() if not name.startswith("Markdown")
}
ID_FIELDS = {"ids": {"type": "array", "items": "int", "min": 0}}
IDS = list(range(10_000))


@pytest.mark.parametrize("name", LARGE_REQUESTS)
def test_page_size_is_linear_in_body_size(project, owner, reviewer, name):
    project.configure(evidenceSinkType="database")
    response = project.submit(**LARGE_REQUESTS[name])
    approval_id = assert_json_response(response)["id"]
    # An editable value is rendered in its input and as the proposal.
    max_size = 300_000 + (9 if "editable" in name else 6) * len(response.request.content)
    pages = [reviewer.get(f"/inbox/{approval_id}")]
    assert_json_response(owner.decide(approval_id))
    pages += [reviewer.get(f"/inbox/{approval_id}{suffix}") for suffix in ("", "/evidence")]
    for page in pages:
        assert len(page.content) < max_size, page.url
        assert END_MARKER in page.text, page.url


def test_bulk_page_size_is_linear_in_body_size(project, reviewer):
    ids = [project.create_approval(action={"name": "act", "args": {"values": [0] * 4000}}) for _ in range(20)]
    page = reviewer.submit("/bulk", {"decision": "accept", "id": ids})
    assert page.text.count("0,") == 20 * 3999
    assert len(page.content) < 2 * 20 * 8000


@pytest.mark.parametrize("name", ["visible and invisible", "tiny invisible values", "tiny keys", "deep arrays"])
def test_json_fallback_contains_whole_value(project, reviewer, name):
    args = LARGE_REQUESTS[name]["action"]["args"]
    html = reviewer.get(f"/inbox/{project.create_approval(**LARGE_REQUESTS[name])}").text
    assert json.dumps(args.get("value", args), separators=(",", ":")) in unescape(html)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("[1, 2", "must be a JSON array"),
        ("5", "must be a JSON array"),
        ('[1], "other": 2', "must be a JSON array"),
        ("[1, -1]", "item 2 must be at least 0"),
        ("[1, 1e999]", "item 2 must be a finite number"),
    ],
)
def test_invalid_json_array_is_rejected(project, reviewer, text, expected_error):
    approval_id = project.create_approval(**build_editable_envelope({"ids": IDS}, ID_FIELDS))
    response = reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "accept", "field.0": text})
    assert expected_error in response.text
    assert project.poll(approval_id)["status"] == "pending"


@pytest.mark.parametrize("edited_ids", [None, [3, 1]])
def test_long_array_is_edited_as_json(page, open_new_approval, owner, edited_ids):
    approval_id = open_new_approval(**build_editable_envelope({"ids": IDS}, ID_FIELDS))
    expect(get_button(page, "Accept")).to_be_visible()
    if edited_ids:
        get_field(page, "ids").fill(json.dumps(edited_ids))
        page.reload()
    click_button(page, "Accept with changes" if edited_ids else "Accept")
    [decision] = owner.get_approval(approval_id)["decisions"]
    assert decision.get("delta") == (edited_ids and {"ids": edited_ids})
