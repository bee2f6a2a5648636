import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.authenticator import add_virtual_authenticator, register_passkey_in_browser
from harness.browser import click_button, get_button, get_field, launch_browser, open_watched_page, sign_in
from harness.evidence import get_problem_kinds, run_verify
from harness.forgery import forge_args
from tests.signing.voter import REQUIRE_PASSKEY
from tests.web.site import build_editable_envelope
from tests.web.test_accessibility import WCAG_22_AA

AMOUNT_LABEL = "Refund amount"


@pytest.fixture
def pages(instance):
    with (
        launch_browser() as browser,
        open_watched_page(browser, base_url=instance.origin, viewport={"width": 360, "height": 1400}) as first_page,
        open_watched_page(browser, base_url=instance.origin, color_scheme="dark") as second_page,
    ):
        yield first_page, second_page


def test_two_users_sign_an_edit_and_a_resigned_history_fails_verification(instance, owner, project, pages):
    first_page, second_page = pages
    users = [project.add_member("user") for _ in pages]
    project.set_rules(("true", REQUIRE_PASSKEY | {"quorum": 2}))
    approval_id = project.create_approval(**build_editable_envelope())
    approval_path = f"/inbox/{approval_id}"
    first_authenticator, second_authenticator = map(add_virtual_authenticator, pages)
    for page, user in zip(pages, users, strict=True):
        page.goto(approval_path)
        sign_in(page, user.email)

    # Without a passkey, the page says where to add one.
    get_field(first_page, AMOUNT_LABEL).fill("50")
    click_button(first_page, "Accept with changes")
    expect(first_page.get_by_role("alert")).to_contain_text("You have no passkey yet")
    for page in pages:
        register_passkey_in_browser(page, instance.origin)
        page.goto(approval_path)

    # A form error is shown at its field, without a prompt.
    get_field(first_page, AMOUNT_LABEL).fill("9999")
    click_button(first_page, "Accept with changes")
    expect(get_field(first_page, AMOUNT_LABEL)).to_have_attribute("aria-invalid", "true")
    [credential] = first_authenticator("getCredentials")["credentials"]
    initial_sign_count = credential["signCount"]

    # A failed prompt decides nothing, and keeps the draft.
    first_authenticator("setUserVerified", isUserVerified=False)
    get_field(first_page, AMOUNT_LABEL).fill("60")
    get_button(first_page, "Accept with changes").click()
    expect(first_page.locator("#signing-error")).to_contain_text("cancelled")
    expect(first_page.get_by_role("alert")).to_have_count(1)
    assert Axe().run(first_page, "#signing", WCAG_22_AA | {"preload": False}).response["violations"] == []
    first_page.goto(approval_path)
    expect(get_field(first_page, AMOUNT_LABEL)).to_have_value("60")
    first_authenticator("setUserVerified", isUserVerified=True)

    # The second user's prompt for the original args is open while the first user double-clicks.
    second_authenticator("setAutomaticPresenceSimulation", enabled=False)
    with second_page.expect_response(re.compile("/challenge$")):
        get_button(second_page, "Accept").click()
    with first_page.expect_navigation():
        get_button(first_page, "Accept with changes").dblclick()
    assert first_authenticator("getCredentials")["credentials"][0]["signCount"] == initial_sign_count + 1
    get_button(second_page, "I have checked the new values").click()
    second_authenticator("setAutomaticPresenceSimulation", enabled=True)
    expect(get_button(second_page, "Accept")).to_be_enabled()
    second_page.keyboard.press("Shift+A")
    with second_page.expect_navigation():
        second_page.keyboard.press("Enter")
    expect(second_page.locator("#history").get_by_text("Signed with a passkey")).to_have_count(2)
    assert project.poll(approval_id)["editedArgs"]["amount"] == 60

    export = owner.get(f"/projects/{project.id}/export/events").content
    verify_arguments = ("-", "--key", owner.get(f"/projects/{project.id}/log/key").text.strip())
    exit_code, report = run_verify(*verify_arguments, stdin=export)
    assert exit_code == 0, report
    assert [signature["reviewer_id"] for signature in report["signatures"]] == [user.id for user in users]
    # The control shows that the rewrite itself leaves no trace.
    control, forgery = (forge_args(instance, project.id, export, approval_id, args) for args in ({}, {"amount": 500}))
    assert run_verify(*verify_arguments, stdin=control)[0] == 0
    exit_code, report = run_verify(*verify_arguments, stdin=forgery)
    assert (exit_code, get_problem_kinds(report)) == (1, {"passkey_signature"})
