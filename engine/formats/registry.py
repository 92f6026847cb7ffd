"""Lists every reader, and finds the one for a file by its content. To add one, write its module and list it here."""

import lzma
import pickle
import struct
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ..base import limits
from ..base.findings import Refusal, Topic
from ..core.checkpoint import Checkpoint
from ..core.lineage import LeftOut
from . import not_checkpoints
from .containers import archives, bundle, library_archives, zips
from .containers.members import unread_members, with_left_out, with_member_checksums
from .damage import fixed_by_export, with_cut, with_finding
from .other import flax, gguf, keras, mindspore, numpy_files, onnx, safetensors, tensorflow
from .reader import ArchiveReader, FileReader, FolderReader, Reader
from .sharded import deepspeed, distributed, rank_shards, shards
from .source import Archive, Open, Source
from .torch import plain_pickle, torch_export, torch_legacy, torch_tar, torch_zip, torchscript
from .unknown_types import with_unknown_types
from .zero_tail import with_zero_tail

# Among the readers of one kind, the first that matches is taken. Long signatures come before short ones, since a
# safetensors file may start with any byte.
READERS: tuple[Reader, ...] = (
    torch_legacy.READER,
    numpy_files.NPY_READER,
    keras.HDF5_READER,
    gguf.READER,
    tensorflow.INDEX_READER,
    tensorflow.DATA_READER,
    safetensors.READER,
    mindspore.READER,
    plain_pickle.READER,
    onnx.READER,
    flax.READER,
    torch_export.READER,
    torchscript.READER,
    torch_zip.READER,
    torch_tar.READER,
    numpy_files.NPZ_READER,
    keras.KERAS_READER,
    bundle.STABLE_BASELINES_READER,
    not_checkpoints.ORBAX_READER,
    rank_shards.READER,
    distributed.READER,
    deepspeed.READER,
    shards.READER,
)
FORMATS = {form.name: form for reader in READERS for form in reader.formats}
# Malformed input makes a reader, or a library under it, raise one of these.
_MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError, RuntimeError, OSError),
    SystemError,  # NumPy, for text that is no Unicode
    *(SyntaxError, tokenize.TokenError, struct.error, pickle.PickleError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


def format_title(checkpoint: Checkpoint) -> str:
    """Returns the name that people know the checkpoint's format by, such as "PyTorch" or "safetensors shards"."""
    if not checkpoint.is_readable:
        return "Not readable"
    return " ".join(FORMATS[word].title if word in FORMATS else word for word in checkpoint.format.split())


@contextmanager
def damage_as_findings() -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        detail = "It ends inside the part that names its tensors, so none can be recovered. Fetch or save it again."
        raise Refusal.of("truncated", "The file is cut short", detail) from error
    except RecursionError as error:
        raise Refusal.of("over-limit", "Too much to open: levels of nesting", topic=Topic.UNREAD) from error
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        detail = f"Its structure cannot be read ({cause}). Fetch or save it again."
        raise Refusal.of("damaged", "The file is damaged", detail) from error


def read_source(source: Source, depth: int = 0) -> Checkpoint:
    limits.enforce(depth, limits.WRAPPINGS, "archives inside one another")
    with damage_as_findings():
        if distributed.is_ranks_file(source):
            return Checkpoint(rank_shards.FORMAT.name, {}, (rank_shards.one_ranks_file(),))
        if source.head.startswith(zips.SIGNATURE):
            return read_archive(zips.open_zip(source.blob), depth)
        if source.head[257:263] in (b"ustar\0", b"ustar "):
            return read_archive(archives.open_tar(source.blob), depth)
        for reader in READERS:
            if isinstance(reader, FileReader) and reader.matches(source):
                return with_zero_tail(with_unknown_types(reader.read(source)), source.blob)
        if compression := archives.compression_of(source.head):
            return _read_compressed(source, *compression, depth)
        raise not_checkpoints.explain(source)


def _read_compressed(source: Source, kind: str, unpack: archives.Unpack, depth: int) -> Checkpoint:
    blob, cut = archives.decompressed(source.blob, unpack)
    if cut and not blob.size:
        raise EOFError
    inner = read_source(replace(source, blob=blob), depth + 1)
    inner = _with_cut_noted(inner, cut)
    is_library_tar = inner.own_format and inner.pickled is None and not inner.has_finding(Topic.PACKING)
    return inner if is_library_tar else _wrapped(inner, kind)


def read_archive(archive: Archive, depth: int = 0) -> Checkpoint:
    real = {name: member for name, member in archive.members.items() if not _is_macos_litter(name)}
    with damage_as_findings():
        checkpoint = _read_members(replace(archive, members=real), partial(read_source, depth=depth + 1))
    litter = [LeftOut(name, "It is a note of the macOS Finder") for name in archive if name not in real]
    return replace(checkpoint, left_out=(*checkpoint.left_out, *archive.passed_over, *litter))


def _read_members(archive: Archive, open_inner: Open) -> Checkpoint:
    for reader in READERS:
        if isinstance(reader, ArchiveReader) and reader.matches(archive):
            return _completed(reader.read(archive, open_inner), archive)
    while top := _lone_folder(archive):
        archive = archive.under(top)
    folder_readers = [reader for reader in READERS if isinstance(reader, FolderReader)]
    read = next((reader.read for reader in folder_readers if reader.matches(archive)), bundle.read)
    checkpoint = _completed(read(archive, open_inner), archive)
    if archive.kind == "folder":
        return checkpoint
    named = {entry.name for entry in checkpoint.left_out}
    unread = [name for name in unread_members(archive) if name not in named]
    checkpoint = with_left_out(checkpoint, unread, "It is another file of the archive")
    if read is not bundle.read:
        return _wrapped(checkpoint, archive.kind)
    if own_format := library_archives.own_format_of(archive):
        return replace(checkpoint, own_format=own_format, pickled=None)
    suspected = library_archives.suspected_format_of(archive) or checkpoint.own_format
    return _wrapped(replace(checkpoint, own_format=suspected), archive.kind)


def _completed(checkpoint: Checkpoint, archive: Archive) -> Checkpoint:
    checkpoint = with_member_checksums(with_unknown_types(checkpoint), archive)
    return _with_cut_noted(checkpoint, archive.cut)


def _with_cut_noted(checkpoint: Checkpoint, cut: bool) -> Checkpoint:
    """Reports a cut archive even if every tensor in it is whole, since more may have followed."""
    return with_cut(checkpoint, cut) if cut and not checkpoint.has_finding(Topic.CUT) else checkpoint


def _is_macos_litter(name: str) -> bool:
    return "__MACOSX/" in name or "/._" in name or name.startswith("._") or ".DS_Store" in name


def _lone_folder(archive: Archive) -> str:
    """Returns the one folder that holds everything in the archive, or "" if there is none."""
    tops = {name.partition("/")[0] for name in archive}
    if len(tops) != 1:
        return ""
    (top,) = tops
    return "" if top in archive else top


def _wrapped(checkpoint: Checkpoint, kind: str) -> Checkpoint:
    others = replace(checkpoint, findings=checkpoint.findings_except(Topic.PACKING))
    finding = fixed_by_export(
        "wrapped",
        f"The checkpoint is packed in a {kind} archive",
        "The usual loaders do not look inside an archive.",
        "Unpack",
        topic=Topic.PACKING,
    )
    return with_finding(others, finding)
