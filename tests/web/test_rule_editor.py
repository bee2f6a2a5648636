from playwright.sync_api import expect

from harness.browser import click_button, get_field, sign_in
from harness.instance import assert_json_response


def test_editor_prevents_accept_rule_with_quorum(page, instance, owner, project):
    page.goto(f"{instance.url}/projects/{project.id}/rules")
    sign_in(page, owner.email)
    click_button(page, "Add a rule")
    click_button(page, "Edit as CEL")
    get_field(page, "Name").fill("Refunds")
    get_field(page, "When").fill("args.amount > 1000")
    decide_select, quorum_input = get_field(page, "Then"), get_field(page, "People who must agree")
    decide_select.select_option(label="Accept")
    expect(quorum_input).to_be_hidden()

    decide_select.select_option(label="Ask people")
    quorum_input.fill("2")
    decide_select.select_option(label="Accept")
    click_button(page, "Save the rules")
    expect(page.get_by_role("alert")).to_contain_text("an accept rule approves without votes")
    assert assert_json_response(owner.get(f"/projects/{project.id}/rules"))["rules"] == []

    get_field(page, "% sent to people anyway").fill("10")
    click_button(page, "Save the rules")
    (rule,) = assert_json_response(owner.get(f"/projects/{project.id}/rules"))["rules"]
    assert rule["then"] == {"decide": "accept", "samplePercent": 10, "quorum": 2}


def test_approval_page_names_blocking_reject_rule(page, instance, owner, project):
    project.set_rules(("args.amount > 9000", {"decide": "reject"}))
    approval_id = project.create_approval(action={"name": "wire", "args": {"amount": "9001"}})
    page.goto(f"{instance.url}/inbox/{approval_id}")
    sign_in(page, owner.email)
    expect(page.locator("#routing")).to_contain_text("did not pass the reject rule “Rule 1”")


def test_coding_agent_project_has_starter_rules_that_save_unchanged(page, instance, owner):
    page.goto(f"{instance.url}/projects/new")
    sign_in(page, owner.email)
    get_field(page, "Name").fill("Coding")
    get_field(page, "Used by").select_option("true")
    click_button(page, "Create the project")
    page.get_by_role("link", name="Rules", exact=True).click()
    expect(page.locator("[data-condition]").last).to_contain_text('args.command.isCommand("ls")')
    click_button(page, "Save the rules")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    expect(page.locator("[name=version]")).to_have_value("1")


def test_preview_reads_run_id_and_creation_time(page, instance, owner, project):
    project.create_approval(runId="run-2")
    created_at = owner.get_approval(project.create_approval(runId="run-1"))["createdAt"]
    page.goto(f"{instance.url}/projects/{project.id}/rules")
    sign_in(page, owner.email)
    click_button(page, "Add a rule")
    click_button(page, "Edit as CEL")
    get_field(page, "Name").fill("First run")
    get_field(page, "When").fill(f'runId == "run-1" && now == timestamp("{created_at}")')
    get_field(page, "Then").select_option(label="Accept")
    click_button(page, "Try on recent requests")
    expect(page.locator("#replay")).to_contain_text("1 of the last 2")
    expect(page.locator("#replay")).to_contain_text("Accepted by a rule")
