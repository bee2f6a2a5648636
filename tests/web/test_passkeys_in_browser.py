"""The passkey pages in Chromium, with its virtual authenticator."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.authenticator import LocalhostInstance, add_virtual_authenticator, register_passkey_in_browser
from harness.browser import click_button, get_button, get_field, open_watched_page, sign_in
from tests.web.test_accessibility import WCAG_22_AA


def test_user_registers_a_passkey_and_signs_in_without_a_password(browser, tmp_path):
    with LocalhostInstance(tmp_path) as server, open_watched_page(browser, base_url=server.origin) as page:
        send_command = add_virtual_authenticator(page)
        page.on("dialog", lambda dialog: dialog.accept())
        email = server.owner.email
        page.goto("/account")
        sign_in(page, email)
        register_passkey_in_browser(page, server.origin)
        get_button(page, "Add a passkey").click()
        expect(page.get_by_role("alert")).to_contain_text("already has a passkey")
        assert Axe().run(page, options=WCAG_22_AA | {"preload": False}).response["violations"] == []

        # The proof of the last passkey use expires while the page is open.
        page.context.clear_cookies(name="sayso_passkey")
        click_button(page, "Add a passkey")
        click_button(page, "Confirm with a passkey")
        click_button(page, "Turn the password off")
        expect(page.get_by_role("heading", name="Your password is off")).to_be_visible()

        page.context.clear_cookies()
        page.goto("/account/passkeys")
        send_command("setUserVerified", isUserVerified=False)
        get_button(page, "Sign in with a passkey").click()
        expect(page.get_by_role("alert")).to_contain_text("cancelled")
        send_command("setUserVerified", isUserVerified=True)
        click_button(page, "Sign in with a passkey")
        expect(get_field(page, "Name of passkey 1")).to_have_value("Laptop")

        page.goto(f"{server.url}/login")
        get_button(page, "Sign in with a passkey").click()
        expect(page.get_by_role("alert")).to_contain_text("work only at localhost")

        page.context.clear_cookies()
        page.goto("/login")
        page.evaluate("delete window.PublicKeyCredential")
        get_button(page, "Sign in with a passkey").click()
        expect(page.get_by_role("alert")).to_contain_text("does not support passkeys")


def test_second_click_during_submission_opens_no_second_prompt(browser, tmp_path):
    with LocalhostInstance(tmp_path) as server, open_watched_page(browser, base_url=server.origin) as page:
        add_virtual_authenticator(page)
        page.goto("/account/passkeys")
        sign_in(page, server.owner.email)
        # A 204 keeps the page displayed after the submission, as a slow response does.
        page.route("**/account/passkeys", lambda route: route.fulfill(status=204))
        get_field(page, "Name of the new passkey").fill("Laptop")
        with page.expect_response("**/account/passkeys"):
            get_button(page, "Add a passkey").click()
        fetch_count = get_button(page, "Add a passkey").evaluate("""(button) => {
            let fetchCount = 0;
            window.fetch = async () => fetchCount++;
            button.form.requestSubmit(button);
            return fetchCount;
        }""")
        assert fetch_count == 0
