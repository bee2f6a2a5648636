import json
import re

from playwright.sync_api import expect

from harness.browser import click_button, get_field
from harness.instance import assert_json_response
from sayso.channels import CHANNELS
from tests.web.site import Visitor, parse_page


def create_refund(project, amount, **args):
    return project.create_approval(action={"name": "send_refund", "args": {"amount": amount, **args}})


def get_rules(owner, project):
    return assert_json_response(owner.get(f"/projects/{project.id}/rules"))["rules"]


def fill_comparison(rule, field, operator, value):
    get_field(rule, "Field").last.select_option(label=field)
    get_field(rule, "Comparison").last.select_option(label=operator)
    get_field(rule, "Value").last.fill(value)


def test_refund_rules_are_built_without_cel_and_route_requests(owner_page, owner, project):
    page, colleague = owner_page, project.add_member("user")
    for amount in (20, 5000):
        create_refund(project, amount, customer={"tier": "gold"})
    page.goto(f"/projects/{project.id}/rules")
    rule = page.locator(".rule").last
    click_button(page, "Add a rule")
    get_field(rule, "Name").fill("Small refunds")
    get_field(rule, "Action").select_option(label="send_refund")
    fill_comparison(rule, "amount", "is less than", "50")
    get_field(rule, "Then").select_option(label="Accept")
    expect(rule).to_contain_text("accepts amount with no lower bound")
    expect(rule).to_contain_text("Recent values: 5000 · 20")
    click_button(page, "Add a condition")
    fill_comparison(rule, "amount", "is more than", "0")
    expect(rule).not_to_contain_text("no lower bound")

    click_button(page, "Add a rule")
    get_field(rule, "Name").fill("Large refunds")
    get_field(rule, "Action").select_option(label="send_refund")
    fill_comparison(rule, "amount", "is more than", "1,000")
    get_field(rule, "People who must agree").fill("2")
    expect(rule.get_by_role("heading")).to_contain_text(
        "For send_refund, when amount is more than 1,000, ask 2 people."
    )
    click_button(page, "Try on recent requests")
    expect(page.locator("#replay")).to_contain_text("2 of the last 2")
    assert get_rules(owner, project) == []
    click_button(page, "Save the rules")
    expect(page.locator("#unsaved")).to_be_hidden()
    expect(get_field(rule, "Value")).to_have_value("1000")
    assert [saved_rule["when"] for saved_rule in get_rules(owner, project)] == [
        'action == "send_refund" && args.amount < 50 && args.amount > 0',
        'action == "send_refund" && args.amount > 1000',
    ]

    small_id, medium_id, large_id = (create_refund(project, amount) for amount in (49.99, 1000, 1001))
    assert project.poll(small_id)["decidedBy"]["kind"] == "service"
    assert_json_response(colleague.decide(medium_id))
    assert_json_response(colleague.decide(large_id), 202)
    assert_json_response(owner.decide(large_id))


def test_unsaved_draft_is_marked_and_prompts_and_cel_errors_name_fix(owner_page, project):
    page, dialog_types = owner_page, []
    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.dismiss()))
    project.set_rules(("args.amount > 9", {"quorum": 2}), ("action=='a'", {"decide": "reject"}))
    page.goto(f"/projects/{project.id}/rules")
    expect(page.locator("#unsaved")).to_be_hidden()
    click_button(page, "Move up")
    expect(page.locator("#unsaved")).to_be_visible()
    with page.expect_event("dialog"):
        page.get_by_role("link", name="Keys", exact=True).click(no_wait_after=True)
    click_button(page, "Move up")
    expect(page.locator("#unsaved")).to_be_hidden()

    with page.expect_navigation():
        page.get_by_role("button", name="Edit as CEL").first.click()
    get_field(page, "When").fill("action = 'a' and args.amount > 1,000")
    expect(get_field(page, "When")).to_have_accessible_description(
        re.compile("Write == instead of =, and && instead of and, and 1000 instead of 1,000")
    )
    expect(page.locator("#unsaved")).to_be_visible()
    get_field(page, "When").fill("args.amount > 1000")
    click_button(page, "Use the builder")
    expect(get_field(page, "Value")).to_have_value("1000")
    assert dialog_types == ["beforeunload"]


def test_preview_shows_every_kind_of_difference(reviewer, owner, project):
    colleague = project.add_member("user")
    create_refund(project, 20)
    project.set_rules(("true", {"deadlineMinutes": 60}))
    path, channels = f"/projects/{project.id}/rules", "rules.0.channels"
    inputs = parse_page(reviewer.get(path)).find_all("input")
    saved_form = {"do": "replay", "rules.0.name": "Rule 1", "rules.0.when": "true", "rules.0.deadlineMinutes": "60"}
    saved_form[channels] = [element["value"] for element in inputs if element.get("name") == channels]

    def preview_draft(**fields):
        changes = {f"rules.0.{name}": value for name, value in fields.items()}
        return parse_page(reviewer.submit(path, saved_form | changes)).text

    assert "0 of the last 1" in preview_draft()
    for fields, expected in [
        ({"decide": "accept", "samplePercent": "90"}, "Accepted by a rule 10% of the time"),
        ({"decide": "reject", "samplePercent": "90"}, "Sampling 90% sent to people"),
        ({"deadlineMinutes": "61"}, "Deadline 61 minutes (before: 1 hour)"),
        ({"quorum": "2"}, "Quorum 2 people (before: 1 person)"),
        ({"reviewers": colleague.id}, "(before: anyone who can decide)"),
        ({"escalateAfterMinutes": "30"}, "Escalation to the admins after 30 minutes"),
        ({"channels": []}, "Channels no channel (before: every channel)"),
        ({"when": "args.total > 1"}, "Failure The rule “Rule 1” could not be applied: args.total is missing"),
    ]:
        text = preview_draft(**fields)
        assert "1 of the last 1" in text
        assert expected in text
    assert_json_response(owner.call("PATCH", f"/projects/{project.id}/config", {"paused": True}))
    assert "but the project is paused" in preview_draft(decide="accept")


def test_warnings(reviewer, project):
    create_refund(project, 20)
    project.set_rules(
        ("args.amount < 50", {"decide": "accept"}),
        ("args.amount < 30", {}),
        ("action == 'send_refund'", {"quorum": 40}),
        ("action == 'send_refnud'", {}),
    )
    text = parse_page(reviewer.get(f"/projects/{project.id}/rules")).text
    for expected in (
        "accepts amount with no lower bound",
        "never applies: “Rule 1” comes first",
        "goes to an earlier rule, such as “Rule 1”",
        "needs 40 to agree",
        "matches none of the last 1 requests",
    ):
        assert text.count(expected) == 1


def test_rule_from_approval_is_typed_redacted_and_unsaved(instance, reviewer, owner, project):
    path, secret = f"/projects/{project.id}/rules", "correct-horse-battery-staple"
    approval_id = create_refund(project, "12.50", password=secret)
    link = f"{path}?fromApproval={approval_id}"
    assert link in reviewer.open_approval(approval_id).links
    assert "double(args.amount) > 0 && double(args.amount) <= 12.5" in parse_page(reviewer.get(link)).text
    command_id = project.create_approval(action={"name": "Bash", "args": {"command": "git status"}})
    text = parse_page(reviewer.get(f"{path}?fromApproval={command_id}")).text
    assert 'args.command.isCommand("git status")' in text
    assert "runs the command “git status” with any further arguments, ask 1 person." in text
    assert "For <b>, ask 1 person." in parse_page(reviewer.get(path, params={"action": "<b>"})).text
    assert get_rules(owner, project) == []

    form = {"rules.0.name": "", "rules.0.action": '"send_refund"', "do": "refresh"}
    response = reviewer.submit(path, form | {"rules.0.0.field": json.dumps([["args", "password"], "string"])})
    assert secret not in response.text
    assert "Recent values: redacted" in parse_page(response).text
    assert reviewer.get(f"{path}?fromApproval={instance.create_project().create_approval()}").status_code == 404
    with Visitor(instance) as member:
        member.sign_in(project.add_member("user").email)
        assert link not in member.open_approval(approval_id).links


def test_invalid_comparison_is_not_saved(reviewer, owner, project):
    form = {"do": "save", "rules.0.name": "Rule", "rules.0.action": "*", "rules.0.decide": "accept"}
    amount_key = json.dumps([["args", "amount"], "number"])
    for field, operator, value, expected in [
        (amount_key, "<", "", "Enter a value for amount"),
        (amount_key, "<", "fifty", "must be a number"),
        (amount_key, "<", "1.000", "could mean two numbers"),
        (amount_key, "<", "9" * 30, "exceeds 64 bits"),
        (amount_key, "contains", "5", "Choose a comparison for amount"),
        ('[["true || args"], "number"]', "<", "5", "Choose a field"),
    ]:
        comparison = {"rules.0.0.field": field, "rules.0.0.operator": operator, "rules.0.0.value": value}
        assert expected in parse_page(reviewer.submit(f"/projects/{project.id}/rules", form | comparison), 400).text
    assert get_rules(owner, project) == []


def test_insights_link_opens_draft_for_action(reviewer, owner, project):
    owner.decide(project.create_approval(action={"name": 'tag & "close"'}))
    (link,) = [link for link in parse_page(reviewer.get(f"/projects/{project.id}/insights")).links if "action=" in link]
    assert 'action == "tag & \\"close\\""' in parse_page(reviewer.get(link)).text


def test_unedited_rules_are_saved_exactly_and_conflict_keeps_draft(owner_page, owner, project):
    page, path = owner_page, f"/projects/{project.id}/rules"
    user_ids = [owner.id, project.add_member("user").id]
    project.set_rules(
        ("args.amount < 50.0 && action == 'x'", {"decide": "accept", "samplePercent": 12.345}),
        ("args['сумма'] > -1e3", {"channels": list(CHANNELS), "reviewers": user_ids}),
        ("args.note == '''x\r\ny'''", {"reviewers": user_ids[::-1]}),
    )
    original = assert_json_response(owner.get(path))
    page.goto(path)
    click_button(page, "Save the rules")
    assert assert_json_response(owner.get(path)) == original

    get_field(page, "Name").first.fill("Renamed")
    for condition, button_name in (("true", "Save the rules"), ("false", "Replace them with this draft")):
        project.set_rules((condition, {}))
        click_button(page, button_name)
        expect(page.get_by_role("alert")).to_contain_text("the rules were changed after you opened this page")
        assert [rule["when"] for rule in get_rules(owner, project)] == [condition]
    click_button(page, "Replace them with this draft")
    assert get_rules(owner, project)[0] == original["rules"][0] | {"name": "Renamed"}
