"""The child process that runs Pygments. It reads and writes one JSON document per line, and exits at the end of stdin.

A lexer's regular expression can backtrack for minutes while it holds the GIL. Only a signal to the main thread
interrupts it, so lexing cannot run in a thread of the server. This script imports nothing from sayso, to start quickly.
"""

import json
import signal
import sys
import time
from functools import cache
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String

_TOKEN_CLASSES = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (Keyword, "keyword"),
    (Operator, "operator"),
    (String.Interpol, "variable"),
    (String.Backtick, "variable"),
    (String, "quoted"),
    (Number, "variable"),
    (Name.Variable, "variable"),
    (Name.Tag, "keyword"),
    (Name.Attribute, "keyword"),
    (Name.Builtin, "keyword"),
    (Name.Function, "variable"),
)

_get_lexer = cache(get_lexer_by_name)


@cache
def _get_token_class(token_type: Any) -> str:
    return next((css_class for parent_type, css_class in _TOKEN_CLASSES if token_type in parent_type), "")


def _raise_timeout(*_: object) -> None:
    raise TimeoutError


def _tokenize(source: str, language: str, max_seconds: float) -> tuple[list[tuple[str, str]] | None, float]:
    lexer = _get_lexer(language)
    started_at = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, max_seconds)
        # Unlike get_tokens, this method does not normalize its input.
        tokens = [(_get_token_class(kind), text) for _, kind, text in lexer.get_tokens_unprocessed(source) if text]
        signal.setitimer(signal.ITIMER_PROF, 0)
    except Exception:  # A timeout, or a defect in the lexer.
        signal.setitimer(signal.ITIMER_PROF, 0)
        return None, time.process_time() - started_at
    return tokens, time.process_time() - started_at


if __name__ == "__main__":
    signal.signal(signal.SIGPROF, _raise_timeout)
    for line in sys.stdin:
        print(json.dumps(_tokenize(*json.loads(line))), flush=True)
