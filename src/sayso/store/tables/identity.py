"""Users and how they authenticate."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from sayso.store.tables.base import Id, build_partial_index, build_required_column, metadata

users = Table(
    "users",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("email", Id),
    Column("name", Text),
    build_required_column("role", Text),
    Column("password_hash", Text),
    Column("muted", Text),  # Space-separated mail preferences that the user has turned off.
    build_required_column("created_at", BigInteger),
    Column("removed_at", BigInteger),
    Column("suspended_at", BigInteger),
    build_partial_index("users_one_for_each_email", "email", where="removed_at IS NULL", unique=True),
)

# Project keys, personal tokens, sessions and password links. `owner_id` is a project id for a project key, and a user
# id otherwise.
credentials = Table(
    "credentials",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("kind", Text),
    build_required_column("owner_id", Id),
    build_required_column("name", Text),
    build_required_column("secret_hash", LargeBinary, unique=True),
    build_required_column("hint", Text),
    build_required_column("created_at", BigInteger),
    Column("expires_at", BigInteger),
    Column("last_used_at", BigInteger),
    Column("issuer_id", Id),  # The user who issued a password link. Null for the command line and self-service resets.
    Column("agent_id", Id),  # The agent that a project key is bound to.
    Column("warn_at", BigInteger),  # When the expiry warning is due. Null if there is none, or it has been sent.
    Index("credentials_of_owner", "owner_id"),
    build_partial_index("credentials_by_warning_time", "warn_at", where="warn_at IS NOT NULL"),
)

# Accounts at a single sign-on provider.
identities = Table(
    "identities",
    metadata,
    Column("issuer", Id, primary_key=True),
    Column("subject", Id, primary_key=True),
    build_required_column("user_id", Id, ForeignKey("users.id")),
    Column("signed_in_at", BigInteger),
    Column("provisioned_at", BigInteger),  # Set if an allowed group created the user, who then depends on it.
    Column("denied_at", BigInteger),  # Set while the last sign-in showed a provisioned user in no allowed group.
    Index("identities_one_for_each_issuer", "user_id", "issuer", unique=True),
)

# `credential_id` is the authenticator's id for the passkey, and `public_key` is a COSE key.
passkeys = Table(
    "passkeys",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("user_id", Id, ForeignKey("users.id")),
    build_required_column("name", Text),
    build_required_column("credential_id", LargeBinary, unique=True),
    build_required_column("public_key", LargeBinary),
    build_required_column("rp_id", Text),
    build_required_column("sign_count", BigInteger),
    build_required_column("created_at", BigInteger),
    Column("last_used_at", BigInteger),
    Index("passkeys_of_user", "user_id"),
)

# The nonces of the WebAuthn challenges that have been answered.
passkey_nonces = Table(
    "passkey_nonces",
    metadata,
    Column("nonce", Id, primary_key=True),
    build_required_column("expires_at", BigInteger),
    Index("passkey_nonces_by_expiry", "expires_at"),
)

# `delegate_id` may vote for the absent `user_id` until `expires_at`.
delegations = Table(
    "delegations",
    metadata,
    Column("user_id", Id, ForeignKey("users.id"), primary_key=True),
    Column("delegate_id", Id, ForeignKey("users.id"), nullable=False),
    build_required_column("expires_at", BigInteger),
    Index("delegations_by_delegate", "delegate_id"),
)

sign_in_attempts = Table(
    "sign_in_attempts",
    metadata,
    Column("subject", Id, primary_key=True),
    build_required_column("attempts", Integer),
    build_required_column("resets_at", BigInteger),
    Index("sign_in_attempts_by_reset", "resets_at"),
)

# The responses to recent form submissions. `encrypted_response` is null while the first request is in progress.
form_submissions = Table(
    "form_submissions",
    metadata,
    Column("id", Id, primary_key=True),
    build_required_column("expires_at", BigInteger),
    Column("encrypted_response", LargeBinary),
    Index("form_submissions_by_expiry", "expires_at"),
)
