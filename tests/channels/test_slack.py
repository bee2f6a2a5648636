import json
import secrets

import pytest

from harness.instance import assert_json_response
from harness.teams import Team
from harness.waiting import wait_until
from tests.web.site import build_editable_envelope

WORKSPACE_INSTALLATION = {"team_id": "T1", "enterprise_id": "E1", "is_enterprise_install": False}
ORGANISATION_INSTALLATION = {"team_id": "E1", "enterprise_id": "E1", "is_enterprise_install": True}


@pytest.fixture
def channel(project):
    name = f"C{secrets.token_hex(4)}"
    project.configure(slackChannel=name)
    return name


def get_action_ids(card):
    return {button["action_id"] for button in card["blocks"][-1]["elements"]}


def build_grid_user(team_id, enterprise_id, teams):
    return {"team_id": team_id, "enterprise_user": {"enterprise_id": enterprise_id, "teams": teams}}


def test_card_in_archived_channel_is_replaced_in_new_channel(owner, project, slack, channel, flush_notifications):
    second_reviewer = project.add_member("user")
    project.set_rules(("true", {"quorum": 2}))
    approval_id, test_path = (
        project.create_approval(**build_editable_envelope()),
        f"/projects/{project.id}/channels/slack/test",
    )
    flush_notifications()
    slack.archived_channels.add(channel)
    assert "is_archived" in assert_json_response(owner.post(test_path))["error"]

    project.configure(slackChannel="C1")
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 60}), 202)
    flush_notifications()
    _, vote_request, replacement = slack.find_cards(approval_id)
    assert (vote_request["channel"], get_action_ids(vote_request)) == ("C1", {"open"})
    assert (replacement["channel"], get_action_ids(replacement)) == ("C1", {"accept", "reject", "open"})
    assert assert_json_response(owner.post(test_path)) == {"ok": True}

    assert_json_response(second_reviewer.decide(approval_id, "reject"))
    flush_notifications()
    _, _, replacement = slack.find_cards(approval_id)
    assert get_action_ids(replacement) == {"open"}


@pytest.mark.parametrize(
    ("error_code", "expected_card_count"),
    [("cant_update_message", 2), ("edit_window_closed", 2), ("update_failed", 2), ("message_not_found", 1)],
)
def test_failed_update_does_not_block_new_cards(
    owner, project, slack, channel, flush_notifications, error_code, expected_card_count
):
    decided_id = project.create_approval()
    flush_notifications()
    slack.update_errors[channel] = error_code
    assert_json_response(owner.decide(decided_id))
    new_id = project.create_approval()
    flush_notifications()
    assert (len(slack.find_cards(new_id)), len(slack.find_cards(decided_id))) == (1, expected_card_count)


def test_rejected_card_content_is_replaced_by_link(project, slack, channel, flush_notifications, monkeypatch):
    monkeypatch.setattr(slack, "rejected_text", "oversized")
    approval_id = project.create_approval(action={"name": "pay", "args": {"note": "oversized"}})
    flush_notifications()
    assert [get_action_ids(card) for card in slack.find_cards(approval_id)] == [{"open"}]


@pytest.mark.parametrize("repeated_text", ["😀", "&", "a\x7f"])
def test_card_fits_size_limits(project, slack, channel, flush_notifications, repeated_text):
    text = repeated_text * 2000
    approval_id = project.create_approval(action={"name": text[:100], "args": {"note": text}}, contextMarkdown=text)
    flush_notifications()
    [card] = slack.find_cards(approval_id)
    assert (get_action_ids(card), "shortened" in json.dumps(card)) == ({"reject", "open"}, True)


@pytest.mark.parametrize(
    ("installation", "user", "expected_status"),
    [
        (WORKSPACE_INSTALLATION, build_grid_user("T2", "E1", ["T2", "T1"]), "decided"),
        (WORKSPACE_INSTALLATION, build_grid_user(None, "E1", ["T1"]), "decided"),
        (WORKSPACE_INSTALLATION, build_grid_user("T2", "E1", ["T2"]), "pending"),
        (WORKSPACE_INSTALLATION, build_grid_user("T9", "E9", ["T9"]), "pending"),
        (WORKSPACE_INSTALLATION, build_grid_user(None, "E1", ["T1"]) | {"is_email_confirmed": False}, "pending"),
        (ORGANISATION_INSTALLATION, build_grid_user("T2", "E1", ["T2"]), "decided"),
        (ORGANISATION_INSTALLATION, build_grid_user("T9", "E9", ["T9"]), "pending"),
        (ORGANISATION_INSTALLATION, {"team_id": "T9"}, "pending"),
        ({"is_enterprise_install": True}, {"team_id": None}, "pending"),
    ],
)
def test_click_requires_grid_membership(
    instance, owner, project, slack, channel, monkeypatch, installation, user, expected_status
):
    monkeypatch.setattr(slack, "installation", installation)
    approval_id, ephemeral_count = project.create_approval(), len(slack.ephemeral)
    slack.send_over_http(
        instance.url, slack.build_click_payload(slack.wait_for_buttons(approval_id)["accept"], owner.email, **user)
    )
    wait_until(lambda: slack.ephemeral[ephemeral_count:] or project.poll(approval_id)["status"] != "pending")
    assert project.poll(approval_id)["status"] == expected_status


def test_click_counts_only_while_user_is_in_reviewing_team(instance, project, slack, channel):
    user, team = project.add_member("user"), Team(instance)
    project.set_rules(("true", {"reviewers": team.id}))
    approval_id, ephemeral_count = project.create_approval(), len(slack.ephemeral)
    button = slack.wait_for_buttons(approval_id)["accept"]
    slack.send_over_http(instance.url, slack.build_click_payload(button, user.email))
    wait_until(lambda: slack.ephemeral[ephemeral_count:])
    assert project.poll(approval_id)["status"] == "pending"
    team.add_member(user)
    slack.send_over_http(instance.url, slack.build_click_payload(button, user.email))
    assert project.poll(approval_id, wait=20)["status"] == "decided"
