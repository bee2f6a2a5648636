"""Which characters are invisible, and how pages, the terminal, mail and chat escape them. Standard library only."""

import json
import re
import unicodedata
from collections.abc import Callable
from itertools import groupby

# C0 and C1 controls except tab and line breaks, Unicode's default-ignorable code points (which include the bidi
# controls, tags and variation selectors), unusual spaces, blank glyphs, surrogates and the BMP's noncharacters.
_INVISIBLE_RUN = re.compile(
    "([\0-\x08\x0b-\x1f\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f\u2000-\u200f"
    "\u2028-\u202f\u205f-\u206f\u2800\u3164\ud800-\udfff\ufdd0-\ufdef\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc\ufffe\uffff"
    "\U0001bca0-\U0001bca3\U0001d159\U0001d173-\U0001d17a\U000e0000-\U000e0fff])"
    r"(?:(?<=\r)(?!\n)|(?<!\r)\1*+)"  # CR counts only outside CRLF.
)
# Combining marks stack without limit and then cover adjacent lines. No script needs more than this.
_MAX_COMBINING_MARKS = 4
# It starts with a plain range, which the regex engine searches five times faster than a repetition or a category.
_POSSIBLE_MARK_SEQUENCE = re.compile(rf"[^\0-\u02ff](?<!\w)[^\w\0-\u02ff]{{{_MAX_COMBINING_MARKS},}}")
# Matches the output of _CategoryTable. Format characters between the marks do not interrupt the stacking.
_EXCESS_MARKS = re.compile(rf"(?:MF*+){{{_MAX_COMBINING_MARKS}}}(M[MF]*+)")
# str.translate holds the GIL, so escape_json calls it on chunks of this length.
_CHUNK_LENGTH = 65_536


class _CategoryTable(dict[int, str]):
    """For str.translate: M for a combining mark, F for a format character and a space for any other."""

    def __missing__(self, code_point: int) -> str:
        category = unicodedata.category(chr(code_point))
        return self.setdefault(code_point, {"Mn": "M", "Me": "M", "Cf": "F"}.get(category, " "))


def _replace_excess_marks(text: str, format_marks: Callable[[str], str]) -> str:
    category_table = _CategoryTable()

    def replace_in_sequence(match: re.Match[str]) -> str:
        sequence, parts, index = match[0], [], 0
        for excess in _EXCESS_MARKS.finditer(sequence.translate(category_table)):
            parts += [sequence[index : excess.start(1)], format_marks(sequence[excess.start(1) : excess.end()])]
            index = excess.end()
        return "".join(parts) + sequence[index:]

    return text if text.isascii() else _POSSIBLE_MARK_SEQUENCE.sub(replace_in_sequence, text)


def replace_invisible_characters(text: str, format_run: Callable[[str], str]) -> str:
    """Replace each run of one invisible character, or of one excess combining mark, with format_run(run)."""
    if text.isascii() and text.isprintable():
        return text
    text = _INVISIBLE_RUN.sub(lambda match: format_run(match[0]), text)
    return _replace_excess_marks(text, lambda marks: "".join(format_run("".join(run)) for _, run in groupby(marks)))


def has_invisible_characters(text: str) -> bool:
    return bool(_INVISIBLE_RUN.search(text)) or _replace_excess_marks(text, lambda _: "") != text


def describe_run(run: str) -> str:
    """Return the code point of run's character, and the count if it repeats."""
    return f"U+{ord(run[0]):04X}" + (f" \N{MULTIPLICATION SIGN}{len(run):,}" if len(run) > 1 else "")


def escape_run(run: str) -> str:
    return f"⟦{describe_run(run)}⟧"


def escape_text(text: str) -> str:
    """Escape invisible characters as ⟦U+202E⟧. Tabs and line breaks are kept."""
    return replace_invisible_characters(text, escape_run)


def escape_line(value: object) -> str:
    """Like escape_text, but also escape tabs and line breaks, so that value cannot forge a line or a column."""
    text = escape_text(str(value))
    for character in "\t\r\n":
        text = text.replace(character, escape_run(character))
    return text


def split_lines(text: str) -> list[str]:
    """Split at LF and CRLF only. str.splitlines also consumes invisible characters, such as U+2028."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _escape_as_ascii(text: str) -> str:
    return json.dumps(text)[1:-1]


def _escape_json_chunk(chunk: str) -> str:
    if not _INVISIBLE_RUN.search(chunk):
        return chunk
    # One table lookup for each character is several times faster than one callback for each match.
    return chunk.translate(
        {
            ord(character): _escape_as_ascii(character) if _INVISIBLE_RUN.match(character) else character
            for character in set(chunk)
        }
    )


def escape_json(json_text: str) -> str:
    r"""Escape invisible characters as \u202e. The result parses to the same value as json_text."""
    chunks = (json_text[index : index + _CHUNK_LENGTH] for index in range(0, len(json_text), _CHUNK_LENGTH))
    return _replace_excess_marks("".join(map(_escape_json_chunk, chunks)), _escape_as_ascii)


def format_json(value: object) -> str:
    return escape_json(json.dumps(value, ensure_ascii=False))
