"""Notifications about approved actions that fail."""

from harness.instance import assert_json_response
from sayso.protocol.signatures import generate_resume_secret
from tests.api.calls import report_result


def list_failure_mails(mailbox, user):
    return [mail for mail in mailbox.wait_for_messages(user) if mail["Subject"].startswith("Action failed")]


def test_failure_is_mailed_once_to_the_approver_without_its_summary(project, mailbox, flush_notifications):
    approver, colleague = project.add_member("user"), project.add_member("user")
    failed_id, succeeded_id = project.create_approval(), project.create_approval()
    for approval_id in (failed_id, succeeded_id):
        assert_json_response(approver.decide(approval_id))
    flush_notifications()
    assert_json_response(report_result(project, succeeded_id))
    for _ in range(2):
        assert_json_response(report_result(project, failed_id, "failed", summary="private detail"))
        flush_notifications()
    [mail] = list_failure_mails(mailbox, approver)
    assert (failed_id in mail.get_content(), "private detail" in mail.get_content()) == (True, False)
    assert list_failure_mails(mailbox, colleague) == []


def test_failure_after_a_rules_decision_reaches_the_usual_recipients(project, mailbox, origin, flush_notifications):
    reviewer, reader = project.add_member("user"), project.add_member("reader")
    project.configure(webhookUrl=origin.url, webhookSecret=generate_resume_secret())
    project.set_rules(("true", {"decide": "accept"}))
    approval_id = project.create_approval()
    assert_json_response(report_result(project, approval_id, "failed"))
    flush_notifications()
    assert [len(list_failure_mails(mailbox, user)) for user in (reviewer, reader)] == [1, 0]
    [[notification]] = [request.json["notices"] for request in origin.received]
    assert (notification["type"], notification["approvalId"]) == ("failed", approval_id)
