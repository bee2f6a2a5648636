import re

from playwright.sync_api import expect

from harness.browser import click_button, get_field
from tests.api.grant_calls import RUN_ID, build_shell_call, create_grant, is_granted, list_grants
from tests.web.site import build_editable_envelope, parse_page

GRANT_BUTTON = "Accept, and allow this for the rest of the run"
GRANT_FORM = {"decision": "grant", "grant.match": "args", "grant.minutes": "60"}
TOKEN = "ghp_" + "a1B2" * 9


def list_offered_matches(page):
    return [control["value"] for control in page.find_all("input") if control.get("name") == "grant.match"]


def test_reviewer_creates_inspects_and_revokes_a_grant(page, open_new_approval, owner, project):
    page.set_viewport_size({"width": 360, "height": 800})
    open_new_approval(runId=RUN_ID, **build_shell_call("git log -3"))
    page.locator("#grant summary").click()
    expect(page.locator("#grant legend")).to_contain_text(f"each later Bash request of run {RUN_ID}")
    expect(page.get_by_role("radio", name="exactly these arguments")).to_be_checked()
    page.get_by_role("radio", name="one simple command").check()
    get_field(page, "Command starts with").fill("git")
    click_button(page, GRANT_BUTTON)
    expect(page.locator("#grant [role=alert]")).to_contain_text("would allow any program")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    get_field(page, "Command starts with").fill("git log")
    click_button(page, GRANT_BUTTON)
    expect(page.locator("#grant-scope")).to_contain_text("one simple command that starts with git log")
    assert is_granted(project, **build_shell_call("git log --stat"))

    [grant] = list_grants(owner, project)
    page.get_by_role("link", name="Active grants").click()
    row = page.locator(f"#{grant['id']}")
    row.get_by_text("Used once").click()
    row.get_by_role("link", name="Use 1").click()
    expect(page.locator("#outcome")).to_contain_text(f"Accepted by a grant from {owner.email}")
    page.get_by_role("link", name="Grants", exact=True).click()
    row.get_by_role("button", name="Revoke").click()

    expect(page.get_by_role("status")).to_contain_text("The grant is revoked")
    expect(row).to_have_count(0)
    assert not is_granted(project, **build_shell_call("git log"))


def test_page_offers_only_the_grants_that_would_work(reviewer, owner, project):
    project.set_rules(("action == 'wire'", {"quorum": 2}))
    for fields, expected in (
        ({}, ["args", "action"]),
        (build_shell_call("ls -l"), ["args", "command"]),
        (build_shell_call("ls | wc"), ["args"]),
        (build_shell_call("sudo ls"), ["args"]),
        ({"runId": None}, []),
        ({"riskTier": "high"}, []),
        ({"requestedBy": owner.email}, []),
        ({"allowedActions": {"accept": False}}, []),
        ({"action": {"name": "wire"}}, []),
    ):
        assert list_offered_matches(reviewer.open_approval(project.create_approval(**fields))) == expected, fields


def test_double_click_creates_one_grant_and_an_edit_creates_none(reviewer, owner, project):
    path = f"/inbox/{project.create_approval(**build_editable_envelope())}/decide"
    assert "Undo the changes" in parse_page(reviewer.submit(path, GRANT_FORM | {"field.0": "50"}), 409).text
    fields = GRANT_FORM | reviewer.read_hidden_fields()
    assert [reviewer.submit(path, fields).status_code for _ in range(2)] == [303, 303]
    assert reviewer.submit(path, {"decision": "accept"}).status_code == 409
    assert len(list_grants(owner, project)) == 1


def test_pages_redact_a_secret_in_the_command_prefix(reviewer, owner, project):
    for secret, config in ((TOKEN, {}), ("hunter2", {"redactNames": ["command"]})):
        project.configure(**config)
        call = build_shell_call(f"login {secret}")
        pending_path = f"/inbox/{project.create_approval(**call)}"
        assert list_offered_matches(parse_page(reviewer.get(pending_path))) == ["args"]
        assert list_offered_matches(parse_page(reviewer.get(f"{pending_path}?reveal=1"))) == ["args", "command"]
        approval_id = create_grant(project, owner, call, match="command", commandPrefix=f"login {secret}")["id"]
        for path in (pending_path, "/grants", f"/inbox/{approval_id}", f"/inbox/{approval_id}/evidence"):
            response = reviewer.get(path)
            assert (response.status_code, secret in response.text) == (200, False), path


def test_insights_count_uses_apart_from_the_users_own_decisions(reviewer, owner, project):
    create_grant(project, owner)
    assert all(is_granted(project) for _ in range(20))
    html = reviewer.get(f"/projects/{project.id}/insights").text
    counts = dict(re.findall(r'<th scope="row">([^<]*@[^<]*)</th><td[^>]*>(\d+)', html))
    assert counts == {owner.email: "1", f"a grant from {owner.email}": "20"}
    assert "A rule could do that" not in html
