"""Reads NumPy's .npy and .npz files."""

import math
from dataclasses import replace
from typing import Any

from ...core.blobs import Blob
from ...core.checkpoint import Checkpoint
from ...core.tensor import Tensor
from ..arrays import array_value
from ..containers.members import with_trailing_bytes
from ..damage import with_cut
from ..pickles.machine import unpickle
from ..pickles.notes import Notes
from ..pickles.verdict import pickled_checkpoint
from ..reader import ArchiveReader, FileReader, Format
from ..source import Archive, Open, Source
from ..torch.torch_pickles import converter, no_storages

NPY = Format("npy", "NumPy", loader="numpy.load", suffixes=(".npy", ".npz"))
NPZ = Format("npz", "NumPy archive", loader="numpy.load", suffixes=(".npz", ".npy"))
MAGIC = b"\x93NUMPY"


def is_npy(source: Source) -> bool:
    return source.head.startswith(MAGIC)


def is_npz(archive: Archive) -> bool:
    return archive.kind == "zip" and bool(archive) and all(name.endswith(".npy") for name in archive)


def read_npy(source: Source) -> Checkpoint:
    notes = Notes()
    value, end = _array(source.blob, notes)
    return with_trailing_bytes(_checkpoint(NPY.name, value, notes, False), source.blob, end)


def read_npz(archive: Archive, _: Open) -> Checkpoint:
    notes = Notes()
    tree = {}
    for name, member in archive.members.items():
        if archive.cut and not member.crc and member.blob.size < 128:  # cut inside its header
            break
        value, _end = _array(member.blob, notes)
        if isinstance(value, Tensor):
            value = replace(value, checksums=member.checksums)
        else:
            member.is_fetched = True
        tree[name.removesuffix(".npy")] = value
    return _checkpoint(NPZ.name, tree, notes, archive.cut)


def _checkpoint(form: str, tree: Any, notes: Notes, cut: bool) -> Checkpoint:
    refused = "It holds pickled objects, which numpy.load refuses by default." if notes.opcodes else ""
    return with_cut(pickled_checkpoint(form, tree, notes, refused), cut)


def _array(blob: Blob, notes: Notes) -> tuple[Any, int]:
    """Returns the value of one .npy file, and the offset at which it ends."""
    from numpy.lib import format as npy  # slow to import

    file = blob.open()
    version = npy.read_magic(file)
    # NumPy allocates a header's declared length before it checks it.
    blob.part(0, int.from_bytes(blob.peek(8, 2 if version == (1, 0) else 4), "little"))
    shape, fortran, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)
    if not dtype.hasobject:
        end = file.tell() + math.prod(shape) * dtype.itemsize
        return array_value(dtype, shape, blob.part(file.tell(), blob.size - file.tell()), fortran), end
    loaded = unpickle(blob, file.tell())
    items = converter(notes, no_storages).plain(loaded)
    if not shape and isinstance(items, list):  # np.save of a dict
        return items[0], loaded.end
    return items, loaded.end


NPY_READER = FileReader(is_npy, read_npy, formats=(NPY,))
NPZ_READER = ArchiveReader(is_npz, read_npz, formats=(NPZ,))
