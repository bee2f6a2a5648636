"""The `sayso` command. Each subcommand imports its implementation when it runs, which keeps `--help` fast.

The modules in this directory are in both distributions. The subpackage `server` is not in `sayso-client`.
"""

import atexit
import gc
import sys
from importlib.util import find_spec
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sayso.cli import ask, audit, hook, proxy, review
from sayso.cli.availability import check_command_available
from sayso.distribution import get_distribution, is_server_installed
from sayso.protocol.errors import SaysoError
from sayso.protocol.invisible import escape_text


class _RootGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        check_command_available(args[0], args[1:])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Escape control characters in usage errors, which can quote arguments and file contents."""
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = escape_text(error.message)
            raise


app = typer.Typer(
    cls=_RootGroup,
    help="A self-hosted approval inbox for AI agents and workflows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Pretty tracebacks print local variables, which can hold secrets.
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(get_distribution().version)
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


if is_server_installed():
    from sayso.cli.server import register_server_commands

    register_server_commands(app)
app.command("ask", cls=ask.AskCommand)(ask.request_approval)
app.command("mcp", hidden=find_spec("mcp") is None)(ask.serve_mcp)
app.command("proxy", context_settings={"allow_interspersed_args": False})(proxy.run_proxy)
app.add_typer(hook.app, name="hook")
app.command("inbox")(review.list_approvals)
app.command("show")(review.show_approval)
app.command("decide")(review.decide_approval)
app.command("revoke")(review.revoke_approval)
app.command("grants")(review.list_grants)
app.command("audit")(audit.download_archive)


def main() -> None:
    # Imports and requests create few reference cycles, and at the default threshold the garbage collector takes a
    # tenth of their time. Freezing skips the final collection at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="sayso")
    except SaysoError as error:
        sys.exit(escape_text(f"sayso: {error}"))
