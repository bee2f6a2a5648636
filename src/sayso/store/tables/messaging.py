"""Notifications about approvals, and messages about accounts."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from sayso.store.tables.base import Id, build_partial_index, build_required_column, metadata

# A notification about an approval, to be enqueued at `due_at`.
timers = Table(
    "timers",
    metadata,
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    Column("kind", Id, primary_key=True),
    build_required_column("due_at", BigInteger),
    build_required_column("project_id", Id),
    Index("timers_by_due", "due_at", "project_id"),
    sqlite_with_rowid=False,
)

# One queue for each project, channel and recipient (`user_id` is null for a shared destination). A queue sends one
# message at a time, not before `next_at`. The stored table name is `lanes`.
notification_queues = Table(
    "lanes",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("project_id", Id),
    build_required_column("channel", Text),
    Column("user_id", Id),
    build_required_column("next_at", BigInteger),
    build_required_column("failures", Integer),
    Column("error", LargeBinary),
    Column("lease", BigInteger),  # While it is set, `next_at` is the lease's expiry.
)

# The stored table name is `notices`, and the column `lane` holds the queue's id.
notifications = Table(
    "notices",
    metadata,
    Column("lane", Id, ForeignKey("lanes.id"), primary_key=True),
    Column("id", Id, primary_key=True),
    build_required_column("approval_id", Id),
    build_required_column("kind", Text),
    build_required_column("created_at", BigInteger),
    sqlite_with_rowid=False,
)

# The stored table name is `cards`. The column `place` identifies a posted message that the channel keeps updating.
message_references = Table(
    "cards",
    metadata,
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    Column("channel", Id, primary_key=True),
    build_required_column("place", Text),
)

# `send_at` is null once the mail is sent or abandoned. While `lease` is set, it is the lease's expiry.
account_messages = Table(
    "account_messages",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("user_id", Id, ForeignKey("users.id")),
    build_required_column("created_at", BigInteger),
    build_required_column("subject", LargeBinary),
    build_required_column("text", LargeBinary),
    Column("read_at", BigInteger),
    Column("send_at", BigInteger),
    build_required_column("failure_count", Integer),
    Column("error", LargeBinary),
    Column("lease", BigInteger),
    Index("account_messages_of_user", "user_id", "id"),
    build_partial_index("account_messages_by_send_time", "send_at", where="send_at IS NOT NULL"),
)
