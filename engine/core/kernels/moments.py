"""Sums a chunk of floats for its statistics. The plain version is in `stats/tally.py`."""

import math
from functools import cache
from typing import NamedTuple

from ..dtypes import DType
from .floats import has_loops_for, load_floats
from .vectors import LANES, Kernel, Loop, padded

LEAST_SPREAD = 1e-3  # With deviations below this share of all the squares, their sum would lose too many digits.


class Sums(NamedTuple):
    size: int
    mean: float
    squares: float  # These are the squared deviations from the mean.
    low: float
    high: float
    zeros: int


def finite_sums(data: bytes, dtype: DType) -> Sums | None:
    """Returns None if the type has no loop, the chunk holds NaN or an infinity, or its mean swamps its spread."""
    count = len(data) // dtype.size
    if count % LANES or not has_loops_for(dtype):  # The zeros that fill up a last vector could pass for an extreme.
        return None
    low, high, total, all_squares, zeros = _kernel(dtype.name).run(count, padded(data, dtype.size))
    mean = total / count
    squares = all_squares - total * mean
    if not math.isfinite(all_squares) or squares < LEAST_SPREAD * all_squares:
        return None
    return Sums(count, mean, squares, low, high, int(zeros))


@cache
def _kernel(dtype: str) -> Kernel:
    loop = Loop()
    values = load_floats(loop, 0, dtype)
    wide = values.as_double()
    loop.smallest(values)
    loop.largest(values)
    loop.total(wide)
    loop.total(wide * wide)
    loop.how_often(values.equals(0))
    return loop.compile()
