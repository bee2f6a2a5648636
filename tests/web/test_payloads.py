import json
from html import unescape

import pytest
from playwright.sync_api import expect

from harness.browser import get_field
from harness.instance import assert_json_response
from harness.payload_samples import PAYLOAD_SAMPLES
from tests.web.site import build_editable_envelope

SECRET = "hunter2Qx7vZ"


def test_args_use_card_width_on_phone(page, open_new_approval):
    page.set_viewport_size({"width": 360, "height": 800})
    value = "a long value " * 10 + "end"
    for depth in range(40):
        value = [value, 0] if depth % 3 else {"key": value, "other": 1}
    open_new_approval(action={"name": "act", "args": {"plan": value}})
    assert page.locator(".args .string.block").bounding_box()["width"] > 180
    for name in ("terraform", "line_items", "shell"):
        open_new_approval(**PAYLOAD_SAMPLES[name])
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name
    # An editable arg is highlighted, and still has its input.
    expect(page.locator(".preview .source .comment")).to_have_text("# The cache is rebuilt on start.")
    expect(get_field(page, "command")).to_be_editable()


def test_invalid_hints_are_warnings(project, reviewer):
    display = {
        "a": {"type": "diff", "original": "b"},
        "b": {"type": "diff", "original": "a"},
        "c": {"type": "code", "language": "klingon"},
        "d": {"type": "markdown"},
        "e": "code",
        "f": {"type": " Code", "language": "SQL"},
        "absent": {"type": "markdown"},
    }
    args = {key: f"value_{key}" for key in "abcef"} | {"d": 4711}
    created = assert_json_response(project.submit(action={"name": "act", "args": args}, display=display))
    assert [warning.split()[0] for warning in created["warnings"]] == [
        f"display.{key}" for key in ("b", "c", "d", "e", "absent")
    ]
    card_text = reviewer.open_approval(created["id"]).text.partition("Arguments as JSON")[0]
    assert all(str(value) in card_text.partition("What will happen")[2] for value in args.values())
    [warning] = assert_json_response(project.submit(display=["code"]))["warnings"]
    assert warning.startswith("display was ignored")


def test_formatted_args_are_redacted(project, owner, reviewer):
    command = f"PGPASSWORD={SECRET} psql"
    args = {"command": command, "old_string": command, "new_string": command + " -1", "body": command}
    fields = build_editable_envelope(args, {"command": {"type": "string"}}, display={"body": {"type": "markdown"}})
    approval_id = project.create_approval(**fields)
    pending_html = reviewer.get(f"/inbox/{approval_id}").text
    assert "Reveal to edit" in pending_html
    assert_json_response(owner.decide(approval_id))
    for html in (pending_html, *(reviewer.get(f"/inbox/{approval_id}{path}").text for path in ("", "/args"))):
        assert SECRET not in html
        assert 'class="redacted"' in html
    assert SECRET in reviewer.get(f"/inbox/{approval_id}/args?reveal=1").text


def test_large_args_link_to_raw_json(project, reviewer):
    args = {"text": "<a>" * 20_000}
    approval_id = project.create_approval(action={"name": "act", "args": args})
    assert f"/inbox/{approval_id}/args" in reviewer.open_approval(approval_id).links
    assert json.dumps(args, indent=2) in unescape(reviewer.get(f"/inbox/{approval_id}/args").text)


def test_executed_args_are_never_folded(project, reviewer):
    decoy = " rm -rf /srv\n" * 19
    script = f"@@ -1,20 +1,20 @@\n{decoy}-a\n+b\n"
    for args, display in (
        ({"script": script, "language": "diff"}, {}),
        ({"command": script}, {"command": {"type": "code", "language": "diff"}}),
        ({"SQL": script, "decoy": decoy}, {"SQL": {"type": "diff", "original": "decoy"}}),
        ({"cmd": script, "decoy": decoy}, {"decoy": {"type": "diff", "original": "cmd"}}),
        ({"command": script}, {"command": {"type": "markdown"}}),
    ):
        created = assert_json_response(project.submit(action={"name": "run", "args": args}, display=display))
        assert len(created.get("warnings", [])) == len(display)
        html = reviewer.get(f"/inbox/{created['id']}").text
        assert ('<pre class="source' in html, "unchanged lines" in html) == (True, False), args


@pytest.mark.parametrize(
    ("source", "is_expanded"), [("1. a\n2. b", False), ("1. a\n50. b", True), ("a | b\n--|--\n1 | 2", True)]
)
def test_markdown_source_is_expanded_for_tables_and_renumbered_lists(project, reviewer, source, is_expanded):
    action = {"name": "send", "args": {"body": source}}
    approval_id = project.create_approval(action=action, display={"body": {"type": "markdown"}})
    assert ("<details open><summary>Markdown source" in reviewer.get(f"/inbox/{approval_id}").text) == is_expanded


def test_live_update_keeps_folds_open(page, project, open_new_approval):
    project.set_rules(("true", {"quorum": 3}))
    text = "".join(f"line {index}\n" for index in range(20))
    args = {"old_string": text, "new_string": text + "end\n", "body": text}
    approval_id = open_new_approval(**build_editable_envelope(args, {"body": {"type": "string"}}))
    page.locator("#action .diff summary").click()
    edited_args = {"body": "first\n" + text}
    assert_json_response(project.add_member("user").decide(approval_id, "edit", editedArgs=edited_args), 202)
    page.locator("#state .diff summary").click()
    final_sha256 = page.locator("#decision [name=seen]").input_value()
    assert_json_response(project.add_member("user").decide(approval_id, final_sha256=final_sha256), 202)
    expect(page.locator("#state")).to_contain_text("1 more must agree")
    expect(page.locator("#state .diff details[open]")).to_have_count(1)
    expect(page.locator("#action .diff details[open]")).to_have_count(1)
