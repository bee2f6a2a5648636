"""AWS credentials: fixed ones, and those of the process's own credential chain."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class AwsCredentials:
    key_id: str
    secret: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)

    async def resolve(self, timeout_seconds: float) -> "AwsCredentials":
        return self

    def invalidate(self) -> None:
        """Fixed credentials have no source to reload from."""


class CredentialsError(Exception):
    """The message can quote a credential provider's output, so only the process's operator may see it."""


class CredentialChain:
    """botocore's default chain: variables, profiles, web identity, and a container's or an instance's role."""

    def __init__(self) -> None:
        self._credentials: Any = None
        self._lookup: asyncio.Task[AwsCredentials | CredentialsError] | None = None

    async def resolve(self, timeout_seconds: float) -> AwsCredentials:
        """Return unexpired credentials. Concurrent callers share one lookup, so a slow provider blocks one thread."""
        if self._lookup is None or self._lookup.done():
            self._lookup = asyncio.create_task(asyncio.to_thread(self._load_credentials))
        try:
            result = await asyncio.wait_for(asyncio.shield(self._lookup), timeout_seconds)
        except TimeoutError:
            raise CredentialsError(f"The AWS credential chain did not respond within {timeout_seconds:g} s.") from None
        if isinstance(result, CredentialsError):
            raise result
        return result

    def invalidate(self) -> None:
        """Run the chain again on the next call: botocore never reloads a credentials file that was rotated."""
        self._credentials = None

    def _load_credentials(self) -> AwsCredentials | CredentialsError:
        """Return an error instead of raising it, because every caller may have timed out."""
        import botocore.session

        try:
            credentials = self._credentials = self._credentials or botocore.session.get_session().get_credentials()
            if credentials is None:
                return CredentialsError("No AWS credentials. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret.")
            frozen = credentials.get_frozen_credentials()  # Refreshes them if they expire soon.
        except Exception as error:  # A provider can raise anything, such as a JSON error for a helper's output.
            return CredentialsError(f"The AWS credential chain failed: {error}")
        return AwsCredentials(
            frozen.access_key.strip(), frozen.secret_key.strip(), (frozen.token or "").strip() or None
        )


class ServerCredentials(CredentialChain):
    """The server's own chain. Each of `locations` is a bucket's URL, optionally followed by a key prefix."""

    def __init__(self, locations: Sequence[str] = ()) -> None:
        super().__init__()
        self._locations = locations

    def is_allowed(self, bucket_url: str, key: str) -> bool:
        # A client or a store may resolve dot segments, which would leave the prefix.
        if {".", ".."} & set(key.replace("\\", "/").split("/")):
            return False
        return any(
            f"{location}/".startswith(f"{bucket_url}/") and f"{bucket_url}/{key}".startswith(f"{location}/")
            for location in self._locations
        )
