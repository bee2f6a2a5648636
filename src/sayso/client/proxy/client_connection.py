"""The stdio connection to the MCP client."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from sayso.client.proxy.messages import (
    INVALID_REQUEST,
    MAX_MESSAGE_BYTES,
    InvalidMessageError,
    Message,
    RequestId,
    build_error,
    parse_client_message,
    split_batch,
)

MAX_BATCH_SIZE = 1000


@dataclass
class _Batch:
    open_count: int = 1  # Its unanswered requests, and one more until all of its elements are read.
    response_lines: list[bytes] = field(default_factory=list)


class ClientConnection:
    """Tracks the client's open requests, so that each gets at most one response. Sending is thread-safe.

    A batch is split into single messages, and its responses are joined again.
    """

    def __init__(self, input_stream: BinaryIO, output_stream: BinaryIO) -> None:
        self._input_stream, self._output_stream = input_stream, output_stream
        self._lock = threading.RLock()
        self._batches_by_open_id: dict[RequestId, _Batch | None] = {}

    def read_messages(self, is_id_in_use: Callable[[RequestId], bool]) -> Iterator[Message]:
        """Yield the valid messages until the input ends, and answer the others with an error."""
        while line := self._input_stream.readline(MAX_MESSAGE_BYTES + 1):
            if len(line) > MAX_MESSAGE_BYTES:
                while line and not line.endswith(b"\n"):
                    line = self._input_stream.readline(MAX_MESSAGE_BYTES)
                self.send(build_error(None, INVALID_REQUEST, f"A message must be at most {MAX_MESSAGE_BYTES:,} bytes."))
            elif line.strip():
                yield from self._parse_line(line, is_id_in_use)

    def _parse_line(self, line: bytes, is_id_in_use: Callable[[RequestId], bool]) -> Iterator[Message]:
        elements = split_batch(line)
        if elements and len(elements) > MAX_BATCH_SIZE:
            self.send(build_error(None, INVALID_REQUEST, f"A batch must have at most {MAX_BATCH_SIZE:,} messages."))
            return
        batch = _Batch() if elements else None
        for text in elements or [line]:
            try:
                message = parse_client_message(text)
                if message.method is not None and (request_id := message.id) is not None:
                    if request_id in self._batches_by_open_id or is_id_in_use(request_id):
                        # Without the id, because the client would take this for the first request's response.
                        raise InvalidMessageError(INVALID_REQUEST, f"The request id {request_id!r} is in use.")
                    with self._lock:
                        self._batches_by_open_id[request_id] = batch
                        if batch:
                            batch.open_count += 1
            except InvalidMessageError as error:
                response = build_error(error.request_id, error.code, str(error))
                batch.response_lines.append(response.line) if batch else self.send(response)
            else:
                yield message
        if batch:
            self._advance_batch(batch, None)

    def send(self, message: Message) -> None:
        self._write_line(message.line)

    def close_request(self, request_id: RequestId | None, response: Message | None) -> bool:
        """Send `response`, which is None for a cancelled request. Return False and send nothing unless it was open."""
        with self._lock:
            if request_id is None or request_id not in self._batches_by_open_id:
                return False
            if batch := self._batches_by_open_id.pop(request_id):
                self._advance_batch(batch, response)
            elif response:
                self.send(response)
            return True

    def list_open_ids(self) -> list[RequestId]:
        with self._lock:
            return list(self._batches_by_open_id)

    def _advance_batch(self, batch: _Batch, response: Message | None) -> None:
        with self._lock:
            batch.open_count -= 1
            if response:
                batch.response_lines.append(response.line)
            if not batch.open_count and batch.response_lines:
                self._write_line(b"[" + b",".join(batch.response_lines) + b"]")

    def _write_line(self, line: bytes) -> None:
        # If the client has closed this pipe, it closes the other one too, which ends the proxy.
        with self._lock, suppress(OSError):
            self._output_stream.write(line + b"\n")
            self._output_stream.flush()
