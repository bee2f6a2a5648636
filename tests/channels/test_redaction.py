import base64
import json

from harness.engines import sqlite_engine

SECRET = "hunter2Qx7vZ"

engine = sqlite_engine


def test_no_channel_receives_secret(project, mailbox, slack, sink, origin, flush_notifications):
    project.configure(
        slackChannel="C1",
        ntfyUrl=f"{sink.url}/topic",
        webhookUrl=origin.url,
        webhookSecret="whsec_" + base64.b64encode(bytes(32)).decode(),
    )
    reviewer = project.add_member("user")
    approval_id = project.create_approval(
        action={"name": "connect", "args": {"db": {"password": SECRET}}}, contextMarkdown=f"token={SECRET}"
    )
    flush_notifications()

    [mail], [card], [push] = mailbox.wait_for_messages(reviewer), slack.find_cards(approval_id), sink.received
    [notice] = origin.received[0].json["notices"]
    for text in (mail.get_content(), json.dumps(card), push.json["message"]):
        assert SECRET not in text
        assert "redacted 12 characters" in text
        assert "Open the request to reveal them" in text
    assert (notice["args"], notice["redacted"]) == ({"db": {"password": "⟦redacted 12 characters⟧"}}, True)
    assert [button["action_id"] for button in card["blocks"][-1]["elements"]] == ["reject", "open"]
