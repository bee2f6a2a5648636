"""Password hashing: Argon2id with OWASP's parameters for 19 MiB, off the event loop."""

import asyncio
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from pydantic import AfterValidator, Field

MIN_PASSWORD_LENGTH = 12

_hasher = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_executor = ThreadPoolExecutor(1, "passwords")  # One thread bounds the memory used by concurrent sign-ins.


def _validate_min_length(password: str) -> str:
    if len(password) < MIN_PASSWORD_LENGTH:
        raise ValueError(f"must be at least {MIN_PASSWORD_LENGTH} characters")
    return password


PasswordInput = Annotated[str, Field(max_length=1000)]
Password = Annotated[PasswordInput, AfterValidator(_validate_min_length)]


async def hash_password(password: str) -> str:
    return await asyncio.wrap_future(_executor.submit(_hasher.hash, _normalize_password(password)))


async def verify_password(password: str, password_hash: str | None) -> bool:
    if password_hash is None:
        await hash_password(password)  # Hash anyway, so that timing does not reveal whether the account exists.
        return False
    try:
        return await asyncio.wrap_future(_executor.submit(_hasher.verify, password_hash, _normalize_password(password)))
    except VerificationError:
        return False


def _normalize_password(password: str) -> str:
    """Input methods encode the same character as different code point sequences."""
    return unicodedata.normalize("NFKC", password)
