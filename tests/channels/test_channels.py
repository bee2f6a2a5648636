import json
import re
import time
from functools import partial

import httpx
import pytest
from standardwebhooks import Webhook

from harness.deliveries import BlockingResponder, wait_for_approval
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.processes import Process
from harness.programs import get_tool_directory
from harness.rows import execute_sql
from harness.waiting import find_free_port, wait_until
from sayso.channels.base import CHANNEL_TIMEOUT_SECONDS
from sayso.protocol.canonical import hash_json
from sayso.protocol.signatures import generate_resume_secret
from sayso.protocol.times import HOUR
from tests.web.site import Visitor, build_editable_envelope, parse_page


def list_subject_prefixes(mailbox, user):
    return [mail["Subject"].partition(":")[0] for mail in mailbox.wait_for_messages(user)]


def send_test_notification(project, name):
    return assert_json_response(project.instance.owner.post(f"/projects/{project.id}/channels/{name}/test"))


def test_mail_resists_header_injection_and_its_links_do_not_decide(instance, project, mailbox):
    reviewer, reader = project.add_member("user"), project.add_member("reader")
    approval_id = project.create_approval(
        action={"name": "pay\r\nBcc: x@example.com =?utf-8?q?=0AX:y?=", "args": {"to": "Zürich"}}
    )
    [mail] = mailbox.wait_for_messages(reviewer, 1)
    assert ("Zürich" in mail.get_content(), mail["Bcc"], mail["X"], mailbox.wait_for_messages(reader)) == (
        True,
        None,
        None,
        [],
    )
    with instance.open_session(reviewer.email) as scanner:
        links = re.findall(r"http://\S+", mail.get_content())
        for method in ("HEAD", "GET") * 2:
            assert all(scanner.request(method, link).status_code in (200, 405) for link in links)
    assert (links[0], project.poll(approval_id)["status"]) == (f"{instance.url}/inbox/{approval_id}", "pending")


def test_burst_is_batched_and_mail_preferences_apply(instance, project, mailbox, flush_notifications):
    default_user, opted_out_user = project.add_member("user"), project.add_member("user")
    with Visitor(instance) as visitor:
        visitor.sign_in(opted_out_user.email)
        visitor.submit("/account", {"do": "mail", "wanted": ["asked"]})
    project.create_approval()
    mailbox.wait_for_messages(default_user, 1)
    burst_ids = [project.create_approval() for _ in range(5)]
    wait_until(lambda: not execute_sql(instance, "SELECT 1 FROM timers WHERE kind = 'asked'"))
    flush_notifications()
    assert (list_subject_prefixes(mailbox, default_user), list_subject_prefixes(mailbox, opted_out_user)) == (
        ["Approval needed", "5 approvals in Refunds"],
        [],
    )
    assert_json_response(default_user.post(f"/approvals/{burst_ids[0]}/assign", {"userId": opted_out_user.id}))
    assert burst_ids[0] in mailbox.wait_for_messages(opted_out_user, 1)[0].get_content()


def test_repeats_of_rejected_request_send_one_mail(instance, owner, project, mailbox, flush_notifications):
    assert_json_response(owner.decide(project.create_approval(), "reject", reason="Already refunded"))
    flush_notifications()
    reviewer = project.add_member("user")
    repeat_ids = [project.create_approval() for _ in range(10)]
    flush_notifications()
    assert list_subject_prefixes(mailbox, reviewer) == ["Approval needed"]
    with instance.open_session(reviewer.email) as browser:
        assert "Already refunded" in browser.get(f"/inbox/{repeat_ids[-1]}").text


def test_reminder_escalation_and_expiry_are_sent_once_across_restart(
    instance, project, mailbox, flush_notifications, origin
):
    reviewer, escalation_user = project.add_member("user"), project.add_member("user")
    project.set_rules(
        (
            "true",
            {
                "reviewers": [reviewer.id],
                "deadlineMinutes": 72 * 60,
                "escalateAfterMinutes": 48 * 60,
                "escalateTo": escalation_user.id,
            },
        )
    )
    approval_id = project.create_approval(resumeUrl=origin.url)
    for hours, may_decide in ((40, False), (10, True), (22, False)):
        flush_notifications()
        execute_sql(instance, f"UPDATE timers SET due_at = due_at - {hours * HOUR} WHERE approval_id = '{approval_id}'")
        execute_sql(
            instance, f"UPDATE approvals SET expires_at = expires_at - {hours * HOUR} WHERE id = '{approval_id}'"
        )
        flush_notifications()
        if hours == 40:
            instance.restart()
        assert escalation_user.get_approval(approval_id)["canAct"] == may_decide
    assert origin.wait_for_successful_request(approval_id).json["outcome"] == "expired"
    flush_notifications()
    assert list_subject_prefixes(mailbox, reviewer) == [
        "Approval needed",
        "Still waiting",
        "Expired without a decision",
    ]
    assert list_subject_prefixes(mailbox, escalation_user) == ["Escalated", "Expired without a decision"]


def test_stalled_mail_server_delays_neither_requests_nor_expiry(project, mailbox, origin, flush_notifications):
    project.configure(sla=0.03)
    mailbox.is_stalled = True
    try:
        for _ in range(2):
            approval_id = project.create_approval(resumeUrl=origin.url)
            assert (
                wait_until(partial(origin.find_requests, approval_id), CHANNEL_TIMEOUT_SECONDS / 2)[0].json["outcome"]
                == "expired"
            )
    finally:
        mailbox.is_stalled = False
    flush_notifications()


def test_permanent_delivery_failure_notifies_decider_and_admins(project, mailbox, origin, flush_notifications):
    decider, admin, other_user = (project.add_member(role) for role in ("user", "admin", "user"))
    origin.response = StubResponse(400)
    project.set_rules(("true", {"channels": []}))
    decider.decide(project.create_approval(resumeUrl=origin.url))
    flush_notifications()
    assert [list_subject_prefixes(mailbox, user) for user in (decider, admin, other_user)] == [
        ["Not delivered"],
        ["Not delivered"],
        [],
    ]


def test_forgotten_password_is_reset_by_mail(instance, mailbox):
    user = instance.create_user()
    with Visitor(instance) as visitor:
        emails = ("no@example.com", user.email.upper())
        assert len({visitor.post("/forgot", data={"email": email}).headers["Location"] for email in emails}) == 1
        link = re.search(r"http://\S+", mailbox.wait_for_messages(user, 1)[0].get_content())[0]
        assert visitor.post(link, data={"password": "another long password"}).status_code == 303


def test_sensitive_approval_omits_args_in_every_channel_and_webhook_is_signed(
    project, mailbox, slack, sink, tmp_path, flush_notifications
):
    port, secret, reviewer = find_free_port(), generate_resume_secret(), project.add_member("user")
    with Process(
        [get_tool_directory("servers") / "bin/ntfy", "serve", "--listen-http", f"127.0.0.1:{port}"], port, tmp_path
    ) as ntfy:
        project.configure(ntfyUrl=f"{ntfy.url}/approvals", webhookUrl=sink.url, webhookSecret=secret, slackChannel="C1")
        assert [send_test_notification(project, name) for name in ("email", "ntfy", "slack", "webhook")] == [
            {"ok": True}
        ] * 4
        approval_id = project.create_approval(sensitivity=["pii"], contextMarkdown="About OR-123")
        flush_notifications()
        project.create_approval(action={"name": "pay", "args": {"note": "😀" * 3000}})
        flush_notifications()
        ntfy_messages = httpx.get(f"{ntfy.url}/approvals/json?poll=1").text.splitlines()
    webhook_payload = Webhook(secret).verify(
        (webhook_request := sink.wait_for_successful_request(approval_id)).content, dict(webhook_request.headers)
    )
    payloads = [
        ntfy_messages[1],
        json.dumps(webhook_payload),
        json.dumps(slack.find_cards(approval_id)),
        mailbox.wait_for_messages(reviewer)[0].get_content(),
    ]
    assert [(approval_id in payload, "OR-123" in payload) for payload in payloads] == [(True, False)] * 4
    assert ("accept" in slack.wait_for_buttons(approval_id), "shortened" in ntfy_messages[2]) == (False, True)


def test_failing_channel_is_reported_to_admins_and_does_not_block_others(instance, owner, project, mailbox):
    project.configure(slackChannel="gone")
    reviewer = project.add_member("user")
    assert "channel_not_found" in send_test_notification(project, "slack")["error"]
    project.create_approval()
    mailbox.wait_for_messages(reviewer, 1)
    with instance.open_session(owner.email) as browser:
        wait_until(lambda: "channel_not_found" in browser.get(f"/projects/{project.id}/channels").text)
        assert "not getting through" in parse_page(browser.get("/inbox")).text


def test_channel_reconfigured_during_failing_call_is_retried_immediately(project, origin, sink):
    secret = generate_resume_secret()
    sink.response = gate = BlockingResponder(StubResponse(503, headers={"Retry-After": 3600}))
    project.configure(webhookUrl=sink.url, webhookSecret=secret)
    approval_id = project.create_approval()
    wait_until(lambda: sink.received)
    project.configure(webhookUrl=origin.url, webhookSecret=secret)
    gate.open()
    assert origin.wait_for_successful_request(approval_id)


class TestSlack:
    @pytest.fixture(autouse=True)
    def slack_channel(self, project):
        project.configure(slackChannel="C1")

    def test_replays_post_one_card_whose_buttons_are_removed_on_decision(
        self, owner, project, slack, flush_notifications
    ):
        [approval_id] = {project.create_approval("key", runId="run") for _ in range(4)}
        assert set(slack.wait_for_buttons(approval_id)) == {"accept", "reject", "open"}
        assert_json_response(owner.decide(approval_id))
        flush_notifications()
        assert (set(slack.wait_for_buttons(approval_id)), len(slack.find_cards(approval_id))) == ({"open"}, 1)

    def test_truncated_card_has_no_accept_button(self, project, slack):
        approval_id = project.create_approval(
            action={"name": "<!channel>", "args": {"command": "a && <b " * 750 + "rm -rf /"}}
        )
        assert set(slack.wait_for_buttons(approval_id)) == {"reject", "open"}
        assert "shortened" in json.dumps(slack.find_cards(approval_id))

    def test_vote_counts_once_across_channels_and_edit_clears_votes(
        self, instance, project, slack, flush_notifications
    ):
        first_user, second_user, _ = users = [project.add_member("user") for _ in range(3)]
        project.set_rules(("true", {"quorum": 2, "reviewers": [user.id for user in users]}))
        approval_id = project.create_approval(**build_editable_envelope())
        stale_button, ephemeral_count = slack.wait_for_buttons(approval_id)["accept"], len(slack.ephemeral)
        assert_json_response(first_user.decide(approval_id), 202)
        slack.send_over_socket(slack.build_click_payload(stale_button, first_user.email))
        assert "already agreed" in wait_until(lambda: slack.ephemeral[ephemeral_count:])[0]["text"]
        assert_json_response(second_user.decide(approval_id, "edit", editedArgs={"amount": 60}), 202)
        slack.send_over_socket(slack.build_click_payload(stale_button, first_user.email))
        assert "changed the args" in wait_until(lambda: slack.ephemeral[ephemeral_count + 1 :])[0]["text"]

        flush_notifications()
        assert (
            slack.send_over_http(
                instance.url,
                slack.build_click_payload(slack.wait_for_buttons(approval_id)["accept"], first_user.email.upper()),
            )
            == 200
        )
        [decision] = wait_for_approval(first_user, approval_id, lambda approval: approval["decisions"])["decisions"]
        assert (decision["channel"], decision["final_sha256"]) == (
            "slack",
            hash_json({"orderId": "OR-123", "amount": 60}),
        )

    def test_invalid_signature_or_unauthorized_user_does_not_decide(self, instance, owner, project, slack):
        approval_id, ephemeral_count = project.create_approval(), len(slack.ephemeral)
        accept = slack.wait_for_buttons(approval_id)["accept"]
        for invalid_options in ({"secret": "guessed"}, {"age": 600}):
            assert (
                slack.send_over_http(instance.url, slack.build_click_payload(accept, owner.email), **invalid_options)
                == 401
            )
        for email, user in (
            (owner.email, {"team_id": "T2"}),
            (owner.email, {"is_email_confirmed": False}),
            (project.add_member("reader").email, {}),
        ):
            slack.send_over_http(instance.url, slack.build_click_payload(accept, email, **user))
        wait_until(lambda: len(slack.ephemeral) == ephemeral_count + 3)
        assert project.poll(approval_id)["status"] == "pending"

    def test_rate_limited_call_waits_for_retry_after(self, project, slack, flush_notifications):
        flush_notifications()
        slack.limited_until, slack.calls_while_limited = time.monotonic() + 4, 0
        assert "accept" in slack.wait_for_buttons(project.create_approval())
        assert slack.calls_while_limited <= 2  # Backoff alone would make 3. Another test's queue may add 1.
