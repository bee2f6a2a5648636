"""Data that is computed from the other tables, for the inbox and the insights page."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, LargeBinary, Table

from sayso.store.tables.base import Id, build_required_column, metadata

# The inbox's filter index. A foreign key would lock each approval's row, and approvals are never deleted.
# For a pair of terms, `approval_id` is an id prefix and a project id: see `queries/term_pairs.py`.
approval_terms = Table(
    "approval_terms",
    metadata,
    Column("term", BigInteger, primary_key=True, autoincrement=False),
    Column("approval_id", Id, primary_key=True),
    sqlite_with_rowid=False,
)

# The users whose "mine" inbox filter includes an approval.
addressees = Table(
    "addressees",
    metadata,
    Column("user_id", Id, primary_key=True),
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
    sqlite_with_rowid=False,
)

# The approvals and rules whose quorum nobody can meet, as last reported to the project's admins.
unsatisfiable_approvals = Table(
    "unsatisfiable_approvals",
    metadata,
    Column("project_id", Id, primary_key=True),
    Column("approval_id", Id, ForeignKey("approvals.id"), primary_key=True),
)

# Daily outcome statistics for the insights page, aggregated from the log in the background. The stored table name is
# `tallies`, and the column `tally` holds an `OutcomeStatistics`.
outcome_statistics = Table(
    "tallies",
    metadata,
    Column("project_id", Id, ForeignKey("projects.id"), primary_key=True),
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("dimension", Id, primary_key=True),
    Column("name", LargeBinary, primary_key=True),
    build_required_column("tally", LargeBinary),
)
