from playwright.sync_api import expect

from harness.browser import click_button, get_button
from harness.deliveries import wait_for_approval
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from tests.web.site import build_editable_envelope, parse_page


def test_cancel_after_another_users_accept_returns_409_and_keeps_decision(reviewer, project, origin):
    colleague, origin.response = project.add_member("user"), StubResponse(503)
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(colleague.decide(approval_id))

    page = parse_page(reviewer.submit(f"/inbox/{approval_id}/cancel"), 409)

    assert f"already decided by {colleague.email}" in page.text
    assert project.poll(approval_id)["decision"] == "accept"


def test_unused_approval_is_listed_as_open_and_revoked_by_its_button(owner_page, owner, project):
    approval_id = project.create_approval()
    assert_json_response(owner.decide(approval_id))
    owner_page.goto(f"/inbox/{approval_id}?projectId={project.id}")
    expect(owner_page.locator(f"#{approval_id}")).to_contain_text("Not used yet")
    expect(owner_page.locator("#outcome")).to_contain_text("may already have read it")

    owner_page.once("dialog", lambda dialog: dialog.accept())
    click_button(owner_page, "Revoke")

    expect(owner_page.locator("#standing")).to_have_text("Revoked")
    expect(owner_page.locator(f"#{approval_id}")).to_have_count(0)
    assert project.poll(approval_id)["status"] == "cancelled"


def test_revoke_button_disappears_when_the_agent_consumes(owner_page, owner, project):
    approval_id = project.create_approval()
    assert_json_response(owner.decide(approval_id))
    owner_page.goto(f"/inbox/{approval_id}")
    expect(get_button(owner_page, "Revoke")).to_be_visible()
    assert_json_response(project.post(f"/approvals/{approval_id}/consume"))
    expect(get_button(owner_page, "Revoke")).to_have_count(0)


def test_repeated_revoke_succeeds_and_revoke_after_consume_returns_409(reviewer, owner, project):
    revoked_id, consumed_id = project.create_approval(), project.create_approval()
    for approval_id in (revoked_id, consumed_id):
        assert_json_response(owner.decide(approval_id))
    assert_json_response(project.post(f"/approvals/{consumed_id}/consume"))
    tokens = reviewer.read_hidden_fields()
    assert [reviewer.submit(f"/inbox/{revoked_id}/revoke", tokens).status_code for _ in range(2)] == [303, 303]
    assert "already been used" in parse_page(reviewer.submit(f"/inbox/{consumed_id}/revoke"), 409).text


def test_bulk_retry_skips_an_expired_approval(reviewer, owner, project, origin):
    project.configure(approvalValidityMinutes=0.002, paused=True)
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id)
    wait_for_approval(owner, approval_id, lambda approval: approval["status"] == "failed_resume")
    project.configure(paused=False)
    assert "0 tried again" in parse_page(reviewer.submit("/deliveries", {"id": approval_id})).text
    assert "The approval has expired" in reviewer.open_approval(approval_id).text


def test_request_blocked_by_a_reject_rule_has_no_accept_button(reviewer, project):
    project.set_rules(("args.amount > 1000", {"decide": "reject"}))
    approval_id = project.create_approval(action={"name": "wire", "args": {"amount": "5000"}})
    buttons = reviewer.open_approval(approval_id).find_all("button")
    assert [button["data-key"] for button in buttons if "data-key" in button] == ["R", "C"]


def test_number_that_was_proposed_as_text_is_corrected_by_an_edit(reviewer, project):
    project.set_rules(("args.amount > 1000", {"decide": "reject"}))
    approval_id = project.create_approval(**build_editable_envelope({"amount": "200"}))
    assert reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "edit"}).status_code == 303
    assert project.poll(approval_id)["editedArgs"] == {"amount": 200}


def test_request_with_a_failed_rule_is_not_accepted_in_bulk(reviewer, project):
    project.set_rules(("args.missing > 1000", {"quorum": 1}))
    page = parse_page(reviewer.submit("/bulk", {"decision": "accept", "id": project.create_approval()}))
    assert "A rule could not be applied" in page.text
