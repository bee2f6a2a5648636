"""Frozen database dumps of released versions. A dump is never changed; a release with a new schema adds one."""
