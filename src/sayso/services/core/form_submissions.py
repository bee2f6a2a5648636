"""Lets one of several identical form submissions run, and gives its response to the others, on any node."""

import asyncio
import time
import zlib
from functools import partial

from sayso.protocol.errors import ConflictError
from sayso.protocol.times import SECOND
from sayso.services.core.context import Context
from sayso.store.engine.encryption import SecretCipher
from sayso.store.queries import form_submissions

REPLAY_WINDOW_SECONDS = 300
RESPONSE_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.1
_KEY_LABEL = "form submission"
_ID_LABEL = "id"


class FormSubmission:
    """The encryption key derives from `request_digest`, which is not stored.

    A response may hold a new API key. Even with `SAYSO_SECRET_KEY`, it cannot be decrypted without the request.
    """

    def __init__(self, ctx: Context, request_digest: str) -> None:
        self._ctx = ctx
        self._cipher = SecretCipher(ctx.db.cipher.derive_key(f"{_KEY_LABEL} {request_digest}"))
        self._id = self._cipher.derive_key(_ID_LABEL).hex()

    async def claim_or_load_response(self) -> bytes | None:
        """Return the response to an identical submission, or None if the caller now holds the claim.

        The holder must call `save_response` or `release_claim`.
        """
        lifetime_ms = REPLAY_WINDOW_SECONDS * SECOND
        while not await self._ctx.db.write(lambda tx: form_submissions.insert_submission(tx, self._id, lifetime_ms)):
            if (response := await self.wait_for_response()) is not None:
                return response
        return None

    async def wait_for_response(self) -> bytes | None:
        """Return None if no identical submission has succeeded or is in progress."""
        deadline = time.monotonic() + RESPONSE_TIMEOUT_SECONDS
        while row := await self._ctx.db.read(partial(form_submissions.find_submission, submission_id=self._id)):
            if (ciphertext := row[0]) is not None:
                return await self._ctx.capacity.compute(len(ciphertext), partial(self._decrypt, ciphertext))
            if time.monotonic() > deadline:
                # The holder may have crashed after its commit, so running the request again could repeat the effect.
                message = "This form was already submitted, and its result is unknown. Reload the page and check."
                raise ConflictError(message, code="submission_in_progress")
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return None

    async def save_response(self, response: bytes) -> None:
        ciphertext = await self._ctx.capacity.compute(len(response), partial(self._encrypt, response))
        await self._ctx.db.write(lambda tx: form_submissions.save_response(tx, self._id, ciphertext))

    async def release_claim(self) -> None:
        await self._ctx.db.write(lambda tx: form_submissions.delete_submission(tx, self._id))

    def _encrypt(self, response: bytes) -> bytes:
        return self._cipher.encrypt(zlib.compress(response, 1), self._id)

    def _decrypt(self, ciphertext: bytes) -> bytes:
        return zlib.decompress(self._cipher.decrypt(ciphertext, self._id))
