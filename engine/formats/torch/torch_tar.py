"""Reads what the earliest torch.save wrote: a tar of storages, tensors and a pickle that refers to both."""

import struct
from typing import Any

from ...base import limits
from ...core.blobs import Blob
from ...core.checkpoint import Checkpoint
from ..damage import with_cut
from ..pickles.machine import Name, unpickle
from ..pickles.notes import Notes
from ..pickles.plain import Converter
from ..pickles.torch_values import Storage, storage_dtype, tensor_in
from ..pickles.verdict import pickled_checkpoint
from ..reader import ArchiveReader, Format
from ..source import Archive, Open
from .torch_pickles import nested

FORMAT = Format("torch-tar", "PyTorch (tar)", loader="torch.load", suffixes=(".pt", ".pth"))


def matches(archive: Archive) -> bool:
    return all(name in archive for name in ("storages", "tensors", "pickle"))


def read(archive: Archive, _: Open) -> Checkpoint:
    notes = Notes()
    objects: dict[int, Any] = {}

    def persistent(pid: Any) -> Any:
        return str(pid[0]) if isinstance(pid, tuple) and isinstance(pid[0], Name) else objects[int(pid)]

    reader = Converter(notes, persistent, nested)
    storages = _Records(archive["storages"], reader)
    for _index in range(storages.count()):
        key, device, kind = storages.value()
        dtype = storage_dtype(kind)
        objects[int(key)] = Storage(dtype, storages.take(storages.numbers(1)[0] * dtype.size), str(device))
    for key, root, offset, count in storages.value():
        whole = objects[int(root)]
        data = whole.data.part(offset * whole.dtype.size, count * whole.dtype.size)
        objects[int(key)] = Storage(whole.dtype, data, whole.device)
    tensors = _Records(archive["tensors"], reader)
    for _index in range(tensors.count()):
        key, storage, _kind = tensors.value()
        rank = tensors.numbers(1)[0] & 0xFFFFFFFF  # four spare bytes follow it
        limits.enforce(rank, limits.RANK, "axes in one tensor")
        shape = tensors.numbers(rank)
        strides = tensors.numbers(rank)
        objects[int(key)] = tensor_in(objects[int(storage)], tensors.numbers(1)[0], shape, strides)
    tree = reader.plain(unpickle(archive["pickle"]))
    return with_cut(pickled_checkpoint(FORMAT.name, tree, notes, "It is in torch's earliest format, a tar."))


class _Records:
    """Pickles and raw numbers, one after another."""

    def __init__(self, blob: Blob, reader: Converter) -> None:
        self.blob = blob
        self.reader = reader
        self.position = 0

    def value(self) -> Any:
        loaded = unpickle(self.blob, self.position)
        self.reader.note(loaded)
        self.position = loaded.end
        return loaded.value

    def count(self) -> int:
        count = int(self.value())
        limits.enforce(count, limits.TENSORS, "tensors")
        return count

    def take(self, size: int) -> Blob:
        self.position += size
        return self.blob.part(self.position - size, size)

    def numbers(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self.take(8 * count).peek(0, 8 * count))


READER = ArchiveReader(matches, read, formats=(FORMAT,))
