"""Visits every page in its empty, populated and error states, and yields a name for each state."""

import re

from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field, sign_in
from harness.instance import assert_json_response
from harness.teams import Team
from sayso.demo.samples import APPLICATION_SAMPLES


def visit_all_pages(page, instance):
    """`instance` must have no users, because the first page is the setup page."""
    page.goto(re.search(r"http://\S+/setup\S+", instance.log)[0])
    yield "setup"
    owner = instance.owner
    page.goto(instance.run_command("user", "recover", owner.email).stdout.strip())
    yield "recover"
    page.goto(f"{instance.url}/login")
    sign_in(page, owner.email, "mistyped")
    yield "login-failing"
    sign_in(page, owner.email)
    yield "inbox-empty"
    for name in ("projects", "projects/new", "forgot", "nowhere"):
        page.goto(f"{instance.url}/{name}")
        yield name.replace("/", "-") + "-empty"
    project = instance.create_project(evidenceSinkType="database")
    yield from _visit_review_pages(page, instance, project)
    yield from _visit_admin_pages(page, instance, project)


def _visit_review_pages(page, instance, project):
    owner = instance.owner
    undelivered_id = project.create_approval(resumeUrl="http://127.0.0.1:9/")
    assert_json_response(owner.decide(undelivered_id))
    assert_json_response(
        owner.post(f"/approvals/{undelivered_id}/comments", {"text": "The agent is down. I have told its team."})
    )
    failed_id = project.create_approval()
    assert_json_response(owner.decide(failed_id))
    result = {"status": "failed", "summary": "TimeoutError", "url": "https://ci.example.com/runs/7"}
    assert_json_response(project.post(f"/approvals/{failed_id}/result", result))
    approval_ids = [project.create_approval(**sample.envelope) for sample in APPLICATION_SAMPLES]
    page.goto(f"{instance.url}/inbox")
    page.keyboard.press("?")
    yield "shortcuts"
    page.keyboard.press("Escape")
    for checkbox in page.get_by_role("checkbox", name="Select").all():
        checkbox.check()
    yield "inbox"
    click_button(page, "Accept selected…")
    yield "bulk"
    for name, path in (
        ("nested", approval_ids[1]),
        ("undelivered", undelivered_id),
        ("action-failed", failed_id),
        ("evidence", f"{undelivered_id}/evidence"),
        ("approval", approval_ids[2]),
    ):
        page.goto(f"{instance.url}/inbox/{path}")
        yield name
    get_field(page, "Refund amount").fill("5000")
    click_button(page, "Accept with changes")
    yield "approval-failing"
    get_field(page, "Refund amount").fill("60")
    click_button(page, "Accept with changes")
    expect(get_button(page, "Reject")).to_be_enabled()
    yield "next-approval"
    page.goto(f"{instance.url}/inbox/{approval_ids[2]}")
    yield "approval-decided"
    shell_call = {"runId": "session-1", "action": {"name": "Bash", "args": {"command": "git status"}}}
    page.goto(f"{instance.url}/inbox/{project.create_approval(**shell_call)}")
    page.locator("#grant summary").click()
    yield "grant-form"
    click_button(page, "Accept, and allow this for the rest of the run")
    project.create_approval(**shell_call)
    page.goto(f"{instance.url}/grants")
    page.get_by_text("Used once").click()
    yield "grants"


def _visit_admin_pages(page, instance, project):
    project.add_member("user")
    project_url = f"{instance.url}/projects/{project.id}"
    project.set_rules(
        ("args.amount < 50", {"decide": "accept", "samplePercent": 5}), ("args.amount > 90", {"quorum": 2})
    )
    quorum_approval_id = project.create_approval(**APPLICATION_SAMPLES[2].envelope)
    instance.owner.decide(quorum_approval_id, "edit", editedArgs={"amount": 95})
    page.goto(f"{instance.url}/inbox/{quorum_approval_id}")
    yield "quorum"
    page.locator("#reroute summary").click()
    get_field(page, "New reviewers").fill(instance.owner.email)
    get_field(page, "Why they change").fill("The others are on leave")
    click_button(page, "Reroute")
    yield "reroute-failing"
    rejected_approval_id = project.create_approval()
    instance.owner.decide(rejected_approval_id, "reject")
    page.goto(f"{instance.url}/inbox/{rejected_approval_id}/erase")
    yield "erasure"
    team = Team(instance, instance.owner)
    team.set_role(project, "user")
    for name in ("", "/keys", "/members", "/rules", "/rules/1", "/channels", "/insights", "/settings"):
        page.goto(project_url + name)
        yield "project" + name.replace("/", "-")
    get_field(page, "Store evidence in").select_option("s3")
    with page.expect_navigation():
        get_button(page.locator("#evidence"), "Save and test").click()
    yield "project-settings-failing"
    page.goto(instance.url + "/teams?team=" + team.name)
    yield "team"
    page.goto(f"{instance.url}/account/passkeys")
    yield "passkeys"
    page.goto(f"{instance.url}/audit/archive?project={project.id}&from=1/2/2030&agent=bot")
    yield "audit-failing"
    page.goto(f"{instance.url}/inbox?scope=all&agentId=bot&from=1/2/2030")
    yield "inbox-filters-failing"
    for name in ("projects", "deliveries", "activity", "account", "teams", "people"):
        page.goto(f"{instance.url}/{name}")
        yield name
    get_field(page, "Email").fill("colleague@example.com")
    click_button(page, "Invite")
    yield "invited"
    page.goto(page.locator("#link").inner_text())
    yield "password"
