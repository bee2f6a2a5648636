"""Recognize one simple shell command of literal words, for rules and grants.

A command must pass two allowlists, which must agree on its word boundaries:

1. `_WORD` admits only text that bash, zsh and dash read literally. The grammar alone is not enough: it reads `*`, `~`
   and `{a,b}` as words, and CR as a separator. This also bounds the time, since the parser is quadratic on `a == == …`.
2. tree-sitter-bash must parse it as one `command` that consists of `_LITERAL_NODE_TYPES`.
"""

import re
import string
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_COMMAND_LENGTH = 4096

_SURROUNDING_WHITESPACE = " \t\n"


def _build_quoted_class(excluded: str) -> str:
    """Return a character class of letters, digits, the space, and ASCII punctuation that is not in `excluded`."""
    return rf"[\w {re.escape(''.join(character for character in string.punctuation if character not in excluded))}]"


_WORD = re.compile(
    rf"""
    (?!(?:''|"")*+=)                      # zsh expands =name to a path.
    (?:
        [\w@%+=:,./-]++                   # No glob: it could expand to a file name that is an option.
      | (?<=\w)~                          # HEAD~1. A tilde expands at the start of a word, and after = or :.
      | '(?:{_build_quoted_class("'\\")}++|\\(?!['\\]))*+'(?!')  # \' and \\ are escapes in fish, and '' can be in zsh.
      | "{_build_quoted_class('"$`\\!')}*+"
    )++
    (?![^ \t])
    """,
    re.VERBOSE,
)
_SEPARATOR = re.compile(r"[ \t]*")
_QUOTED_TEXT = re.compile(r"""(['"])(.*?)\1""")
_LITERAL_NODE_TYPES = frozenset(
    {"command_name", "concatenation", "number", "raw_string", "string", "string_content", "word", '"'}
)
# Reserved words, and builtins that can run an argument as code or change what later commands do. For example,
# `printf -v 'a[$(cmd)]' x` and `test -v 'a[$(cmd)]'` run cmd. The second group exists only in zsh.
_SHELL_SYNTAX_NAMES = frozenset(
    """
    . alias bg bind break builtin caller case command compgen complete compopt continue coproc declare disown do done
    elif else enable esac eval exec exit export fc fg fi for function getopts hash history if in jobs let local logout
    mapfile printf read readarray readonly return select set shift shopt source suspend test then time trap typeset
    ulimit umask unalias unset until wait while

    - autoload bindkey bye disable emulate end float foreach functions getln integer nocorrect noglob print private r
    repeat sched setopt unsetopt vared zformat zle zmodload zparseopts zregexparse zstyle
    """.split()  # noqa: SIM905
)


def parse_simple_command(command: str) -> list[str] | None:
    """Return the unquoted words of `command`, or None unless it is one simple command of literal words."""
    command = command.strip(_SURROUNDING_WHITESPACE) if len(command) <= MAX_COMMAND_LENGTH else ""
    matches = list(_iterate_words(command))
    if not matches or matches[-1].end() < len(command):
        return None
    raw_words = [match[0] for match in matches]
    words = [_remove_quotes(raw_word) for raw_word in raw_words]
    return words if _is_program_name(words[0]) and _matches_grammar(command, raw_words) else None


def parse_command_prefix(prefix: str) -> list[str] | None:
    """Like `parse_simple_command`, for text that a user typed and no shell runs, so a trailing CRLF is harmless."""
    return parse_simple_command(prefix.strip())


def starts_with_words(command: str, prefix_words: Sequence[str]) -> bool:
    """Compare only the first words. This is a cheap necessary condition of `is_command`, never a sufficient one."""
    if len(command) > MAX_COMMAND_LENGTH:
        return False
    matches = islice(_iterate_words(command.strip(_SURROUNDING_WHITESPACE)), len(prefix_words))
    return [_remove_quotes(match[0]) for match in matches] == list(prefix_words)


def is_command(command: str, prefix: str) -> bool:
    """Return whether `command` is one simple command that starts with the words of `prefix`, which must be one too."""
    prefix_words = parse_command_prefix(prefix)
    if prefix_words is None:
        return False
    return starts_with_words(command, prefix_words) and parse_simple_command(command) is not None


def _iterate_words(command: str) -> Iterator[re.Match[str]]:
    """Yield the literal words at the start of `command`, and stop before anything else."""
    offset = 0
    while (separator := _SEPARATOR.match(command, offset)) and (match := _WORD.match(command, separator.end())):
        yield match
        offset = match.end()


def _remove_quotes(raw_word: str) -> str:
    return _QUOTED_TEXT.sub(r"\2", raw_word)


def _is_program_name(word: str) -> bool:
    """`a=b` is an assignment, and `%1` resumes a job."""
    return bool(word) and "=" not in word and not word.startswith("%") and word not in _SHELL_SYNTAX_NAMES


@cache
def _load_grammar() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _matches_grammar(command: str, raw_words: list[str]) -> bool:
    from tree_sitter import Parser

    source = command.encode()
    root = Parser(_load_grammar()).parse(source).root_node  # A Parser is not thread-safe, so none is shared.
    if root.has_error or [child.type for child in root.children] != ["command"]:
        return False
    nodes = root.children[0].children
    parsed_words = [source[node.start_byte : node.end_byte].decode() for node in nodes]
    return parsed_words == raw_words and all(map(_is_literal_node, nodes))


def _is_literal_node(node: Node) -> bool:
    return node.type in _LITERAL_NODE_TYPES and all(map(_is_literal_node, node.children))
