"""Evidence events, their hash chains, and the signed Merkle log. Nothing here does I/O."""
