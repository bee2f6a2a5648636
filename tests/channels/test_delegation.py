from harness.engines import sqlite_only
from harness.teams import Team
from harness.waiting import wait_until
from tests.quorum.calls import delegate


@sqlite_only
def test_delegate_of_team_member_is_mailed_and_decides_in_slack(owner, project, mailbox, slack, flush_notifications):
    absent_user, substitute, outsider = (project.add_member("user") for _ in range(3))
    project.configure(slackChannel="C-delegation")
    project.set_rules(("true", {"reviewers": [Team(owner.instance, absent_user).id]}))
    delegate(absent_user, substitute)
    approval_id = project.create_approval()
    flush_notifications()

    def has_mail(user):
        return any(
            approval_id in message.get_body(["plain"]).get_content() for message in mailbox.wait_for_messages(user)
        )

    assert list(map(has_mail, (absent_user, substitute, outsider, owner))) == [True, True, False, False]
    slack.send_over_socket(slack.build_click_payload(slack.wait_for_buttons(approval_id)["accept"], substitute.email))
    assert wait_until(lambda: project.poll(approval_id).get("onBehalfOf"))["id"] == absent_user.id
