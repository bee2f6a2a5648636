"""What the relay and the two upstream transports require of each other."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from sayso.client.proxy.messages import MAX_MESSAGE_BYTES, Message
from sayso.protocol.canonical import hash_json
from sayso.protocol.errors import SaysoError
from sayso.protocol.exact_json import JsonObject

# How long each step of a shutdown waits. The official clients send SIGTERM 2 s after they close the proxy's input.
SHUTDOWN_STEP_SECONDS = 1.5
OVERSIZED_MESSAGE_REASON = f"The upstream server sent a message of more than {MAX_MESSAGE_BYTES:,} bytes."


class UpstreamError(SaysoError):
    code = "upstream_error"


class ServerIdentity(NamedTuple):
    name: str  # Shown to reviewers. It contains no secret.
    # The command's environment, or the URL's headers. They can select the account or the database that a call acts on.
    private_settings: Mapping[str, str]
    working_directory: str | None = None  # Relative paths in a command's args depend on it.


def build_server_name(label: str, address: list[str]) -> str:
    """`address` is the command or the URL. It can contain secrets, so only its hash is included."""
    digest = hash_json([part.encode(errors="backslashreplace").decode() for part in address])
    return f"{label.encode(errors='replace').decode()[:200]} #{digest[:12]}"


class UpstreamListener(Protocol):
    def handle_upstream_message(self, message: Message) -> None: ...

    def handle_transport_error(self, error_response: Message, *, is_outcome_unknown: bool) -> None:
        """The transport has built `error_response` for a request that will get no response."""

    def handle_upstream_exit(self, reason: str) -> None: ...

    def get_input_schema(self, request: Message) -> JsonObject:
        """Return the schema of the tool that `request` calls. This can block, and raise UpstreamError."""


class Upstream(Protocol):
    identity: ServerIdentity

    def start(self, listener: UpstreamListener) -> None: ...

    def send(self, message: Message) -> None:
        """It is thread-safe. Errors are passed to the listener."""

    def close(self) -> None: ...
