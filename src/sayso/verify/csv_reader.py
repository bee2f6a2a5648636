"""Read an archive's CSV in bounded memory. Only the form that Sayso writes is valid, as programs differ on the rest."""

import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from sayso.evidence.decision_rows import COLUMNS, encode_header
from sayso.verify.documents import MAX_DOCUMENT_BYTES

_ROW_PATTERN = re.compile(",".join(['"((?:[^"]++|"")*+)"'] * len(COLUMNS)) + "\r\n")


class CsvError(Exception):
    def __init__(self, row_number: int, cause: str) -> None:
        super().__init__(cause)
        self.row_number = row_number


def iter_csv_rows(stream: IO[bytes]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's number, as a spreadsheet shows it, and its cells by column. Raise CsvError if malformed."""
    header = encode_header()
    if stream.read(len(header)) != header:
        raise CsvError(1, "is not the header that this version of Sayso writes")
    row_number, buffer, quote_count = 2, bytearray(), 0
    for line in iter(partial(stream.readline, MAX_DOCUMENT_BYTES + 1), b""):
        buffer += line
        quote_count += line.count(b'"')
        if len(buffer) > MAX_DOCUMENT_BYTES:
            raise CsvError(row_number, "is longer than 64 MiB")
        if quote_count % 2 == 0:  # Otherwise the line break is inside a cell.
            yield row_number, _parse_row(row_number, buffer)
            row_number += 1
            buffer.clear()
    if buffer:
        raise CsvError(row_number, "ends inside a cell")


def _parse_row(row_number: int, raw: bytearray) -> dict[str, str]:
    try:
        match = _ROW_PATTERN.fullmatch(raw.decode())
    except UnicodeDecodeError:
        raise CsvError(row_number, "is not UTF-8") from None
    if match is None:
        raise CsvError(row_number, f"is not {len(COLUMNS)} quoted cells followed by CRLF")
    return {column: cell.replace('""', '"') for column, cell in zip(COLUMNS, match.groups(), strict=True)}
