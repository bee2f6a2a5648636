"""Events and the signed log."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from sayso.store.tables.base import Id, build_partial_index, build_required_column, metadata

# The primary key prevents a fork in the hash chain, and `events_one_decision` prevents a second decision.
events = Table(
    "events",
    metadata,
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    build_required_column("project_id", Id),
    build_required_column("event_id", Id),
    build_required_column("event_type", Text),
    build_required_column("occurred_at", BigInteger),
    build_required_column("content_sha256", Text),
    Column("log_index", BigInteger),
    Column("store_uri", Text),
    Column("store_version", Text),
    Column("body", LargeBinary),
    build_partial_index("events_one_decision", "approval_id", where="event_type = 'decided'", unique=True),
    build_partial_index("events_awaiting_the_log", "project_id", "event_id", where="log_index IS NULL"),
    build_partial_index("events_in_the_log", "project_id", "log_index", where="log_index IS NOT NULL", unique=True),
)

# The log's entries that belong to no approval. `subject` names the object that changed, such as one passkey.
configuration_events = Table(
    "configuration_events",
    metadata,
    Column("event_id", Id, primary_key=True),
    build_required_column("project_id", Id, ForeignKey("projects.id")),
    build_required_column("event_type", Text),
    build_required_column("subject", Id),
    build_required_column("occurred_at", BigInteger),
    build_required_column("content_sha256", Text),
    Column("log_index", BigInteger),
    build_required_column("body", LargeBinary),
    Index("configuration_events_by_subject", "subject", "project_id"),
    build_partial_index("configuration_events_unlogged", "project_id", "event_id", where="log_index IS NULL"),
    build_partial_index(
        "configuration_events_by_log_index", "project_id", "log_index", where="log_index IS NOT NULL", unique=True
    ),
)

# The subjects whose configuration events an approval's bundle includes.
approval_subjects = Table(
    "approval_subjects",
    metadata,
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    Column("subject", Id, primary_key=True),
    sqlite_with_rowid=False,
)

# `send_at` is null unless the project publishes checkpoints to its sink. While `lease` is set, it is the lease's
# expiry.
logs = Table(
    "logs",
    metadata,
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    build_required_column("size", BigInteger),
    Column("checkpoint", Text),
    build_required_column("sent_size", BigInteger),
    Column("send_at", BigInteger),
    build_required_column("tallied_size", BigInteger),  # The entries in the statistics and `approval_terms`.
    Column("lease", BigInteger),
)

log_tiles = Table(
    "log_tiles",
    metadata,
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    Column("level", Integer, primary_key=True, autoincrement=False),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    build_required_column("hashes", LargeBinary),
)

# `time` is the one in `note`. `next_entries_from` is the earliest `occurred_at` of the entries that only later rows
# cover. Neither decreases as `size` grows. `timestamp_token` is a DER-encoded RFC 3161 token for `note`.
timed_checkpoints = Table(
    "timed_checkpoints",
    metadata,
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    Column("size", BigInteger, primary_key=True, autoincrement=False),
    build_required_column("time", BigInteger),
    build_required_column("signed_at", BigInteger),
    build_required_column("next_entries_from", BigInteger),
    build_required_column("note", Text),
    Column("timestamp_token", LargeBinary),
    Index("timed_checkpoints_by_time", "project_id", "time", "size"),
    Index("timed_checkpoints_by_next_entries", "project_id", "next_entries_from", "size"),
    build_partial_index("timed_checkpoints_with_token", "project_id", "size", where="timestamp_token IS NOT NULL"),
)
