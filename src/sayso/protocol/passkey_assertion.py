"""The record of a WebAuthn assertion in a vote."""

import msgspec


class PasskeyAssertion(msgspec.Struct, frozen=True):
    """Its keys are the same in storage and in an event's `oversight.passkey`. Binary values are unpadded base64url."""

    credential_id: str = msgspec.field(name="credentialId")
    nonce: str = msgspec.field(name="nonce")
    authenticator_data: str = msgspec.field(name="authenticatorData")
    client_data_json: str = msgspec.field(name="clientDataJSON")
    signature: str = msgspec.field(name="signature")
    # The minimum number of voters that the decision needs. Like `nonce`, it is an input of the challenge.
    quorum: int = msgspec.field(default=1, name="quorum")
