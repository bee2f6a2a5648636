"""A real SMTP server on loopback."""

import asyncio
import ssl
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from harness.waiting import find_free_port, wait_until


def _check_login(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"sayso", b"p@ss/word"), handled=False)


class Mailbox:
    """With `certificate`, a pair of certificate and key paths, the server requires STARTTLS and a login."""

    def __init__(self, certificate=None):
        options, login = {}, ""
        if certificate:
            tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls_context.load_cert_chain(*certificate)
            options = {"tls_context": tls_context, "require_starttls": True, "auth_required": True}
            options["authenticator"], login = _check_login, "sayso:p%40ss%2Fword@"
        self.messages = []
        self.is_stalled = False
        self._server = Controller(
            self, hostname="127.0.0.1", port=find_free_port(), server_hostname="localhost", **options
        )
        self.settings = {
            "SAYSO_SMTP_URL": f"smtp://{login}127.0.0.1:{self._server.port}",
            "SAYSO_MAIL_FROM": "Sayso <sayso@example.com>",
        }

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    async def handle_DATA(self, server, session, envelope):
        while self.is_stalled:
            await asyncio.sleep(0.02)
        self.messages.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    def wait_for_messages(self, user, min_count=0):
        def find_messages():
            return [message for recipients, message in self.messages if user.email in recipients]

        wait_until(lambda: len(find_messages()) >= min_count, 30)
        return find_messages()
