"""Every format, recognised by content. To add one, write its module and list it here."""

import lzma
import pickle
import struct
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ..base import limits
from ..base.findings import Refusal, Topic
from ..core.checkpoint import Checkpoint
from . import not_checkpoints
from .containers import archives, bundle, zips
from .containers.members import unread_members, with_left_out, with_member_checksums
from .damage import fixed_by_export, with_cut, with_finding
from .other import flax, gguf, keras, mindspore, numpy_files, onnx, safetensors, tensorflow
from .sharded import deepspeed, distributed, rank_shards, shards
from .source import Archive, Open, Source
from .torch import plain_pickle, torch_export, torch_legacy, torch_tar, torch_zip, torchscript
from .unknown_types import with_unknown_types

# Long signatures come before short ones: a safetensors file may start with any byte.
FILE_FORMATS: tuple[tuple[Callable[[Source], bool], Open], ...] = (
    (torch_legacy.matches, torch_legacy.read),
    (numpy_files.is_npy, numpy_files.read_npy),
    (keras.is_hdf5, keras.read_hdf5),
    (gguf.matches, gguf.read),
    (tensorflow.is_index, tensorflow.read_index),
    (tensorflow.is_data, tensorflow.read_data),
    (safetensors.matches, safetensors.read),
    (mindspore.matches, mindspore.read),
    (plain_pickle.matches, plain_pickle.read),
    (onnx.matches, onnx.read),
    (flax.matches, flax.read),
)
# Formats that are one zip or tar.
ARCHIVE_FORMATS: tuple[tuple[Callable[[Archive], bool], Callable[[Archive, Open], Checkpoint]], ...] = (
    (torch_export.matches, torch_export.read),
    (torchscript.matches, torchscript.read),
    (torch_zip.matches, torch_zip.read),
    (torch_tar.matches, torch_tar.read),
    (numpy_files.is_npz, numpy_files.read_npz),
    (keras.is_keras, keras.read_keras),
    (bundle.is_stable_baselines, bundle.read_stable_baselines),
)
# Formats that are a folder, which someone may have packed.
FOLDER_FORMATS: tuple[tuple[Callable[[Archive], bool], Callable[[Archive, Open], Checkpoint]], ...] = (
    (not_checkpoints.is_orbax, not_checkpoints.refuse_orbax),
    (rank_shards.matches, rank_shards.read),
    (distributed.matches, distributed.read),
    (deepspeed.matches, deepspeed.read),
    (shards.matches, shards.read),
)
# What malformed input makes a reader, or a library under it, raise.
_MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError, RuntimeError, OSError),
    SystemError,  # NumPy, for text that is no Unicode
    *(SyntaxError, tokenize.TokenError, struct.error, pickle.PickleError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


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
            return Checkpoint("torch-distributed", {}, (rank_shards.one_ranks_file(),))
        if source.head.startswith(zips.SIGNATURE):
            return read_archive(zips.open_zip(source.blob), depth)
        if source.head[257:263] in (b"ustar\0", b"ustar "):
            return read_archive(archives.open_tar(source.blob), depth)
        for matches, read in FILE_FORMATS:
            if matches(source):
                return with_unknown_types(read(source))
        if compression := archives.compression_of(source.head):
            return _read_compressed(source, *compression, depth)
        raise not_checkpoints.explain(source)


def _read_compressed(source: Source, kind: str, unpack: archives.Unpack, depth: int) -> Checkpoint:
    blob, cut = archives.decompressed(source.blob, unpack)
    if cut and not blob.size:
        raise EOFError
    inner = read_source(replace(source, blob=blob), depth + 1)
    return _wrapped(_with_cut_noted(inner, cut), kind)


def read_archive(archive: Archive, depth: int = 0) -> Checkpoint:
    open_inner = partial(read_source, depth=depth + 1)
    real = {name: member for name, member in archive.members.items() if not _is_macos_litter(name)}
    with damage_as_findings():
        archive = replace(archive, members=real)
        for matches, read in ARCHIVE_FORMATS:
            if matches(archive):
                return _completed(read(archive, open_inner), archive)
        while top := _lone_folder(archive):
            archive = archive.under(top)
        read = next((read for matches, read in FOLDER_FORMATS if matches(archive)), bundle.read)
        checkpoint = _completed(read(archive, open_inner), archive)
        if archive.kind == "folder":
            return checkpoint
        named = {entry.name for entry in checkpoint.left_out}
        unread = [name for name in unread_members(archive) if name not in named]
        checkpoint = with_left_out(checkpoint, unread, "Another file of the archive")
        return _wrapped(checkpoint, archive.kind)


def _completed(checkpoint: Checkpoint, archive: Archive) -> Checkpoint:
    checkpoint = with_member_checksums(with_unknown_types(checkpoint), archive)
    return _with_cut_noted(checkpoint, archive.cut)


def _with_cut_noted(checkpoint: Checkpoint, cut: bool) -> Checkpoint:
    """Even if all that is in it is whole, more may have followed."""
    return with_cut(checkpoint, cut) if cut and not checkpoint.has_finding(Topic.CUT) else checkpoint


def _is_macos_litter(name: str) -> bool:
    return "__MACOSX/" in name or "/._" in name or name.startswith("._") or ".DS_Store" in name


def _lone_folder(archive: Archive) -> str:
    """The folder that holds everything in the archive; empty if there is none."""
    tops = {name.partition("/")[0] for name in archive}
    if len(tops) != 1:
        return ""
    (top,) = tops
    return "" if top in archive else top


def _wrapped(checkpoint: Checkpoint, kind: str) -> Checkpoint:
    others = replace(checkpoint, findings=checkpoint.findings_except(Topic.PACKING))
    finding = fixed_by_export(
        "wrapped", f"Packed in a {kind} archive", "No stock loader looks inside one.", "Unpack", topic=Topic.PACKING
    )
    return with_finding(others, finding)
