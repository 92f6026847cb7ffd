"""Computes the weighted mean of several chunks of one float type. The plain version is in `tasks/average/mean.py`."""

import math
from collections.abc import Sequence
from functools import cache

from ..dtypes import DType
from .floats import load_floats, narrowed
from .vectors import Kernel, Loop, padded, room_for


def finite_mean(chunks: Sequence[bytes], shares: Sequence[float], dtype: DType) -> bytes | None:
    """Returns None if a chunk holds NaN or an infinity, which only the plain version can tell from a mask."""
    count = len(chunks[0]) // dtype.size
    result = room_for(count, dtype.size)
    arrays = [padded(chunk, dtype.size) for chunk in chunks]
    (total,) = _kernel(dtype.name, tuple(shares)).run(count, *arrays, result)
    return result[:count].tobytes() if math.isfinite(total) else None


@cache
def _kernel(dtype: str, shares: tuple[float, ...]) -> Kernel:
    loop = Loop()
    first = load_floats(loop, 0, dtype)
    mean = first.as_double() * shares[0] + 0.0  # The plain sum starts from zero, which turns -0.0 into 0.0.
    agreed = first.equals(first)
    for array, share in enumerate(shares[1:], start=1):
        values = load_floats(loop, array, dtype)
        mean += values.as_double() * share
        agreed &= values.equals(first)
    # A value that every file has is kept exactly, even where the shares do not add up to exactly 1.
    loop.store(len(shares), narrowed(agreed.choose(first, mean.to("fptrunc", "float")), dtype))
    loop.total(mean)
    return loop.compile()
