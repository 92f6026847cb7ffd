"""Sums a chunk of float32 values for its statistics. The plain version is in `stats/tally.py`."""

import math
from functools import cache
from typing import NamedTuple

from . import compiling
from .floats import load_floats
from .vectors import LANES, Kernel, Loop, padded

LEAST_SPREAD = 1e-3  # With deviations below this share of all the squares, their sum would lose too many digits.


class Sums(NamedTuple):
    mean: float
    squares: float  # These are the squared deviations from the mean.
    low: float
    high: float
    zeros: int


def finite_sums(data: bytes) -> Sums | None:
    """Returns None if the chunk holds NaN or an infinity, or if its mean swamps its spread."""
    count = len(data) // 4
    if count % LANES or not compiling.can_compile():  # The zeros that fill up a last vector could pass for an extreme.
        return None
    high, negated_low, total, all_squares, zeros = _kernel().run(count, padded(data, 4))
    mean = total / count
    squares = all_squares - total * mean
    if not math.isfinite(all_squares) or squares < LEAST_SPREAD * all_squares:
        return None
    return Sums(mean, squares, -negated_low, high, int(zeros))


@cache
def _kernel() -> Kernel:
    loop = Loop()
    values = load_floats(loop, 0, "float32").as_double()
    loop.largest(values)
    loop.largest(values * -1.0)
    loop.total(values)
    loop.total(values * values)
    loop.total(values.equals(0))
    return loop.compile()
