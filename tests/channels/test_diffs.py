"""Tests of diffs in mail and in `sayso show`."""

from harness.diff_requests import EDITED_EMAIL, EMAIL_REQUEST, FILE_EDIT
from harness.engines import sqlite_engine
from harness.instance import assert_json_response, run_sayso

engine = sqlite_engine


def test_edit_under_quorum_is_shown_as_diff(instance, project, mailbox, flush_notifications):
    member = project.add_member("user")
    project.set_rules(("true", {"quorum": 2}))
    project.create_approval()
    mailbox.wait_for_messages(member, 1)  # The next mail is delayed until flush_notifications, after the edit.
    approval_id = project.create_approval(**EMAIL_REQUEST)
    assert_json_response(instance.owner.decide(approval_id, "edit", editedArgs={"body": EDITED_EMAIL}), 202)
    with instance.open_session(member.email) as session:
        assert "We will <ins>not </ins>refund" in session.get(f"/inbox/{approval_id}").text
    output = run_sayso("show", approval_id, SAYSO_URL=instance.url, SAYSO_TOKEN=member.secret).stdout
    assert "We will {+not +}refund" in output
    flush_notifications()
    assert "We will {+not +}refund" in mailbox.wait_for_messages(member, 1)[-1].get_content()


def test_diff_in_terminal_and_mail_is_escaped_and_redacted(instance, project, mailbox):
    member, reader, token = project.add_member("user"), project.add_member("reader"), "ghp_" + "a1B2" * 9
    args = FILE_EDIT | {"new_string": f"{FILE_EDIT['new_string']}\x1b[2J {token}\n" + "more\n" * 2000}
    approval_id = project.create_approval(action={"name": "Edit", "args": args})
    mail_text = mailbox.wait_for_messages(member, 1)[0].get_content()
    output = run_sayso("show", approval_id, SAYSO_URL=instance.url, SAYSO_TOKEN=reader.secret).stdout
    for text in (mail_text, output):
        assert "… 17 unchanged lines" in text
        assert "+     total_20 = compute({+invoice+}, 20)" in text
        assert "+ ⟦U+001B⟧[2J ⟦redacted 40 characters⟧" in text
        assert token not in text
    assert "This is shortened" in mail_text
    assert len(mail_text) < 10_000
