"""Opens tars, folders and compressed streams, whole or cut short."""

import bz2
import gzip
import lzma
import os
import posixpath
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from ...base import limits
from ...base.findings import Refusal, Topic
from ...base.progress import allow_cancel, cancellable
from ...core.blobs import CHUNK, Blob, File
from ...core.lineage import LeftOut
from ...core.scratch import spill
from ..source import Archive, Member, member_name
from .zips import SIGNATURE, open_zip

__all__ = ["SIGNATURE", "compression_of", "decompressed", "open_folder", "open_tar", "open_zip"]

Unpack = Callable[[Blob], Iterator[bytes]]
_LEAVES_FOLDER = re.compile(r"^/|:|\x00|(^|/)\.\.(/|$)")


def _stream_chunks(opener: Callable[[IO[bytes]], Any], blob: Blob) -> Iterator[bytes]:
    return iter(partial(opener(blob.open()).read1, CHUNK), b"")


def _zlib_chunks(blob: Blob) -> Iterator[bytes]:
    """Unpacks zlib, which is joblib's default, and for which the standard library has no file class."""
    inflater = zlib.decompressobj()
    for chunk in blob.chunks():
        yield inflater.decompress(chunk, CHUNK)
        while inflater.unconsumed_tail and not inflater.eof:
            yield inflater.decompress(inflater.unconsumed_tail, CHUNK)
        if inflater.eof:
            return
    yield inflater.flush()
    if not inflater.eof:
        raise EOFError


_COMPRESSORS: dict[bytes, tuple[str, Unpack]] = {
    b"\x1f\x8b\x08": ("gzip", partial(_stream_chunks, gzip.open)),
    b"BZh": ("bzip2", partial(_stream_chunks, bz2.open)),
    b"\xfd7zXZ\0": ("xz", partial(_stream_chunks, lzma.open)),
    b"\x5d\0\0": ("lzma", partial(_stream_chunks, lzma.open)),
}


def compression_of(head: bytes) -> tuple[str, Unpack] | None:
    for signature, compression in _COMPRESSORS.items():
        if head.startswith(signature):
            return compression
    if not head.startswith((b"x\x01", b"x^", b"x\x9c", b"x\xda")):
        return None
    try:  # so short a signature may also be the start of a text
        return ("zlib", _zlib_chunks) if zlib.decompressobj().decompress(head, 64) else None
    except zlib.error:
        return None


def decompressed(blob: Blob, unpack: Unpack) -> tuple[Blob, bool]:
    """Returns as much as unpacks, and whether the stream was cut short."""
    cut = False

    def chunks() -> Iterator[bytes]:
        nonlocal cut
        try:
            yield from unpack(blob)
        except EOFError:
            cut = True
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise Refusal.of(
                "checksum", "The compressed data is damaged", f"{error}. Fetch it again.", topic=Topic.VALUES
            ) from error

    return spill(chunks()), cut


def open_folder(path: Path, opened: list[Path], recursive: bool = True) -> Archive:
    """Lists a folder as an archive. Each file that a reader asks for is added to `opened`."""

    def load(file: Path) -> Blob:
        opened.append(file)
        return File(file)

    @cache
    def unlisted(name: str) -> Member | None:
        if _LEAVES_FOLDER.search(name) or not os.path.isfile(path / name):
            return None
        return Member(partial(load, path / name))

    members = {}
    passed_over = []
    for folder, folders, files in os.walk(path):
        allow_cancel()
        for entry in (Path(folder, name) for name in sorted([*folders, *files])):
            name = entry.relative_to(path).as_posix()
            if entry.is_file():  # This follows links, as the Hugging Face cache needs.
                members[name] = Member(partial(load, entry))
            elif reason := _why_passed_over(entry):
                passed_over.append(LeftOut(name, reason))
        folders[:] = sorted(name for name in folders if not _is_hidden(name)) if recursive else []
        limits.enforce(len(members), limits.TENSORS, "files in a folder")
    return Archive("folder", members, passed_over=tuple(passed_over), unlisted=unlisted)


def _is_hidden(folder: str) -> bool:
    return folder.startswith(".") and folder != ".data"  # An unpacked torch zip has its version in .data.


def _why_passed_over(entry: Path) -> str:
    """Says why an entry that is no file is not read, or returns "" for a folder that is searched."""
    if not entry.is_dir():
        return "It is no regular file" if entry.exists() else "It is a broken link"
    if entry.is_symlink():
        return "It is a link to a folder"
    return "It is a hidden folder" if _is_hidden(entry.name) else ""


def open_tar(blob: Blob) -> Archive:
    members: dict[str, Member] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=blob.open(), mode="r:") as archive:
        try:
            for entry in cancellable(archive):
                limits.enforce(len(members) + len(links), limits.TENSORS, "files in an archive")
                name = member_name(entry.name)
                if entry.islnk():
                    links[name] = member_name(entry.linkname)
                elif entry.issym():
                    links[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), entry.linkname))
                elif entry.issparse():
                    members[name] = Member(partial(_sparse_member, blob, entry))
                elif entry.isreg():
                    size = max(0, min(entry.size, blob.size - entry.offset_data))
                    members[name] = Member(partial(blob.part, entry.offset_data, size))
        except tarfile.ReadError:
            cut = True
        else:
            # tarfile also stops, without a word, at a header that is missing or fails its checksum.
            cut = blob.peek(archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE)
    members |= {name: members[target] for name, target in links.items() if target in members}
    outside = [LeftOut(name, "It is a link to no file of the archive") for name in links if name not in members]
    return Archive("tar", members, cut, blob=blob, passed_over=tuple(outside))


def _sparse_member(blob: Blob, entry: tarfile.TarInfo) -> Blob:
    limits.enforce(entry.size, limits.UNPACKED_BYTES, "bytes once unpacked")
    with tarfile.open(fileobj=blob.open(), mode="r:") as archive:
        return spill(iter(partial(tarfile.ExFileObject(archive, entry).read, CHUNK), b""))
