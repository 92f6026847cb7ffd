"""Measures how far two tensors of one shape lie apart, in one streamed pass."""

from typing import Any, NamedTuple

import numpy as np

from ..base.progress import allow_cancel
from ..core.kernels.difference import finite_difference
from ..core.kernels.floats import has_loops_for
from ..core.tensor import Tensor

RUN = 1 << 18


class Difference(NamedTuple):
    """The figures cover the places where both values are finite."""

    differs: bool
    largest: float
    non_finite: int  # These are the places where only one side is finite, or where the two fail in different ways.
    before_squares: float
    after_squares: float
    products: float
    gap_squares: float


def measure_difference(before: Tensor, after: Tensor) -> Difference:
    differs = _scale(before) != _scale(after)
    non_finite = 0
    largest = 0.0
    sums = np.zeros(4)
    for start in range(0, before.count, RUN):
        allow_cancel()
        if totals := _of_finite_floats(before, after, start):
            differs |= totals[0] > 0
            largest = max(largest, totals[0])
            sums += totals[1:]
            continue
        x, y = before.values(start, start + RUN), after.values(start, start + RUN)
        unequal = (x != y) & ((x == x) | (y == y))
        differs |= bool(unequal.any())
        if not (finite := np.isfinite(x) & np.isfinite(y)).all():
            non_finite += int((unequal & ~finite).sum())
            x, y = x[finite], y[finite]
        wide = np.result_type(x, y, np.float64)
        x, y = x.astype(wide), y.astype(wide)
        with np.errstate(all="ignore"):
            gap = x - y
            largest = max(largest, float(np.abs(gap).max(initial=0)))
            sums += [np.vdot(p, q).real for p, q in ((x, x), (y, y), (x, y), (gap, gap))]
    return Difference(differs, largest, non_finite, *sums.tolist())


def _of_finite_floats(before: Tensor, after: Tensor, start: int) -> list[float] | None:
    """Measures one run with the compiled loop. Returns None where the plain arithmetic is needed."""
    if not has_loops_for(before.dtype, after.dtype):
        return None
    x, y = (tensor.data.peek(start * tensor.dtype.size, RUN * tensor.dtype.size) for tensor in (before, after))
    return finite_difference(x, before.dtype, y, after.dtype)


def _scale(tensor: Tensor) -> tuple[Any, ...]:
    """Returns the scale and zero point of a quantized tensor. If they differ, equal integers mean other values."""
    return tuple(item for item in tensor.quantization if isinstance(item, int | float))
