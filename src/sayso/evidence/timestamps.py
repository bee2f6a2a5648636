"""RFC 3161 requests and tokens. A token is stored as the authority's whole response, which `openssl ts` reads.

`rfc3161_client` is imported on first use, because most installations have no authority.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sayso.protocol.times import MINUTE, from_iso

if TYPE_CHECKING:
    from cryptography.x509 import Certificate
    from rfc3161_client import TimeStampResponse

MAX_TOKEN_BYTES = 64 * 1024
# How much later than a token the data that it covers may claim to be.
MAX_CLOCK_SKEW_MS = 5 * MINUTE

_SHA256_OID = "2.16.840.1.101.3.4.2.1"
_GRANTED, _GRANTED_WITH_MODIFICATIONS = b"\2\1\0", b"\2\1\1"  # PKIStatus, as DER integers.
_CERTIFICATES_TAG = 0xA0


class TokenError(ValueError):
    """The message completes the sentence "The timestamp token …"."""


class TimestampRequest(NamedTuple):
    body: bytes
    data: bytes
    nonce: int | None


class Token(NamedTuple):
    issued_at: int
    authority: str  # The subject of the signing certificate.
    nonce: int | None


def build_request(data: bytes) -> TimestampRequest:
    """Request a token for the SHA-256 of `data`, with the signing certificate so that auditors need only a root."""
    from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

    request = TimestampRequestBuilder(data, HashAlgorithm.SHA256, nonce=True, cert_req=True).build()
    return TimestampRequest(request.as_bytes(), data, request.nonce)


def load_roots(path: Path) -> list["Certificate"]:
    """Read PEM certificates, or one in DER. Raise ValueError with a message that follows the path."""
    from cryptography import x509

    try:
        content = path.read_bytes()
        if b"-----BEGIN" in content:
            return x509.load_pem_x509_certificates(content)
        return [x509.load_der_x509_certificate(content)]
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror})") from None
    except (ValueError, x509.InvalidVersion):
        raise ValueError("is not an X.509 certificate in PEM or DER") from None


def verify_response(request: TimestampRequest, response_body: bytes, roots: Sequence["Certificate"] = ()) -> Token:
    token = verify_token(response_body, request.data, roots)
    if token.nonce != request.nonce:
        raise TokenError("has a nonce that differs from the request's")
    return token


def verify_token(response_body: bytes, data: bytes, roots: Sequence["Certificate"] = ()) -> Token:
    """Raise TokenError unless the token covers `data` and its signature chains to one of `roots`.

    Certificates must have been valid at the token's time, not now. Without `roots` the signature is not checked,
    because authorities usually leave their root out of the token.
    """
    from cryptography import x509
    from rfc3161_client import VerificationError, VerifierBuilder

    try:
        response = _decode_response(response_body)
        info, imprint = response.tst_info, response.tst_info.message_imprint
        if (imprint.hash_algorithm.dotted_string, imprint.message) != (_SHA256_OID, hashlib.sha256(data).digest()):
            raise TokenError("covers other data than the checkpoint")
        certificates = [x509.load_der_x509_certificate(der) for der in response.signed_data.certificates]
        signer_ids = [(signer.issuer, signer.serial_number) for signer in response.signed_data.signer_infos]
        signers = [item for item in certificates if [(item.issuer, item.serial_number)] == signer_ids]
        if len(signers) != 1:
            raise TokenError("does not contain its signing certificate")
        token = Token(from_iso(info.gen_time.isoformat()), signers[0].subject.rfc4514_string(), info.nonce)
        if roots:
            VerifierBuilder(roots=list(roots)).build().verify(response, imprint.message)
    except TokenError:
        raise
    except VerificationError as error:
        reasons = re.findall(r'(?:reason: "|Verify error: ?)([^"]+)', str(error)) or [str(error)]  # OpenSSL's stack.
        raise TokenError(f"is not signed by an authority under the given root ({reasons[-1]})") from None
    except Exception:  # The parsers are lazy, and raise several unrelated types for malformed input.
        raise TokenError("is not a valid RFC 3161 response") from None
    return token


def _decode_response(response_body: bytes) -> "TimeStampResponse":
    from rfc3161_client import decode_timestamp_response

    if len(response_body) > MAX_TOKEN_BYTES:
        raise TokenError(f"is larger than {MAX_TOKEN_BYTES // 1024} KiB")
    response = decode_timestamp_response(_normalize_response(response_body))
    if response.status:
        reason = " ".join(response.status_string)[:200]
        raise TokenError(f"was refused with PKIStatus {response.status}" + (f" ({reason})" if reason else ""))
    return response


def _normalize_response(response_body: bytes) -> bytes:
    """Rewrite two unsigned parts that `rfc3161_client` rejects in valid responses.

    It requires the certificates in DER order, while authorities (OpenSSL too) send them in chain order. And it treats
    `grantedWithMods` as a refusal.
    """
    buffer = bytearray(response_body)
    with suppress(ValueError):  # A refusal has no token, and the library reports malformed input.
        [response] = _iter_der_elements(memoryview(buffer))
        status_info, token = _iter_der_elements(response.content)
        if status_info.content[:3] == _GRANTED_WITH_MODIFICATIONS:
            status_info.content[:3] = _GRANTED
        _, token_content = _iter_der_elements(token.content)
        [signed_data] = _iter_der_elements(token_content.content)
        for field in _iter_der_elements(signed_data.content):
            if field.encoded[0] == _CERTIFICATES_TAG:
                field.content[:] = b"".join(sorted(bytes(item.encoded) for item in _iter_der_elements(field.content)))
    return bytes(buffer)


class _DerElement(NamedTuple):
    encoded: memoryview
    content: memoryview


def _iter_der_elements(buffer: memoryview) -> Iterator[_DerElement]:
    """Yield writable views of the consecutive elements in `buffer`. Raise ValueError if one is truncated."""
    while buffer:
        _, length = buffer[:2]
        start = 2
        if length & 0x80:
            start += length & 0x7F
            length = int.from_bytes(buffer[2:start])
        if (end := start + length) > len(buffer):
            raise ValueError("truncated DER element")
        yield _DerElement(buffer[:end], buffer[start:end])
        buffer = buffer[end:]
