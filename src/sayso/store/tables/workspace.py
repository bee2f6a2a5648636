"""The instance, its projects with their rules, and who has a role in them."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from sayso.store.tables.base import Id, build_required_column, metadata

instance = Table(
    "instance",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    build_required_column("wrapped_key", LargeBinary),
    # On SQLite, the last `requests.number` in the search index.
    build_required_column("searchable_through", BigInteger),
    Column("public_url", Text),  # Of the server that started last.
    Column("sso_enforced_at", BigInteger),  # Null while password sign-in is on.
    Column("sso_first_enforced_at", BigInteger),  # Never reset, so that inactive users get only one grace period.
    # The next request to the timestamp authority. While `lease` is set, `timestamp_due_at` is the lease's expiry.
    Column("timestamp_due_at", BigInteger, nullable=False, server_default="0"),
    Column("timestamp_failures", Integer, nullable=False, server_default="0"),
    Column("timestamp_error", Text),
    Column("lease", BigInteger),
)

projects = Table(
    "projects",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("name", Text),
    build_required_column("origin", Text),
    build_required_column("sealed_settings", LargeBinary),
    build_required_column("created_at", BigInteger),
)

# Every version is retained, because an edit is evaluated against the rules in force when the approval was created.
rule_sets = Table(
    "rule_sets",
    metadata,
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    build_required_column("rules", LargeBinary),
)

members = Table(
    "members",
    metadata,
    Column("user_id", Id, ForeignKey("users.id"), primary_key=True),
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    build_required_column("role", Text),
    Index("members_of_project", "project_id"),
)

# `reference` is `team:` and the case-folded name, as rules and routings store it.
teams = Table(
    "teams",
    metadata,
    Column("reference", Id, primary_key=True),
    build_required_column("name", Text),
    build_required_column("created_at", BigInteger),
    Column("follows_provider_since", BigInteger),  # NULL if the provider's group of this name adds no members.
)

team_members = Table(
    "team_members",
    metadata,
    Column("user_id", Id, ForeignKey("users.id"), primary_key=True),
    Column("team", Id, ForeignKey("teams.reference"), primary_key=True),
    build_required_column("source", Text),  # A `MembershipSource`.
    Index("team_members_of_team", "team", "user_id"),
)

project_teams = Table(
    "project_teams",
    metadata,
    Column("team", Id, ForeignKey("teams.reference"), primary_key=True),
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    build_required_column("role", Text),
    Index("project_teams_of_project", "project_id"),
)

unsatisfiable_rules = Table(
    "unsatisfiable_rules",
    metadata,
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    Column("rule_name", LargeBinary, primary_key=True),
)

# The audit log of changes to settings, keys and roles.
activity = Table(
    "activity",
    metadata,
    Column("id", Id, primary_key=True),
    Column("project_id", Id),
    build_required_column("at", BigInteger),
    build_required_column("actor", Text),
    build_required_column("change", LargeBinary),
    Column("reader_change", LargeBinary),  # The text for users who are not admins of the project. Null hides the entry.
    Column("event_id", Text),  # Of its configuration event.
    Column("event_type", Text),
    Column("is_copy", Integer),  # 1 for a project's copy of a workspace entry, and otherwise null.
    Index("activity_of_project", "project_id", "id"),
)
