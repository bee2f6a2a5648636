"""Wire formats and their validation. This package does no I/O."""
