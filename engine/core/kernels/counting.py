"""Counts how often each bit pattern occurs, which gives a tensor's histogram and quantiles in one pass."""

from functools import cache
from typing import Any

from ...base.lazy_numpy import Array, np
from . import compiling
from .vectors import Kernel, Loop, padded

PATTERNS = 1 << 16


def count_patterns(data: Any, size: int, counts: Array) -> None:
    """Adds to `counts` the patterns of values of 1, 2 or 4 bytes. Of 4 bytes, only the upper 16 bits count."""
    assert counts.dtype == np.uint32 and counts.shape == (PATTERNS,) and counts.flags.c_contiguous
    if not compiling.can_compile():
        patterns = np.frombuffer(data, f"u{size}") >> _spare_bits(size)
        counts += np.bincount(patterns, minlength=PATTERNS).astype(np.uint32)
        return
    octets = padded(data, size)
    _kernel(size).run(len(octets) // size, octets, counts)
    counts[0] -= (len(octets) - memoryview(data).nbytes) // size  # The padding was counted as zeros.


def _spare_bits(size: int) -> int:
    return max(8 * size - 16, 0)


@cache
def _kernel(size: int) -> Kernel:
    loop = Loop()
    loop.count(1, 0, f"i{8 * size}", _spare_bits(size))
    return loop.compile()
