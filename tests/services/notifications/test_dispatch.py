from harness.endpoint import StubResponse
from harness.instance import Instance
from harness.mail import Mailbox
from harness.rows import execute_sql
from harness.waiting import wait_until

# Keep notifications in their queues, where the test can read the recipients.
NO_SENDING_PRELUDE = "import sayso.store.queries.notifications as queries; queries.list_due_queues = lambda tx: []"
STUCK_RECIPIENTS_SQL = "SELECT user_id FROM notices JOIN lanes ON lane = lanes.id WHERE kind = 'stuck'"


def test_stuck_notification_for_group_decision_goes_to_admins_and_voters(tmp_path, origin):
    origin.response = StubResponse(400)
    with Mailbox() as mailbox, Instance(tmp_path, prelude=NO_SENDING_PRELUDE, **mailbox.settings) as instance:
        project = instance.create_project()
        project.set_rules(("true", {"quorum": 2}))
        *voters, _non_voter = (project.add_member("user") for _ in range(3))
        approval_id = project.create_approval(resumeUrl=origin.url)
        for voter in voters:
            assert voter.decide(approval_id).is_success

        rows = wait_until(lambda: execute_sql(instance, STUCK_RECIPIENTS_SQL))

        assert {user_id for (user_id,) in rows} == {user.id for user in (instance.owner, *voters)}


def test_edit_notifies_users_who_can_still_vote(tmp_path):
    with Mailbox() as mailbox, Instance(tmp_path, prelude=NO_SENDING_PRELUDE, **mailbox.settings) as instance:
        project = instance.create_project()
        project.set_rules(("args.amount > 200", {"quorum": 2}))
        editor, colleague = project.add_member("user"), project.add_member("user")
        approval_id = project.create_approval(allowedActions={"edit": True}, editableFields={"amount": {"type": "int"}})
        query = "SELECT user_id FROM notices JOIN lanes ON lane = lanes.id WHERE kind = 'asked'"
        wait_until(lambda: execute_sql(instance, query))
        execute_sql(instance, "DELETE FROM notices")

        assert editor.decide(approval_id, "edit", editedArgs={"amount": 300}).status_code == 202

        rows = wait_until(lambda: execute_sql(instance, query))
        assert {user_id for (user_id,) in rows} == {instance.owner.id, colleague.id}


def test_refused_recipient_is_reported_in_words(tmp_path):
    class RefusingMailbox(Mailbox):
        async def handle_RCPT(self, server, session, envelope, address, options):
            return "550 No such user"

    with RefusingMailbox() as mailbox, Instance(tmp_path, **mailbox.settings) as instance:
        response = instance.owner.post(f"/projects/{instance.create_project().id}/channels/email/test")

        assert f"the server refused the recipient {instance.owner.email} (550 No such user)." in response.text
