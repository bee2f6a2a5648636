"""Read an untrusted ZIP file within fixed bounds, without extracting it.

`zipfile` reads only what the central directory lists, while other programs follow the local headers. A file is accepted
only if every byte belongs to a listed member, so that an auditor's unzip program shows the members that were verified.
"""

import io
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Buffer
from operator import attrgetter
from typing import IO, NamedTuple

MAX_MEMBER_COUNT = 10_000
MAX_DIRECTORY_BYTES = 4 * 1024 * 1024
# The members may expand to BASE_EXPANSION_BYTES plus MAX_EXPANSION_RATIO times the size of the file.
BASE_EXPANSION_BYTES = 256 * 1024 * 1024
MAX_EXPANSION_RATIO = 200

LOCAL_HEADER_SIGNATURE = b"PK\3\4"
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")  # Signature, flags, method, CRC, two sizes, name and extra lengths.
_END_RECORD = struct.Struct("<4s6xHI4xH")  # Signature, member count, directory size, comment length.
_ZIP64_END_RECORDS = struct.Struct("<4s28xQQ8x4s16x")  # Signature, member count, directory size, locator signature.
_ZIP64_PLACEHOLDER = 0xFFFFFFFF
_ENCRYPTED_FLAGS = 0x41
_DATA_DESCRIPTOR_FLAG = 0x08
_UTF8_FLAG = 0x800
_CHUNK_BYTES = 64 * 1024


class ArchiveError(Exception):
    """The message continues a sentence whose subject is the archive."""


class ZipMember(NamedTuple):
    info: zipfile.ZipInfo
    data_offset: int


def list_zip_members(file: IO[bytes]) -> list[ZipMember]:
    """Return the members in file order. Raise ArchiveError if the file is malformed or exceeds a bound."""
    file_size = file.seek(0, os.SEEK_END)
    _check_end_records(file, file_size)
    try:
        with zipfile.ZipFile(file) as archive:
            infos, directory_offset = sorted(archive.infolist(), key=attrgetter("header_offset")), archive.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        raise ArchiveError(f"has an invalid central directory ({error})") from None
    if len(infos) > MAX_MEMBER_COUNT:
        raise ArchiveError(f"has more than {MAX_MEMBER_COUNT:,} members")
    expanded_size = sum(info.file_size for info in infos)
    if expanded_size > (max_size := BASE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * file_size):
        raise ArchiveError(
            f"expands to {expanded_size:,} bytes, and the limit for a file of its size is {max_size:,}. "
            "If you trust its source, unzip it and verify the directory"
        )
    offsets = [*(info.header_offset for info in infos), directory_offset]
    if offsets[0] != 0:
        raise ArchiveError("does not start with its first member: bytes were prepended, inserted or removed")
    if offsets[-1] < max(offsets):
        raise ArchiveError("lists a member that starts after its central directory")
    return [_read_member(file, info, end_offset) for info, end_offset in zip(infos, offsets[1:], strict=True)]


def _check_end_records(file: IO[bytes], file_size: int) -> None:
    """Bound the central directory before `zipfile` loads all of it into memory."""
    file.seek(max(file_size - _CHUNK_BYTES, 0))
    tail = file.read().rjust(_ZIP64_END_RECORDS.size + _END_RECORD.size, b"\0")
    signature, member_count, directory_size, comment_length = _END_RECORD.unpack(tail[-_END_RECORD.size :])
    if signature != b"PK\5\6" or comment_length:
        if b"PK\5\6" in tail[: -_END_RECORD.size + 4]:
            raise ArchiveError("has appended bytes or a comment after its end record")
        raise ArchiveError("is truncated, or is not a ZIP file: it has no end record. Download it again")
    *zip64_fields, locator = _ZIP64_END_RECORDS.unpack_from(tail, -_ZIP64_END_RECORDS.size - _END_RECORD.size)
    if locator == b"PK\6\7":
        signature, member_count, directory_size = zip64_fields
        if signature != b"PK\6\6":
            raise ArchiveError("has an invalid ZIP64 end record")
    if member_count > MAX_MEMBER_COUNT or directory_size > MAX_DIRECTORY_BYTES:
        raise ArchiveError(f"has more than {MAX_MEMBER_COUNT:,} members, or a central directory of more than 4 MiB")


def _read_member(file: IO[bytes], info: zipfile.ZipInfo, end_offset: int) -> ZipMember:
    """Check that the member's header, data and descriptor agree with `info` and end exactly at `end_offset`."""
    subject = f"has a member {info.orig_filename[:200]!r} that"
    if info.flag_bits & _ENCRYPTED_FLAGS:
        raise ArchiveError(f"{subject} is encrypted. Unzip it with its password and verify the directory")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ArchiveError(f"{subject} is not compressed with Deflate. Unzip it and verify the directory")
    if stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise ArchiveError(f"{subject} is a symbolic link or a special file")
    if info.filename != info.orig_filename:
        raise ArchiveError(f"{subject} has a second name, or a null byte in its name")
    file.seek(info.header_offset)
    header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size, b"\0")
    signature, flags, method, *local_fields, name_length, extra_length = _LOCAL_HEADER.unpack(header)
    name = file.read(name_length).decode("utf-8" if flags & _UTF8_FLAG else "cp437", "replace")
    fields = (info.CRC, info.compress_size, info.file_size)
    placeholders = (0, _ZIP64_PLACEHOLDER) if flags & _DATA_DESCRIPTOR_FLAG else (_ZIP64_PLACEHOLDER,)
    if (signature, flags, method, name) != (LOCAL_HEADER_SIGNATURE, info.flag_bits, info.compress_type, info.filename):
        raise ArchiveError(f"{subject} has a local header that differs from the central directory")
    if any(local not in (central, *placeholders) for local, central in zip(local_fields, fields, strict=True)):
        raise ArchiveError(f"{subject} has a local size or CRC that differs from the central directory")
    data_offset = file.tell() + extra_length
    descriptors = _build_descriptors(*fields) if flags & _DATA_DESCRIPTOR_FLAG else [b""]
    descriptor_size = end_offset - data_offset - info.compress_size
    if descriptor_size in map(len, descriptors):
        file.seek(end_offset - descriptor_size)
        if file.read(descriptor_size) in descriptors:
            return ZipMember(info, data_offset)
    raise ArchiveError(f"{subject} overlaps the next one, or is followed by bytes that belong to no member")


def _build_descriptors(crc: int, compressed_size: int, size: int) -> list[bytes]:
    """Return the valid encodings of a data descriptor: its signature is optional, and its sizes have 4 or 8 bytes."""
    layouts = ["<IQQ"] if max(compressed_size, size) > _ZIP64_PLACEHOLDER else ["<IQQ", "<III"]
    return [
        prefix + struct.pack(layout, crc, compressed_size, size) for layout in layouts for prefix in (b"PK\7\b", b"")
    ]


def open_zip_member(file: IO[bytes], member: ZipMember) -> IO[bytes]:
    """Return a stream whose reads raise ArchiveError if the data disagrees with the member's sizes or CRC."""
    return io.BufferedReader(_MemberReader(file, member), _CHUNK_BYTES)


class _MemberReader(io.RawIOBase):
    """Unlike `ZipFile.open`, this rejects data after the declared size or after the end of the Deflate stream."""

    def __init__(self, file: IO[bytes], member: ZipMember) -> None:
        self._file = file
        self._info = member.info
        self._offset, self._end_offset = member.data_offset, member.data_offset + member.info.compress_size
        self._decompressor = zlib.decompressobj(-zlib.MAX_WBITS) if member.info.compress_type else None
        self._size = self._crc = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        data = self._read_data(len(view))
        self._size, self._crc = self._size + len(data), zlib.crc32(data, self._crc)
        is_complete = (self._size, self._crc, self._offset) == (self._info.file_size, self._info.CRC, self._end_offset)
        if self._size > self._info.file_size or not (data or is_complete):
            raise self._build_error()
        view[: len(data)] = data
        return len(data)

    def _read_data(self, max_size: int) -> bytes:
        if (decompressor := self._decompressor) is None:
            return self._read_compressed(max_size)
        while not decompressor.eof:
            compressed = decompressor.unconsumed_tail or self._read_compressed(_CHUNK_BYTES)
            try:
                if data := decompressor.decompress(compressed, max_size):
                    return data
            except zlib.error:
                raise self._build_error() from None
            if not (compressed or decompressor.eof):
                raise self._build_error()
        if decompressor.unused_data:
            raise self._build_error()
        return b""

    def _read_compressed(self, max_size: int) -> bytes:
        self._file.seek(self._offset)
        data = self._file.read(min(max_size, self._end_offset - self._offset))
        self._offset += len(data)
        return data

    def _build_error(self) -> ArchiveError:
        return ArchiveError(f"has a member {self._info.filename[:200]!r} whose data does not match its size or CRC")
