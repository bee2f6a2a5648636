"""Approvals for blocked kanban tasks.

The board holds all state: one task comment records the approval id of a block, and another records a denial.
"""

import argparse
import re
import sys
import time
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sayso.client.clients import Sayso
from sayso.protocol.errors import SaysoError

# Existing boards store these values, and this module parses them back. Do not change them.
_COMMENT_AUTHOR = "sayso"
_REQUEST_COMMENT_PREFIX = "Block {block_id} waits for "  # Followed by the approval id.
_DENIAL_COMMENT_SUFFIX = "It stays blocked (block {block_id})."


def connect_board(board: str | None = None) -> Any:
    """Return a context manager for a connection. Hermes moved `connect_closing` out of `kanban_db` after 0.19.0."""
    module_name = "hermes_cli.kanban_db_connect"
    return import_module(module_name if find_spec(module_name) else "hermes_cli.kanban_db").connect_closing(board=board)


def _get_latest_block(kanban: Any, connection: Any, task_id: str) -> Any:
    """Return the task's most recent `blocked` event, or None if the task is not blocked."""
    task = kanban.get_task(connection, task_id)
    blocks = [event for event in kanban.list_events(connection, task_id) if event.kind == "blocked"]
    return blocks[-1] if task and task.status == "blocked" and blocks else None


def _build_idempotency_key(block: Any) -> str:
    return f"{block.task_id} block {block.id} at {block.created_at}"


def _read_plugin_comments(kanban: Any, connection: Any, block: Any) -> str:
    return "\n".join(
        comment.body for comment in kanban.list_comments(connection, block.task_id) if comment.author == _COMMENT_AUTHOR
    )


def _get_or_create_approval(client: Sayso, kanban: Any, connection: Any, block: Any) -> str:
    """Return the approval id for `block`. Create the approval unless a comment already records its id."""
    comment_prefix = _REQUEST_COMMENT_PREFIX.format(block_id=block.id)
    comments = _read_plugin_comments(kanban, connection, block)
    if match := re.search(rf"^{comment_prefix}(apr_\w+)", comments, re.MULTILINE):
        return match[1]
    payload = block.payload or {}
    args = {"taskId": block.task_id, "reason": payload.get("reason"), "blockKind": payload.get("kind")}
    approval = client.request(
        "kanban-block",
        {name: value for name, value in args.items() if value},
        idempotency_key=_build_idempotency_key(block),
        context_markdown=payload.get("reason"),
        origin={"kind": "kanban", "taskId": block.task_id},
    )
    kanban.add_comment(
        connection, block.task_id, _COMMENT_AUTHOR, f"{comment_prefix}{approval.id}: {approval.review_url}"
    )
    return approval.id


def on_blocked(task_id: str, board: str | None = None, **_: Any) -> None:
    """Request approval as soon as a task is blocked. If that fails, `watch_boards` requests it later."""
    from hermes_cli import kanban_db as kanban

    with Sayso(retry_seconds=2) as client, connect_board(board) as connection:
        if block := _get_latest_block(kanban, connection, task_id):
            _get_or_create_approval(client, kanban, connection, block)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("verb", choices=["watch"])
    parser.add_argument("--once", action="store_true", help="poll once and exit, for a timer or cron")
    parser.add_argument("--seconds", type=float, default=3, help="polling interval")


def watch_boards(options: argparse.Namespace) -> None:
    from hermes_cli import kanban_db as kanban

    with Sayso() as client:
        while True:
            failure_count = 0
            for board in kanban.list_boards(include_archived=False):
                with connect_board(board["slug"]) as connection:
                    for task in kanban.list_tasks(connection, status="blocked"):
                        try:
                            _sync_task(client, kanban, connection, task.id)
                        except SaysoError as error:
                            failure_count += 1
                            print(f"{task.id} stays blocked: {error}", file=sys.stderr)
            if options.once:
                sys.exit(1 if failure_count else 0)
            time.sleep(options.seconds)


def _sync_task(client: Sayso, kanban: Any, connection: Any, task_id: str) -> None:
    block = _get_latest_block(kanban, connection, task_id)
    if block is None:
        return
    denial_suffix = _DENIAL_COMMENT_SUFFIX.format(block_id=block.id)
    if denial_suffix in _read_plugin_comments(kanban, connection, block):
        return
    outcome = client.get(_get_or_create_approval(client, kanban, connection, block))
    if outcome.is_open:
        return
    # The idempotency key makes the consume safe to repeat after a crash.
    is_consumed = client.transport.run(client.operations.consume(outcome.id, _build_idempotency_key(block)))
    should_unblock = is_consumed or outcome.decision == "respond"  # `respond` unblocks without approving anything.
    current_block = _get_latest_block(kanban, connection, task_id)
    if current_block and current_block.id == block.id:
        comment = f"{outcome.id}: {replace(outcome, consumed=False).message}"
        kanban.add_comment(
            connection, task_id, _COMMENT_AUTHOR, comment if should_unblock else f"{comment} {denial_suffix}"
        )
        if should_unblock:
            kanban.unblock_task(connection, task_id)
        print(f"{task_id} is {kanban.get_task(connection, task_id).status}. {comment}", flush=True)
