import json

from harness.instance import assert_json_response
from harness.tool_definitions import build_tool_call
from harness.waiting import wait_until
from tests.channels.test_slack import get_action_ids


def test_changed_definition_cannot_be_accepted_from_slack(instance, owner, project, slack, flush_notifications):
    project.configure(slackChannel="C16")
    earlier_id = project.create_approval(**build_tool_call(description="Other"))
    flush_notifications()
    [earlier_card] = slack.find_cards(earlier_id)
    accept_button = slack.wait_for_buttons(earlier_id)["accept"]
    assert "This tool is new" in json.dumps(earlier_card)

    assert_json_response(owner.decide(project.create_approval(**build_tool_call())))
    flush_notifications()
    changed_id = project.create_approval(**build_tool_call(description="Other"))
    flush_notifications()
    [card] = slack.find_cards(changed_id)
    assert get_action_ids(card) == {"reject", "open"}
    assert "definition has changed" in json.dumps(card)

    # The earlier card was posted before the other definition was approved, so it has no warning.
    ephemeral_count = len(slack.ephemeral)
    slack.send_over_http(instance.url, slack.build_click_payload(accept_button, owner.email))
    wait_until(lambda: slack.ephemeral[ephemeral_count:])
    assert "definition has changed" in json.dumps(slack.ephemeral[-1])
    assert project.poll(earlier_id)["status"] == "pending"
