"""The initial schema."""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def _add_search_index() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        options = "content='', detail=none, columnsize=0, tokenize='trigram case_sensitive 1'"
        op.execute(f"CREATE VIRTUAL TABLE search_index USING fts5(text, {options})")
        return
    # Where the extension is missing or not allowed, searches scan.
    with suppress(sa.exc.DBAPIError), connection.begin_nested():
        op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
        op.execute("CREATE INDEX search_index ON requests USING gin (search_text gin_trgm_ops)")


def upgrade() -> None:
    op.create_table(
        "activity",
        sa.Column("id", Id, nullable=False),
        sa.Column("project_id", Id),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("change", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="activity_pk"),
    )
    op.create_index("activity_of_project", "activity", ["project_id", "id"])
    op.create_table(
        "credentials",
        sa.Column("id", Id, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("owner_id", Id, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.LargeBinary(), nullable=False),
        sa.Column("hint", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger()),
        sa.Column("last_used_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id", name="credentials_pk"),
        sa.UniqueConstraint("secret_hash", name="credentials_secret_hash_unique"),
    )
    op.create_index("credentials_of_owner", "credentials", ["owner_id"])
    op.create_table(
        "instance",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("wrapped_key", sa.LargeBinary(), nullable=False),
        sa.Column("searchable_through", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="instance_pk"),
    )
    op.create_table(
        "lanes",
        sa.Column("id", Id, nullable=False),
        sa.Column("project_id", Id, nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("user_id", Id),
        sa.Column("next_at", sa.BigInteger(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id", name="lanes_pk"),
    )
    op.create_table(
        "projects",
        sa.Column("id", Id, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("sealed_settings", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="projects_pk"),
    )
    op.create_table(
        "sign_in_attempts",
        sa.Column("subject", Id, nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("resets_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("subject", name="sign_in_attempts_pk"),
    )
    op.create_index("sign_in_attempts_by_reset", "sign_in_attempts", ["resets_at"])
    op.create_table(
        "users",
        sa.Column("id", Id, nullable=False),
        sa.Column("email", Id, nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text()),
        sa.Column("muted", sa.Text()),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("removed_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id", name="users_pk"),
    )
    op.create_index("users_one_for_each_email", "users", ["email"], unique=True, **_where("removed_at IS NULL"))
    op.create_table(
        "approvals",
        sa.Column("id", Id, nullable=False),
        sa.Column("project_id", Id, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("assigned_user_id", Id),
        sa.Column("risk", Id),
        sa.Column("verdict", sa.Text()),
        sa.Column("decided_at", sa.BigInteger()),
        sa.Column("failing_since", sa.BigInteger()),
        sa.Column("key_fingerprint", sa.LargeBinary()),
        sa.Column("request_fingerprint", sa.LargeBinary()),
        sa.Column("pause_group", Id),
        sa.Column("action_key", sa.BigInteger(), nullable=False),
        sa.Column("action_name", sa.LargeBinary(), nullable=False),
        sa.Column("decision", sa.LargeBinary()),
        sa.Column("progress", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="approvals_project_id_fk"),
        sa.PrimaryKeyConstraint("id", name="approvals_pk"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "approvals_by_deadline", "approvals", ["expires_at", "project_id", "state"], **_where("state = 'pending'")
    )
    op.create_index(
        "approvals_by_decision_time", "approvals", ["decided_at", "project_id"], **_where("decided_at IS NOT NULL")
    )
    op.create_index("approvals_by_risk", "approvals", ["risk", "id"], **_where("risk IS NOT NULL"))
    op.create_index("approvals_failing", "approvals", ["failing_since"], **_where("failing_since IS NOT NULL"))
    op.create_index("approvals_of_action", "approvals", ["action_key", "id"])
    op.create_index("approvals_of_group", "approvals", ["pause_group", "id"], **_where("pause_group IS NOT NULL"))
    op.create_index("approvals_of_project", "approvals", ["project_id", "id"])
    op.create_index(
        "approvals_one_for_each_request",
        "approvals",
        ["request_fingerprint"],
        unique=True,
        **_where("request_fingerprint IS NOT NULL"),
    )
    op.create_index(
        "approvals_one_undecided_for_each_key",
        "approvals",
        ["key_fingerprint"],
        unique=True,
        **_where("key_fingerprint IS NOT NULL AND state = 'pending'"),
    )
    op.create_index(
        "approvals_open",
        "approvals",
        ["id", "state", "expires_at", "project_id", "risk"],
        **_where("state IN ('pending', 'recording', 'resume_failed')"),
    )
    op.create_index(
        "approvals_unanswered",
        "approvals",
        ["state", "id", "project_id"],
        **_where("state IN ('recording', 'expired', 'cancelled', 'resume_failed')"),
    )
    op.create_table(
        "identities",
        sa.Column("issuer", Id, nullable=False),
        sa.Column("subject", Id, nullable=False),
        sa.Column("user_id", Id, nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="identities_user_id_fk"),
        sa.PrimaryKeyConstraint("issuer", "subject", name="identities_pk"),
    )
    op.create_index("identities_one_for_each_issuer", "identities", ["user_id", "issuer"], unique=True)
    op.create_table(
        "log_tiles",
        sa.Column("project_id", Id, nullable=False),
        sa.Column("level", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("hashes", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="log_tiles_project_id_fk"),
        sa.PrimaryKeyConstraint("project_id", "level", "position", name="log_tiles_pk"),
    )
    op.create_table(
        "logs",
        sa.Column("project_id", Id, nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("checkpoint", sa.Text()),
        sa.Column("sent_size", sa.BigInteger(), nullable=False),
        sa.Column("send_at", sa.BigInteger()),
        sa.Column("tallied_size", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="logs_project_id_fk"),
        sa.PrimaryKeyConstraint("project_id", name="logs_pk"),
    )
    op.create_table(
        "members",
        sa.Column("user_id", Id, nullable=False),
        sa.Column("project_id", Id, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="members_project_id_fk"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="members_user_id_fk"),
        sa.PrimaryKeyConstraint("user_id", "project_id", name="members_pk"),
    )
    op.create_index("members_of_project", "members", ["project_id"])
    op.create_table(
        "notices",
        sa.Column("lane", Id, nullable=False),
        sa.Column("id", Id, nullable=False),
        sa.Column("approval_id", Id, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["lane"], ["lanes.id"], name="notices_lane_fk"),
        sa.PrimaryKeyConstraint("lane", "id", name="notices_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rule_sets",
        sa.Column("project_id", Id, nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("rules", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="rule_sets_project_id_fk"),
        sa.PrimaryKeyConstraint("project_id", "version", name="rule_sets_pk"),
    )
    op.create_table(
        "tallies",
        sa.Column("project_id", Id, nullable=False),
        sa.Column("day", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("dimension", Id, nullable=False),
        sa.Column("name", sa.LargeBinary(), nullable=False),
        sa.Column("tally", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="tallies_project_id_fk"),
        sa.PrimaryKeyConstraint("project_id", "day", "dimension", "name", name="tallies_pk"),
    )
    op.create_table(
        "addressees",
        sa.Column("user_id", Id, nullable=False),
        sa.Column("approval_id", Id, nullable=False),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="addressees_approval_id_fk"),
        sa.PrimaryKeyConstraint("user_id", "approval_id", name="addressees_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cards",
        sa.Column("approval_id", Id, nullable=False),
        sa.Column("channel", Id, nullable=False),
        sa.Column("place", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="cards_approval_id_fk"),
        sa.PrimaryKeyConstraint("approval_id", "channel", name="cards_pk"),
    )
    op.create_table(
        "events",
        sa.Column("approval_id", Id, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("project_id", Id, nullable=False),
        sa.Column("event_id", Id, nullable=False),
        sa.Column("event_type", sa.Text(), nullable=False),
        sa.Column("occurred_at", sa.BigInteger(), nullable=False),
        sa.Column("content_sha256", sa.Text(), nullable=False),
        sa.Column("log_index", sa.BigInteger()),
        sa.Column("store_uri", sa.Text()),
        sa.Column("store_version", sa.Text()),
        sa.Column("body", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="events_approval_id_fk"),
        sa.PrimaryKeyConstraint("approval_id", "seq", name="events_pk"),
    )
    op.create_index("events_awaiting_the_log", "events", ["project_id", "event_id"], **_where("log_index IS NULL"))
    op.create_index(
        "events_in_the_log", "events", ["project_id", "log_index"], unique=True, **_where("log_index IS NOT NULL")
    )
    op.create_index("events_one_decision", "events", ["approval_id"], unique=True, **_where("event_type = 'decided'"))
    op.create_table(
        "jobs",
        sa.Column("approval_id", Id, nullable=False),
        sa.Column("stage", Id, nullable=False),
        sa.Column("project_id", Id, nullable=False),
        sa.Column("destination", Id, nullable=False),
        sa.Column("run_key", sa.LargeBinary()),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("lease", sa.BigInteger()),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="jobs_approval_id_fk"),
        sa.PrimaryKeyConstraint("approval_id", "stage", name="jobs_pk"),
        sqlite_with_rowid=False,
    )
    op.create_index("jobs_by_destination", "jobs", ["destination", "due_at"])
    op.create_index("jobs_one_call_for_each_run", "jobs", ["run_key"], unique=True, **_where("lease IS NOT NULL"))
    op.create_table(
        "notes",
        sa.Column("approval_id", Id, nullable=False),
        sa.Column("id", Id, nullable=False),
        sa.Column("note", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="notes_approval_id_fk"),
        sa.PrimaryKeyConstraint("approval_id", "id", name="notes_pk"),
    )
    op.create_table(
        "requests",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("approval_id", Id, nullable=False),
        sa.Column("headline", sa.LargeBinary(), nullable=False),
        sa.Column("proposed_sha256", sa.Text(), nullable=False),
        sa.Column("pause", sa.LargeBinary(), nullable=False),
        sa.Column("sealed_handle", sa.LargeBinary(), nullable=False),
        sa.Column("search_text", sa.Text(), nullable=False),
        sa.Column("envelope", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="requests_approval_id_fk"),
        sa.PrimaryKeyConstraint("number", name="requests_pk"),
        sa.UniqueConstraint("approval_id", name="requests_approval_id_unique"),
    )
    op.create_table(
        "timers",
        sa.Column("approval_id", Id, nullable=False),
        sa.Column("kind", Id, nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["approval_id"], ["approvals.id"], name="timers_approval_id_fk"),
        sa.PrimaryKeyConstraint("approval_id", "kind", name="timers_pk"),
        sqlite_with_rowid=False,
    )
    op.create_index("timers_by_due", "timers", ["due_at"])
    _add_search_index()
