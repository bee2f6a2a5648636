"""SQLite's trigram index. It only selects candidates: each word is still matched against the search text.

It is filled in background batches, and requests that are not yet indexed are scanned. PostgreSQL maintains its own
index.
"""

from typing import Any

from sqlalchemy import ColumnElement, and_, bindparam, case, column, func, insert, or_, select, table, update
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from sayso.domain.listing import CONTENT_MARKER, is_short_hex_word
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.tables import instance, requests

BATCH_SIZE = 200
# Indexing a long text would block the writer. _LONG_TEXT_MARKER is indexed instead, and every search matches it.
_MAX_INDEXED_CHARACTERS = 8000
_LONG_TEXT_MARKER = "\x01\x01\x01"
_MAX_TRIGRAMS = 24
_MAX_LIKE_LENGTH = 16
_PAGES_PER_MERGE = 200  # FTS5 starts a full merge when it is given a negative page count.

index = table("search_index", column("rowid"), column("text"), column("search_index"), column("rank"))
indexed_text = case(
    (func.length(requests.c.search_text) > _MAX_INDEXED_CHARACTERS, _LONG_TEXT_MARKER), else_=requests.c.search_text
)

_GET_LAST_INDEXED_NUMBER = Statement(select(instance.c.searchable_through))
_GET_LAST_REQUEST_NUMBER = Statement(select(func.max(requests.c.number)))
_INDEX_RANGE = Statement(
    insert(index).from_select(
        ["rowid", "text"],
        select(requests.c.number, indexed_text).where(
            requests.c.number > bindparam("after"), requests.c.number <= bindparam("through")
        ),
    )
)
_is_indexed_request = and_(
    requests.c.approval_id == bindparam("of_approval"), requests.c.number <= bindparam("through")
)
_REMOVE_REQUEST = Statement(
    insert(index).from_select(
        ["search_index", "rowid", "text"],
        select(bindparam("command"), requests.c.number, indexed_text).where(_is_indexed_request),
    )
)
_RESTORE_REQUEST = Statement(
    insert(index).from_select(["rowid", "text"], select(requests.c.number, indexed_text).where(_is_indexed_request))
)
_MERGE = Statement(insert(index).values(search_index="merge", rank=bindparam("pages")))
_GET_CHANGE_COUNT = Statement(select(func.total_changes()))
_SET_LAST_INDEXED_NUMBER = Statement(update(instance).values(bind_columns("searchable_through")))


class ContainsWord(ColumnElement[bool]):
    """Whether the search text contains the word at `word_index`. `bind_words` gives its parameters.

    LIKE takes time proportional to the text's length times the word's, so it gets only a suffix of the word.
    """

    inherit_cache = False

    def __init__(self, word_index: int, *, is_short_hex: bool) -> None:
        self.word_index = word_index
        self.is_short_hex = is_short_hex


@compiles(ContainsWord)
def _compile_contains_word(element: ContainsWord, compiler: SQLCompiler, **options: Any) -> str:
    word = bindparam(f"word_{element.word_index}", type_=requests.c.search_text.type)
    has_suffix = requests.c.search_text.like(bindparam(f"suffix_{element.word_index}"), escape="/")
    has_word: ColumnElement[bool]
    if element.is_short_hex:
        operator = "GLOB" if compiler.dialect.name == "sqlite" else "~"
        patterns = (bindparam(f"{name}_{element.word_index}", type_=word.type) for name in ("content", "token"))
        has_word = or_(*map(requests.c.search_text.bool_op(operator), patterns))
    elif compiler.dialect.name == "sqlite":
        has_word = func.instr(requests.c.search_text, word) > 0
    else:  # The prefix marks a literal. A regular expression matches in linear time, and strpos does not.
        has_word = requests.c.search_text.regexp_match("***=" + word).is_(True)
    return compiler.process(and_(has_suffix, has_word), **options)


def bind_words(tx: Transaction, words: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word_index, word in enumerate(words):
        suffix = word[-_MAX_LIKE_LENGTH:].replace("/", "//").replace("%", "/%").replace("_", "/_")
        values |= {f"word_{word_index}": word, f"suffix_{word_index}": f"%{suffix}%"}
        if is_short_hex_word(word):
            content_pattern, token_pattern = _build_short_hex_patterns(word, is_glob=has_fts_index(tx))
            values |= {f"content_{word_index}": content_pattern, f"token_{word_index}": token_pattern}
    return values


def _build_short_hex_patterns(word: str, *, is_glob: bool) -> tuple[str, str]:
    """Return a pattern for `word` in the content, and one for `word` as a whole token, also among the ids.

    A number does not match a part of a longer number.
    """
    wildcard, boundary = "*" if is_glob else ".*", "[^0-9]" if word.isdecimal() else ""
    content_pattern = f"{CONTENT_MARKER}{wildcard}{boundary}{word}{boundary}"
    token_pattern = f"[^0-9a-z]{word}[^0-9a-z]"
    return (f"*{content_pattern}*", f"*{token_pattern}*") if is_glob else (content_pattern, token_pattern)


def has_fts_index(tx: Transaction) -> bool:
    return tx.database.dialect.name == "sqlite"


def get_last_indexed_number(tx: Transaction) -> int:
    return int(tx.fetch_scalar(_GET_LAST_INDEXED_NUMBER))


def has_unindexed_batch(tx: Transaction) -> bool:
    return (
        has_fts_index(tx)
        and (tx.fetch_scalar(_GET_LAST_REQUEST_NUMBER) or 0) >= get_last_indexed_number(tx) + BATCH_SIZE
    )


def index_batch(tx: Transaction) -> None:
    if has_unindexed_batch(tx):
        last_indexed_number = get_last_indexed_number(tx)
        tx.execute(_INDEX_RANGE, after=last_indexed_number, through=last_indexed_number + BATCH_SIZE)
        tx.execute(_SET_LAST_INDEXED_NUMBER, searchable_through=last_indexed_number + BATCH_SIZE)


def remove_from_index(tx: Transaction, approval_id: str) -> None:
    """Call this before the search text changes: FTS5 needs the indexed text to delete it."""
    if has_fts_index(tx):
        tx.execute(_REMOVE_REQUEST, of_approval=approval_id, command="delete", through=get_last_indexed_number(tx))


def restore_to_index(tx: Transaction, approval_id: str) -> None:
    if has_fts_index(tx):
        tx.execute(_RESTORE_REQUEST, of_approval=approval_id, through=get_last_indexed_number(tx))


def compact_index(tx: Transaction, *, is_first_step: bool) -> bool:
    """Run one merge step, and return whether more are needed. Deleted trigrams stay in the index until it is merged."""
    if not has_fts_index(tx):
        return False
    previous_change_count = tx.fetch_scalar(_GET_CHANGE_COUNT)
    tx.execute(_MERGE, pages=-_PAGES_PER_MERGE if is_first_step else _PAGES_PER_MERGE)
    return bool(tx.fetch_scalar(_GET_CHANGE_COUNT) - previous_change_count > 1)


def build_match_expression(words: list[str]) -> str | None:
    """Build an FTS5 query. Return None if every word is shorter than a trigram."""
    trigrams = list(dict.fromkeys(word[offset : offset + 3] for word in words for offset in range(len(word) - 2)))
    quoted = ('"{}"'.format(trigram.replace('"', '""')) for trigram in trigrams[:: len(trigrams) // _MAX_TRIGRAMS + 1])
    return f'({" AND ".join(quoted)}) OR "{_LONG_TEXT_MARKER}"' if trigrams else None
