"""Keras: HDF5 files, and the .keras zip around one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..base import limits
from ..base.frameworks import KERAS
from ..base.progress import allow_cancel
from ..core.blobs import CHUNK, Blob
from ..core.checkpoint import Checkpoint
from ..core.scratch import spill
from .arrays import array_value, with_training_state_apart
from .damage import not_a_checkpoint, with_cut
from .source import Archive, Open, Source, member_source

WEIGHTS = "model.weights.h5"


def is_hdf5(source: Source) -> bool:
    return source.head.startswith(b"\x89HDF\r\n\x1a\n")


def is_keras(archive: Archive) -> bool:
    return WEIGHTS in archive and "metadata.json" in archive


def read_keras(archive: Archive, _: Open) -> Checkpoint:
    checkpoint = read_hdf5(member_source(archive, WEIGHTS))
    metadata = {name: archive.json(name) for name in ("metadata.json", "config.json") if name in archive}
    return replace(checkpoint, format="keras", metadata=metadata, checksums=archive.members[WEIGHTS].checksums)


def read_hdf5(source: Source) -> Checkpoint:
    import h5py

    values: dict[str, Any] = {}

    def visit(name: str, node: Any) -> None:  # h5py follows no link to another file here
        allow_cancel()
        limits.enforce(len(values), limits.TENSORS, "tensors")
        if isinstance(node, h5py.Dataset) and node.shape is not None and not node.dtype.hasobject:
            if node.external or node.is_virtual:
                raise not_a_checkpoint(f"The values of {name} lie in another file")
            # Keras stores bfloat16 as opaque pairs of bytes, and says so in an attribute.
            code = "bfloat16" if node.dtype == "V2" and "dtype" in node.attrs else node.dtype
            values[name] = array_value(code, node.shape, _bytes(node, source.blob))

    try:
        with h5py.File(source.blob.open()) as file:
            file.visititems(visit)
            # HDF5 hangs or crashes on a damaged value of variable length, so none is ever read.
            fixed = [key for key in file.attrs if not file.attrs.get_id(key).dtype.hasobject]
            metadata = {key: np.asarray(file.attrs[key]).tolist() for key in fixed}
    except OSError as error:
        if "truncated" in str(error):
            raise EOFError from error
        raise
    return with_cut(Checkpoint("hdf5", with_training_state_apart(values), metadata=metadata, framework=KERAS))


def _bytes(dataset: Any, file: Blob) -> Blob:
    limits.enforce(dataset.nbytes, limits.UNPACKED_BYTES, "bytes in one tensor")
    offset = dataset.id.get_offset()
    if offset is not None and dataset.id.get_storage_size() == dataset.nbytes:
        return file.part(offset, dataset.nbytes)
    return spill(_slabs(dataset, ()))


def _slabs(dataset: Any, index: tuple[int, ...]) -> Iterator[bytes]:
    """A chunked or compressed dataset, a bounded piece at a time."""
    shape = dataset.shape[len(index) :]
    row = int(np.prod(shape[1:])) * dataset.dtype.itemsize
    if not shape or not row:
        yield dataset[...].tobytes()
    elif row > 32 * CHUNK:
        for position in range(shape[0]):
            yield from _slabs(dataset, (*index, position))
    else:
        step = 32 * CHUNK // row
        yield from (dataset[(*index, slice(start, start + step))].tobytes() for start in range(0, shape[0], step))
