"""The Hermes Agent plugin. It polls for decisions, because the process that blocks a task exits before the decision."""

from typing import Any

from sayso.client.hermes import commands, kanban


def register(ctx: Any) -> None:
    if hasattr(ctx, "register_approval_transport"):
        ctx.register_approval_transport("sayso", commands.handle_approval_request)
    else:
        ctx.register_hook("pre_tool_call", commands.check_tool_call)
    ctx.register_hook("kanban_task_blocked", kanban.on_blocked)
    ctx.register_cli_command(
        "sayso", "Unblock the tasks that are approved in Sayso", kanban.add_options, kanban.watch_boards
    )
