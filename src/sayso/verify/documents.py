"""Split a file into JSON documents: JSON Lines, one document, an array, or concatenated pretty-printed ones."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple

import msgspec

from sayso.protocol.exact_json import PARSE_ERRORS, loads
from sayso.verify.report import Problem, Report

MAX_DOCUMENT_BYTES = 64 * 1024 * 1024

_CLOSING_BRACKETS = {b"{": b"}", b"[": b"]"}


class Source(NamedTuple):
    name: str
    size: int
    stream: IO[bytes]


class Document(NamedTuple):
    location: str
    raw: bytes
    value: Any


def iter_documents(source: Source, report: Report) -> Iterator[Document]:
    if source.name.lower().endswith(".json") and 0 < source.size <= MAX_DOCUMENT_BYTES:
        raw = source.stream.read().removeprefix(codecs.BOM_UTF8).strip()
        with suppress(*PARSE_ERRORS):
            yield from _parse_documents(f"{source.name}:1", raw)
            return
        source.stream.seek(0)
    is_empty = True
    for line_number, raw in _iter_raw_documents(source.stream):
        is_empty, location = False, f"{source.name}:{line_number}"
        if len(raw) >= MAX_DOCUMENT_BYTES:
            report.add_problem(
                Problem("unreadable", "is longer than 64 MiB; the rest of the file was not read", location)
            )
            return
        try:
            yield from _parse_documents(location, raw)
        except PARSE_ERRORS as error:
            report.add_problem(Problem("unreadable", f"is truncated, or is not JSON in UTF-8 ({error})", location))
    if is_empty:
        report.add_problem(Problem("unreadable", "is empty", source.name))


def _parse_documents(location: str, raw: bytes) -> list[Document]:
    value = loads(raw)
    if not (isinstance(value, list) and value):
        return [Document(location, raw, value)]
    parts = zip(loads(raw, type=list[msgspec.Raw]), value, strict=True)
    return [
        Document(f"{location}, element {number}", bytes(part), element)
        for number, (part, element) in enumerate(parts, 1)
    ]


def _iter_raw_documents(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield (first line number, text) for each document.

    A line with only an opening bracket starts a multi-line document. The closing bracket at the same indentation
    ends it.
    """
    start_line, buffer, closing_line = 0, bytearray(), b""
    for line_number, line in enumerate(iter(partial(stream.readline, MAX_DOCUMENT_BYTES + 2), b""), 1):
        line = line.removeprefix(codecs.BOM_UTF8)
        if buffer:
            buffer += line
            if line.rstrip() == closing_line or len(buffer) >= MAX_DOCUMENT_BYTES:
                yield start_line, bytes(buffer)
                buffer.clear()
        elif (text := line.strip()) and len(text) == 1 and text in _CLOSING_BRACKETS:
            start_line, closing_line = line_number, line.rstrip()[:-1] + _CLOSING_BRACKETS[text]
            buffer += line
        elif text:
            yield line_number, text
    if buffer:
        yield start_line, bytes(buffer)
