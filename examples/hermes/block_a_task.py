"""Blocks a task, as a worker does when it needs approval. Needs no model. Run it in Hermes's environment."""

from hermes_cli import kanban_db as kanban
from hermes_cli.plugins import discover_plugins

from sayso.client.hermes.kanban import connect_board

discover_plugins()
with connect_board() as connection:
    task_id = kanban.create_task(connection, title="Refund order OR-123")
    kanban.block_task(connection, task_id, reason="May I refund 100 EUR?")
print(task_id)
