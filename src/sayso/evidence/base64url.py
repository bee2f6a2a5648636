"""Unpadded base64url, WebAuthn's encoding of bytes. `webauthn` has these too, but is slow to import."""

import base64


def encode_base64url(value: bytes) -> str:
    return base64.urlsafe_b64encode(value).rstrip(b"=").decode()


def decode_base64url(text: str) -> bytes:
    return base64.urlsafe_b64decode(f"{text}===")
