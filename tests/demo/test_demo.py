import re
import signal

import httpx
import pytest
from playwright.sync_api import expect

from harness.browser import click_button, launch_browser, open_watched_page
from harness.demo import Demo
from harness.waiting import find_free_port, wait_until
from sayso import demo as demo_module
from sayso.protocol.errors import SetupError
from tests.web.site import parse_page


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo")).run() as running:
        yield running


@pytest.fixture
def client(demo):
    with httpx.Client(base_url=demo.link.partition("/demo")[0], trust_env=False, follow_redirects=True) as http_client:
        yield http_client


def test_accept_in_browser_resumes_demo_agent(demo):
    with launch_browser() as browser, open_watched_page(browser) as page:
        page.goto(demo.link)
        with page.expect_navigation():
            page.get_by_role("link", name="send_refund").click()
        click_button(page, "Accept")
        expect(page.locator("#reply")).to_have_text("The demo agent resumed and refunded 100 EUR for order OR-123.")
    assert "refunded 100 EUR" in demo.log


@pytest.mark.parametrize(
    ("action", "fields", "expected_report"),
    [
        ("deploy", {"decision": "accept", "field.0": "0,1"}, "deployed checkout 2.14.0 to 10% of the traffic."),
        ("migrate", {"decision": "accept"}, "ran 'npm run migrate -- --to 0042'."),
        ("old_string", {"decision": "accept"}, "edited checkout/orders.py."),
        ("git_commit", {"decision": "accept"}, "committed 'Add an index on orders'."),
        ("send_email", {"decision": "reject", "note": "Too soon"}, "did not run send_email. It was told: 'Too soon'"),
    ],
)
def test_demo_agent_reports_decision(demo, client, action, fields, expected_report):
    client.get(demo.link)
    inbox = parse_page(client.get("/inbox", params={"q": action}))
    response = client.post(
        inbox.links[-1].replace("?", "/decide?"), data=fields | {"csrf": inbox.get_input("csrf")["value"]}
    )
    assert expected_report in parse_page(response).text


def test_connect_page_shows_hook_and_proxy(demo, client):
    client.get(demo.link)
    project_id = re.search(r"prj_\w+", client.get("/projects").text)[0]
    text = parse_page(client.get(f"/projects/{project_id}")).text
    assert ("sayso hook install claude-code" in text, "sayso proxy -- " in text) == (True, True)


def test_demo_offers_passkey_registration(demo, client):
    csrf_token = parse_page(client.get(demo.link)).get_input("csrf")["value"]
    assert client.post("/account/passkeys/options", data={"csrf": csrf_token}).json()["rp"]["id"] == "localhost"


def test_sign_in_requires_exact_token(demo, client):
    for url in ("/demo", demo.link[:-1], "/demo?token=é"):
        assert client.get(url).status_code == 403
    assert client.get("/inbox").url.path == "/login"


def test_unsigned_callback_returns_401(demo, client):
    client.get(demo.link)
    project_id = re.search(r"prj_\w+", client.get("/projects").text)[0]
    assert (
        client.post(f"/demo/agent/{project_id}", json={"decision": "accept", "metadata": {"sample": 0}}).status_code
        == 401
    )


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.com"])
def test_non_loopback_host_is_rejected_before_binding(monkeypatch, host):
    monkeypatch.setattr(demo_module, "create_listener", lambda *_: pytest.fail("create_listener was called."))
    with pytest.raises(SetupError, match="only on loopback"):
        demo_module.serve_demo(host, 0)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda signal_number: signal_number.name)
def test_demo_ignores_environment_and_deletes_data_on_signal(tmp_path, signal_number):
    demo = Demo(tmp_path)
    environment = {
        "SAYSO_DATA": str(demo.directory / "real"),
        "SAYSO_DATABASE_URL": f"postgresql://127.0.0.1:{find_free_port()}/real",
        "SAYSO_PUBLIC_URL": "http://127.0.0.1/real",
    }
    with demo.run(**environment), httpx.Client(trust_env=False, follow_redirects=True) as client:
        assert "send_refund" in client.get(demo.link).text
        assert [path.name.startswith("sayso-demo-") for path in demo.directory.iterdir()] == [True]
        assert demo.stop(signal_number) == 0
    assert not list(demo.directory.iterdir())


def test_signal_during_startup_deletes_data(tmp_path):
    with Demo(tmp_path).run() as demo:
        wait_until(lambda: list(demo.directory.glob("sayso-demo-*")), 60)
        assert demo.stop(signal.SIGTERM) == 0
    assert not list(demo.directory.iterdir())
