"""Browser tests of an approval's page and its decision form."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field, open_watched_page, sign_in
from harness.endpoint import StubResponse
from harness.instance import PASSWORD, assert_json_response
from harness.waiting import wait_until
from tests.web.site import build_editable_envelope

PHONE_VIEWPORT = {"width": 390, "height": 700}
PROPOSED_ARGS = {
    "order": "OR-1",
    "subject": "Hello",
    "count": 3,
    "rate": 0.5,
    "notify": True,
    "way": "card",
    "ids": [1, 2],
}
FIELDS_OF_ALL_TYPES = {
    "subject": {"type": "string", "label": "Subject", "maxLength": 20},
    "count": {"type": "int", "label": "Count", "min": 1, "max": 9},
    "rate": {"type": "float", "label": "Rate", "step": 0.25},
    "notify": {"type": "bool", "label": "Notify"},
    "way": {"type": "enum", "label": "Way", "options": ["card", {"value": "cash", "text": "In cash"}]},
    "ids": {"type": "array", "label": "Ids", "items": "int", "minItems": 1},
}
REQUIRED_EDIT_REASON = {"dropdown": {"required": True, "label": "Why"}, "text": {"required": True, "label": "More"}}


def get_proposed_value(page):
    return page.locator(".editable .before, .arg.preview").filter(visible=True)


def test_setup_link_creates_owner_who_can_create_project_and_sign_out(page, isolated_server):
    page.goto(re.search(r"http://\S+/setup\S+", isolated_server.log)[0])
    get_field(page, "Email").fill("ada@example.com")
    get_field(page, "Password").fill(PASSWORD)
    click_button(page, "Create the owner")
    get_field(page, "Name").fill("Refunds")
    click_button(page, "Create the project")
    expect(page.locator("#variables")).to_contain_text("SAYSO_API_KEY=sayso_pk_")
    click_button(page, "Sign out")
    page.goto(f"{isolated_server.url}/inbox")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_review_url_opens_approval_after_failed_sign_in(page, owner, project):
    review_url = assert_json_response(project.submit())["reviewUrl"]
    page.goto(review_url)
    sign_in(page, owner.email, "mistyped")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    sign_in(page, owner.email)
    expect(page).to_have_url(review_url)
    expect(get_button(page, "Accept")).to_be_visible()


def test_all_field_types_are_editable_and_validation_errors_preserve_input(
    page, open_new_approval, project, phone_viewport
):
    approval_id = open_new_approval(
        **build_editable_envelope(PROPOSED_ARGS, FIELDS_OF_ALL_TYPES, editReason=REQUIRED_EDIT_REASON)
    )
    expect(get_field(page, "Why")).to_be_hidden()
    get_field(page, "Subject").fill('"Hi" <you>')
    get_field(page, "Count").fill("10")
    get_field(page, "Rate").fill("1,25")
    get_field(page, "Notify").uncheck()
    get_field(page, "Way").select_option(label="In cash")
    get_button(page, "Remove").first.click()
    get_button(page, "Add an item").click()
    page.keyboard.type("seven")
    get_field(page, "More").fill("Asked by phone")
    get_field(page, "Message to the agent").fill("Thanks")

    click_button(page, "Accept with changes")
    expect(page.get_by_role("alert")).to_contain_text("Ids: item 2 must be a number")
    expect(get_field(page, "Ids, item 2")).to_be_focused()
    expect(get_field(page, "Ids, item 2")).to_have_value("seven")
    get_field(page, "Ids, item 2").fill("9007199254740993")

    click_button(page, "Accept with changes")
    expect(get_field(page, "Count")).to_be_focused()
    expect(get_field(page, "Count")).to_have_accessible_description(re.compile("must be at most 9"))
    get_field(page, "Count").fill("9")

    click_button(page, "Accept with changes")
    expect(get_field(page, "Why")).to_have_accessible_description("This is required for an edit.")
    get_field(page, "Why").select_option(label="Pricing correction")
    assert project.poll(approval_id)["status"] == "pending"

    click_button(page, "Accept with changes")
    expect(page.locator("#outcome")).to_contain_text("Pricing correction. Asked by phone")
    poll_result = project.poll(approval_id)
    changes = {"subject": '"Hi" <you>', "count": 9, "rate": 1.25, "notify": False, "way": "cash", "ids": [2, 2**53 + 1]}
    assert (poll_result["decision"], poll_result["reason"]) == ("edit", "Thanks")
    assert poll_result["editedArgs"] == PROPOSED_ARGS | changes


def test_array_length_error_is_scrolled_into_view(page, open_new_approval):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_new_approval(
        **build_editable_envelope({"ids": [1]}, {"ids": FIELDS_OF_ALL_TYPES["ids"]}, contextMarkdown="Long\n\n" * 60)
    )
    get_button(page, "Remove").click()
    click_button(page, "Accept with changes")
    expect(page.get_by_role("alert")).to_contain_text("must have at least 1")
    expect(page.get_by_role("alert")).to_be_in_viewport()


@pytest.mark.parametrize("is_edited", [False, True], ids=["accepted", "edited elsewhere"])
def test_unchanged_values_are_preserved_exactly(page, open_new_approval, project, is_edited):
    texts = ["a\r\nb", "a\nb", "a\rb", "\nfirst", "nul\0", " padded\t", "", "\x0c\x85\u2028\ufeff", "&amp;</textarea>"]
    edge_cases = {f"text{index}": (text, {"type": "string"}) for index, text in enumerate(texts)} | {
        "big": (2**64 + 1, {"type": "int"}),
        "thousandths": (1.125, {"type": "float"}),
        "null": (None, {"type": "string"}),
        "not a bool": (1, {"type": "bool"}),
        "not an option": ("c", {"type": "enum", "options": ["a", "b"]}),
        "not a list": ("x", {"type": "array", "items": "string"}),
        "texts": (texts, {"type": "array", "items": "string"}),
    }
    args = {key: value for key, (value, _) in edge_cases.items()}
    fields = {key: spec for key, (_, spec) in edge_cases.items()} | {"absent": {"type": "bool"}}
    approval_id = open_new_approval(**build_editable_envelope(args, fields))
    if is_edited:
        page.locator(".arg", has=get_field(page, "texts, item 1")).get_by_role("button", name="Add an item").click()
        page.keyboard.type("new")
    click_button(page, "Accept with changes" if is_edited else "Accept")
    poll_result = project.poll(approval_id)
    expected = ("edit", args | {"texts": [*texts, "new"]}) if is_edited else ("accept", None)
    assert (poll_result["decision"], poll_result.get("editedArgs")) == expected


def test_non_bool_proposal_renders_select_and_can_be_set_to_false(page, open_new_approval, project):
    approval_id = open_new_approval(**build_editable_envelope({"force": "yes"}, {"force": {"type": "bool"}}))
    expect(page.locator("#decision").get_by_role("checkbox")).to_have_count(0)
    get_field(page, "force").select_option(label="No")
    click_button(page, "Accept with changes")
    assert project.poll(approval_id)["editedArgs"]["force"] is False


@pytest.mark.parametrize("has_javascript", [True, False], ids=["with scripts", "without scripts"])
def test_accept_with_changed_field_approves_edited_args(browser, owner, project, origin, has_javascript):
    created = assert_json_response(project.submit(**build_editable_envelope(), resumeUrl=origin.url))
    with open_watched_page(
        browser, java_script_enabled=has_javascript, viewport=None if has_javascript else PHONE_VIEWPORT
    ) as page:
        page.goto(created["reviewUrl"])
        sign_in(page, owner.email)
        get_field(page, "Refund amount").fill("50")
        click_button(page, "Accept with changes" if has_javascript else "Accept")
    payload = origin.wait_for_successful_request(created["id"]).json
    assert (payload["decision"], payload["editedArgs"]) == ("edit", {"orderId": "OR-123", "amount": 50})


@pytest.mark.parametrize("has_javascript", [True, False], ids=["with scripts", "without scripts"])
def test_enter_in_field_does_not_submit_decision(browser, owner, project, has_javascript):
    created = assert_json_response(project.submit(**build_editable_envelope(PROPOSED_ARGS, FIELDS_OF_ALL_TYPES)))
    with open_watched_page(
        browser, java_script_enabled=has_javascript, viewport=None if has_javascript else PHONE_VIEWPORT
    ) as page:
        page.goto(created["reviewUrl"])
        sign_in(page, owner.email)
        get_field(page, "Message to the agent").fill("No, stop")
        for label in ("Message to the agent", "Subject", "Count", "Notify", "Ids, item 1", "Way"):
            get_field(page, label).press("Enter")
        page.keyboard.press("Escape")
        click_button(page, "Reject")
    poll_result = project.poll(created["id"])
    assert (poll_result["decision"], poll_result["reason"]) == ("reject", "No, stop")


def test_reject_skips_edit_validation(page, open_new_approval, project, phone_viewport):
    approval_id = open_new_approval(**build_editable_envelope({"amount": 9000}, editReason=REQUIRED_EDIT_REASON))
    click_button(page, "Reject")
    assert project.poll(approval_id)["decision"] == "reject"

    approval_id = open_new_approval(**build_editable_envelope(editReason=REQUIRED_EDIT_REASON))
    get_field(page, "Refund amount").fill("not a number")
    click_button(page, "Reject")
    assert project.poll(approval_id)["decision"] == "reject"


@pytest.mark.parametrize(
    ("value", "is_proposal_visible"),
    [
        ("ls -l", False),
        ("ls -l" + " " * 45 + "; reboot", False),
        ("ls" + "\n" * 30 + "reboot", True),
        ("ls ", True),
        ("l\u200bs", True),
    ],
    ids=["plain", "wrapped", "too tall", "trailing space", "zero width"],
)
def test_proposed_value_is_visible_when_input_cannot_display_it(page, open_new_approval, value, is_proposal_visible):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_new_approval(**build_editable_envelope({"value": value}, {"value": {"type": "string"}}))
    expect(get_proposed_value(page)).to_be_visible(visible=is_proposal_visible)


def test_retry_button_delivers_after_failure(page, open_new_approval, project, origin, phone_viewport):
    origin.response = StubResponse(400, b"Not now")
    approval_id = open_new_approval(resumeUrl=origin.url)
    click_button(page, "Accept")
    wait_for_status_and_reload(page, project, approval_id, "failed_resume")
    expect(page.locator("#outcome")).to_contain_text("Not now")
    origin.response = StubResponse(200, b"Refunded")
    click_button(page, "Try again now")
    wait_for_status_and_reload(page, project, approval_id, "decided")
    expect(page.locator("#reply")).to_have_text("Refunded")
    history = page.locator("#history strong")
    expect(history).to_have_text(["Requested", "Accepted", "Delivery failed", "The agent got the answer"])


def wait_for_status_and_reload(page, project, approval_id, status):
    wait_until(lambda: project.poll(approval_id)["status"] == status)
    page.reload()


@pytest.mark.parametrize("label", ["Cancel request", "Stop trying"])
def test_cancel_requires_confirmation(page, open_new_approval, project, origin, label):
    origin.response = StubResponse(400)
    approval_id = open_new_approval(resumeUrl=origin.url)
    if label == "Stop trying":
        click_button(page, "Reject")
    page.once("dialog", lambda dialog: dialog.dismiss())
    get_button(page, label).click()
    assert project.poll(approval_id)["status"] != "cancelled"
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, label)
    expect(page.locator("#standing")).to_have_text("Cancelled")


def test_html_in_any_field_is_escaped(page, open_new_approval, project, origin):
    def build_injection(name):
        names.append(name)
        return f"{name}:'\"></textarea></title></select><img src=/x onerror=alert(1) data-injected>{{{{7*7}}}}"

    def assert_rendered_as_text(*absent_names):
        assert page.locator("[data-injected], [onerror]").count() == 0
        text = page.locator("main").text_content()
        assert {name for name in names if f"{name}:'\"></textarea>" not in text} == set(absent_names)

    names = []
    project.configure(name=build_injection("project"))
    origin.response = StubResponse(200, build_injection("reply").encode())
    key, option = build_injection("key"), build_injection("option")
    string_fields = (
        "traceId spanId agentId systemId inventoryId policyId policyRationale riskTier toolName contextMarkdown runId"
    )
    approval_id = open_new_approval(
        **{name: build_injection(name) for name in string_fields.split()},
        action={
            "name": build_injection("name"),
            "args": {key: build_injection("value"), "deep": [{build_injection("inner"): option}]},
        },
        allowedActions={"edit": True},
        editableFields={
            key: {"type": "string", "label": build_injection("label")},
            "choice": {"type": "enum", "options": [{"value": option, "text": build_injection("text")}]},
        },
        editReason={
            "dropdown": {"label": build_injection("why"), "options": [option]},
            "text": {"label": build_injection("more")},
        },
        externalUrls=[{"url": f"https://example.com/{key}", "label": build_injection("link")}, build_injection("url")],
        attachments=[
            {"name": build_injection("file"), "url": build_injection("fileUrl"), "contentType": build_injection("type")}
        ],
        metadata={"a": build_injection("metadata").replace('"', "")},
        resumeSchema={"a": key},
        sensitivity=[build_injection("sensitivity")],
        dataCategories=[build_injection("category")],
        requestedBy="<img/data-injected>@example.com",
        resumeUrl=origin.url,
    )
    assert_rendered_as_text("reply", "metadata")
    expect(page.locator("main")).to_contain_text("metadata:'></textarea>")

    page.locator("#field\\.0").fill(build_injection("edited"))
    page.locator("#editReason").select_option(index=1)
    page.locator("#editReasonText").fill(build_injection("details"))
    page.locator("#note").fill(build_injection("note"))
    click_button(page, "Accept with changes")
    origin.wait_for_successful_request(approval_id)
    assert_rendered_as_text("metadata", "label", "text", "why", "more")

    page.goto(f"/inbox?{urlencode({'scope': 'all', 'q': key, 'projectId': project.id})}")
    assert_rendered_as_text(*set(names) - {"project", "name", "riskTier", "key", "edited"})


def test_context_markdown_is_formatted_and_loads_no_images(page, open_new_approval):
    open_new_approval(
        contextMarkdown="**Late** ![proof](https://example.com/p.png) <img src='https://example.com/q.png'>"
    )
    context = page.locator("#context")
    expect(context.locator("strong")).to_have_text("Late")
    expect(context.get_by_role("link", name="Image: proof")).to_have_attribute("target", "_blank")
    expect(context).to_contain_text("<img src=")
    expect(context.locator("img")).to_have_count(0)


def test_phone_viewport_has_no_overflow_or_wrapped_numbers(page, open_new_approval):
    page.set_viewport_size(PHONE_VIEWPORT)
    table = "|Sum" * 12 + "\n" + "|-" * 12 + "\n" + "|1234.50" * 12
    open_new_approval(
        **build_editable_envelope({"amount": 100, "W" * 200: "W" * 200}, contextMarkdown=table, riskTier="W" * 200)
    )
    get_field(page, "Refund amount").fill("50")
    count_overflows_script = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).length"
    assert page.locator("html, button").evaluate_all(count_overflows_script) == 0
    count_lines_script = (
        "cell => { const r = new Range(); r.selectNodeContents(cell); return r.getClientRects().length }"
    )
    assert page.locator("td").first.evaluate(count_lines_script) == 1


def test_watched_page_reports_script_errors_csp_violations_and_other_hosts(browser, instance):
    with pytest.raises(AssertionError) as exception_info, open_watched_page(browser) as page:
        page.goto(f"{instance.url}/login")
        with page.expect_console_message():
            page.evaluate("document.body.setAttribute('style', 'color: red')")
        with page.context.expect_event("weberror"):
            page.evaluate("setTimeout(() => { throw new Error('on purpose') })")
        with page.expect_event("requestfailed"):
            page.evaluate("url => { location = url }", f"http://other.localhost:{instance.port}/login")
    for expected_message in ("Content Security Policy", "on purpose", "another host"):
        assert expected_message in str(exception_info.value)


def test_notice_is_shown_until_event_stream_reconnects(page, open_new_approval, owner):
    notice = page.locator("#connection-lost")

    def advance_clock_and_check_notice():
        page.clock.fast_forward(20_000)
        return notice.is_visible()

    page.clock.install()
    page.route("**/changes", lambda route: route.fulfill(status=502))
    approval_id = open_new_approval()
    wait_until(advance_clock_and_check_notice)
    expect(page.locator("#reroute")).to_be_visible()

    assert_json_response(owner.decide(approval_id, "reject"))
    page.unroute("**/changes")
    wait_until(lambda: not advance_clock_and_check_notice())
    expect(page.locator("#standing")).to_have_text("Rejected")
    expect(page.locator("#reroute")).to_have_count(0)
