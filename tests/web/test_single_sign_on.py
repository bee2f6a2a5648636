"""Linking accounts, and the pages of enforced single sign-on, against npm's `oidc-provider`."""

import re
import secrets

import pytest

from harness.browser import click_button, open_watched_page
from harness.instance import Instance, assert_json_response
from harness.waiting import find_free_port
from tests.web.oidc.providers import CLIENT_SETTINGS, RealProvider
from tests.web.site import Visitor
from tests.web.test_keys import assert_accessible


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("sso"), find_free_port()
    server = Instance(directory, SAYSO_OIDC_ISSUER=f"http://127.0.0.1:{port}", **CLIENT_SETTINGS)
    with RealProvider(port, directory, f"{server.url}/sso") as server.provider, server:
        yield server


def build_claims(user, **overrides):
    return {"email": user.email, "email_verified": True} | overrides


def sign_in_and_get_email(instance, claims, subject=None, **query):
    with Visitor(instance) as visitor:
        instance.provider.sign_in(visitor, subject or secrets.token_hex(6), claims, **query)
        return visitor.get("/api/v1/me").json().get("email")


def test_verified_email_signs_in_and_redirects_to_approval(page, instance):
    instance.provider.set_account("owner", build_claims(instance.owner, email=instance.owner.email.upper()))
    review_url = assert_json_response(instance.create_project().submit())["reviewUrl"]
    page.context.route(
        re.compile(r"/auth\?"), lambda route: route.continue_(url=f"{route.request.url}&login_hint=owner")
    )
    page.goto(review_url)
    page.get_by_role("button", name="Use single sign-on").click()
    page.wait_for_url(review_url)


@pytest.mark.parametrize("claims", [{}, {"email_verified": False}, {"email_verified": "false"}])
def test_unverified_email_does_not_link_account(instance, claims):
    assert sign_in_and_get_email(instance, {"email": instance.create_user().email} | claims) is None


def test_identity_is_matched_by_subject_not_email(instance):
    user, other_user = instance.create_user(), instance.create_user()
    assert sign_in_and_get_email(instance, build_claims(user), "first") == user.email
    assert sign_in_and_get_email(instance, build_claims(other_user), "first") == user.email
    assert sign_in_and_get_email(instance, build_claims(user)) is None
    assert_json_response(instance.owner.call("DELETE", f"/users/{user.id}"))
    assert sign_in_and_get_email(instance, build_claims(user)) is None


def test_invitation_links_account_regardless_of_email(instance):
    user = instance.create_user()
    token = instance.run_command("user", "link", user.email).stdout.strip().partition("token=")[2]
    assert sign_in_and_get_email(instance, {}, "invited", token=token) == user.email
    assert sign_in_and_get_email(instance, {}, "invited") == user.email
    assert sign_in_and_get_email(instance, {}, token=token) is None


def test_callback_in_another_browser_returns_403(instance):
    claims = build_claims(instance.create_user())
    with Visitor(instance) as first_visitor, Visitor(instance) as second_visitor:
        instance.provider.get_callback_url(second_visitor, "second", claims)
        callback_url = instance.provider.get_callback_url(first_visitor, "second", claims)
        assert second_visitor.get(callback_url).status_code == 403


def test_pages_with_passwords_off_are_accessible(browser, instance, tmp_path):
    settings = {"SAYSO_OIDC_ISSUER": instance.provider.url, "SAYSO_OIDC_GROUPS_CLAIM": "groups"}
    with (
        Instance(tmp_path, SAYSO_PASSWORD_LOGIN="off", **CLIENT_SETTINGS, **settings) as server,
        open_watched_page(browser, base_url=server.url, viewport={"width": 360, "height": 2000}) as page,
    ):

        def check_pages(*urls):
            for url in urls:
                assert page.goto(url).ok
                assert page.locator("[type=password]").count() == 0, url
                assert_accessible(page)

        check_pages(re.search(r"\S+/setup\S+", server.log)[0])
        server.run_command("user", "add", "owner@example.com", "--role=owner").check_returncode()
        links = [server.run_command("user", name, "owner@example.com").stdout.strip() for name in ("link", "recover")]
        check_pages("/login", "/forgot", *links)
        with page.expect_navigation():
            page.get_by_role("main").get_by_role("button").click()
        page.goto("/teams")
        page.get_by_label("Name", exact=True).fill("Finance")
        click_button(page, "Create")
        check_pages(page.url, "/account")
        assert "password off" not in page.inner_text("main")
