"""Reads small tensors in batches. For each of them alone, a read would cost more than its bytes do."""

from collections.abc import Iterable

from ..base.progress import allow_cancel
from .blobs import CHUNK, Blob, located
from .checksums import Summed

SMALL_BYTES = 8 << 10
BATCH = 256  # So many small tensors are worked on at a time.


def read_all(blobs: Iterable[Blob]) -> list[bytes]:
    """Returns all the bytes of each blob. Neighbours in a file are fetched with one read."""
    contents: list[bytes] = []
    run: list[tuple[Blob, int]] = []
    file: Blob | None = None
    start = stop = 0
    for blob in blobs:
        whole, offset = located(blob)
        is_near = whole is file and start <= offset < stop + SMALL_BYTES and offset < start + CHUNK
        if not is_near:
            if file:
                contents += _cut_apart(file.read(start, stop - start), run)
            run = []
            file = whole
            start = stop = offset
        run.append((blob, offset - start))
        if offset + blob.size > stop:
            stop = offset + blob.size
    if file:
        contents += _cut_apart(file.read(start, stop - start), run)
    return contents


def _cut_apart(data: bytes, run: list[tuple[Blob, int]]) -> list[bytes]:
    allow_cancel()
    parts = [data[offset : offset + blob.size] for blob, offset in run]
    for (blob, _), part in zip(run, parts, strict=True):
        if type(blob) is Summed:
            blob.add(0, part)
    return parts
