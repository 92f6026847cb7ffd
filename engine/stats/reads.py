"""Cuts a tensor's bytes into reads that suit a scan on several threads."""

from collections.abc import Iterator

from ..base.progress import allow_cancel
from ..core.tensor import Tensor

STEP = 4 << 20  # With fewer bytes than this in a read, the threads spend their time handing over the GIL.


def read_ranges(tensor: Tensor, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yields the offset and the length of each read, in bytes. Each holds whole values."""
    size = tensor.dtype.size
    step = max(tensor.data.chunk_size, STEP) // size * size
    for offset in range(start, stop, step):
        allow_cancel()
        yield offset, min(step, stop - offset)
