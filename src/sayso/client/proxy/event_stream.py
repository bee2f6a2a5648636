"""Parses server-sent events."""

import codecs
from collections.abc import AsyncIterator

from sayso.client.proxy.messages import MAX_MESSAGE_BYTES

_DEFAULT_RETRY_SECONDS = 1.0


class OversizedMessageError(Exception):
    pass


def check_message_size(byte_count: int) -> None:
    if byte_count > MAX_MESSAGE_BYTES:
        raise OversizedMessageError


class EventStream:
    """One logical stream, which can continue over several HTTP responses."""

    def __init__(self) -> None:
        self.last_event_id: bytes | None = None
        self.retry_seconds = _DEFAULT_RETRY_SECONDS

    async def read_data(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yield the data of each complete `message` event that has any."""
        data = bytearray()
        event_type, event_id = b"", self.last_event_id
        async for line in _split_lines(chunks):
            name, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
            value = value.removeprefix(b" ")
            if not line:
                self.last_event_id = event_id
                if data.strip() and event_type in (b"", b"message"):
                    yield bytes(data[:-1])
                data, event_type = bytearray(), b""
            elif name == b"data":
                data += value + b"\n"
                check_message_size(len(data))
            elif name == b"event":
                event_type = value
            elif name == b"id" and b"\0" not in value:
                event_id = value or None
            elif name == b"retry" and value.isdigit() and len(value) < 10:
                self.retry_seconds = int(value) / 1000


async def _split_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """httpx's `aiter_lines` also splits at U+2028, which a JSON string can contain."""
    line = bytearray()
    is_after_carriage_return = False
    async for chunk in chunks:
        for piece in chunk.removeprefix(b"\n" if is_after_carriage_return else b"").splitlines(keepends=True):
            line += piece
            check_message_size(len(line))
            if piece.endswith((b"\r", b"\n")):
                yield bytes(line.rstrip(b"\r\n"))
                line.clear()
        is_after_carriage_return = chunk.endswith(b"\r")
