"""Reads Keras's HDF5 files, and the .keras zip around one."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.frameworks import KERAS
from ...base.lazy_numpy import np
from ...base.progress import allow_cancel
from ...core.blobs import CHUNK, Blob
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ...core.scratch import spill
from ..arrays import array_value, with_training_state_apart
from ..containers.members import with_left_out
from ..damage import not_a_checkpoint, with_cut
from ..reader import ArchiveReader, FileReader, Format
from ..source import Archive, Open, Source, member_source

HDF5 = Format("hdf5", "HDF5", loader="Keras or h5py", suffixes=(".h5", ".hdf5"))
KERAS_ZIP = Format("keras", "Keras", loader="keras.saving.load_model", suffixes=(".keras",))
WEIGHTS = "model.weights.h5"


def is_hdf5(source: Source) -> bool:
    return source.head.startswith(b"\x89HDF\r\n\x1a\n")


def is_keras(archive: Archive) -> bool:
    return WEIGHTS in archive and "metadata.json" in archive


def read_keras(archive: Archive, _: Open) -> Checkpoint:
    checkpoint = read_hdf5(member_source(archive, WEIGHTS))
    metadata = {name: archive.json(name) for name in ("metadata.json", "config.json") if name in archive}
    others = [name for name in archive if name not in (WEIGHTS, "metadata.json")]
    checkpoint = with_left_out(checkpoint, others, "It describes the Keras model, and holds no weights")
    return replace(checkpoint, format=KERAS_ZIP.name, metadata=metadata)


def read_hdf5(source: Source) -> Checkpoint:
    import h5py

    datasets = _Datasets(source.blob)
    try:
        with h5py.File(source.blob.open()) as file:
            datasets.read(file, "", ())
            # HDF5 hangs or crashes on a damaged value of variable length, so none is ever read.
            fixed = [key for key in file.attrs if not file.attrs.get_id(key).dtype.hasobject]
            metadata = {key: np.asarray(file.attrs[key]).tolist() for key in fixed}
            if "model_config" in file.attrs:
                datasets.left_out.append(LeftOut("model_config", "It describes the Keras model, and holds no weights"))
    except OSError as error:
        if "truncated" in str(error):
            raise EOFError from error
        raise
    datasets.follow_soft_links()
    tree = with_training_state_apart(datasets.values)
    return with_cut(Checkpoint(HDF5.name, tree, metadata=metadata, framework=KERAS, left_out=tuple(datasets.left_out)))


class _Datasets:
    """Goes by links, since h5py's own walk visits a dataset under one of its names only."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.values: dict[str, Any] = {}
        self.by_object: dict[Any, Any] = {}
        self.soft_links: dict[str, str] = {}
        self.left_out: list[LeftOut] = []
        self.links = 0

    def read(self, group: Any, prefix: str, above: tuple[Any, ...]) -> None:
        import h5py

        limits.enforce(len(above), limits.NESTING, "levels of nesting")
        for key in sorted(group):
            self._count_link()
            name = prefix + key
            link = group.get(key, getlink=True)
            if isinstance(link, h5py.SoftLink):  # never followed by h5py, which could be led to another file
                self.soft_links[name] = posixpath.normpath(posixpath.join(f"/{prefix}", link.path)).lstrip("/")
            elif isinstance(link, h5py.ExternalLink):
                self.left_out.append(LeftOut(name, f"It is a link to another file, {link.filename}"))
            elif isinstance(node := group[key], h5py.Dataset):
                self._add(name, node)
            elif isinstance(node, h5py.Group) and node.id not in (*above, group.id):
                self.read(node, f"{name}/", (*above, group.id))

    def _count_link(self) -> None:
        allow_cancel()
        self.links += 1
        limits.enforce(self.links, limits.TENSORS, "tensors")

    def _add(self, name: str, dataset: Any) -> None:
        import h5py

        if dataset.shape is None or dataset.dtype.hasobject:
            self.left_out.append(LeftOut(name, "It is a dataset of text or objects, or has no shape"))
            return
        if dataset.external or dataset.is_virtual:
            raise not_a_checkpoint(f"The values of {name} lie in another file")
        address = h5py.h5g.get_objinfo(dataset.id).objno
        if address not in self.by_object:
            # Keras stores bfloat16 as opaque pairs of bytes, and says so in an attribute.
            code = "bfloat16" if dataset.dtype == "V2" and "dtype" in dataset.attrs else dataset.dtype
            self.by_object[address] = array_value(code, dataset.shape, _bytes(dataset, self.blob))
        self.values[name] = self.by_object[address]

    def follow_soft_links(self) -> None:
        names = sorted(self.values)
        for name, target in self.soft_links.items():
            inside = names[bisect_left(names, f"{target}/") : bisect_left(names, f"{target}0")]  # 0 follows /
            reached = [target] if target in self.values else inside
            if not reached:
                self.left_out.append(LeftOut(name, f"It is a link to {target or '/'}, which is no tensor"))
            for other in reached:
                self._count_link()
                self.values[name + other.removeprefix(target)] = self.values[other]


def _bytes(dataset: Any, file: Blob) -> Blob:
    limits.enforce(dataset.nbytes, limits.UNPACKED_BYTES, "bytes in one tensor")
    offset = dataset.id.get_offset()
    if offset is not None and dataset.id.get_storage_size() == dataset.nbytes:
        return file.part(offset, dataset.nbytes)
    return spill(_slabs(dataset, ()))


def _slabs(dataset: Any, index: tuple[int, ...]) -> Iterator[bytes]:
    """Gives a chunked or compressed dataset, a bounded piece at a time."""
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


HDF5_READER = FileReader(is_hdf5, read_hdf5, formats=(HDF5,))
KERAS_READER = ArchiveReader(is_keras, read_keras, formats=(KERAS_ZIP,))
