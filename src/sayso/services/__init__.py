"""The use cases. Services open transactions and check authorization; entry points only parse and render."""
