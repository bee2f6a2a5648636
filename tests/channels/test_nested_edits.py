from harness.instance import assert_json_response
from harness.nested_requests import LINES, ORDER, ORDER_REQUEST
from harness.rows import execute_sql
from sayso.protocol.times import HOUR


def test_escalation_mail_names_changed_paths_and_removed_rows(instance, project, mailbox, flush_notifications):
    voter, escalation_user = project.add_member("user"), project.add_member("user")
    project.set_rules(("true", {"quorum": 2, "escalateAfterMinutes": 60, "escalateTo": escalation_user.id}))
    approval_id = project.create_approval(**ORDER_REQUEST)
    edited_args = {"order": ORDER | {"city": "Rome", "lines": LINES[1:]}}
    assert_json_response(voter.decide(approval_id, "edit", editedArgs=edited_args), 202)
    flush_notifications()
    execute_sql(instance, f"UPDATE timers SET due_at = due_at - {2 * HOUR} WHERE approval_id = '{approval_id}'")
    flush_notifications()
    mail = mailbox.wait_for_messages(escalation_user, 1)[-1]
    assert "Changed: order.city. Removed rows: order.lines.0." in mail.get_content()
