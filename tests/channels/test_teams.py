from harness.rows import execute_sql
from harness.teams import Team
from sayso.protocol.times import HOUR


def test_mail_goes_to_members_at_the_time_of_each_notification(instance, project, mailbox, flush_notifications):
    member, leaver, joiner = (project.add_member("user") for _ in range(3))
    outsider = instance.create_user()
    reviewers, managers = Team(instance, member, outsider), Team(instance, leaver)
    project.set_rules(("true", {"reviewers": reviewers.id, "escalateAfterMinutes": 60, "escalateTo": managers.id}))
    approval_id = project.create_approval()
    flush_notifications()
    managers.remove_member(leaver)
    managers.add_member(joiner)
    execute_sql(instance, f"UPDATE timers SET due_at = due_at - {2 * HOUR} WHERE approval_id = '{approval_id}'")
    flush_notifications()
    assert "Escalated" in mailbox.wait_for_messages(joiner, 1)[0]["Subject"]
    assert [len(mailbox.wait_for_messages(user)) for user in (member, joiner, leaver, outsider)] == [1, 1, 0, 0]
    assert [user.get_approval(approval_id)["canAct"] for user in (joiner, leaver)] == [True, False]
