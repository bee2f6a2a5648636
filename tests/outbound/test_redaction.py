import html
import json
from urllib.parse import quote, unquote

import pytest

from sayso.outbound.client import MAX_DISPLAYED_CHARACTERS, HttpResponse
from sayso.outbound.redaction import redact_secrets

URL = "https://agents.example/resume/path-key-81c2?step=1&signature=query%2Fkey%3D77aa"


def redact_body(body):
    sent_headers = {"Authorization": "Bearer token-4f9a1c", "Content-Type": "application/json"}
    return HttpResponse(400, {}, body.encode(), True, URL, sent_headers).get_redacted_body()


@pytest.mark.parametrize(
    "encoded_secret",
    [
        URL,
        html.escape(URL),
        unquote(URL),
        quote(URL, safe=""),
        URL.replace("/", "\\/"),
        URL.removeprefix("https://agents.example"),
        "/resume/path-key-81c2",
        "path-key-81c2",
        "query/key=77aa",
        "Bearer token-4f9a1c",
        "token-4f9a1c",
    ],
)
def test_secret_is_redacted_in_every_encoding(encoded_secret):
    assert redact_body(f"Cannot POST {encoded_secret} here") == "Cannot POST [hidden] here"


def test_non_secret_text_is_not_redacted():
    message = json.dumps({"error": "Cannot resume step 1 at agents.example", "expected": "application/json"})
    assert redact_body(message) == message


def test_truncation_leaves_no_partial_secret():
    assert "token" not in redact_body("x" * (MAX_DISPLAYED_CHARACTERS - 8) + "token-4f9a1c and more")


def test_secret_with_another_secret_as_prefix_is_fully_redacted():
    assert redact_secrets("(key.one.more) keyXone", ["key.one", "key.one.more", ""]) == "([hidden]) keyXone"


@pytest.mark.parametrize(
    "encoded_secret", ['"sig":"{}"', "'sig': '{}'", r"\"sig\": \"{}\"", "&quot;sig&quot;:&quot;{}", "sig={}"]
)
def test_previous_claim_signature_is_redacted_but_other_hashes_are_not(encoded_secret):
    assert (
        redact_body(f"{'b' * 64} {encoded_secret.format('a' * 64)}")
        == f"{'b' * 64} {encoded_secret.format('[hidden]')}"
    )
