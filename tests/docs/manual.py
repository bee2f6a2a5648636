"""The manual's pages, and the code blocks in them."""

import re
from typing import NamedTuple

from harness.programs import CHECKOUT

# Markdown source by path, relative to the checkout.
PAGES = {
    str(path.relative_to(CHECKOUT)): path.read_text()
    for path in sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")])
}
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    language: str
    code: str
    expected_output: str  # The `text` block that directly follows the code, or "".


def list_examples(markdown):
    return [Example(*groups) for groups in CODE_BLOCK.findall(markdown)]


def get_opening_example(markdown):
    """Return the first example before the first section heading, or None."""
    return next(iter(list_examples(markdown.partition("\n## ")[0])), None)


def matches_output(expected_output, output):
    """Return whether the expected lines occur in `output`, in order. `…` matches any text."""
    fragments = re.split(r"[…\n]", expected_output)
    return re.search(".*?".join(map(re.escape, filter(None, fragments))), output, re.DOTALL) is not None
