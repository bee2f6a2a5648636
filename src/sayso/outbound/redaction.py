"""Redacts resume URLs and credentials from responses, since servers often echo the request in error pages."""

import html
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

from yarl import URL

HIDDEN = "[hidden]"
# A run may echo the claim signature of a previous attempt, which Sayso has not stored.
_CLAIM_SIGNATURE = re.compile(r"(\bsig\b.{1,20}?)[0-9a-f]{64}")
_MIN_SECRET_LENGTH = 6  # Redacting "1" or "true" would garble the message and protect nothing.


def iter_url_secrets(url: URL) -> Iterator[str]:
    """Any part of a URL after the host may be the part that grants access."""
    yield from (str(url), url.raw_path_qs, url.raw_path, url.raw_query_string, url.password or "")
    yield from (pair.split("=", 1)[-1] for pair in url.raw_query_string.split("&"))
    yield from (part for part in url.raw_parts if len(part) >= 16 or not (part.isalpha() and part.islower()))


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    text = _CLAIM_SIGNATURE.sub(rf"\1{HIDDEN}", text)
    encodings = {encoding for secret in secrets for encoding in _iter_encodings(secret)}
    present_secrets = [secret for secret in encodings if len(secret) >= _MIN_SECRET_LENGTH and secret in text]
    if not present_secrets:
        return text
    return re.sub("|".join(map(re.escape, sorted(present_secrets, key=len, reverse=True))), HIDDEN, text)


def _iter_encodings(secret: str) -> Iterator[str]:
    for variant in (secret, secret.rpartition(" ")[2], unquote(secret)):  # The second is a token without its scheme.
        yield from (variant, html.escape(variant), quote(variant, safe=""), variant.replace("/", "\\/"))
