"""Reads all of a checkpoint's values once, on several threads, for an inspection and for their checksums together."""

import contextvars
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from ..base.progress import allow_cancel, cancellable, report
from ..core.blobs import CHUNK, Blob, located
from ..core.checkpoint import Checkpoint
from ..core.checksums import Checksum, crc32
from ..core.tensor import Tensor
from .inspection import ValueInspection

MOST_THREADS = 8  # With more threads than this, the disk is the limit.
SMALL_BYTES = 8 << 10  # For a tensor below this size, a read of its own costs more than its bytes do.


def read_through(checkpoint: Checkpoint, inspection: ValueInspection) -> set[Checksum]:
    """Shows every tensor to the inspection, and returns the checksums that the same read has verified."""
    tensors = [tensor for tensor in cancellable(checkpoint.tensors.values()) if not tensor.is_absent]
    large = {tensor.data: tensor for tensor in tensors if tensor.data.size >= SMALL_BYTES}
    small = [tensor for tensor in tensors if 0 < tensor.data.size < SMALL_BYTES]
    total = sum(data.size for data in large)
    sound: set[Checksum] = set()

    def verify(tensor: Tensor, crc: int) -> None:
        sound.update(one for one in own_crcs(tensor) if one.expected == crc)

    def read_large(tensor: Tensor) -> int:
        has_crc = bool(own_crcs(tensor))
        crc = 0
        for chunk in tensor.data.chunks(tensor.dtype.size):
            inspection.look_at(tensor, chunk)
            if has_crc:
                crc = crc32(chunk, crc)
        verify(tensor, crc)
        return tensor.data.size

    for contents in _read_in_runs(small):  # Threads would only fight over the GIL for these.
        inspection.look_at_all(contents)
        for tensor, data in contents:
            verify(tensor, crc32(data))
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS))
    try:
        jobs = [pool.submit(contextvars.copy_context().run, read_large, tensor) for tensor in large.values()]
        done = 0
        for job in jobs:
            report("Checking values", done, total)
            done += job.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return sound


def own_crcs(tensor: Tensor) -> list[Checksum]:
    """Returns the CRCs that cover just this tensor's bytes. One of a larger storage needs a read of its own."""
    return [one for one in tensor.checksums if one.kind == "crc32" and one.blob == tensor.data]


def _read_in_runs(tensors: Iterable[Tensor]) -> Iterator[list[tuple[Tensor, bytes]]]:
    """Gives the tensors with their bytes. Neighbours in a file are fetched with one read, and come in one list."""
    run: list[tuple[Tensor, int]] = []
    file: Blob | None = None
    start = stop = 0
    for tensor in tensors:
        whole, offset = located(tensor.data)
        is_near = whole is file and start <= offset < min(stop + SMALL_BYTES, start + CHUNK)
        if not is_near:
            if file:
                yield _cut_apart(file.read(start, stop - start), run)
            run = []
            file = whole
            start = stop = offset
        run.append((tensor, offset - start))
        stop = max(stop, offset + tensor.data.size)
    if file:
        yield _cut_apart(file.read(start, stop - start), run)


def _cut_apart(data: bytes, run: list[tuple[Tensor, int]]) -> list[tuple[Tensor, bytes]]:
    allow_cancel()
    return [(tensor, data[offset : offset + tensor.data.size]) for tensor, offset in run]
