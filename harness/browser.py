"""Drives the system's Chromium. A script error, a CSP violation or a request to another host fails the test."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from harness.instance import PASSWORD
from harness.programs import find_program

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # These block other hosts. Playwright's routing would too, but it disables the cache and delays every request.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
_TIMEOUT_MS = 15_000


@contextmanager
def launch_browser():
    """Playwright holds this thread's event loop until the block ends, so `asyncio.run` fails inside it.

    A fixture that uses this must therefore have no wider scope than its module.
    """
    # The headless shell uses a third of the CPU time of the full browser.
    path = shutil.which("chromium-headless-shell") or find_program(
        "chromium", "sudo apt-get install chromium-headless-shell"
    )
    expect.set_options(timeout=_TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def open_watched_page(browser, **options):
    """Yield a page in a new browser context. `options` are passed to Playwright's `new_context`."""
    errors = []

    def record_external_request(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", "localhost"):
            errors.append(f"A request for another host: {request.url}")

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    with browser.new_context(**options) as context:
        context.set_default_timeout(_TIMEOUT_MS)
        context.on("requestfailed", record_external_request)
        context.on("weberror", lambda web_error: errors.append(f"A script failed: {web_error.error}"))
        context.on("console", record_csp_violation)
        yield context.new_page()
    assert not errors, "\n".join(errors)


def sign_in(page, email, password=PASSWORD):
    """Fill in and submit the sign-in form on `page`."""
    page.get_by_label("Email", exact=True).fill(email)
    page.get_by_label("Password", exact=True).fill(password)
    click_button(page, "Sign in")


def get_field(page, label):
    return page.get_by_label(label, exact=True)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def click_button(page, name):
    """Click a button that loads another page, and wait until that page's scripts have run."""
    with page.expect_navigation():
        get_button(page, name).click()
