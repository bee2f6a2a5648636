"""Upgrades the schema and the data of release 0.1.0."""

import hashlib
import time
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0002r"
down_revision = "0001"

_Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_DEFAULT_VALIDITY_MS = 24 * 60 * 60 * 1000
_GRACE_PERIOD_MS = 60 * 1000
_ERASED_PROGRESS_KEYS = ("evidence_retries", "resume_retries", "waiting_for", "pause_mark")

_NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "activity": {"reader_change": sa.LargeBinary, "event_id": sa.Text, "event_type": sa.Text, "is_copy": sa.Integer},
    "approvals": {"usable_until": sa.BigInteger, "execution": sa.Text, "run_key": sa.BigInteger, "bound_agent_id": _Id},
    "credentials": {"issuer_id": _Id, "agent_id": _Id, "warn_at": sa.BigInteger},
    "identities": {"signed_in_at": sa.BigInteger, "provisioned_at": sa.BigInteger, "denied_at": sa.BigInteger},
    "instance": {"public_url": sa.Text, "sso_enforced_at": sa.BigInteger, "sso_first_enforced_at": sa.BigInteger},
    "lanes": {"lease": sa.BigInteger},
    "logs": {"lease": sa.BigInteger},
    "users": {"suspended_at": sa.BigInteger},
}


class _Envelope(msgspec.Struct, rename="camel"):
    expires_at: str | None = None


def upgrade() -> None:
    for index_name in ("approvals_open", "jobs_by_destination"):
        op.drop_index(index_name)
    _add_columns()
    _create_identity_tables()
    _create_approval_tables()
    _create_evidence_tables()

    connection = op.get_bind()
    _skip_callbacks_of_consumed_approvals(connection)
    _backfill_validity(connection)
    _complete_erasure(connection)
    _backfill_run_keys(connection)
    _rebuild_timers()
    # Release 0.1.0 stored a password link's issuer in `name`.
    op.execute("UPDATE credentials SET issuer_id = nullif(name, ''), name = '' WHERE kind = 'PASSWORD_LINK'")
    # The statistics contain erased agent ids and edit reasons, and lack votes and cancellations. The worker recounts
    # them from the start of the log, and fills `approval_terms` in the same pass.
    op.execute("DELETE FROM tallies")
    op.execute("UPDATE logs SET tallied_size = 0")

    _create_indexes()


def _build_required_column(name: str, column_type: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False, **options)


def _build_key_column(name: str, column_type: Any = _Id) -> sa.Column[Any]:
    return sa.Column(name, column_type, primary_key=True, autoincrement=False)


def _create_table(name: str, *columns: Any, foreign_keys: dict[str, str] | None = None, **options: Any) -> None:
    """`foreign_keys` maps a column name to the column that it references."""
    constraints = [
        sa.ForeignKeyConstraint([column_name], [target], name=f"{name}_{column_name}_fk")
        for column_name, target in (foreign_keys or {}).items()
    ]
    key_names = [column.name for column in columns if isinstance(column, sa.Column) and column.primary_key]
    op.create_table(name, *columns, sa.PrimaryKeyConstraint(*key_names, name=f"{name}_pk"), *constraints, **options)


def _create_index(name: str, table: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
    condition = sa.text(where) if where else None
    op.create_index(name, table, columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


def _add_columns() -> None:
    for table, columns in _NEW_COLUMNS.items():
        for name, column_type in columns.items():
            op.add_column(table, sa.Column(name, column_type))
    op.add_column("instance", _build_required_column("timestamp_due_at", sa.BigInteger, server_default="0"))
    op.add_column("instance", _build_required_column("timestamp_failures", sa.Integer, server_default="0"))
    op.add_column("instance", sa.Column("timestamp_error", sa.Text))
    op.add_column("instance", sa.Column("lease", sa.BigInteger))


def _create_identity_tables() -> None:
    _create_table(
        "teams",
        _build_key_column("reference"),
        _build_required_column("name", sa.Text),
        _build_required_column("created_at", sa.BigInteger),
        sa.Column("follows_provider_since", sa.BigInteger),
    )
    _create_table(
        "team_members",
        _build_key_column("user_id"),
        _build_key_column("team"),
        _build_required_column("source", sa.Text),
        foreign_keys={"user_id": "users.id", "team": "teams.reference"},
    )
    _create_table(
        "project_teams",
        _build_key_column("team"),
        _build_key_column("project_id"),
        _build_required_column("role", sa.Text),
        foreign_keys={"team": "teams.reference", "project_id": "projects.id"},
    )
    _create_table(
        "delegations",
        _build_key_column("user_id"),
        _build_required_column("delegate_id", _Id),
        _build_required_column("expires_at", sa.BigInteger),
        foreign_keys={"user_id": "users.id", "delegate_id": "users.id"},
    )
    _create_table(
        "passkeys",
        _build_key_column("id"),
        _build_required_column("user_id", _Id),
        _build_required_column("name", sa.Text),
        _build_required_column("credential_id", sa.LargeBinary),
        _build_required_column("public_key", sa.LargeBinary),
        _build_required_column("rp_id", sa.Text),
        _build_required_column("sign_count", sa.BigInteger),
        _build_required_column("created_at", sa.BigInteger),
        sa.Column("last_used_at", sa.BigInteger),
        sa.UniqueConstraint("credential_id", name="passkeys_credential_id_unique"),
        foreign_keys={"user_id": "users.id"},
    )
    _create_table("passkey_nonces", _build_key_column("nonce"), _build_required_column("expires_at", sa.BigInteger))
    _create_table(
        "account_messages",
        _build_key_column("id"),
        _build_required_column("user_id", _Id),
        _build_required_column("created_at", sa.BigInteger),
        _build_required_column("subject", sa.LargeBinary),
        _build_required_column("text", sa.LargeBinary),
        sa.Column("read_at", sa.BigInteger),
        sa.Column("send_at", sa.BigInteger),
        _build_required_column("failure_count", sa.Integer),
        sa.Column("error", sa.LargeBinary),
        sa.Column("lease", sa.BigInteger),
        foreign_keys={"user_id": "users.id"},
    )
    _create_table(
        "form_submissions",
        _build_key_column("id"),
        _build_required_column("expires_at", sa.BigInteger),
        sa.Column("encrypted_response", sa.LargeBinary),
    )


def _create_approval_tables() -> None:
    _create_table(
        "grants",
        _build_key_column("id"),
        _build_required_column("project_id", _Id),
        _build_required_column("approval_id", _Id),
        _build_required_column("user_id", _Id),
        _build_required_column("key_id", _Id),
        _build_required_column("lookup_key", _Id),
        _build_required_column("created_at", sa.BigInteger),
        _build_required_column("expires_at", sa.BigInteger),
        sa.Column("revoked_at", sa.BigInteger),
        _build_required_column("match", sa.Text),
        sa.Column("args_sha256", sa.Text),
        sa.Column("command_prefix", sa.LargeBinary),
        foreign_keys={"project_id": "projects.id", "approval_id": "approvals.id"},
    )
    _create_table(
        "grant_uses",
        _build_key_column("grant_id"),
        _build_key_column("approval_id"),
        foreign_keys={"grant_id": "grants.id", "approval_id": "approvals.id"},
        sqlite_with_rowid=False,
    )
    _create_table(
        "tool_baselines",
        _build_key_column("project_id"),
        _build_key_column("tool_key", sa.LargeBinary),
        _build_required_column("sha256", sa.Text),
        _build_required_column("approval_id", _Id),
        sa.Column("approved_at", sa.BigInteger),
        sa.Column("previous_sha256", sa.Text),
        sa.Column("previous_approval_id", _Id),
        sa.Column("previous_approved_at", sa.BigInteger),
        foreign_keys={"project_id": "projects.id"},
    )
    _create_table(
        "approval_terms",
        _build_key_column("term", sa.BigInteger),
        _build_key_column("approval_id"),
        sqlite_with_rowid=False,
    )
    _create_table(
        "unsatisfiable_approvals",
        _build_key_column("project_id"),
        _build_key_column("approval_id"),
        foreign_keys={"approval_id": "approvals.id"},
    )
    _create_table(
        "unsatisfiable_rules",
        _build_key_column("project_id"),
        _build_key_column("rule_name", sa.LargeBinary),
        foreign_keys={"project_id": "projects.id"},
    )


def _create_evidence_tables() -> None:
    _create_table(
        "configuration_events",
        _build_key_column("event_id"),
        _build_required_column("project_id", _Id),
        _build_required_column("event_type", sa.Text),
        _build_required_column("subject", _Id),
        _build_required_column("occurred_at", sa.BigInteger),
        _build_required_column("content_sha256", sa.Text),
        sa.Column("log_index", sa.BigInteger),
        _build_required_column("body", sa.LargeBinary),
        foreign_keys={"project_id": "projects.id"},
    )
    _create_table(
        "approval_subjects",
        _build_key_column("approval_id"),
        _build_key_column("subject"),
        foreign_keys={"approval_id": "approvals.id"},
        sqlite_with_rowid=False,
    )
    _create_table(
        "timed_checkpoints",
        _build_key_column("project_id"),
        _build_key_column("size", sa.BigInteger),
        _build_required_column("time", sa.BigInteger),
        _build_required_column("signed_at", sa.BigInteger),
        _build_required_column("next_entries_from", sa.BigInteger),
        _build_required_column("note", sa.Text),
        sa.Column("timestamp_token", sa.LargeBinary),
        foreign_keys={"project_id": "projects.id"},
    )


def _create_indexes() -> None:
    _create_index("account_messages_by_send_time", "account_messages", "send_at", where="send_at IS NOT NULL")
    _create_index("account_messages_of_user", "account_messages", "user_id", "id")
    _create_index(
        "approvals_by_execution", "approvals", "execution", "id", "project_id", "risk", where="execution IS NOT NULL"
    )
    _create_index("approvals_by_validity", "approvals", "usable_until", "project_id", where="usable_until IS NOT NULL")
    _create_index(
        "approvals_of_bound_agent",
        "approvals",
        "bound_agent_id",
        "project_id",
        "id",
        where="bound_agent_id IS NOT NULL",
    )
    _create_index("approvals_of_run", "approvals", "run_key", "id", "project_id", where="run_key IS NOT NULL")
    _create_index(
        "approvals_open",
        "approvals",
        "id",
        "state",
        "expires_at",
        "project_id",
        "risk",
        "usable_until",
        where="state IN ('pending', 'recording', 'resume_failed') OR usable_until IS NOT NULL",
    )
    _create_index(
        "configuration_events_by_log_index",
        "configuration_events",
        "project_id",
        "log_index",
        where="log_index IS NOT NULL",
        unique=True,
    )
    _create_index("configuration_events_by_subject", "configuration_events", "subject", "project_id")
    _create_index(
        "configuration_events_unlogged", "configuration_events", "project_id", "event_id", where="log_index IS NULL"
    )
    _create_index("credentials_by_warning_time", "credentials", "warn_at", where="warn_at IS NOT NULL")
    _create_index("delegations_by_delegate", "delegations", "delegate_id")
    _create_index("form_submissions_by_expiry", "form_submissions", "expires_at")
    _create_index("grants_by_expiry", "grants", "expires_at")
    _create_index("grants_by_lookup_key", "grants", "lookup_key", "expires_at")
    _create_index("grants_one_for_each_approval", "grants", "approval_id", unique=True)
    _create_index("jobs_by_route", "jobs", "project_id", "destination", "due_at")
    _create_index("passkey_nonces_by_expiry", "passkey_nonces", "expires_at")
    _create_index("passkeys_of_user", "passkeys", "user_id")
    _create_index("project_teams_of_project", "project_teams", "project_id")
    _create_index("team_members_of_team", "team_members", "team", "user_id")
    _create_index("timed_checkpoints_by_next_entries", "timed_checkpoints", "project_id", "next_entries_from", "size")
    _create_index("timed_checkpoints_by_time", "timed_checkpoints", "project_id", "time", "size")
    _create_index(
        "timed_checkpoints_with_token", "timed_checkpoints", "project_id", "size", where="timestamp_token IS NOT NULL"
    )
    _create_index("timers_by_due", "timers", "due_at", "project_id")


def _skip_callbacks_of_consumed_approvals(connection: sa.Connection) -> None:
    """Release 0.1.0 kept sending the callback of an approval that the agent had already consumed."""
    undelivered = sa.text("SELECT id, progress FROM approvals WHERE state IN ('resuming', 'resume_failed')")
    for approval_id, encoded_progress in connection.execute(undelivered).all():
        progress = msgspec.json.decode(encoded_progress)
        if "consumed_at" in progress:
            progress |= {"owes_answer": False, "resume_retries": None, "waiting_for": None, "is_callback_skipped": True}
            values = {"id": approval_id, "progress": msgspec.json.encode(progress)}
            failing_since = "failing_since" if "evidence_retries" in progress else "NULL"
            changes = f"state = 'done', progress = :progress, failing_since = {failing_since}"
            connection.execute(sa.text(f"UPDATE approvals SET {changes} WHERE id = :id"), values)
            connection.execute(sa.text("DELETE FROM jobs WHERE approval_id = :id AND stage = 'resume'"), values)


def _backfill_validity(connection: sa.Connection) -> None:
    """An approval without `usable_until` counts as expired, so only those of the last 24 hours change."""
    recent_ids = sa.text("SELECT id FROM approvals WHERE decided_at > :since AND verdict IN ('accept', 'edit')")
    read = sa.text(
        "SELECT state, decided_at, progress, pause, envelope"
        " FROM approvals JOIN requests ON approval_id = id WHERE id = :id"
    )
    save = sa.text("UPDATE approvals SET progress = :progress, usable_until = :usable_until WHERE id = :id")
    since = time.time_ns() // 1_000_000 - _DEFAULT_VALIDITY_MS
    for approval_id in connection.scalars(recent_ids, {"since": since}).all():
        row = connection.execute(read, {"id": approval_id}).one()
        progress, usable_until = msgspec.json.decode(row.progress), row.decided_at + _DEFAULT_VALIDITY_MS
        if expires_at := msgspec.json.decode(row.envelope, type=_Envelope).expires_at:
            expires_at_ms = round(datetime.fromisoformat(expires_at.strip().upper()).timestamp() * 1000)
            usable_until = min(usable_until, expires_at_ms + _GRACE_PERIOD_MS)
        is_delivered = row.state == "done" and "destination" in msgspec.json.decode(row.pause)
        is_unused = not (is_delivered or progress.keys() & {"consumed_at", "cancellation", "is_erased"})
        encoded_progress = msgspec.json.encode(progress | {"usable_until": usable_until})
        connection.execute(
            save, {"id": approval_id, "progress": encoded_progress, "usable_until": usable_until if is_unused else None}
        )


def _complete_erasure(connection: sa.Connection) -> None:
    """Remove what release 0.1.0 left of the approvals that it erased. Their `action_key` is 0."""
    for table in ("cards", "timers", "notices"):
        op.execute(f"DELETE FROM {table} WHERE approval_id IN (SELECT id FROM approvals WHERE action_key = 0)")
    op.execute("UPDATE approvals SET risk = NULL WHERE action_key = 0")
    project_ids = "SELECT project_id FROM approvals WHERE action_key = 0"
    connection.execute(
        sa.text(f"UPDATE lanes SET error = :error WHERE error IS NOT NULL AND project_id IN ({project_ids})"),
        {"error": b"The error text was erased."},
    )
    next_batch = sa.text("SELECT id, progress FROM approvals WHERE action_key = 0 AND id > :id ORDER BY id LIMIT 1000")
    save = sa.text("UPDATE approvals SET progress = :progress WHERE id = :id")
    last_id = ""
    while rows := connection.execute(next_batch, {"id": last_id}).all():
        for approval_id, encoded_progress in rows:
            progress = msgspec.json.decode(encoded_progress)
            retained = {key: value for key, value in progress.items() if key not in _ERASED_PROGRESS_KEYS}
            if retained != progress:
                connection.execute(save, {"id": approval_id, "progress": msgspec.json.encode(retained)})
        last_id = rows[-1].id


def _backfill_run_keys(connection: sa.Connection) -> None:
    next_batch = sa.text(
        "SELECT number, approval_id, pause FROM requests WHERE number > :number ORDER BY number LIMIT 1000"
    )
    last_number = -1
    while rows := connection.execute(next_batch, {"number": last_number}).all():
        # The stored run id is the approval's own id if the agent sent none, and empty after erasure.
        updates = [
            {"id": approval_id, "run_key": int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:8]) >> 1}
            for _, approval_id, pause in rows
            if (run_id := msgspec.json.decode(pause)["run_id"]) not in ("", approval_id)
        ]
        if updates:
            connection.execute(sa.text("UPDATE approvals SET run_key = :run_key WHERE id = :id"), updates)
        last_number = rows[-1].number


def _rebuild_timers() -> None:
    """Add `project_id`. SQLite cannot add a NOT NULL column without a default."""
    op.execute(
        "CREATE TABLE timers_0001 AS SELECT approval_id, kind, due_at, project_id"
        " FROM timers JOIN approvals ON id = approval_id"
    )
    op.drop_table("timers")
    _create_table(
        "timers",
        _build_key_column("approval_id"),
        _build_key_column("kind"),
        _build_required_column("due_at", sa.BigInteger),
        _build_required_column("project_id", _Id),
        foreign_keys={"approval_id": "approvals.id"},
        sqlite_with_rowid=False,
    )
    op.execute("INSERT INTO timers SELECT * FROM timers_0001")
    op.drop_table("timers_0001")
