"""Admins are told about the requests and rules whose quorum nobody can meet."""

from harness.engines import sqlite_only
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from tests.web.site import Visitor, parse_page


def wait_for_flags(project, approval_ids, rule_count):
    def list_flags(table):
        return execute_sql(project.instance, f"SELECT * FROM {table} WHERE project_id = '{project.id}'")

    wait_until(lambda: {row[1] for row in list_flags("unsatisfiable_approvals")} == set(approval_ids))
    wait_until(lambda: len(list_flags("unsatisfiable_rules")) == rule_count)


def count_in_mail(mailbox, user, text):
    """Count in the bodies, since one mail can hold several notifications."""
    return sum(message.get_body().get_content().count(text) for message in mailbox.wait_for_messages(user))


def test_admins_are_told_once_when_the_only_reviewer_is_removed(instance, owner, project, mailbox, flush_notifications):
    admin, reviewer, substitute = map(project.add_member, ("admin", "user", "user"))
    project.set_rules(("args.amount == 100", {"reviewers": [reviewer.id]}))
    approval_id = project.create_approval()
    project.create_approval(action={"name": "pay", "args": {"amount": 1}})
    assert_json_response(owner.call("DELETE", f"/users/{reviewer.id}"))
    wait_for_flags(project, [approval_id], 1)

    cause = "the quorum is 1, and none of its reviewers can decide"
    doctor = instance.run_command("doctor")
    assert doctor.returncode == 1
    assert f"Nobody can satisfy the rule “Rule 1”: {cause}" in doctor.stdout + doctor.stderr
    assert approval_id in doctor.stdout + doctor.stderr
    with Visitor(instance) as visitor, Visitor(instance) as member:
        visitor.sign_in(admin.email)
        member.sign_in(substitute.email)
        text = visitor.open_approval(approval_id).text
        assert f"Nobody can approve this: {cause}" in text
        assert ("Nobody can approve 1 request in Refunds" in text, "has too few reviewers" in text) == (True, True)
        assert "only 0 can decide" in parse_page(visitor.get(f"/projects/{project.id}/rules")).text
        text = member.open_approval(approval_id).text
        assert ("An admin of the project can change" in text, "Reroute" in text) == (True, False)

        # A restart checks everything again, and must not repeat the notifications.
        flush_notifications()
        wait_until(lambda: count_in_mail(mailbox, admin, "Nobody can satisfy"))
        wait_until(lambda: not execute_sql(instance, "SELECT 1 FROM account_messages WHERE lease IS NOT NULL"))
        instance.restart()
        project.set_rules()
        wait_for_flags(project, [approval_id], 0)
        body = {"reviewers": [substitute.email], "reason": "Left the company"}
        assert_json_response(admin.post(f"/approvals/{approval_id}/reroute", body))
        assert "Nobody can approve" not in visitor.open_approval(approval_id).text
    flush_notifications()

    assert count_in_mail(mailbox, admin, "Nobody can approve") == 1
    assert count_in_mail(mailbox, admin, "Nobody can satisfy") == 1
    assert not count_in_mail(mailbox, substitute, "Nobody can approve")
    assert count_in_mail(mailbox, substitute, approval_id) == 1
    assert_json_response(substitute.decide(approval_id))


@sqlite_only
def test_flags_follow_new_requests_suspensions_and_teams(owner, project):
    first, second = project.add_member("user"), project.add_member("user")
    member_path = f"/teams/{project.id}/members/{second.id}"
    assert_json_response(owner.post("/teams", {"name": project.id}))
    project.set_rules(("true", {"quorum": 2, "reviewers": [first.id, f"team:{project.id}"]}))
    approval_id = project.create_approval()
    project.create_approval(allowedActions={"accept": False, "edit": False, "respond": True})  # It needs no quorum.
    wait_for_flags(project, [approval_id], 1)

    assert_json_response(owner.call("PUT", member_path))
    wait_for_flags(project, [], 0)

    own_id = project.create_approval(requestedBy=first.email)
    wait_for_flags(project, [own_id], 0)

    assert_json_response(owner.post(f"/users/{second.id}/suspend"))
    wait_for_flags(project, [approval_id, own_id], 1)


@sqlite_only
def test_suspended_user_cannot_decide_in_slack(instance, owner, project, slack):
    user, ephemeral_count = project.add_member("user"), len(slack.ephemeral)
    project.configure(slackChannel="C0123456789")
    approval_id = project.create_approval()
    click = slack.build_click_payload(slack.wait_for_buttons(approval_id)["accept"], user.email)
    assert_json_response(owner.post(f"/users/{user.id}/suspend"))

    slack.send_over_http(instance.url, click)

    wait_until(lambda: slack.ephemeral[ephemeral_count:])
    assert project.poll(approval_id)["status"] == "pending"
