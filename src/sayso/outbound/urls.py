"""Parsing and validation of outbound URLs."""

from typing import Annotated

from pydantic import AfterValidator, StringConstraints
from yarl import URL


def to_url(text: str) -> URL:
    """Parse `text` without re-encoding it where possible, since re-encoding would break a signed query string."""
    return URL(text, encoded=text.isascii() and " " not in text)


def get_url_origin(text: str) -> str:
    """Return the scheme, host and port. Concurrency limits and the scope of tokens are keyed by this origin."""
    url = URL(text)
    return f"{url.scheme}://{url.host_subcomponent}:{url.port}"


def _validate_http_url(text: str) -> str:
    try:
        url = URL(text)
        is_valid = url.scheme in ("http", "https") and bool(url.host) and bool(url.port) and text.isprintable()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("must be an http or https URL")
    return text


def _reject_credentials(text: str) -> str:
    url = URL(text)
    if url.user or url.password:
        raise ValueError("must not contain a user name or password, because this URL is shown to users")
    return text


HttpUrl = Annotated[str, StringConstraints(strip_whitespace=True, max_length=8000), AfterValidator(_validate_http_url)]
CredentialFreeUrl = Annotated[HttpUrl, AfterValidator(_reject_credentials)]
