"""Writes a ZIP file as a stream of chunks, in constant memory."""

import asyncio
import hashlib
import io
import stat
import time
import zipfile
import zlib
from collections.abc import AsyncGenerator, AsyncIterable, Buffer
from datetime import datetime
from typing import Any, Self

from sayso.evidence.audit_manifest import Member

# Compressing this many bytes blocks the event loop for about a millisecond.
_SLICE_BYTES = 64 * 1024
_COMPRESSION_LEVEL = 3
# A proxy or a client closes a download that stays idle, as one with a narrow filter otherwise would.
MAX_IDLE_SECONDS = 1.0


class _UnseekableBuffer(io.RawIOBase):
    """Makes `zipfile` write each member's sizes after its data."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Buffer, /) -> int:
        self._chunks.append(chunk := bytes(data))
        return len(chunk)

    def drain(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


class ZipStream:
    """Only `finish` returns the central directory, so the output of a failed export does not open as a ZIP file."""

    def __init__(self, modified_at: datetime) -> None:
        self.members: dict[str, Member] = {}
        self._modified_at = modified_at
        self._buffer = _UnseekableBuffer()
        self._zip_file = zipfile.ZipFile(self._buffer, "w")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip_file.close()

    async def write_member(self, name: str, content: bytes | AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
        """Yield the archive's next bytes, and then add the member to `members`."""
        info = zipfile.ZipInfo(name, self._modified_at.timetuple()[:6])
        info.compress_type, info.compress_level = zipfile.ZIP_DEFLATED, _COMPRESSION_LEVEL
        info.external_attr = (stat.S_IFREG | 0o600) << 16
        digest, last_output_at = hashlib.sha256(), time.monotonic()
        with self._zip_file.open(info, "w", force_zip64=True) as member_file:  # The size is not known in advance.
            async for chunk in _iter_once(content) if isinstance(content, bytes) else content:
                for offset in range(0, len(chunk), _SLICE_BYTES):
                    digest.update(data := chunk[offset : offset + _SLICE_BYTES])
                    member_file.write(data)
                    if output := self._buffer.drain():
                        yield output
                        last_output_at = time.monotonic()
                    await asyncio.sleep(0)
                if time.monotonic() - last_output_at >= MAX_IDLE_SECONDS:
                    _flush_compressor(member_file)
                    yield self._buffer.drain()
                    last_output_at = time.monotonic()
        self.members[name] = Member(digest.hexdigest(), info.file_size)

    def finish(self) -> bytes:
        self._zip_file.close()
        return self._buffer.drain()


def _flush_compressor(member_file: Any) -> None:
    """Write the pending data and an empty DEFLATE block. `zipfile` has no public API for this."""
    compressor = member_file._compressor
    # Without the call to `compress`, zlib ignores a repeated flush.
    data = compressor.compress(b"") + compressor.flush(zlib.Z_SYNC_FLUSH)
    member_file._compress_size += len(data)
    member_file._fileobj.write(data)


async def _iter_once(content: bytes) -> AsyncGenerator[bytes]:
    yield content
