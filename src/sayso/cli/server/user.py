"""`sayso user`: accesses the database directly, before or while the server runs."""

import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import DataOption, JsonOption
from sayso.cli.server.database import run_with_database

if TYPE_CHECKING:
    from sayso.services.identity.user_management import NewUser
    from sayso.store.engine.database import Database

app = typer.Typer(help="Add users, and issue their tokens and passwords.", no_args_is_help=True)
ExpiryOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="When the token expires: a date or a time, in UTC unless it has an offset."),
]


@app.command()
def add(
    email: str,
    role: Annotated[str, typer.Option(metavar="owner|admin|member")] = "member",
    name: Annotated[str | None, typer.Option(help="Display name, shown beside the email in decisions.")] = None,
    password_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read a password for signing in from standard input.")
    ] = False,
    expires_at: ExpiryOption = None,
    data_directory: DataOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a user, and print their id and a personal token."""
    from sayso.services.identity.user_management import NewUser

    password = _read_password() if password_stdin else None
    new_user = NewUser.parse({"email": email, "role": role, "name": name, "password": password})
    _issue_token(data_directory, new_user.email, expires_at, as_json, new_user)


@app.command()
def token(
    email: str, expires_at: ExpiryOption = None, data_directory: DataOption = None, as_json: JsonOption = False
) -> None:
    """Print a new personal token for a user."""
    _issue_token(data_directory, _normalize_email(email), expires_at, as_json)


@app.command()
def password(email: str, data_directory: DataOption = None) -> None:
    """Set a user's password, read from standard input, and end their sessions."""
    from sayso.services.identity import accounts, user_management

    email = _normalize_email(email)
    new_password = accounts.NewPassword.parse({"password": _read_password()})

    async def save_password(db: "Database") -> None:
        await accounts.set_password(db, None, await user_management.get_user_by_email(db, email), new_password)

    run_with_database(data_directory, save_password)


@app.command()
def link(email: str, data_directory: DataOption = None) -> None:
    """Print a link at which a user sets their own password."""
    from sayso.services.identity import accounts, user_management

    email = _normalize_email(email)

    async def create_link_path(db: "Database") -> str:
        user = await user_management.get_user_by_email(db, email)
        return (await accounts.create_password_link(db, None, user.id)).path

    _print_link(data_directory, create_link_path)


@app.command()
def recover(email: str, data_directory: DataOption = None) -> None:
    """Print a one-time link that signs a user in without the single sign-on provider."""
    from sayso.services.identity import recovery, user_management

    email = _normalize_email(email)

    async def create_link_path(db: "Database") -> str:
        return await recovery.create_recovery_path(db, await user_management.get_user_by_email(db, email))

    _print_link(data_directory, create_link_path)


def _print_link(data_directory: Path | None, create_link_path: Callable[["Database"], Awaitable[str]]) -> None:
    """Without SAYSO_PUBLIC_URL, use the URL that the server last started with, which reflects its --port."""
    from sayso.settings import Settings
    from sayso.store.queries import server_settings

    settings = Settings.load(data=data_directory)

    async def create_url(db: "Database") -> str:
        is_configured = "public_url" in settings.model_fields_set
        server_url = None if is_configured else await db.read_without_snapshot(server_settings.get_public_url)
        return (server_url or settings.public_url) + await create_link_path(db)

    print(run_with_database(data_directory, create_url))


@app.command()
def suspend(email: str, data_directory: DataOption = None) -> None:
    """Refuse a user's sign-in, and end their sessions, tokens, grants, delegations and pending votes."""
    _set_suspended(data_directory, _normalize_email(email), is_suspended=True)


@app.command()
def reinstate(email: str, data_directory: DataOption = None) -> None:
    """Let a suspended user sign in again."""
    _set_suspended(data_directory, _normalize_email(email), is_suspended=False)


def _set_suspended(data_directory: Path | None, email: str, *, is_suspended: bool) -> None:
    from sayso.services.identity import suspension, user_management

    async def save_suspension(db: "Database") -> None:
        user = await user_management.get_user_by_email(db, email, allow_suspended=True)
        await (suspension.suspend_user if is_suspended else suspension.reinstate_user)(db, None, user.id)

    run_with_database(data_directory, save_suspension)


@app.command()
def remove_passkeys(email: str, data_directory: DataOption = None) -> None:
    """Remove all of a user's passkeys after a lost device, and end their sessions."""
    from sayso.services.identity import passkey_management, user_management

    email = _normalize_email(email)

    async def reset_passkeys(db: "Database") -> int:
        user = await user_management.get_user_by_email(db, email, allow_suspended=True)
        return await passkey_management.reset_passkeys_as_operator(db, user)

    print(f"Passkeys removed: {run_with_database(data_directory, reset_passkeys)}")


def _normalize_email(email: str) -> str:
    from sayso.services.identity.user_management import NewUser

    return NewUser.parse({"email": email}).email


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.read().removeprefix("\ufeff").rstrip("\r\n")


def _issue_token(
    data_directory: Path | None, email: str, expires_at: str | None, as_json: bool, new_user: "NewUser | None" = None
) -> None:
    from sayso.services.identity import user_management
    from sayso.services.identity.credential_rotation import NewCredential

    new_token = NewCredential.parse({"name": "Command line", "expiresAt": expires_at})

    async def create_token(db: "Database") -> dict[str, str]:
        user = await (
            user_management.add_user_as_operator(db, new_user)
            if new_user
            else user_management.get_user_by_email(db, email)
        )
        return {"id": user.id, "token": (await user_management.add_token(db, user, new_token)).secret}

    credentials = run_with_database(data_directory, create_token, create=new_user is not None)
    print(json.dumps(credentials) if as_json else f"id:    {credentials['id']}\ntoken: {credentials['token']}")
