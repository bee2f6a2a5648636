import socket

from harness.instance import Instance
from harness.mail import Mailbox
from tests.web.site import Visitor

LINK_PREFIX = "/password?token="


def submit_invitation(directory, settings):
    """Return the page that the inviting owner sees."""
    with Instance(directory, **settings) as instance, Visitor(instance) as browser:
        browser.sign_in(instance.owner.email)
        response = browser.submit("/people", {"do": "invite", "email": "new@example.com", "role": "member"})
    assert response.status_code == 200
    return response.text


def test_mailed_invitation_link_is_not_shown_to_admin(tmp_path):
    with Mailbox() as mailbox:
        page = submit_invitation(tmp_path, mailbox.settings)
    [(recipients, message)] = mailbox.messages
    assert recipients == ["new@example.com"]
    assert LINK_PREFIX in message.get_content()
    assert LINK_PREFIX not in page


def test_invitation_link_is_shown_to_admin_if_mail_fails(tmp_path):
    with socket.socket() as closed_port_socket:
        closed_port_socket.bind(("127.0.0.1", 0))
        smtp_url = f"smtp://127.0.0.1:{closed_port_socket.getsockname()[1]}"
        page = submit_invitation(tmp_path, {"SAYSO_SMTP_URL": smtp_url, "SAYSO_MAIL_FROM": "sayso@example.com"})
    assert LINK_PREFIX in page
