"""Measures how far two chunks of floats lie apart. The plain version is in `stats/difference.py`."""

import math
from functools import cache

from ..dtypes import DType
from .floats import load_floats
from .vectors import Kernel, Loop, padded


def finite_difference(before: bytes, before_type: DType, after: bytes, after_type: DType) -> list[float] | None:
    """Returns the largest gap, and the sums of before², after², before × after and gap².

    Returns None if either chunk holds NaN or an infinity.
    """
    kernel = _kernel(before_type.name, after_type.name)
    count = len(before) // before_type.size
    totals = kernel.run(count, padded(before, before_type.size), padded(after, after_type.size))
    return totals if math.isfinite(totals[-1]) else None


@cache
def _kernel(before_type: str, after_type: str) -> Kernel:
    loop = Loop()
    before = load_floats(loop, 0, before_type).as_double()
    after = load_floats(loop, 1, after_type).as_double()
    gap = before - after
    loop.largest(abs(gap))
    loop.total(before * before)
    loop.total(after * after)
    loop.total(before * after)
    loop.total(gap * gap)
    return loop.compile()
