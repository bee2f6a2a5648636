"""A comment or an assignment on an approval. It is not evidence, and is never sent to the agent."""

import msgspec
from msgspec import field


class Comment(msgspec.Struct, frozen=True, omit_defaults=True):
    at: int = field(name="at")
    by: str = field(name="by")
    text: str | None = field(default=None, name="text")
    is_assignment: bool = field(default=False, name="is_hand_over")
    to: str | None = field(default=None, name="to")  # The new assignee, or None if the approval was unassigned.
