"""A project's Temporal settings, and the request fields that identify a workflow."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints
from yarl import URL

from sayso.origins.base import Id, OriginFields
from sayso.outbound.urls import get_url_origin
from sayso.plugins import HeaderValue, PluginSettings, declare_secret_field
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import BooleanFlag, Multiline, Name


def _validate_address(text: str) -> str:
    try:
        url = URL(f"grpc://{text}")
        if url.host and url.port and url.raw_authority == text.lower() and "@" not in text and text.isprintable():
            return text
    except ValueError:
        pass
    raise ValueError("must be a host and a port, such as temporal.example.com:7233")


Address = Annotated[Name, StringConstraints(strip_whitespace=True), AfterValidator(_validate_address)]


def _validate_pem(text: str) -> str:
    if "-----BEGIN " not in text:
        raise ValueError("must be in PEM, which starts with -----BEGIN")
    return text


Pem = Annotated[str, Field(max_length=50_000), AfterValidator(_validate_pem), Multiline]


class TemporalSettings(PluginSettings):
    address_names = ("address",)

    address: Address | None = Field(None, title="Address", description="Host and port of the Temporal frontend.")
    namespace: Name = Field("default", title="Namespace")
    token: HeaderValue | None = declare_secret_field("API key", "Sent only to the address above.")

    tls: BooleanFlag | None = Field(None, title="TLS", description="By default, on with an API key or a certificate.")
    tls_server_name: Name | None = Field(None, title="TLS server name", description="If it is not the host's.")
    tls_ca: Pem | None = Field(None, title="CA certificate", description="For a private CA, in PEM.")
    tls_certificate: Pem | None = Field(None, title="Client certificate", description="For mutual TLS, in PEM.")
    tls_key: Pem | None = declare_secret_field("Client key", "In PEM. Used only with the address above.")

    def restrict_to_address(self, address: str) -> Self:
        """Return settings without credentials unless `address` is the project's, because a request can name any."""
        if self.address and get_url_origin(f"grpc://{self.address}") == get_url_origin(f"grpc://{address}"):
            return self
        return self.parse({"address": address, "namespace": self.namespace})

    def addresses(self) -> Mapping[str, str | None]:
        return {"address": self.address and f"grpc://{self.address}"}


class TemporalFields(OriginFields):
    workflow_id: Id | None = None
    run_id: Id | None = None
    step_id: Id | None = None
    address: Address | None = None
    namespace: Id | None = None
    temporal_run_id: Id | None = None
    action_name: Name | None = None
    args: JsonObject | None = None
