"""Checks that the server accepts the hook's key, and that the hook process starts."""

import json
import subprocess

from sayso.client.errors import RequestRefused, WrongKey
from sayso.client.hooks.agents import AGENTS
from sayso.client.hooks.command import build_hook_command
from sayso.client.hooks.config import HookConfig, get_config_path
from sayso.client.hooks.connections import create_client
from sayso.client.operations import SINGLE_ATTEMPT_OPERATIONS, ApiRequest
from sayso.protocol.errors import InvalidFieldError, SaysoError, SetupError

_STARTUP_TIMEOUT_SECONDS = 30


def probe_server(config: HookConfig) -> None:
    """Raise SetupError unless `config.url` is a Sayso server and `config.api_key` is one of its project keys."""
    # Only a project key may post results. The server authenticates first, and then refuses the body.
    request = ApiRequest("POST", "/results", body={})
    try:
        create_client(config).transport.run(SINGLE_ATTEMPT_OPERATIONS.send_request(request))
    except WrongKey as error:
        raise SetupError(f"{config.url} does not accept the key: {error}") from None
    except RequestRefused as error:
        if error.code == InvalidFieldError.code:
            return
    except SaysoError as error:
        raise SetupError(f"Cannot reach {config.url}: {error}") from None
    except ValueError as error:
        raise SetupError(str(error)) from None
    raise SetupError(f"{config.url} does not respond like a Sayso server of this version.")


def probe_hook_process(agent_name: str) -> None:
    """Raise SetupError unless the hook handles the end of a call that it does not know, which has no effect."""
    agent = AGENTS[agent_name]
    event = {"hook_event_name": agent.after_events[0], "tool_name": min(agent.read_only_tools), "tool_input": {}}
    try:
        subprocess.run(
            build_hook_command(agent_name, get_config_path(agent_name)),
            input=json.dumps(event | {"session_id": "probe", "tool_use_id": "probe"}),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_STARTUP_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        raise SetupError(f"The hook process does not start: {error.stderr.strip()}") from None
    except subprocess.TimeoutExpired:
        raise SetupError(f"The hook process did not finish in {_STARTUP_TIMEOUT_SECONDS} seconds.") from None
