"""Account messages, against an SMTP server that requires STARTTLS and a login."""

import asyncio
import socket

import pytest

from harness.certificates import create_self_signed_certificate
from harness.instance import Instance, assert_json_response
from harness.mail import Mailbox
from harness.waiting import wait_until
from sayso.channels import email
from sayso.channels.base import ChannelError
from sayso.settings import Settings
from tests.api.calls import format_time_from_now
from tests.web.site import Visitor, parse_page


def test_message_is_shown_at_once_and_mailed_once_after_outage_and_restart(tmp_path):
    mailbox = Mailbox(create_self_signed_certificate(tmp_path))
    with Instance(tmp_path, **mailbox.settings) as instance, Visitor(instance) as browser:
        owner, name = instance.owner, "<b>Déploiement</b>"
        assert_json_response(owner.post("/me/tokens", {"name": name, "expiresAt": format_time_from_now(days=1)}))
        wait_until(lambda: "Sending an account message failed" in instance.log, 20)
        browser.sign_in(owner.email)
        page = parse_page(browser.get("/account"))
        assert f"New: The token “{name}” of {owner.email} expires" in page.text
        assert "waiting to be mailed: 1. The mail was not sent" in instance.run_command("doctor").stdout

        instance.kill()
        with mailbox:
            instance.start()
            [message] = mailbox.wait_for_messages(owner, 1)
        assert message["Subject"].startswith(f"The token “{name}”")
        assert f"{instance.url}/account" in message.get_content()
        assert "waiting to be mailed" not in instance.run_command("doctor").stdout

        assert browser.submit("/account", {"do": "read", "id": page.get_input("id")["value"]}).status_code == 303
        assert "unread" not in parse_page(browser.get("/inbox")).text
        assert "Traceback" not in instance.log
    assert len(mailbox.messages) == 1


def test_remote_server_needs_starttls_trusted_certificate_and_correct_login(tmp_path, monkeypatch):
    def send_mail(mailbox, old="", new=""):
        smtp_url = mailbox.settings["SAYSO_SMTP_URL"].replace("127.0.0.1", "localhost").replace(old, new)
        settings = Settings(smtp_url=smtp_url, mail_from="sayso@example.com")
        asyncio.run(email.send_mail(settings, "ada@example.com", "Subject", "Text", "msg"))

    monkeypatch.setattr(email, "is_loopback", lambda _: False)
    certificate = create_self_signed_certificate(tmp_path)
    with Mailbox() as plaintext_mailbox, pytest.raises(ChannelError, match="STARTTLS"):
        send_mail(plaintext_mailbox)
    with Mailbox(certificate) as mailbox:
        with pytest.raises(ChannelError, match="certificate"):
            send_mail(mailbox)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        with pytest.raises(ChannelError, match="refused the user name or password"):
            send_mail(mailbox, "//sayso:", "//other:")
        assert mailbox.messages == []
        send_mail(mailbox)
    assert [recipients for recipients, _ in mailbox.messages] == [["ada@example.com"]]


def test_subdomain_of_localhost_is_never_resolved(monkeypatch):
    def resolve_localhost_only(host, *arguments, resolve=socket.getaddrinfo, **options):
        assert host in ("localhost", "127.0.0.1")
        return resolve(host, *arguments, **options)

    with Mailbox() as mailbox:
        monkeypatch.setattr(socket, "getaddrinfo", resolve_localhost_only)
        smtp_url = mailbox.settings["SAYSO_SMTP_URL"].replace("127.0.0.1", "Mail.localhost")
        settings = Settings(smtp_url=smtp_url, mail_from="sayso@example.com")
        asyncio.run(email.send_mail(settings, "ada@example.com", "Subject", "Text", "msg"))
    assert len(mailbox.messages) == 1
