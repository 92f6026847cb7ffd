"""Opens zips, tars, folders and compressed streams, whole or cut short."""

import bz2
import gzip
import lzma
import os
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from ..base import limits
from ..base.findings import Refusal, Topic
from ..base.progress import allow_cancel, cancellable, report
from ..core.blobs import CHUNK, Blob, File, Memory
from ..core.scratch import spill
from .damage import not_a_checkpoint
from .source import Archive, Member

LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
SIGNATURE, DESCRIPTOR = b"PK\3\4", b"PK\7\x08"
COMPRESSORS: dict[bytes, tuple[str, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b\x08": ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
    b"\xfd7zXZ\0": ("xz", lzma.open),
}


def decompressed(blob: Blob, opener: Callable[[IO[bytes]], Any]) -> tuple[Blob, bool]:
    """As much as unpacks, and whether the stream was cut short."""
    cut = False

    def chunks() -> Iterator[bytes]:
        nonlocal cut
        stream = opener(blob.open())
        try:
            yield from iter(lambda: stream.read1(CHUNK), b"")
        except EOFError:
            cut = True
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise Refusal.of(
                "checksum", "The compressed data is damaged", f"{error}. Fetch it again.", topic=Topic.VALUES
            ) from error

    return spill(chunks()), cut


def open_folder(path: Path, opened: list[Path], recursive: bool = True) -> Archive:
    """Each file that a reader asks for is added to `opened`."""

    def load(file: Path) -> Blob:
        opened.append(file)
        return File(file)

    members = {}
    for folder, folders, files in os.walk(path):
        allow_cancel()
        folders[:] = sorted(name for name in folders if recursive and (not name.startswith(".") or name == ".data"))
        for file in (Path(folder, name) for name in sorted(files)):
            if file.is_file():  # follows links, as the Hugging Face cache needs
                members[file.relative_to(path).as_posix()] = Member(partial(load, file))
        limits.enforce(len(members), limits.TENSORS, "files in a folder")
    return Archive("folder", members)


def open_tar(blob: Blob) -> Archive:
    members: dict[str, Member] = {}
    cut = False
    with tarfile.open(fileobj=blob.open(), mode="r:") as archive:
        try:
            for entry in cancellable(archive):
                limits.enforce(len(members), limits.TENSORS, "files in an archive")
                if entry.isreg() and not entry.issparse():
                    size = max(0, min(entry.size, blob.size - entry.offset_data))
                    members[_name(entry.name)] = Member(partial(blob.part, entry.offset_data, size))
        except tarfile.ReadError:
            cut = True
    return Archive("tar", members, cut, blob=blob)


class _ZipFile(zipfile.ZipFile):
    """zipfile reads a long directory in one go. It takes this attribute for each entry, which lets us cancel."""

    def __getattribute__(self, name: str) -> Any:
        if name == "filelist":
            allow_cancel()
        return super().__getattribute__(name)


def open_zip(blob: Blob) -> Archive:
    try:
        archive = _ZipFile(blob.open())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return _salvage(blob)
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    # In a cut file, zipfile may have found the directory of a zip that is stored inside it.
    if min((entry.header_offset for entry in archive.infolist()), default=0) != 0:
        return _salvage(blob)
    limits.enforce(len(entries), limits.TENSORS * 2, "files in an archive")
    limits.enforce(sum(entry.file_size for entry in entries), limits.UNPACKED_BYTES, "bytes once unpacked")
    if any(entry.flag_bits & 1 for entry in entries):
        raise not_a_checkpoint("The zip is protected by a password", "Unpack it, then open its files.")
    members = {_name(e.filename): Member(partial(_zip_member, blob, archive, e), e.CRC) for e in cancellable(entries)}
    return Archive("zip", members, False, frozenset(_name(e.filename) for e in entries if e.compress_type), blob)


def _name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def _zip_member(blob: Blob, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Blob:
    """A member whose header is gone is empty, so its tensors count as lost."""
    header = blob.peek(entry.header_offset, LOCAL_HEADER.size)
    if len(header) < LOCAL_HEADER.size or not header.startswith(SIGNATURE):
        return Memory(b"")
    start = entry.header_offset + LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack(header)[-2:])
    data = blob.part(min(start, blob.size), max(0, min(entry.compress_size, blob.size - start)))
    if entry.compress_type == zipfile.ZIP_DEFLATED:
        return _inflated(data, entry.file_size)[0]
    return spill(iter(partial(archive.open(entry).read, CHUNK), b"")) if entry.compress_type else data


def _inflated(data: Blob, most: int) -> tuple[Blob, int | None]:
    """Not by zipfile, which rejects the all-zero CRCs that torch may write. Also the length used, if it is whole."""
    inflater, used = zlib.decompressobj(-15), 0

    def chunks() -> Iterator[bytes]:
        nonlocal used
        made = 0
        try:
            while not inflater.eof and made <= most:
                if not (pending := inflater.unconsumed_tail):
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
    while len(header := blob.peek(position, LOCAL_HEADER.size)) == LOCAL_HEADER.size and header[:4] == SIGNATURE:
        report("Salvaging", position, blob.size)
        limits.enforce(len(members), limits.TENSORS * 2, "files in an archive")
        _, flags, method, crc, size, _, name_size, extra_size = LOCAL_HEADER.unpack(header)
        name = blob.peek(position + LOCAL_HEADER.size, name_size).decode(errors="replace")
        start = position + LOCAL_HEADER.size + name_size + extra_size
        if start > blob.size or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            break
        if size == 0xFFFFFFFF:  # zip64 keeps the size in the first extra field
            size = int.from_bytes(blob.peek(start - extra_size + 12, 8), "little")
        data = rest = blob.part(start, blob.size - start)
        if method:
            data, used = _inflated(rest, limits.UNPACKED_BYTES)
        else:
            used = _find_descriptor(rest) if flags & 8 else size if size <= rest.size else None
            data = rest if used is None else rest.part(0, used)
        position = blob.size if used is None else start + used
        if flags & 8 and used is not None:
            tail = blob.peek(position, 28)
            crc = int.from_bytes(tail[4:8], "little") if tail[:4] == DESCRIPTOR and len(tail) >= 8 else 0
            position += 16 if tail[16:20] == SIGNATURE else 24
        if not name.endswith("/"):
            members[_name(name)] = Member(partial(data.part, 0, data.size), 0 if used is None else crc)
    return Archive("zip", members, cut=True, blob=blob)


def _find_descriptor(data: Blob) -> int | None:
    """The first descriptor that states its own distance from the start."""
    offset, step = 0, 1 << 12
    while offset < data.size:
        allow_cancel()
        window, found = data.peek(offset, step + 12), -1
        while 0 <= (found := window.find(DESCRIPTOR, found + 1)) < step:
            if window[found + 8 : found + 12] == struct.pack("<I", (offset + found) & 0xFFFFFFFF):
                return offset + found
        offset, step = offset + step, min(step * 4, CHUNK)
    return None
