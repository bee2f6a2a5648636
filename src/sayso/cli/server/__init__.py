"""The commands that only the `sayso` distribution contains."""

import typer

from sayso.cli.server import export, maintenance, receiver, serve, user, verify


def register_server_commands(app: typer.Typer) -> None:
    """Add the commands to `app`. Each name must also be in `sayso.cli.availability.SERVER_COMMANDS`."""
    app.command("serve")(serve.run_server)
    app.command("backup")(maintenance.create_backup)
    app.command("restore")(maintenance.restore_backup)
    app.command("migrate")(maintenance.migrate_database)
    app.command("rotate-key")(maintenance.rotate_key)
    app.command("doctor")(maintenance.run_diagnostics)
    app.command("verify")(verify.verify_paths)
    app.command("receiver")(receiver.run_receiver)
    app.add_typer(user.app, name="user")
    app.add_typer(export.app, name="export")
