"""Writes each event as a write-once object to an S3-compatible store: AWS S3, R2, Garage, MinIO or Ceph."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Annotated, Literal, Self

import structlog
from pydantic import (
    AfterValidator,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from sayso.domain.receipt import Receipt, UnsentEvent
from sayso.outbound.aws_credentials import AwsCredentials, CredentialsError
from sayso.outbound.client import HttpResponse, OutboundHttpClient, TransportError
from sayso.outbound.s3 import Bucket, S3Error, build_bucket_url
from sayso.outbound.urls import CredentialFreeUrl
from sayso.plugins import HeaderValue, PluginSettings
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.ids import generate_id
from sayso.protocol.models import BooleanFlag, CaseInsensitive, IntegralNumber, Label
from sayso.protocol.times import DAY, MINUTE, get_time_ms, to_iso
from sayso.sinks.base import PING, SINK_TIMEOUT_SECONDS, Sink, SinkError

log = structlog.get_logger()

_CONTROL_OBJECT_NAME = ".tests/control"


def _normalize_prefix(prefix: str) -> str:
    parts = [part for part in prefix.split("/") if part]
    if any(part.startswith(".") for part in parts):
        raise ValueError("must have no part that starts with a dot, because `sayso verify` skips those")
    return "/".join(parts)


def _reject_query(url: str) -> str:
    if URL(url).query_string or URL(url).fragment:
        raise ValueError("must have no query")
    return url


def _build_pattern_constraint(pattern: str) -> StringConstraints:
    return StringConstraints(strip_whitespace=True, pattern=pattern)


class S3Settings(PluginSettings):
    address_names = ("evidenceSinkS3Endpoint",)

    endpoint: Annotated[CredentialFreeUrl, AfterValidator(_reject_query)] | None = Field(
        None, alias="evidenceSinkS3Endpoint", title="Endpoint", description="Leave it empty for AWS."
    )
    region: Annotated[str, _build_pattern_constraint(r"^[A-Za-z0-9_-]{1,63}$")] = Field(
        "us-east-1", alias="evidenceSinkS3Region", title="Region", description="For R2, `auto`."
    )
    bucket: Annotated[str, _build_pattern_constraint(r"^[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]$"), CaseInsensitive] = Field(
        alias="evidenceSinkS3Bucket", title="Bucket"
    )
    uses_server_credentials: BooleanFlag | None = Field(
        None,
        alias="evidenceSinkS3UseServerCredentials",
        title="Use the server's credentials",
        description="Instead of an access key. The server's operator must allow it for this bucket.",
    )
    key_id: HeaderValue | None = Field(None, alias="evidenceSinkS3AccessKeyId", title="Access key id")
    secret: HeaderValue | None = Field(
        None,
        alias="evidenceSinkS3SecretAccessKey",
        title="Secret access key",
        repr=False,
        json_schema_extra={"writeOnly": True},
    )
    session_token: HeaderValue | None = Field(
        None,
        alias="evidenceSinkS3SessionToken",
        title="Session token",
        description="Only for temporary credentials.",
        repr=False,
        json_schema_extra={"writeOnly": True},
    )
    prefix: Annotated[Label, AfterValidator(_normalize_prefix)] | None = Field(
        None, alias="evidenceSinkS3Prefix", title="Prefix"
    )
    path_style: BooleanFlag | None = Field(
        None, alias="evidenceSinkS3ForcePathStyle", title="Path style", description="By default, on with an endpoint."
    )
    lock_mode: Annotated[Literal["governance", "compliance"], CaseInsensitive] | None = Field(
        None, alias="evidenceSinkS3ObjectLockMode", title="Object Lock", description="The bucket must have it enabled."
    )
    lock_days: Annotated[int, Field(ge=1, le=36_500), IntegralNumber] = Field(
        184, alias="evidenceSinkS3ObjectLockDays", title="Days to lock each object"
    )

    @model_validator(mode="after")
    def _require_access_key(self) -> Self:
        if not (self.uses_server_credentials or (self.key_id and self.secret)):
            alias = "evidenceSinkS3SecretAccessKey" if self.key_id else "evidenceSinkS3AccessKeyId"
            raise ValidationError.from_exception_data("S3Settings", [{"type": "missing", "loc": (alias,), "input": {}}])
        return self

    @field_validator("region")
    @classmethod
    def _normalize_region(cls, region: str, info: ValidationInfo) -> str:
        """AWS regions are lowercase. Another store's region is signed as it is configured there."""
        return region if info.data.get("endpoint") else region.lower()

    @field_validator("path_style")
    @classmethod
    def _validate_path_style(cls, path_style: bool | None, info: ValidationInfo) -> bool | None:
        host = URL(info.data.get("endpoint") or "").host or ""
        if path_style is False and (":" in host or host.replace(".", "").isdecimal()):
            raise ValueError("must be true when the endpoint is an IP address")
        return path_style

    @property
    def url(self) -> str:
        return build_bucket_url(self.endpoint, self.region, self.bucket, self.path_style)

    def addresses(self) -> Mapping[str, str | None]:
        return {"evidenceSinkS3Endpoint": self.url}

    def build_object_key(self, name: str) -> str:
        return f"{self.prefix}/{name}.json" if self.prefix else f"{name}.json"

    def build_lock_headers(self, duration_ms: int) -> dict[str, str]:
        if self.lock_mode is None:
            return {}
        retain_until = to_iso(get_time_ms() + duration_ms)
        return {"x-amz-object-lock-mode": self.lock_mode.upper(), "x-amz-object-lock-retain-until-date": retain_until}


class S3Sink(Sink[S3Settings]):
    name = "s3"
    title = "S3 bucket"
    settings = S3Settings

    def check_allowed(self, settings: S3Settings, outbound: OutboundHttpClient) -> None:
        if reason := _get_refusal_reason(settings, outbound, settings.build_object_key(_CONTROL_OBJECT_NAME)):
            raise InvalidFieldError("evidenceSinkS3UseServerCredentials", reason, code="credentials_not_allowed")

    async def store(self, event: UnsentEvent, settings: S3Settings, outbound: OutboundHttpClient) -> Receipt:
        key = settings.build_object_key(event.event_id)
        with _open_bucket(settings, outbound, key) as bucket:
            # Garage ignores If-None-Match, so a retry checks for an existing object before it writes.
            response = await _get_identical_object(bucket, key, event.body) if event.may_be_stored else None
            response = response or await _create_object(
                bucket, key, event.body, settings.build_lock_headers(settings.lock_days * DAY)
            )
        return Receipt(event.seq, self.readable_prefix(settings) + key, _get_version(response))

    def readable_prefix(self, settings: S3Settings) -> str:
        return f"s3://{settings.bucket}/"

    async def fetch(self, uri: str, version: str | None, settings: S3Settings, outbound: OutboundHttpClient) -> bytes:
        key = uri.removeprefix(self.readable_prefix(settings))
        with _open_bucket(settings, outbound, key) as bucket:
            try:
                return (await bucket.get(key, **({"versionId": version} if version else {}))).body
            except S3Error as error:
                if not error.is_access_denied:
                    raise
            # Without s3:ListBucket, AWS answers 403 for a missing object, as it does for a missing permission.
            await _read_control_object(bucket, settings, is_versioned=version is not None)
        raise SinkError("The object was deleted, or access to this object alone is denied.", 404)

    async def probe(self, settings: S3Settings, outbound: OutboundHttpClient) -> None:
        """Send each kind of request that storing and exporting send."""
        key = settings.build_object_key(f".tests/{generate_id('png')}")
        with _open_bucket(settings, outbound, key) as bucket:
            with _name_denied_action("s3:PutObject" + (" and s3:PutObjectRetention" if settings.lock_mode else "")):
                version = _get_version(await bucket.create(key, PING, settings.build_lock_headers(MINUTE)))
            with _name_denied_action("s3:GetObject"):
                await bucket.get(key)
            if version:
                with _name_denied_action("s3:GetObjectVersion"):
                    await bucket.get(key, versionId=version)
            if settings.lock_mode:
                try:
                    with _name_denied_action("s3:GetObjectRetention"):
                        await bucket.get(key, retention="")
                except S3Error as error:
                    raise SinkError(f"The store took the object, but does not show it as locked. {error}") from None


def _get_version(response: HttpResponse) -> str | None:
    version = response.headers.get("x-amz-version-id", "")
    return version[:1024] if version.isascii() and version.isprintable() and version not in ("", "null") else None


def _get_refusal_reason(settings: S3Settings, outbound: OutboundHttpClient, key: str) -> str | None:
    if not settings.uses_server_credentials or outbound.server_credentials.is_allowed(settings.url, key):
        return None
    location = f"{settings.url}/{settings.prefix or ''}".rstrip("/")
    return f"is not allowed for {location}; the server's operator can add it to SAYSO_S3_SERVER_CREDENTIALS_FOR"


@contextmanager
def _open_bucket(settings: S3Settings, outbound: OutboundHttpClient, key: str) -> Iterator[Bucket]:
    """The operator's list is checked on each use, because it may have changed since `settings` were saved."""
    if reason := _get_refusal_reason(settings, outbound, key):
        raise SinkError(f"Using the server's credentials {reason}.")
    credentials = (
        outbound.server_credentials
        if settings.uses_server_credentials
        else AwsCredentials(settings.key_id or "", settings.secret or "", settings.session_token)
    )
    try:
        yield Bucket(outbound, settings.url, settings.region, credentials, SINK_TIMEOUT_SECONDS)
    except CredentialsError as error:
        log.warning(str(error))
        raise SinkError("The server could not load its AWS credentials. Its log has the cause.") from None
    except TransportError as error:
        raise SinkError(f"The store did not answer. {error}") from None
    except S3Error as error:
        raise SinkError(str(error), error.status, error.retry_after_ms) from None


@contextmanager
def _name_denied_action(action: str) -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        if error.is_access_denied:
            raise SinkError(f"The credentials need {action}. {error}", error.status) from None
        raise


async def _read_control_object(bucket: Bucket, settings: S3Settings, *, is_versioned: bool) -> None:
    """Raise SinkError unless an object that is known to exist can be read. The first call creates that object."""
    key = settings.build_object_key(_CONTROL_OBJECT_NAME)
    try:
        with _name_denied_action("s3:GetObject"):
            try:
                response = await bucket.get(key)
            except S3Error:
                with suppress(S3Error):  # A concurrent call may have created it. The next read decides.
                    await bucket.create(key, PING, settings.build_lock_headers(MINUTE))
                response = await bucket.get(key)
        if is_versioned and (version := _get_version(response)):
            with _name_denied_action("s3:GetObjectVersion"):
                await bucket.get(key, versionId=version)
    except S3Error as error:  # Without its status: a 404 here says nothing about the event.
        raise SinkError(f"Access to the object is denied, and {key} cannot be read either. {error}") from None


async def _create_object(bucket: Bucket, key: str, body: bytes, headers: dict[str, str]) -> HttpResponse:
    try:
        return await bucket.create(key, body, headers)
    except S3Error as error:
        if error.status == 412 and (response := await _get_identical_object(bucket, key, body)):
            return response
        raise


async def _get_identical_object(bucket: Bucket, key: str, body: bytes) -> HttpResponse | None:
    """Return None if `key` does not exist. Raise SinkError if its content differs from `body`."""
    try:
        response = await bucket.get(key)
    except S3Error as error:
        if error.status in (403, 404):  # AWS returns 403 for a missing key without s3:ListBucket.
            return None
        raise
    if response.body != body:
        raise SinkError(f"The store already holds other bytes under {key}.")
    return response
