"""The commands that authenticate with a project key: `sayso ask` and `sayso mcp`."""

import shlex
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from sayso.cli.command_line import COMMAND_ARG, build_argv
from sayso.cli.options import ArgOption, ArgsFileOption, JsonOption, UrlOption
from sayso.cli.terminal import exit_2_on_errors, parse_arg_options, split_pairs
from sayso.protocol.errors import SetupError, format_missing_extra_message
from sayso.protocol.invisible import escape_line, format_json

if TYPE_CHECKING:
    from sayso.client import Outcome
    from sayso.client.gate import GatedCall

_MAX_TIMEOUT_SECONDS = 1_000_000_000  # About 31 years, which keeps the expiry within the range of datetime.
_SCHEMA_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class AskCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Require `--` before a command, so that a stray word is not run and an empty variable does not exit with 0."""
        original_args = list(args)
        remaining_args = super().parse_args(ctx, args)
        command = ctx.params["command"] or ()
        own_args = original_args[: len(original_args) - len(command)]
        if command and "--" not in own_args:
            raise typer.BadParameter(f"{command[0]!r} is unexpected. A command must follow --", ctx)
        if not command and original_args[-1] == "--":
            raise typer.BadParameter("-- must be followed by a command", ctx)
        # Without an action, the parser takes the command's first word for it, and the remaining words would run.
        if own_args[-2:-1] == ["--"]:
            raise typer.BadParameter("The action's name must precede --", ctx)
        return remaining_args


def request_approval(
    action: str,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND",
            help="Run it only if approved. In it, {args.NAME} is an approved arg, and {args} is all of them as JSON.",
        ),
    ] = None,
    arg_pairs: ArgOption = None,
    string_pairs: Annotated[
        list[str] | None, typer.Option("--arg-string", metavar="NAME=VALUE", help="An arg that is always a string.")
    ] = None,
    args_file: ArgsFileOption = None,
    editable: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="An arg that a reviewer may edit, or a field of one, as in address.city."),
    ] = None,
    context: Annotated[str | None, typer.Option(help="Context for the reviewer, in Markdown.")] = None,
    risk: Annotated[str | None, typer.Option(metavar="low|medium|high")] = None,
    requested_by: Annotated[
        str | None, typer.Option(metavar="EMAIL", help="The requester, who cannot approve it.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Idempotency key: a rerun gets the same approval.")] = None,
    wait: Annotated[
        bool, typer.Option(help="With --no-wait, print the id; exit code 0 then does not mean approved.")
    ] = True,
    timeout: Annotated[
        float | None,
        typer.Option(min=1, max=_MAX_TIMEOUT_SECONDS, metavar="SECONDS", help="Time until the approval expires."),
    ] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Request approval with SAYSO_API_KEY. Exit codes: 0 approved (prints the args), 1 not approved, 2 error.

    With a command that is approved, the output and the exit code are the command's.
    """
    from sayso.client import Sayso
    from sayso.client.gate import Gate
    from sayso.client.parameters import Parameters

    if command and (as_json or not wait):
        raise typer.BadParameter("cannot be used with a command", param_hint="--json" if as_json else "--no-wait")
    if key is not None and not key.strip():
        raise typer.BadParameter("is blank", param_hint="--key")
    args = _collect_args(command, arg_pairs, string_pairs, args_file)
    editable_paths = [path.strip() for path in editable or ()]
    envelope: Any = {
        "context_markdown": context,
        "risk_tier": risk,
        "requested_by": requested_by,
        "expires_at": timeout and timedelta(seconds=timeout),
    }
    with exit_2_on_errors(), Sayso(url) as client:
        parameters = Parameters.from_schema(_infer_schema([args]) if editable_paths else {})
        try:
            gate = Gate(client, action, parameters, editable=editable_paths, **envelope)
        except TypeError as error:
            raise typer.BadParameter(str(error), param_hint="--editable") from None
        if command:
            build_argv(args, editable_paths)  # Fail before a reviewer is asked.
        call = gate.prepare(args, reports_result=bool(command), idempotency_key=key)
        if not wait:
            call.submit()
            print(format_json({"id": call.approval_id, "reviewUrl": call.review_url}) if as_json else call.approval_id)
            return
        outcome = _wait_for_outcome(call)
        if outcome and command:
            edited_paths = [path for path in editable_paths if _is_edited(path, args, outcome.args)]
            raise typer.Exit(_run_approved_command(call, edited_paths))
    if as_json:
        print(format_json(asdict(outcome) | {"approved": bool(outcome), "args": outcome.args if outcome else None}))
    elif outcome:
        print(format_json(outcome.args))
    raise typer.Exit(0 if outcome else 1)


def _collect_args(
    command: list[str] | None, arg_pairs: list[str] | None, string_pairs: list[str] | None, args_file: str | None
) -> dict[str, Any]:
    from sayso.cli.args_file import read_args_file

    args: dict[str, Any] = {}
    for source_name, source_args in (
        ("the command", {COMMAND_ARG: shlex.join(command)} if command else {}),
        ("--args-file", {} if args_file is None else read_args_file(args_file)),
        ("--arg", parse_arg_options(arg_pairs)),
        ("--arg-string", split_pairs(string_pairs, "--arg-string")),
    ):
        for name in source_args:
            if name in args:
                reason = "is the name of the command to run" if command and name == COMMAND_ARG else "is set twice"
                raise typer.BadParameter(f"the arg {name!r} {reason}", param_hint=source_name)
        args |= source_args
    return args


def _infer_schema(values: list[Any]) -> dict[str, Any]:
    """Return the JSON Schema that all of `values` have, such as one field's values in all rows. Nulls are ignored."""
    values = [value for value in values if value is not None]
    types = {_SCHEMA_TYPES[type(value)] for value in values}
    if types == {"array"}:
        return {"type": "array", "items": _infer_schema([element for value in values for element in value])}
    if types == {"object"}:
        members: dict[str, list[Any]] = {}
        for value in values:
            for name, member in value.items():
                members.setdefault(name, []).append(member)
        return {"type": "object", "properties": {name: _infer_schema(members[name]) for name in members}}
    if types == {"integer", "number"}:
        return {"type": "number"}
    return {"type": types.pop()} if len(types) == 1 else {}


def _is_edited(path: str, proposed_args: dict[str, Any], approved_args: dict[str, Any]) -> bool:
    name = path if path in proposed_args else path.partition(".")[0]
    return proposed_args.get(name) != approved_args.get(name)


def _wait_for_outcome(call: "GatedCall") -> "Outcome":
    from sayso.client import NotApproved

    try:
        call.authorize(on_wait=lambda: typer.echo(f"Waiting for a decision at {call.review_url}", err=True))
    except NotApproved as error:
        typer.echo(escape_line(error), err=True)
        return error.outcome
    assert call.outcome is not None
    typer.echo(escape_line(call.outcome.message), err=True)
    return call.outcome


def _run_approved_command(call: "GatedCall", edited_paths: list[str]) -> int:
    from sayso.cli.child_process import run_command

    try:
        argv = build_argv(call.values, edited_paths)
    except ValueError as error:
        typer.echo(escape_line(call.refuse(str(error))), err=True)
        return 1
    return run_command(call, argv)


def serve_mcp(url: UrlOption = None) -> None:
    """Serve the MCP tools on standard input and output, with SAYSO_API_KEY."""
    from sayso.client import AsyncSayso

    with exit_2_on_errors():
        try:
            from sayso.client.mcp import build_server
        except ModuleNotFoundError:  # Also raised with mcp 1.x, which has no `mcp.server.mcpserver`.
            raise SetupError(format_missing_extra_message("The MCP server", "mcp")) from None
        client = AsyncSayso(url)
    build_server(lambda _: client).run()
