"""`sayso hook`, which manages the hooks that gate the tool calls of coding agents."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer

from sayso.cli.options import UrlOption
from sayso.cli.terminal import exit_2_on_errors
from sayso.protocol.errors import SetupError
from sayso.protocol.invisible import escape_line

app = typer.Typer(help="Gate the tool calls of Claude Code, Codex or Gemini CLI.", no_args_is_help=True)


class AgentName(StrEnum):
    CLAUDE_CODE = "claude-code"
    CODEX = "codex"
    GEMINI = "gemini"


class Scope(StrEnum):
    USER = "user"
    PROJECT = "project"


AgentArgument = Annotated[AgentName, typer.Argument(case_sensitive=False)]


@contextmanager
def _report_errors() -> Iterator[None]:
    with exit_2_on_errors():
        if os.name != "posix":
            raise SetupError("Hooks need /bin/sh. On Windows, run Sayso and the agent in WSL.")
        try:
            yield
        except OSError as error:
            raise SetupError(str(error)) from None


def _print_lines(lines: Iterable[str], prefix: str = "") -> None:
    for line in lines:
        typer.echo(prefix + escape_line(line))


@app.command("install")
def install_hook(
    agent: AgentArgument,
    scope: Annotated[
        Scope, typer.Option(case_sensitive=False, help="The user's settings, or those of the working directory.")
    ] = Scope.USER,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long a call waits for a decision. Default: unchanged, else 540."),
    ] = None,
    url: UrlOption = None,
) -> None:
    """Add the hook to the agent's settings, and store SAYSO_URL and SAYSO_API_KEY for this user alone."""
    from sayso.client.core import DEFAULT_URL
    from sayso.client.hooks import installation
    from sayso.client.hooks.config import MAX_TIMEOUT_SECONDS
    from sayso.client.hooks.status import get_hook_status

    if timeout is not None and not 1 <= timeout <= MAX_TIMEOUT_SECONDS:
        raise typer.BadParameter(f"must be from 1 to {MAX_TIMEOUT_SECONDS}", param_hint="--timeout")
    with _report_errors():
        if not (api_key := os.environ.get("SAYSO_API_KEY", "").strip()):
            raise SetupError("Set SAYSO_API_KEY to a project key.")
        url = (url or "").strip() or DEFAULT_URL
        _print_lines(installation.install_hook(agent.value, scope.value, url, api_key, timeout))
        problems = get_hook_status(agent.value, runs_probes=False).problems
    _print_lines(problems, "Action required: ")
    typer.echo("Restart any open session of the agent, and check with: sayso hook status")


@app.command("uninstall")
def uninstall_hook(
    agent: AgentArgument,
    scope: Annotated[Scope | None, typer.Option(case_sensitive=False, help="Default: both.")] = None,
) -> None:
    """Remove the hook from the agent's settings. Removing the last one deletes the stored key."""
    from sayso.client.hooks import installation

    with _report_errors():
        _print_lines(installation.uninstall_hook(agent.value, scope.value if scope else None))


@app.command("status")
def print_status(agent: Annotated[AgentName | None, typer.Argument(case_sensitive=False)] = None) -> None:
    """Check that each agent would run the hook here. Exit with 1 if a hook has a problem, or none is installed."""
    from sayso.client.hooks.status import get_hook_status

    with _report_errors():
        statuses = {name: get_hook_status(name.value) for name in ([agent] if agent else AgentName)}
    for name, status in statuses.items():
        state = "not working" if status.problems else "active" if status.paths else "not installed"
        _print_lines([f"{name}: {state}" + (f" ({', '.join(map(str, status.paths))})" if status.paths else "")])
        _print_lines(status.problems, "  ")
    if any(status.problems for status in statuses.values()) or not any(status.paths for status in statuses.values()):
        raise typer.Exit(1)
