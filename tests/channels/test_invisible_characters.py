"""Pages, commands and channels escape the same invisible characters."""

import json

import pytest

from harness.engines import sqlite_engine
from harness.instance import run_sayso
from tests.web.site import parse_page

# C0, DEL, C1, bidi controls, default-ignorable letters and marks, a separator, tags and variation selectors.
CODE_POINTS = [0x1B, 0x1C, 0x7F, 0x85, 0x34F, 0x202E, 0x2066, 0x2028, 0x3164, 0xFE00, 0xE0041, 0xE0100]
ORDINARY_TEXT = "Zürich 東京 שלום ที่นี่ 🎉"

engine = sqlite_engine


@pytest.mark.parametrize("code_points", [CODE_POINTS[:6], CODE_POINTS[6:]])
def test_every_surface_escapes_same_characters(
    instance, project, mailbox, slack, sink, flush_notifications, code_points
):
    text = ORDINARY_TEXT + "".join(f"a{chr(code_point)}" for code_point in code_points)
    project.configure(slackChannel="C1", ntfyUrl=f"{sink.url}/topic", evidenceSinkType="database")
    reviewer = project.add_member("user")
    approval_id = project.create_approval(action={"name": text, "args": {text: text}}, contextMarkdown=text)
    flush_notifications()

    def run_command(*arguments):
        result = run_sayso(*arguments, SAYSO_URL=instance.url, SAYSO_TOKEN=reviewer.secret)
        return result.stdout + result.stderr

    [mail], [card], [push] = mailbox.wait_for_messages(reviewer), slack.find_cards(approval_id), sink.received
    with instance.open_session(reviewer.email) as browser:
        outputs = {path: parse_page(browser.get(f"/inbox/{approval_id}{path}")).text for path in ("", "/evidence")}
    outputs |= {
        "show": run_command("show", approval_id),
        "show --json": run_command("show", approval_id, "--json"),
        "inbox": run_command("inbox"),
        "mail subject": mail["Subject"],
        "mail body": mail.get_content(),
        "ntfy title": push.json["title"],
        "ntfy message": push.json["message"],
        **{f"Slack block {index}": card["blocks"][index]["text"]["text"] for index in (0, 1, 3)},
    }
    for surface, output in outputs.items():
        assert ORDINARY_TEXT in output, surface
        for code_point in code_points:
            assert chr(code_point) not in output, surface
            assert f"U+{code_point:04X}" in output or json.dumps(chr(code_point))[1:-1] in output, surface
    assert json.loads(outputs["show --json"])["envelope"]["action"]["args"] == {text: text}


@pytest.mark.parametrize("arguments", [("ask", "pay", "--arg", "a\U000e0100"), ("restore", "missing\U000e0100")])
def test_command_error_is_escaped(tmp_path, arguments):
    assert "⟦U+E0100⟧" in run_sayso(*arguments, SAYSO_DATA=str(tmp_path)).stderr


def test_heading_says_when_whitespace_pushes_text_past_max_length(project, mailbox):
    reviewer = project.add_member("user")
    project.create_approval(action={"name": "ls" + " " * 120 + "; rm -r data"})
    assert "ls…" in mailbox.wait_for_messages(reviewer, 1)[0]["Subject"]
