"""Users, authentication and credentials."""
