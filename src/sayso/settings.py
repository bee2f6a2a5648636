"""The operator's settings, read from `SAYSO_*` environment variables."""

import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from yarl import URL

from sayso.evidence.timestamps import load_roots
from sayso.protocol.errors import SetupError, format_missing_extra_message
from sayso.protocol.models import CaseInsensitive, convert_validation_error

MIN_SECRET_KEY_LENGTH = 32
# Each setting, and the setting that it requires.
_REQUIRED_SETTINGS = {
    "oidc_issuer": "oidc_client_id",
    "oidc_groups_claim": "oidc_issuer",
    "oidc_allowed_groups": "oidc_groups_claim",
    "smtp_url": "mail_from",
    "slack_app_token": "slack_bot_token",
    "slack_signing_secret": "slack_bot_token",
    "timestamp_root": "timestamp_url",
}
# Each setting, the module that it requires, and the extra that installs the module.
_REQUIRED_EXTRAS = {"oidc_issuer": ("authlib", "oidc"), "slack_bot_token": ("slack_sdk", "slack")}


def _validate_postgres_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://; leave it unset for SQLite")
    return url


def _validate_secret_key(key: SecretStr) -> SecretStr:
    if len(key) < MIN_SECRET_KEY_LENGTH:
        raise ValueError(f"must be at least {MIN_SECRET_KEY_LENGTH} characters of random text")
    return key


def _normalize_base_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        has_valid_origin = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if has_valid_origin and not (parts.query or parts.fragment or "@" in parts.netloc):
            return parts.geturl().rstrip("/")
    raise ValueError("must be an http or https URL with no user or query, such as https://example.com/approvals")


def _validate_smtp_url(url: SecretStr) -> SecretStr:
    with suppress(ValueError):
        parts = urlsplit(url.get_secret_value())
        if parts.scheme in ("smtp", "smtps") and parts.hostname and parts.port != 0:
            return url
    raise ValueError("must look like smtp://user:password@host:587, or start with smtps://")


def _validate_timestamp_url(url: SecretStr) -> SecretStr:
    with suppress(ValueError):
        parts = urlsplit(url.get_secret_value())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ValueError("must be the http or https URL of an RFC 3161 timestamp authority")


def _validate_root_file(path: Path) -> Path:
    load_roots(path)
    return path


def _validate_issuer_url(url: str) -> str:
    if not _normalize_base_url(url).startswith("https:") and urlsplit(url).hostname not in (
        "127.0.0.1",
        "localhost",
        "::1",
    ):
        raise ValueError("must be an https URL")
    return url


def _parse_group_names(value: object) -> object:
    """Accept a comma-separated list, or a JSON array for names that contain commas."""
    if not isinstance(value, str):
        return value
    try:
        names = json.loads(value) if value.lstrip().startswith("[") else value.split(",")
        return [name.strip() for name in names if name.strip()]
    except (ValueError, AttributeError):
        raise ValueError("must be comma-separated group names, or a JSON array of strings") from None


def _parse_bucket_urls(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        urls = [URL(_normalize_base_url(url)) for url in value.replace(",", " ").split()]
        # yarl also builds the URLs that these are compared with: it lowercases the host and drops a default port.
        return [str(url.origin()) + url.path.rstrip("/") for url in urls]
    except ValueError:
        raise ValueError("must be bucket URLs, such as https://evidence.s3.eu-west-1.amazonaws.com") from None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SAYSO_", env_ignore_empty=True, str_strip_whitespace=True)

    data: Path = Path("sayso-data")
    database_url: Annotated[SecretStr, AfterValidator(_validate_postgres_url)] | None = None
    secret_key: Annotated[SecretStr, AfterValidator(_validate_secret_key)] | None = None
    public_url: Annotated[str, AfterValidator(_normalize_base_url)] = "http://127.0.0.1:3001"
    allow_networks: str = ""
    s3_server_credentials_for: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_parse_bucket_urls)] = ()
    rate_limit: int = Field(6000, ge=0)
    role: Annotated[Literal["all", "api", "worker"], CaseInsensitive] = "all"
    log_level: Annotated[Literal["info", "warning"], CaseInsensitive] = "warning"
    log_format: Annotated[Literal["text", "json"], CaseInsensitive] = "text"
    metrics_token: SecretStr | None = None
    smtp_url: Annotated[SecretStr, AfterValidator(_validate_smtp_url)] | None = None
    mail_from: Annotated[str, Field(pattern=r"^[^\r\n]+@[^\r\n]+$")] | None = None
    slack_bot_token: SecretStr | None = None
    slack_app_token: SecretStr | None = None
    slack_signing_secret: SecretStr | None = None
    slack_api_url: str = "https://slack.com/api/"
    timestamp_url: Annotated[SecretStr, AfterValidator(_validate_timestamp_url)] | None = None
    timestamp_root: Annotated[Path, AfterValidator(_validate_root_file)] | None = None
    timestamp_minutes: int = Field(10, ge=0, le=1440)
    oidc_issuer: Annotated[str, AfterValidator(_validate_issuer_url)] | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str | None = None
    oidc_groups_claim: Annotated[str | None, AfterValidator(lambda name: name or None)] = None
    oidc_allowed_groups: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_parse_group_names)] = ()
    oidc_max_inactive_days: int = Field(30, ge=1, le=3650)
    password_login: Annotated[Literal["on", "off"], CaseInsensitive] = "on"

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Read the settings from the environment. `overrides` that are not None take precedence."""
        try:
            settings = cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            field_error = convert_validation_error(error.errors()[0])
            raise SetupError(f"SAYSO_{field_error.field.upper()} {field_error.reason}.") from None
        for name, required_name in _REQUIRED_SETTINGS.items():
            if getattr(settings, name) and not getattr(settings, required_name):
                raise SetupError(f"SAYSO_{name.upper()} needs SAYSO_{required_name.upper()}.")
        if settings.password_login == "off" and not settings.oidc_issuer:
            raise SetupError("SAYSO_PASSWORD_LOGIN=off needs SAYSO_OIDC_ISSUER, or nobody could sign in.")
        for name, (module, extra) in _REQUIRED_EXTRAS.items():
            if getattr(settings, name) and not find_spec(module):
                raise SetupError(format_missing_extra_message(f"SAYSO_{name.upper()}", extra))
        return settings

    @property
    def base_path(self) -> str:
        return urlsplit(self.public_url).path
