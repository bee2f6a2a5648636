"""Registration, sign-in, fresh sign-in, lock-out and recovery, with a software authenticator."""

import hashlib
import json
import sqlite3
from contextlib import ExitStack, closing

import pytest

from harness.authenticator import LocalhostInstance, SoftwareAuthenticator
from harness.instance import PASSWORD, assert_json_response
from tests.web.site import Visitor, parse_page

PAGE = "/account/passkeys"
NEW_PASSWORD = "another long password"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalhostInstance(tmp_path_factory.mktemp("passkeys")) as instance:
        yield instance


class PasskeyVisitor(Visitor):
    def create_credential(self, authenticator, **overrides):
        return authenticator.create_credential(assert_json_response(self.submit(f"{PAGE}/options")), **overrides)

    def register(self, credential, name="Laptop"):
        return self.submit(PAGE, {"do": "add", "passkey_name": name, "credential": json.dumps(credential)})

    def add_passkey(self, authenticator, name="Laptop"):
        assert self.register(self.create_credential(authenticator), name).status_code == 303
        return authenticator

    def create_assertion(self, authenticator, **overrides):
        return authenticator.get_assertion(assert_json_response(self.post("/login/passkey/options")), **overrides)

    def submit_assertion(self, assertion, **query):
        return self.post("/login/passkey", params=query, data={"credential": json.dumps(assertion)})

    def sign_in_with(self, authenticator):
        return self.submit_assertion(self.create_assertion(authenticator))

    def confirm_with(self, authenticator):
        assertion = authenticator.get_assertion(assert_json_response(self.submit("/account/confirm/options")))
        return self.submit(PAGE, {"do": "confirm", "credential": json.dumps(assertion)})

    def list_passkey_ids(self):
        return [field["value"] for field in parse_page(self.get(PAGE)).find_all("input") if field.get("name") == "id"]

    @property
    def is_signed_in(self):
        return self.get("/api/v1/me").status_code == 200


@pytest.fixture
def open_visitor(server):
    with ExitStack() as stack:

        def open_and_sign_in(user=None):
            visitor = stack.enter_context(PasskeyVisitor(server))
            if user:
                assert visitor.sign_in(user["email"]).status_code == 303
            return visitor

        yield open_and_sign_in


def create_user(server, name, role="member"):
    fields = {"email": f"{name}@example.com", "password": PASSWORD, "role": role}
    return assert_json_response(server.owner.post("/users", fields))


def execute_sql(server, statement, *parameters):
    with closing(sqlite3.connect(next(server.data.glob("*.db")), timeout=10)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def test_passkey_is_listed_signs_in_and_stops_working_when_removed(server, open_visitor):
    user = create_user(server, "lifecycle")
    visitor, other_device = open_visitor(user), open_visitor()
    authenticator = visitor.add_passkey(SoftwareAuthenticator(server.origin), " <b>Laptop</b> ")
    fingerprint = hashlib.sha256(authenticator.public_key).hexdigest()
    assert all(text in parse_page(visitor.get(PAGE)).text for text in ("<b>Laptop</b>", fingerprint))
    assert "already registered" in parse_page(visitor.register(visitor.create_credential(authenticator)), 409).text

    response = other_device.submit_assertion(other_device.create_assertion(authenticator), next="/projects")
    assert response.headers["Location"] == "/projects"
    assert assert_json_response(other_device.get("/api/v1/me"))["id"] == user["id"]

    [passkey_id] = other_device.list_passkey_ids()
    assert other_device.submit(PAGE, {"do": "rename", "id": passkey_id, "passkey_name": "Phone"}).status_code == 303
    assert visitor.submit(PAGE, {"do": "rename", "id": passkey_id, "passkey_name": "a\0b"}).status_code == 400
    assert visitor.submit(PAGE, {"do": "remove", "id": passkey_id}).status_code == 303
    assert not other_device.is_signed_in
    assert "not registered" in parse_page(other_device.sign_in_with(authenticator), 403).text
    messages = parse_page(visitor.get("/account")).text
    assert "A passkey was added" in messages
    assert f"Removed the passkey “Phone” (fingerprint {fingerprint})" in messages


def test_invalid_registration_is_refused(server, open_visitor):
    visitor, other_user = open_visitor(create_user(server, "registrant")), open_visitor(create_user(server, "other"))
    authenticator = SoftwareAuthenticator(server.origin)
    invalid_key = SoftwareAuthenticator(server.origin)
    invalid_key.public_key = invalid_key.public_key[:-32] + bytes(32)
    for credential in (
        visitor.create_credential(authenticator, origin="http://localhost:1"),
        visitor.create_credential(authenticator, is_user_verified=False),
        visitor.create_credential(invalid_key),
        other_user.create_credential(authenticator),
        {"id": "a", "rawId": "a", "type": "public-key", "response": {"clientDataJSON": "", "attestationObject": ""}},
        [],
        "a" * 40_000,
    ):
        assert visitor.register(credential).status_code == 403
    assert "need JavaScript" in parse_page(visitor.submit(PAGE, {"do": "add"}), 403).text
    assert visitor.list_passkey_ids() == []

    credential = visitor.create_credential(authenticator)
    assert visitor.register(credential).status_code == 303
    [passkey_id] = visitor.list_passkey_ids()
    assert other_user.submit(PAGE, {"do": "remove", "id": passkey_id}).status_code == 404
    assert visitor.submit(PAGE, {"do": "remove", "id": passkey_id}).status_code == 303
    assert "has been used" in parse_page(visitor.register(credential), 403).text


def test_invalid_assertion_is_refused_and_stores_nothing(server, open_visitor):
    owner, visitor = open_visitor(create_user(server, "asserter")), open_visitor()
    synced_key = owner.add_passkey(SoftwareAuthenticator(server.origin, counter_step=0))
    hardware_key = owner.add_passkey(SoftwareAuthenticator(server.origin))
    used_assertion = visitor.create_assertion(synced_key)
    assert open_visitor().submit_assertion(used_assertion).status_code == 303
    assert open_visitor().sign_in_with(hardware_key).status_code == 303

    hardware_key.sign_count -= 1
    other_handle = visitor.create_assertion(synced_key)
    other_handle["response"]["userHandle"] = "dXNy"
    count_rows = "SELECT (SELECT count(*) FROM passkey_nonces), (SELECT count(*) FROM form_submissions)"
    row_counts = execute_sql(server, count_rows)
    for assertion in (
        used_assertion,
        visitor.create_assertion(hardware_key),
        visitor.create_assertion(synced_key, origin="https://localhost"),
        visitor.create_assertion(synced_key, is_user_verified=False),
        visitor.create_assertion(hardware_key) | {name: used_assertion[name] for name in ("id", "rawId")},
        synced_key.get_assertion(assert_json_response(owner.submit("/account/confirm/options"))),
        other_handle,
        None,
    ):
        assert visitor.submit_assertion(assertion).status_code == 403
    assert not visitor.is_signed_in
    assert execute_sql(server, count_rows) == row_counts
    assert visitor.sign_in_with(synced_key).status_code == 303


def test_change_needs_a_fresh_sign_in_with_an_own_passkey_if_there_is_one(server, open_visitor):
    user = create_user(server, "stale")
    visitor = open_visitor(user)
    token = assert_json_response(
        visitor.post(
            "/api/v1/me/tokens",
            json={"name": "Agent"},
            headers={"X-CSRF-Token": visitor.get("/api/v1/me").json()["csrfToken"]},
        )
    )["token"]
    response = open_visitor().post(f"{PAGE}/options", headers={"Authorization": f"Bearer {token}"})
    assert response.headers["Location"].startswith("/login?")

    execute_sql(server, "UPDATE credentials SET created_at = created_at - 300000 WHERE owner_id = ?", user["id"])
    assert assert_json_response(visitor.submit(f"{PAGE}/options"), 403)["code"] == "stale_sign_in"
    assert visitor.sign_in(user["email"], next=PAGE).headers["Location"] == PAGE
    password_session = open_visitor(user)
    earlier_credential = password_session.create_credential(SoftwareAuthenticator(server.origin))
    authenticator = visitor.add_passkey(SoftwareAuthenticator(server.origin))
    [passkey_id] = visitor.list_passkey_ids()

    assert password_session.register(earlier_credential).status_code == 403
    password_session.cookies.set("sayso_passkey", visitor.cookies["sayso_passkey"], domain="127.0.0.1")
    foreign_key = open_visitor(create_user(server, "foreign")).add_passkey(SoftwareAuthenticator(server.origin))
    assert password_session.confirm_with(foreign_key).status_code == 403
    assert password_session.submit(f"{PAGE}/options").status_code == 403
    for action in ("rename", "remove", "password-off"):
        assert password_session.submit(PAGE, {"do": action, "id": passkey_id}).status_code == 403
    assert password_session.confirm_with(authenticator).status_code == 303
    password_session.add_passkey(SoftwareAuthenticator(server.origin))


def test_password_stays_off_until_its_user_turns_it_on(server, open_visitor):
    user = create_user(server, "passwordless")
    visitor, other_session = open_visitor(user), open_visitor(user)
    admin = open_visitor({"email": server.owner.email})
    assert visitor.submit(PAGE, {"do": "password-off"}).status_code == 409
    visitor.add_passkey(SoftwareAuthenticator(server.origin))
    link_text = parse_page(admin.submit("/people", {"do": "link", "id": user["id"]})).text
    link_path = link_text.partition(server.origin)[2].split()[0].removesuffix("Copy")
    assert other_session.get(link_path).status_code == 200

    assert visitor.submit(PAGE, {"do": "password-off"}).status_code == 303
    assert not other_session.is_signed_in
    assert other_session.sign_in(user["email"]).status_code == 401
    assert other_session.post(link_path, data={"password": NEW_PASSWORD}).status_code == 403
    assert "is off" in parse_page(admin.submit("/people", {"do": "link", "id": user["id"]}), 409).text
    response = visitor.submit(PAGE, {"do": "remove", "id": visitor.list_passkey_ids()[0]})
    assert "only way to sign in" in parse_page(response, 409).text

    assert visitor.submit(PAGE, {"do": "password-on", "password": "short"}).status_code == 400
    assert visitor.submit(PAGE, {"do": "password-on", "password": NEW_PASSWORD}).status_code == 303
    assert other_session.sign_in(user["email"], NEW_PASSWORD).status_code == 303
    messages = parse_page(visitor.get("/account")).text
    assert "Your password was turned off" in messages
    assert "Your password was turned on" in messages


def test_admin_resets_the_passkeys_of_a_lower_role_and_removal_deletes_them(server, open_visitor):
    user, admin_user = create_user(server, "lost-device"), create_user(server, "helpdesk", "admin")
    visitor, admin = open_visitor(user), open_visitor(admin_user)
    authenticator = visitor.add_passkey(SoftwareAuthenticator(server.origin))
    path = f"/people/{user['id']}/passkeys"
    assert hashlib.sha256(authenticator.public_key).hexdigest() in parse_page(admin.get(path)).text
    assert admin.submit(f"/people/{server.owner.id}/passkeys", {"do": "reset"}).status_code == 403

    admin_key = open_visitor(admin_user).add_passkey(SoftwareAuthenticator(server.origin))
    assert admin.submit(f"/people/{admin_user['id']}/passkeys", {"do": "reset"}).status_code == 409
    assert admin.submit(path, {"do": "reset"}).status_code == 403
    assert admin.confirm_with(admin_key).status_code == 303
    assert admin.submit(path, {"do": "reset"}).status_code == 303
    assert not visitor.is_signed_in
    assert visitor.sign_in_with(authenticator).status_code == 403

    assert server.run_command("user", "suspend", admin_user["email"]).returncode == 0
    assert visitor.sign_in_with(admin_key).status_code == 403
    assert_json_response(server.owner.call("DELETE", f"/users/{admin_user['id']}"))
    assert execute_sql(server, "SELECT id FROM passkeys WHERE user_id = ?", admin_user["id"]) == []


@pytest.mark.parametrize("cause", ["lost device", "changed public URL"])
def test_owner_recovers_through_the_command_line(server, open_visitor, cause):
    user = create_user(server, cause.split()[0], "owner")
    visitor = open_visitor(user)
    authenticator = visitor.add_passkey(SoftwareAuthenticator(server.origin))
    assert visitor.submit(PAGE, {"do": "password-off"}).status_code == 303
    if cause == "lost device":
        assert server.run_command("user", "remove-passkeys", user["email"].upper()).stdout == "Passkeys removed: 1\n"
    else:
        execute_sql(server, "UPDATE passkeys SET rp_id = 'old.example.com' WHERE user_id = ?", user["id"])
        assert "Registered for old.example.com" in parse_page(visitor.get(PAGE)).text
    assert open_visitor().sign_in_with(authenticator).status_code == 403

    link_path = server.run_command("user", "link", user["email"]).stdout.strip().removeprefix(server.origin)
    assert visitor.post(link_path, data={"password": NEW_PASSWORD}).status_code == 303
    visitor.add_passkey(SoftwareAuthenticator(server.origin))


def test_ip_address_as_public_url_names_the_fix(instance, reviewer):
    fix = f"Set SAYSO_PUBLIC_URL to http://localhost:{instance.port}"
    assert fix in parse_page(reviewer.get(PAGE)).text
    assert fix in assert_json_response(reviewer.submit(f"{PAGE}/options"), 409)["error"]
