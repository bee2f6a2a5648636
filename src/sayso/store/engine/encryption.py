"""Encrypts stored secrets. `SAYSO_SECRET_KEY` encrypts only the data key, so changing it rewrites one row."""

import hmac
import os
from typing import Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12
# Stored ciphertexts depend on these values. Changing one makes every existing database unreadable.
_ENCRYPTION_KEY_LABEL = "encryption"
_DATA_KEY_LABEL = "data key"


class SecretCipher:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(self.derive_key(_ENCRYPTION_KEY_LABEL))

    @classmethod
    def unwrap_key(cls, wrapped_key: bytes, secret_key: str) -> Self:
        """Raise InvalidTag if `wrapped_key` was not wrapped with `secret_key`."""
        return cls(cls(secret_key.encode()).decrypt(wrapped_key, _DATA_KEY_LABEL))

    def wrap_key(self, secret_key: str) -> bytes:
        return SecretCipher(secret_key.encode()).encrypt(self._key, _DATA_KEY_LABEL)

    def derive_key(self, label: str) -> bytes:
        """Derive a 32-byte key from the data key. Each `label` gives an independent key."""
        return hmac.digest(self._key, label.encode(), "sha256")

    def encrypt(self, plaintext: bytes, owner: str) -> bytes:
        """`owner` is authenticated as associated data, so the ciphertext cannot be moved to another row."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plaintext, owner.encode())

    def decrypt(self, ciphertext: bytes, owner: str) -> bytes:
        """Raise InvalidTag if the key or `owner` differs from the one used to encrypt."""
        return self._cipher.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], owner.encode())
