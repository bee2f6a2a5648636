"""The form that asks a `resumeSchema`."""

import json

from playwright.sync_api import expect

from harness.browser import click_button
from tests.web.site import parse_page

QUESTION = {
    "action": {"name": "ask_user", "args": {"question": "How should order 1042 ship?"}},
    "allowedActions": {"accept": False, "respond": True},
}
SHIPMENT = {
    "type": "object",
    "properties": {
        "carrier": {"title": "Carrier", "enum": ["DHL", "<b>UPS</b>\u202e"], "default": "DHL"},
        "extras": {"title": "Extras", "type": "array", "items": {"enum": ["Insured", "Express"]}},
        "boxes": {"title": "Boxes", "type": "integer", "minimum": 0, "maximum": 9, "description": "Count pallets too."},
        "fragile": {"title": "Fragile", "type": "boolean"},
        "label.text": {"title": "Label", "type": ["string", "null"]},
        "address": {"title": "Address", "type": "object", "required": ["city"]},
    },
    "required": ["carrier", "extras", "boxes", "fragile"],
}


def test_form_shows_errors_at_field_keeps_input_and_sends_typed_answer(page, project, open_new_approval):
    approval_id = open_new_approval(**QUESTION, resumeSchema=SHIPMENT)
    expect(page.locator("#question :checked, #question b")).to_have_count(0)
    expect(page.locator("#question .unseen")).to_have_count(1)
    page.get_by_role("radio", name="DHL").check()
    page.get_by_label("Express").check()
    page.get_by_role("radio", name="No", exact=True).check()
    page.get_by_label("Boxes").fill("12")
    page.get_by_label("Label").fill("Line 1\nLine 2")
    page.reload()
    click_button(page, "Respond")
    expect(page.get_by_label("Boxes")).to_be_focused()
    expect(page.get_by_role("alert")).to_have_text("Boxes: must be at most 9.")
    page.get_by_label("Boxes").fill("0")
    page.locator("#note").fill("Call first")
    click_button(page, "Respond")
    poll_result = project.poll(approval_id, wait=5)
    assert poll_result["reason"] == "Call first"
    assert json.dumps(poll_result["responseData"]) == json.dumps(
        {"carrier": "DHL", "extras": ["Express"], "boxes": 0, "fragile": False, "label.text": "Line 1\nLine 2"}
    )


def test_unsent_answers_are_listed_when_the_question_is_closed(page, owner, open_new_approval):
    properties = SHIPMENT["properties"] | {"dock": {"title": "Dock", "enum": list(range(100, 120))}}
    approval_id = open_new_approval(**QUESTION, resumeSchema=SHIPMENT | {"properties": properties})
    for label in ("DHL", "Insured", "Express"):
        page.get_by_label(label).check()
    page.get_by_label("Dock").select_option(label="107")
    page.get_by_label("Boxes").fill("3")
    assert owner.decide(approval_id, "reject").is_success
    textareas = page.locator("#unsent textarea")
    expect(textareas).to_have_count(4)
    entries = textareas.evaluate_all("inputs => inputs.map(input => [input.labels[0].textContent, input.value])")
    assert dict(entries) == {"Carrier": "DHL", "Extras": "Insured\nExpress", "Dock (optional)": "107", "Boxes": "3"}


def test_each_control_refuses_empty_and_invalid_input_without_javascript(project, reviewer):
    titled_choices = {"oneOf": [{"const": 1, "title": "One"}, {"const": "1", "title": "Text"}]}
    for schema, invalid_text, expected_error, valid_text, expected_answer in [
        ({"type": ["boolean", "null"]}, "7", "is not one of the choices", "2", None),
        (titled_choices, ["0", "1"], "is not one of the choices", "1", "1"),
        ({"enum": list(range(20))}, "20", "is not one of the choices", "0", 0),
        ({"type": "array", "items": {"enum": ["a"]}}, ["0", "none"], "cannot have both", "none", []),
        ({"type": "number"}, "1,000", "could mean two numbers", " 12,5 ", 12.5),
        (
            {"type": "string", "format": "date"},
            "2030-02-30",
            'must have the format "date"',
            "2030-02-28 ",
            "2030-02-28",
        ),
        ({"type": "array", "items": {"type": "integer"}}, '[1, "x"]', "1 must be a whole number", "[1,\r\n2]", [1, 2]),
        ({"type": ["string", "null"]}, '1, "other": 2', "must be valid JSON", "null", None),
    ]:
        approval_id = project.create_approval(**QUESTION, resumeSchema=schema)
        path, fields = f"/inbox/{approval_id}/decide", {"decision": "respond", "answer": ""}
        assert "Answer: is required." in parse_page(reviewer.submit(path, fields), 400).text
        assert expected_error in parse_page(reviewer.submit(path, fields | {"answer.0": invalid_text}), 400).text
        assert reviewer.submit(path, fields | {"answer.0": valid_text}).status_code == 303
        assert json.dumps(project.poll(approval_id)["responseData"]) == json.dumps(expected_answer)
    assert '"late answer"' in parse_page(reviewer.submit(path, fields | {"answer.0": '"late answer"'}), 409).text


def test_form_that_references_would_inflate_becomes_json_box(project, reviewer):
    properties = {f"field{index}": {"$ref": "#/$defs/text"} for index in range(100)}
    schema = {"properties": properties, "$defs": {"text": {"type": "string", "description": "x" * 50_000}}}
    html = reviewer.get(f"/inbox/{project.create_approval(**QUESTION, resumeSchema=schema)}").text
    assert "answer-json" in html and len(html) < 300_000


def test_unusable_schema_gets_no_form_and_takes_text(project, reviewer):
    approval_id = project.create_approval(**QUESTION, resumeSchema={"type": "text"})
    assert 'id="question"' not in reviewer.get(f"/inbox/{approval_id}").text
    reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "respond", "note": "DHL"})
    assert project.poll(approval_id)["response"] == "DHL"
