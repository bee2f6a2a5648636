"""Approvals, their delivery jobs, and what a decision leaves for later requests."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from sayso.domain.approval import OPEN_STATES
from sayso.store.tables.base import Id, build_partial_index, build_required_column, metadata

# The query planner uses a partial index only if the query contains the same literal condition.
IS_PENDING = "state = 'pending'"
IS_UNANSWERED = "state IN ('recording', 'expired', 'cancelled', 'resume_failed')"
HAS_OPEN_STATE = "state IN ({})".format(", ".join(f"'{state}'" for state in OPEN_STATES))
IS_OPEN = f"{HAS_OPEN_STATE} OR usable_until IS NOT NULL"

# The mutable part of an approval. It is kept narrow, because every transition rewrites the row.
approvals = Table(
    "approvals",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("project_id", Id, ForeignKey("projects.id")),
    build_required_column("state", Text),
    build_required_column("created_at", BigInteger),
    build_required_column("expires_at", BigInteger),
    Column("assigned_user_id", Id),
    Column("risk", Id),
    Column("verdict", Text),
    Column("decided_at", BigInteger),
    Column("failing_since", BigInteger),
    Column("key_fingerprint", LargeBinary),
    Column("request_fingerprint", LargeBinary),
    Column("pause_group", Id),
    # A hash of the project, action name and arguments. Zero once the approval is erased.
    build_required_column("action_key", BigInteger),
    build_required_column("action_name", LargeBinary),
    Column("decision", LargeBinary),
    build_required_column("progress", LargeBinary),
    Column("usable_until", BigInteger),  # Null unless it is approved, unused and not yet stored as expired.
    Column("execution", Text),  # An `ExecutionStatus`. Null unless a result is expected or reported.
    Column("run_key", BigInteger),  # A hash of the agent's run id. Null if it sent none, or after erasure.
    Column("bound_agent_id", Id),  # The `agent_id` of the key that created it.
    build_partial_index(
        "approvals_of_bound_agent", "bound_agent_id", "project_id", "id", where="bound_agent_id IS NOT NULL"
    ),
    Index("approvals_of_project", "project_id", "id"),
    build_partial_index("approvals_of_run", "run_key", "id", "project_id", where="run_key IS NOT NULL"),
    build_partial_index("approvals_of_group", "pause_group", "id", where="pause_group IS NOT NULL"),
    Index("approvals_of_action", "action_key", "id"),
    build_partial_index("approvals_failing", "failing_since", where="failing_since IS NOT NULL"),
    build_partial_index(
        "approvals_open", "id", "state", "expires_at", "project_id", "risk", "usable_until", where=IS_OPEN
    ),
    build_partial_index("approvals_by_validity", "usable_until", "project_id", where="usable_until IS NOT NULL"),
    build_partial_index(
        "approvals_by_execution", "execution", "id", "project_id", "risk", where="execution IS NOT NULL"
    ),
    build_partial_index("approvals_by_risk", "risk", "id", where="risk IS NOT NULL"),
    build_partial_index("approvals_unanswered", "state", "id", "project_id", where=IS_UNANSWERED),
    build_partial_index("approvals_by_deadline", "expires_at", "project_id", "state", where=IS_PENDING),
    build_partial_index("approvals_by_decision_time", "decided_at", "project_id", where="decided_at IS NOT NULL"),
    build_partial_index(
        "approvals_one_for_each_request", "request_fingerprint", where="request_fingerprint IS NOT NULL", unique=True
    ),
    build_partial_index(
        "approvals_one_undecided_for_each_key",
        "key_fingerprint",
        where=f"key_fingerprint IS NOT NULL AND {IS_PENDING}",
        unique=True,
    ),
    sqlite_with_rowid=False,
)

# The immutable part of an approval. Small columns come first, so that SQLite can read them without the large ones.
requests = Table(
    "requests",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),  # For the search index.
    build_required_column("approval_id", Id, ForeignKey("approvals.id"), unique=True),
    build_required_column("headline", LargeBinary),
    build_required_column("proposed_sha256", Text),
    build_required_column("pause", LargeBinary),
    build_required_column("sealed_handle", LargeBinary),
    build_required_column("search_text", Text),
    build_required_column("envelope", LargeBinary),
)

# Comments and assignments. The stored table name is `notes`.
comments = Table(
    "notes",
    metadata,
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    Column("id", Id, primary_key=True),
    build_required_column("note", LargeBinary),
)

# The outbox. While `lease` is set, `due_at` is the lease's expiry.
jobs = Table(
    "jobs",
    metadata,
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    Column("stage", Id, primary_key=True),
    build_required_column("project_id", Id),
    build_required_column("destination", Id),
    Column("run_key", LargeBinary),
    build_required_column("due_at", BigInteger),
    Column("lease", BigInteger),
    Index("jobs_by_route", "project_id", "destination", "due_at"),
    build_partial_index("jobs_one_call_for_each_run", "run_key", where="lease IS NOT NULL", unique=True),
    sqlite_with_rowid=False,
)

# `approval_id` is the approval whose accept created the grant. `lookup_key` hashes what every covered request shares.
grants = Table(
    "grants",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("project_id", Id, ForeignKey("projects.id")),
    build_required_column("approval_id", Id, ForeignKey("approvals.id")),
    build_required_column("user_id", Id),
    build_required_column("key_id", Id),
    build_required_column("lookup_key", Id),
    build_required_column("created_at", BigInteger),
    build_required_column("expires_at", BigInteger),
    Column("revoked_at", BigInteger),
    build_required_column("match", Text),
    Column("args_sha256", Text),
    Column("command_prefix", LargeBinary),
    Index("grants_one_for_each_approval", "approval_id", unique=True),
    Index("grants_by_lookup_key", "lookup_key", "expires_at"),
    Index("grants_by_expiry", "expires_at"),
)

# The approvals that a grant has accepted.
grant_uses = Table(
    "grant_uses",
    metadata,
    Column("grant_id", Id, ForeignKey("grants.id"), primary_key=True),
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    sqlite_with_rowid=False,
)

# The definition that later requests for a tool are compared with. `tool_key` is a hash of its server and action name.
# `approval_id` has no foreign key, because a rule's baseline is inserted before its approval.
tool_baselines = Table(
    "tool_baselines",
    metadata,
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    Column("tool_key", LargeBinary, primary_key=True),
    build_required_column("sha256", Text),
    build_required_column("approval_id", Id),
    Column("approved_at", BigInteger),  # Null if only a rule has accepted the definition.
    # The values that the last approval replaced, which its revocation restores.
    Column("previous_sha256", Text),
    Column("previous_approval_id", Id),
    Column("previous_approved_at", BigInteger),
)
