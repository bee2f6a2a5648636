"""Regaining access with a password link, on a server without SMTP and SAYSO_PUBLIC_URL."""

from harness.instance import run_sayso
from harness.rows import execute_sql
from tests.web.site import Visitor, parse_page

NEW_PASSWORD = "another long password"


def test_printed_link_uses_server_port_and_ends_lockout(isolated_server):
    server, owner = isolated_server, isolated_server.owner
    with Visitor(server) as visitor, server.open_session(owner.email) as old_session:
        for email in (owner.email, "other@example.com"):
            visitor.sign_in(email, "wrong")
        execute_sql(server, "UPDATE sign_in_attempts SET attempts = 100")
        assert visitor.sign_in(owner.email).status_code == 429
        assert "sayso user link EMAIL" in parse_page(visitor.get("/forgot")).text

        link = server.run_command("user", "link", owner.email).stdout.strip()
        assert link.startswith(f"{server.url}/password?")
        assert visitor.post(link, data={"password": NEW_PASSWORD}).status_code == 303
        assert old_session.get("/api/v1/me").status_code == 401
        assert visitor.sign_in(owner.email, NEW_PASSWORD).status_code == 303
        assert visitor.sign_in("other@example.com").status_code == 429

    result = run_sayso("user", "link", owner.email, **server.settings, SAYSO_PUBLIC_URL="https://example.com/sayso")
    assert result.stdout.startswith("https://example.com/sayso/password?")
