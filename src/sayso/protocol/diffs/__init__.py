"""Compares texts and parses patches, for display. A diff contains every character of its input."""

from sayso.protocol.diffs.model import Diff
from sayso.protocol.diffs.patches import parse_patch
from sayso.protocol.diffs.texts import diff_edit, diff_texts

__all__ = ["Diff", "diff_edit", "diff_texts", "parse_patch"]
