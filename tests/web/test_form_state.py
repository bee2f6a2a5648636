"""Browser tests of drafts, the bulk selection, live updates and the end of a session."""

import random
import re

import pytest
from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field, sign_in
from harness.instance import Instance, assert_json_response
from harness.nginx import create_nginx
from harness.waiting import find_free_port
from tests.web.site import build_editable_envelope

TEXT_FRAGMENTS = [*"aZ0 \t\n\"'<>&%+=\\é東😀\u200b\u202e\u2028\x85\xa0\ufeff", "&amp;", "</textarea>", "\n\n", "null"]


def reopen_page(page):
    url = page.url
    page.goto("/account")
    page.goto(url)


def paste_text(page, locator, text):
    locator.fill("")
    page.keyboard.insert_text(text)


def test_pasted_line_break_is_approved_and_note_is_kept(page, open_new_approval, project):
    approval_id = open_new_approval(**build_editable_envelope({"sql": "SELECT 1"}, {"sql": {"type": "string"}}))
    statement = "DELETE FROM users -- test only\nWHERE is_test"
    paste_text(page, get_field(page, "sql"), statement)
    assert get_field(page, "sql").evaluate("input => input.scrollHeight <= input.clientHeight")
    get_field(page, "Note for colleagues").fill("Restricted to test users")
    click_button(page, "Accept with changes")
    assert project.poll(approval_id)["editedArgs"] == {"sql": statement}
    expect(page.locator("#history")).to_contain_text("Restricted to test users")
    expect(get_field(page, "Note for colleagues")).to_have_value("")
    assert "is_test" not in page.evaluate("JSON.stringify(sessionStorage)")


def generate_text(generator):
    return "".join(generator.choices(TEXT_FRAGMENTS, k=generator.randrange(12)))


def generate_value(generator, spec):
    match spec["type"]:
        case "string":
            return generate_text(generator)
        case "int":
            return generator.randrange(-(2**70), 2**70) >> generator.randrange(70)
        case "float":
            return generator.uniform(-1, 1) * 10 ** generator.randrange(-9, 9)
        case "bool":
            return generator.random() < 0.5
        case "enum":
            return generator.choice(spec["options"])
    # The form ignores an added item that is blank.
    return [f"{generate_text(generator)}x{generate_text(generator)}" for _ in range(generator.randrange(3))]


# One round trip to the browser for all the fields. insertText is the editing command that a paste runs.
ENTER_VALUES_SCRIPT = """values => values.forEach((value, index) => {
  const control = document.querySelector(`[data-control="field.${index}"]`);
  const input = control.querySelector("textarea, select, input:not([type=hidden])");
  const paste = (text) => {
    document.activeElement.select();
    document.execCommand(text ? "insertText" : "delete", false, text);
  };
  if (Array.isArray(value)) {
    for (const button of control.querySelectorAll("[data-remove]")) button.click();
    for (const text of value) (control.querySelector("[data-add]").click(), paste(text));
  } else if (input.type === "checkbox") {
    if (String(input.checked) !== value.toLowerCase()) input.click();
  } else if (input.options) {
    input.selectedIndex = Number(value);
    input.dispatchEvent(new Event("change", { bubbles: true }));
  } else (input.focus(), paste(value));
})"""


@pytest.mark.parametrize("seed", range(2))
def test_any_value_round_trips_through_form_and_restored_draft(page, open_new_approval, project, seed):
    generator = random.Random(seed)
    specs = [{"type": name} for name in ("string", "string", "string", "int", "float", "bool")] + [
        {"type": "enum", "options": ["0", "1", "2"]},
        {"type": "array", "items": "string"},
    ]
    fields = {f"key{index}": spec for index, spec in enumerate(specs * 5)}
    proposed, expected = ({key: generate_value(generator, spec) for key, spec in fields.items()} for _ in range(2))
    proposed["key7"], expected["key7"] = ["the only item"], []
    proposed["key15"], expected["key15"] = ["a\nb", "removed"], ["a\nb"]
    approval_id = open_new_approval(**build_editable_envelope(proposed, fields))
    page.evaluate(
        ENTER_VALUES_SCRIPT, [value if isinstance(value, list) else str(value) for value in expected.values()]
    )
    reopen_page(page)
    reopen_page(page)
    click_button(page, "Accept with changes")
    assert project.poll(approval_id)["editedArgs"] == expected


def test_draft_belongs_to_one_user_and_survives_only_an_expired_session(page, project):
    user, colleague = project.add_member("user"), project.add_member("user")
    path = f"/inbox/{project.create_approval(**build_editable_envelope())}"
    amount = get_field(page, "Refund amount")
    page.goto(path)
    sign_in(page, user.email)
    amount.fill("37")

    page.context.clear_cookies()
    project.create_approval()
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    expect(get_button(page, "Accept with changes")).to_be_disabled()
    expect(get_button(page, "Comment")).to_be_disabled()
    page.get_by_role("link", name="Sign in again").click()
    sign_in(page, user.email)
    expect(amount).to_have_value("37")

    click_button(page, "Sign out")
    assert page.evaluate("sessionStorage.length") == 0
    page.goto(path)
    sign_in(page, user.email)
    expect(amount).to_have_value("100")

    amount.fill("38")
    page.context.clear_cookies()
    page.goto(path)
    sign_in(page, colleague.email)
    expect(amount).to_have_value("100")


def test_quorum_edit_updates_open_form_and_delivers_every_message(page, open_new_approval, project):
    project.set_rules(("true", {"quorum": 2}))
    colleague = project.add_member("user")
    approval_id = open_new_approval(**build_editable_envelope())
    amount = page.locator("#decision").get_by_label("Refund amount")
    amount.fill("70")
    click_button(page, "Accept with changes")
    page.goto(f"/inbox/{approval_id}")
    amount.fill("60")
    get_field(page, "Message to the agent").fill("Second message")

    response = colleague.decide(approval_id, "edit", editedArgs={"amount": 100}, reason="First message")
    assert_json_response(response, 202)
    expect(amount).to_have_value("100")
    expect(page.locator("#unsent").get_by_label("Refund amount")).to_have_value("60")
    expect(page.locator("#history")).to_contain_text("To the agent: First message")
    expect(get_field(page, "Message to the agent")).to_be_focused()
    reopen_page(page)
    expect(amount).to_have_value("100")
    click_button(page, "Accept")
    assert project.poll(approval_id)["reason"] == "First message\n\nSecond message"


def test_accept_is_disabled_until_a_colleagues_edit_is_acknowledged(page, open_new_approval, project):
    project.set_rules(("true", {"quorum": 2}))
    colleague = project.add_member("user")
    approval_id = open_new_approval(**build_editable_envelope(), contextMarkdown="Long\n\n" * 40)
    accept, acknowledge = get_button(page, "Accept"), get_button(page, "I have checked the new values")

    def edit_and_acknowledge(amount, send_request):
        assert_json_response(colleague.decide(approval_id, "edit", editedArgs={"amount": amount}), 202)
        send_request()
        expect(get_field(page, "Refund amount")).to_have_value(str(amount))
        expect(page.get_by_role("alert")).to_be_in_viewport()
        # Reject is enabled when the timed guard ends.
        expect(get_button(page, "Reject")).to_be_enabled()
        expect(accept).to_be_disabled()
        acknowledge.click()
        expect(accept).to_be_enabled()

    accept.scroll_into_view_if_needed()
    edit_and_acknowledge(90, lambda: None)

    # Without live updates, the response to a comment is the first page that has the new values.
    page.route("**/changes", lambda route: route.abort())
    page.reload()
    get_field(page, "Note for colleagues").fill("Checking")
    edit_and_acknowledge(80, lambda: click_button(page, "Comment"))

    # The server rejects a click that precedes the update.
    assert_json_response(colleague.decide(approval_id, "edit", editedArgs={"amount": 70}), 202)
    click_button(page, "Accept")
    expect(page.get_by_role("alert")).to_contain_text("then decide again")
    assert project.poll(approval_id)["status"] == "pending"
    click_button(page, "Accept")
    assert project.poll(approval_id)["editedArgs"]["amount"] == 70


def test_accept_is_hidden_after_own_vote_until_a_value_changes(page, open_new_approval, project):
    project.set_rules(("true", {"quorum": 2}))
    project.add_member("user")
    approval_id, accept = open_new_approval(**build_editable_envelope()), page.locator("#approve")
    click_button(page, "Accept")
    expect(page.locator("#agreed")).to_have_text("You have already agreed.")
    expect(accept).to_be_hidden()
    get_field(page, "Refund amount").fill("70")
    expect(accept).to_be_visible()
    expect(accept).to_have_text("Accept with changes")
    assert project.poll(approval_id)["status"] == "pending"


def test_selection_persists_until_cleared_or_decided_and_page_down_scrolls(page, open_new_approval, project):
    older_ids = [project.create_approval(contextMarkdown="Long\n\n" * 80) for _ in range(2)]
    newest_id, count = open_new_approval(), page.locator("#selection-count")
    page.keyboard.press("x")
    with page.expect_navigation():
        page.keyboard.press("j")
    page.keyboard.press("PageDown")
    page.wait_for_function("() => document.querySelector('#item').scrollTop > 0")
    page.keyboard.press("x")
    expect(count).to_have_text("2 selected")
    get_button(page, "Clear selection").click()
    page.reload()
    expect(count).to_be_hidden()

    page.locator(f"#pick-{newest_id}").check()
    page.goto(f"/inbox?projectId={project.id}&q=Long")
    page.locator(f"#pick-{older_ids[0]}").check()
    expect(count).to_have_text("2 selected, 1 not in this list")
    click_button(page, "Reject selected…")
    click_button(page, "Reject 2 requests")
    page.get_by_role("link", name="Back to the inbox").click()
    expect(count).to_have_text("0 selected")


def test_live_values_and_double_click_on_two_postgres_nodes_behind_nginx(page, new_database, tmp_path):
    port = find_free_port()
    settings = new_database("postgres") | {
        "SAYSO_PUBLIC_URL": f"http://127.0.0.1:{port}",
        "SAYSO_SECRET_KEY": "a secret key that both of the nodes share",
    }
    with Instance(tmp_path, **settings) as first_node, Instance(tmp_path, **settings) as second_node:
        # The event stream is on the second node, and the edit is made on the first. Other requests alternate.
        proxy_config = f"""
            upstream nodes {{ server 127.0.0.1:{first_node.port}; server 127.0.0.1:{second_node.port}; }}
            server {{
                listen 127.0.0.1:{port};
                location / {{ proxy_pass http://nodes; }}
                location /changes {{ proxy_pass {second_node.url}; }}
            }}"""
        project = first_node.create_project()
        created = assert_json_response(project.submit(**build_editable_envelope()))
        with create_nginx(tmp_path, port, proxy_config):
            page.goto(created["reviewUrl"])
            with page.expect_response(lambda response: "x-live" in response.request.headers):
                sign_in(page, first_node.owner.email)
            get_field(page, "Note for colleagues").fill("Only once")
            assert_json_response(first_node.owner.decide(created["id"], "edit", editedArgs={"amount": 40}))
            expect(page.locator("#standing")).to_have_text("Accepted with changes")
            assert re.search(r"amount\s+40\b", page.locator("#action").inner_text())
            expect(page.locator("#decision")).to_have_count(0)

            # Each node gets the submission before the browser sends it, as if those responses had been lost.
            def send_to_both_nodes(route):
                for node in (first_node, second_node):
                    url = f"{node.url}/inbox/{created['id']}/comment"
                    assert route.fetch(url=url, max_redirects=0).status == 303
                route.continue_()

            page.route("**/comment", send_to_both_nodes)
            click_button(page, "Comment")
            expect(page.locator("#history").get_by_text("Only once")).to_have_count(1)
            expect(get_field(page, "Note for colleagues")).to_have_value("")
