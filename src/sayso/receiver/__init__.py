"""The reference HTTP sink: a standalone app that needs neither Sayso's server nor its database."""

from contextlib import closing
from pathlib import Path

import uvloop

from sayso.markup.filters import is_web_url
from sayso.outbound.policy import is_loopback
from sayso.protocol.errors import SetupError
from sayso.receiver.app import build_app
from sayso.receiver.authentication import TokenAuthenticator
from sayso.receiver.event_store import EventStore
from sayso.runtime.asgi_server import Server, create_listener, get_listener_url
from sayso.runtime.logging_config import configure_logs


def serve_receiver(directory: Path, host: str, port: int, token: str | None, public_url: str | None) -> None:
    if token is not None and not token.strip():
        raise SetupError("--token is empty.")
    if public_url and not is_web_url(public_url):
        raise SetupError("--public-url must be an http or https URL.")
    if token is None and not is_loopback(host):
        raise SetupError("A non-loopback --host needs --token; otherwise anyone could read and add evidence.")
    configure_logs()
    with create_listener(host, port) as listener, closing(EventStore(directory)) as store:
        print(
            f"The receiver stores in {directory} the events posted to {get_listener_url(listener)}/events", flush=True
        )
        app = build_app(store, TokenAuthenticator(token and token.strip()), public_url)
        uvloop.run(Server(app).serve([listener]))
