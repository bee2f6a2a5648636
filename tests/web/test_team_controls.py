import re

from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field, sign_in
from harness.evidence import run_verify
from harness.instance import Instance, assert_json_response
from harness.mail import Mailbox
from tests.web.site import build_editable_envelope, parse_page


def build_refund_envelope(amount):
    return build_editable_envelope({"amount": amount}, {"amount": {"type": "int", "label": "Amount"}})


def test_rules_saved_in_editor_route_to_auto_accept_single_review_and_quorum(page, tmp_path):
    with Mailbox() as mailbox, Instance(tmp_path, **mailbox.settings) as instance:
        owner, project = instance.owner, instance.create_project(evidenceSinkType="database")
        assert_json_response(owner.decide(project.create_approval(**build_refund_envelope(20)), "reject"))
        colleague = project.add_member("user")
        page.goto(f"{instance.url}/projects/{project.id}/rules")
        sign_in(page, owner.email)
        click_button(page, "Add a rule")
        click_button(page, "Edit as CEL")
        get_field(page, "Name").fill("Small refunds")
        get_field(page, "When").fill("args.amount <")
        expect(get_field(page, "When")).to_have_accessible_description(re.compile("column 14"))
        get_field(page, "When").fill("args.amount < 50")
        get_field(page, "Then").select_option(label="Accept")
        click_button(page, "Add a rule")
        click_button(page, "Edit as CEL")
        get_field(page, "Name").last.fill("Large refunds")
        get_field(page, "When").last.fill("args.amount > 1000")
        get_field(page, "People who must agree").last.fill("2")
        click_button(page, "Try on recent requests")
        expect(page.locator("#replay")).to_contain_text(
            re.compile(r"Accepted by a rule \(before: Sent to people\).*The real decision was reject", re.DOTALL)
        )
        click_button(page, "Save the rules")
        click_button(page, "Save the rules")
        assert assert_json_response(owner.get(f"/projects/{project.id}/rules"))["version"] == 1

        small_id, medium_id, large_id = (
            project.create_approval(**build_refund_envelope(amount)) for amount in (10, 500, 5000)
        )
        assert small_id not in mailbox.wait_for_messages(colleague, 1)[0].get_content()
        assert_json_response(colleague.decide(medium_id))
        page.goto(f"{instance.url}/inbox/{large_id}")
        expect(page.locator("#routing")).to_contain_text("2 must agree")
        assert_json_response(colleague.decide(large_id, "edit", editedArgs={"amount": 4000}), 202)
        expect(page.locator("#routing")).to_contain_text("4000")
        expect(page.get_by_role("alert")).to_contain_text("just changed the values")
        expect(get_field(page, "Amount")).to_have_value("4000")
        get_button(page, "I have checked the new values").click()
        click_button(page, "Accept")

        poll_results = [project.poll(approval_id) for approval_id in (small_id, medium_id, large_id)]
        assert [result["decidedBy"]["kind"] for result in poll_results] == ["service", "human", "group"]
        assert poll_results[2]["editedArgs"] == {"amount": 4000}
        key, export = (owner.get(f"/projects/{project.id}/{path}") for path in ("log/key", "export/events"))
        assert run_verify("-", "--key", key.text, stdin=export.content)[0] == 0


def test_insights_count_each_outcome_once_and_suggest_rule(reviewer, owner, project):
    for _ in range(20):
        owner.decide(project.create_approval(action={"name": "tag_ticket"}, agentId="tagger"))
    owner.decide(
        project.create_approval(**build_editable_envelope()),
        "edit",
        editedArgs={"amount": 5},
        editReason="pricing_correction",
    )
    reviewer.get(f"/projects/{project.id}/insights")
    for verdict in ("reject", "reject", "accept"):
        owner.decide(project.create_approval(), verdict)
    text = parse_page(reviewer.get(f"/projects/{project.id}/insights")).text
    for expected_text in ("Closed requests24", "send_refund4 25%25%50%0%", "tagger20 100%", "Pricing correction: 1"):
        assert expected_text in text
    assert re.findall(r"Whenever (\w+) was", text) == ["tag_ticket"]
