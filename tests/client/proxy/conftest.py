import pytest

from tests.client.proxy.raw_client import RawClient, ScriptedServer


@pytest.fixture
def upstream(tmp_path):
    return ScriptedServer(tmp_path)


@pytest.fixture
def start_proxy(settings, upstream):
    """A function that starts a proxy, by default in front of the scripted server."""
    clients = []

    def start_client(*options, command=upstream.command, **overrides):
        clients.append(RawClient([*options, *(["--", *command] if command else [])], settings | overrides))
        return clients[-1]

    yield start_client
    for client in clients:
        client.close()
