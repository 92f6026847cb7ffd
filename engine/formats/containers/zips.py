"""Opens a zip, whole or cut short. zipfile takes too long over a large directory, and does not count its entries."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial

from ...base import limits
from ...base.frozen import frozen
from ...base.progress import allow_cancel, report
from ...core.blobs import CHUNK, Blob, Memory
from ...core.checksums import Summed
from ...core.scratch import spill
from ..damage import not_a_checkpoint
from ..source import Archive, Member, member_name, small

SIGNATURE = b"PK\3\4"
DESCRIPTOR = b"PK\7\x08"
LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
DIRECTORY_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
END = struct.Struct("<4s6xHII2x")
END_64 = struct.Struct("<4s28xQQQ")
LOCATOR_SIZE = 20
SEE_ZIP64 = 0xFFFFFFFF
ENCRYPTED = 1
HAS_DESCRIPTOR = 8
UTF_8 = 0x800
MOST_FILES = limits.TENSORS + 10_000  # a record for each tensor, and a TorchScript file's code
WINDOW = 1 << 14


@frozen(slots=True)
class _Entry:
    name: bytes
    flags: int
    method: int
    crc: int
    packed_size: int
    size: int
    offset: int


def open_zip(blob: Blob) -> Archive:
    try:
        entries = _directory(blob)
    except (EOFError, ValueError, struct.error):
        return _salvage(blob)
    limits.enforce(sum(entry.size for entry in entries), limits.UNPACKED_BYTES, "bytes once unpacked")
    reader = _Reader(blob)
    members = {}
    compressed = set()
    for entry in entries:
        if entry.flags & ENCRYPTED:
            raise not_a_checkpoint("The zip is protected by a password", "Unpack it, then open its files.")
        name = member_name(_decoded(entry))
        if not entry.name.endswith((b"/", b"\\")):
            members[name] = Member(partial(reader.load, entry), entry.crc)
        if entry.method:
            compressed.add(name)
    return Archive("zip", members, False, frozenset(compressed), blob)


def _decoded(entry: _Entry) -> str:
    if entry.flags & UTF_8 or entry.name.isascii():
        return entry.name.decode(errors="replace")
    return entry.name.decode("cp437")


def _directory(blob: Blob) -> list[_Entry]:
    count, directory = _find_directory(blob)
    limits.enforce(count, MOST_FILES, "files in an archive")
    data = small(directory)
    entries: list[_Entry] = []
    position = 0
    while position < len(data):
        if not len(entries) % 1024:
            allow_cancel()
            limits.enforce(len(entries), MOST_FILES, "files in an archive")
        fields = DIRECTORY_ENTRY.unpack_from(data, position)
        signature, flags, method, crc, packed_size, size, name_size, extra_size, comment_size, offset = fields
        if signature != b"PK\1\2":
            raise ValueError("not a directory entry")
        name_start = position + DIRECTORY_ENTRY.size
        extra_start = name_start + name_size
        if SEE_ZIP64 in (size, packed_size, offset):
            extra = data[extra_start : extra_start + extra_size]
            size, packed_size, offset = _widened([size, packed_size, offset], extra)
        entries.append(_Entry(data[name_start:extra_start], flags, method, crc, packed_size, size, offset))
        position = extra_start + extra_size + comment_size
    # A writer without zip64 lets the count wrap around, or stops it at its largest value.
    if (len(entries) - count) % 0x10000 and count != 0xFFFF:
        raise ValueError("the directory has lost entries")
    return entries


def _find_directory(blob: Blob) -> tuple[int, Blob]:
    tail_start = max(blob.size - END.size - 0xFFFF, 0)  # a comment may follow the end record
    found = blob.peek(tail_start, blob.size).rfind(b"PK\5\6")
    if found < 0:
        raise EOFError
    end = tail_start + found
    _, count, size, offset = END.unpack(blob.peek(end, END.size))
    if blob.peek(end - LOCATOR_SIZE, 4) == b"PK\6\7":
        end -= LOCATOR_SIZE + END_64.size
        _, count, size, offset = END_64.unpack(blob.peek(end, END_64.size))
    if offset + size != end:  # in a cut file, that was the end of a zip that is stored inside it
        raise EOFError
    return count, blob.part(offset, size)


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    """Replaces the numbers that did not fit in 32 bits with those that zip64 lists in an extra field."""
    while struct.unpack_from("<H", extra)[0] != 1:
        extra = extra[4 + struct.unpack_from("<H", extra, 2)[0] :]
    wide = list(struct.unpack_from(f"<{numbers.count(SEE_ZIP64)}Q", extra, 4))
    return [wide.pop(0) if number == SEE_ZIP64 else number for number in numbers]


class _Reader:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.window = (0, b"")  # one read serves the headers of many small members

    def load(self, entry: _Entry) -> Blob:
        """Returns a member's bytes. One whose header is gone is empty, so that its tensors count as lost."""
        header_size = LOCAL_HEADER.size + len(entry.name)
        header = self._peek(entry.offset, header_size)
        if len(header) < header_size or not header.startswith(SIGNATURE):
            return Memory(b"")
        name_size, extra_size = LOCAL_HEADER.unpack_from(header)[-2:]
        if name_size != len(entry.name) or not header.endswith(entry.name):
            raise ValueError(f"the zip has two names for {_decoded(entry)}")
        start = entry.offset + header_size + extra_size
        if start + entry.packed_size <= self.blob.size:
            data: Blob = Summed(self.blob, start, entry.packed_size)
        else:
            data = self.blob.part(min(start, self.blob.size), max(self.blob.size - start, 0))
        if entry.method == zipfile.ZIP_STORED:
            return data
        if entry.method == zipfile.ZIP_DEFLATED:
            return _inflated(data, entry.size)[0]
        if entry.method not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            raise not_a_checkpoint("The zip is compressed by a method that is not read here", "Unpack it first.")
        info = zipfile.ZipInfo(_decoded(entry))
        info.compress_type = entry.method
        info.compress_size = entry.packed_size
        info.file_size = entry.size
        return spill(iter(partial(zipfile.ZipExtFile(data.open(), "r", info).read, CHUNK), b""))

    def _peek(self, offset: int, size: int) -> bytes:
        start, data = self.window
        if offset < start or offset + size > start + len(data):
            start, data = self.window = offset, self.blob.peek(offset, max(size, WINDOW))
        return data[offset - start : offset - start + size]


def _inflated(data: Blob, most: int) -> tuple[Blob, int | None]:
    """Inflates a member, and returns the length used if it is whole. zipfile would reject torch's all-zero CRCs."""
    inflater = zlib.decompressobj(-15)
    used = 0

    def chunks() -> Iterator[bytes]:
        nonlocal used
        made = 0
        try:
            while not inflater.eof and made <= most:
                pending = inflater.unconsumed_tail
                if not pending:
                    pending = data.peek(used, 1 << 16)
                    used += len(pending)
                chunk = inflater.decompress(pending, CHUNK)
                if not chunk and not pending:
                    return
                made += len(chunk)
                yield chunk
        except zlib.error:
            return

    return spill(chunks()), used - len(inflater.unused_data) if inflater.eof else None


def _salvage(blob: Blob) -> Archive:
    """Walks the local headers of a zip that has lost its directory. The last member may be partial."""
    members: dict[str, Member] = {}
    position = 0
    while True:
        header = blob.peek(position, LOCAL_HEADER.size)
        if len(header) < LOCAL_HEADER.size or not header.startswith(SIGNATURE):
            break
        report("Salvaging", position, blob.size)
        limits.enforce(len(members), MOST_FILES, "files in an archive")
        _, flags, method, crc, size, _, name_size, extra_size = LOCAL_HEADER.unpack(header)
        name = blob.peek(position + LOCAL_HEADER.size, name_size).decode(errors="replace")
        start = position + LOCAL_HEADER.size + name_size + extra_size
        if start > blob.size or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            break
        if size == SEE_ZIP64:  # zip64 keeps the size in the first extra field
            size = int.from_bytes(blob.peek(start - extra_size + 12, 8), "little")
        data = rest = blob.part(start, blob.size - start)
        if method:
            data, used = _inflated(rest, limits.UNPACKED_BYTES)
        else:
            used = _find_descriptor(rest) if flags & HAS_DESCRIPTOR else size
            if used is None or used > rest.size:
                used = None
            else:
                data = rest.part(0, used)
        position = blob.size if used is None else start + used
        if flags & HAS_DESCRIPTOR and used is not None:
            tail = blob.peek(position, 28)
            crc = int.from_bytes(tail[4:8], "little") if tail[:4] == DESCRIPTOR and len(tail) >= 8 else 0
            position += 16 if tail[16:20] == SIGNATURE else 24
        if not name.endswith("/"):
            members[member_name(name)] = Member(partial(data.part, 0, data.size), 0 if used is None else crc)
    return Archive("zip", members, cut=True, blob=blob)


def _find_descriptor(data: Blob) -> int | None:
    """Returns the offset of the first descriptor that states its own distance from the start."""
    offset = 0
    step = 1 << 12
    while offset < data.size:
        allow_cancel()
        window = data.peek(offset, step + 12)
        found = window.find(DESCRIPTOR)
        while 0 <= found < step:
            if window[found + 8 : found + 12] == struct.pack("<I", (offset + found) & 0xFFFFFFFF):
                return offset + found
            found = window.find(DESCRIPTOR, found + 1)
        offset += step
        step = min(step * 4, CHUNK)
    return None
