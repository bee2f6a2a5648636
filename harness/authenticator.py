"""WebAuthn authenticators: one in software for HTTP tests, and Chromium's virtual one."""

import hashlib
import json
import secrets

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from webauthn.helpers import bytes_to_base64url, encode_cbor

from harness.instance import Instance, assert_json_response

_USER_PRESENT, _USER_VERIFIED, _HAS_CREDENTIAL_DATA = 0x01, 0x04, 0x40


class LocalhostInstance(Instance):
    """A server whose public URL, `origin`, is on localhost, because an IP address cannot be a relying party."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.origin = self.settings.setdefault("SAYSO_PUBLIC_URL", f"http://localhost:{self.port}")


class SoftwareAuthenticator:
    """One ES256 credential, and a browser at `origin`. Options and results are WebAuthn's JSON forms.

    A `counter_step` of 0 imitates a synced passkey, whose signature counter is always 0.
    """

    def __init__(self, origin, counter_step=1):
        self.origin = origin
        self.counter_step = counter_step
        self.sign_count = 0
        self.credential_id = secrets.token_bytes(32)
        self.user_handle = None
        self._private_key = ec.generate_private_key(ec.SECP256R1())
        point = self._private_key.public_key().public_numbers()
        self.public_key = encode_cbor({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})

    def create_credential(self, options, *, origin=None, is_user_verified=True):
        self.user_handle = options["user"]["id"]
        authenticator_data = self._build_authenticator_data(options["rp"]["id"], is_user_verified, _HAS_CREDENTIAL_DATA)
        authenticator_data += bytes(16) + len(self.credential_id).to_bytes(2) + self.credential_id + self.public_key
        return self._serialize_credential(
            clientDataJSON=self._build_client_data("webauthn.create", options, origin),
            attestationObject=encode_cbor({"fmt": "none", "attStmt": {}, "authData": authenticator_data}),
        )

    def get_assertion(self, options, *, origin=None, is_user_verified=True):
        self.sign_count += self.counter_step
        client_data = self._build_client_data("webauthn.get", options, origin)
        authenticator_data = self._build_authenticator_data(options["rpId"], is_user_verified)
        signed_bytes = authenticator_data + hashlib.sha256(client_data).digest()
        assertion = self._serialize_credential(
            clientDataJSON=client_data,
            authenticatorData=authenticator_data,
            signature=self._private_key.sign(signed_bytes, ec.ECDSA(hashes.SHA256())),
        )
        assertion["response"]["userHandle"] = self.user_handle
        return assertion

    def _build_client_data(self, ceremony, options, origin):
        fields = {"type": ceremony, "challenge": options["challenge"], "origin": origin or self.origin}
        return json.dumps(fields | {"crossOrigin": False}).encode()

    def _build_authenticator_data(self, rp_id, is_user_verified, flags=0):
        flags |= _USER_PRESENT | (_USER_VERIFIED if is_user_verified else 0)
        return hashlib.sha256(rp_id.encode()).digest() + bytes([flags]) + self.sign_count.to_bytes(4)

    def _serialize_credential(self, **response):
        credential_id = bytes_to_base64url(self.credential_id)
        encoded_response = {name: bytes_to_base64url(value) for name, value in response.items()}
        return {"id": credential_id, "rawId": credential_id, "type": "public-key", "response": encoded_response}


def register_passkey(session, authenticator, name="Laptop", **overrides):
    """Submit the Account page's form in `session`, a client from `Instance.open_session`. Success is a 303."""
    form = {"csrf": session.headers["X-CSRF-Token"]}
    options = assert_json_response(session.post("/account/passkeys/options", data=form))
    credential = json.dumps(authenticator.create_credential(options, **overrides))
    return session.post("/account/passkeys", data=form | {"do": "add", "passkey_name": name, "credential": credential})


def add_virtual_authenticator(page, transport="internal"):
    """Give `page` an authenticator that verifies the user without a prompt.

    Return a function that sends it a command of the DevTools WebAuthn domain, such as `setUserVerified`.
    """
    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    capabilities = {"hasResidentKey": True, "hasUserVerification": True, "isUserVerified": True}
    options = {"protocol": "ctap2", "transport": transport} | capabilities
    authenticator = devtools.send("WebAuthn.addVirtualAuthenticator", {"options": options})
    return lambda command, **parameters: devtools.send(f"WebAuthn.{command}", authenticator | parameters)


def register_passkey_in_browser(page, origin, name="Laptop"):
    """`page` must have a virtual authenticator and a fresh sign-in."""
    page.goto(f"{origin}/account/passkeys")
    page.get_by_label("Name of the new passkey").fill(name)
    with page.expect_navigation(url="**/account/passkeys?saved"):
        page.get_by_role("button", name="Add a passkey").click()
