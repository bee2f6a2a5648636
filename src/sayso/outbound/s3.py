"""An S3 client. botocore only signs: requests use `OutboundHttpClient`, so the address policy applies."""

import base64
import hashlib
import html
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from yarl import URL

from sayso.outbound.aws_credentials import AwsCredentials, CredentialChain
from sayso.outbound.client import HttpResponse, OutboundHttpClient
from sayso.outbound.redaction import redact_secrets

MAX_OBJECT_BYTES = 32 * 1024 * 1024

_ERROR_ELEMENT = re.compile(r"<(?:Code|Message)>([^<]{1,300})<")


class S3Error(Exception):
    def __init__(self, message: str, response: HttpResponse) -> None:
        super().__init__(message)
        self.status = response.status
        self.retry_after_ms = response.retry_after_ms
        # As opposed to a 403 for an unknown key, a wrong signature or an expired token.
        self.is_access_denied = response.status == 403 and b"<Code>AccessDenied<" in response.body[:4000]


@lru_cache(maxsize=256)
def _get_dns_suffix(region: str) -> str:
    """Return the domain of the AWS partition that `region` belongs to, such as amazonaws.com.cn."""
    from botocore.endpoint_provider import RuleSetStandardLibrary
    from botocore.loaders import Loader

    return str(RuleSetStandardLibrary(Loader().load_data("partitions")).aws_partition(region)["dnsSuffix"])


def build_bucket_url(endpoint: str | None, region: str, bucket: str, path_style: bool | None) -> str:
    """If `path_style` is None, use path style (no wildcard DNS or certificate), except for a dotless AWS bucket."""
    url = URL(endpoint or f"https://s3.{region}.{_get_dns_suffix(region)}")
    if (endpoint is not None or "." in bucket) if path_style is None else path_style:
        return str(url / bucket)
    return str(url.with_host(f"{bucket}.{url.host}")).rstrip("/")


@dataclass(frozen=True)
class Bucket:
    """Methods raise CredentialsError, TransportError if there is no response, or S3Error with the store's message."""

    outbound: OutboundHttpClient
    url: str
    region: str
    credentials: AwsCredentials | CredentialChain
    timeout_seconds: float

    async def create(self, key: str, body: bytes, headers: Mapping[str, str]) -> HttpResponse:
        # Every store checks Content-MD5, and AWS demands a checksum with Object Lock.
        checksum = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        base_headers = {"Content-Type": "application/json", "Content-MD5": checksum, "If-None-Match": "*"}
        return await self._send_request("PUT", key, {}, base_headers | dict(headers), body)

    async def get(self, key: str, **query: str) -> HttpResponse:
        return await self._send_request("GET", key, query, {})

    async def iter_key_pages(self, prefix: str) -> AsyncIterator[list[str]]:
        """Yield the keys under `prefix`, one page at a time."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        while True:
            response = await self._send_request("GET", "", query, {})
            try:
                page = ElementTree.fromstring(response.body)
            except ElementTree.ParseError:
                raise S3Error("The endpoint's response is not an S3 listing.", response) from None
            yield [unquote_plus(key.text or "") for key in page.findall("{*}Contents/{*}Key")]
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    async def _send_request(
        self, method: str, key: str, query: Mapping[str, str], headers: dict[str, str], body: bytes | None = None
    ) -> HttpResponse:
        url = f"{self.url}/{quote(key)}" + (f"?{urlencode(query, quote_via=quote)}" if query else "")
        credentials = await self.credentials.resolve(self.timeout_seconds)
        signed_headers = self._sign_headers(credentials, method, url, headers, body)
        response = await self.outbound.request(
            method, url, body, signed_headers, self.timeout_seconds, MAX_OBJECT_BYTES
        )
        if not response.ok:
            detail = ": ".join(
                map(html.unescape, _ERROR_ELEMENT.findall(response.body[:4000].decode(errors="replace"))[:2])
            )
            secrets = [credentials.secret, credentials.session_token or ""]
            detail = redact_secrets(detail, secrets) or response.get_redacted_body()[:300]
            error = S3Error(f"The store answered {response.status}. {detail}".strip(), response)
            if response.status in (400, 403) and not error.is_access_denied:
                self.credentials.invalidate()
            raise error
        if not response.complete:
            raise S3Error("The store's response was truncated or too long.", response)
        return response

    def _sign_headers(
        self, credentials: AwsCredentials, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> dict[str, str]:
        # Imported here, so that an instance without an S3 sink does not pay for it.
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        request = AWSRequest(method, url, headers, body)
        signing_credentials = Credentials(credentials.key_id, credentials.secret, credentials.session_token)
        S3SigV4Auth(signing_credentials, "s3", self.region).add_auth(request)
        return dict(request.headers)
