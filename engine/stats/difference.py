"""Measures how far tensors of one shape lie apart, in one streamed pass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..base.progress import allow_cancel, report
from ..base.threads import in_threads
from ..core.batches import BATCH, SMALL_BYTES
from ..core.kernels.difference import finite_difference
from ..core.kernels.floats import has_loops_for
from ..core.tensor import Tensor
from .small import as_rows

RUN = 1 << 18
Pair = tuple[Tensor, Tensor]


class Difference(NamedTuple):
    """The figures cover the places where both values are finite."""

    differs: bool
    largest: float
    non_finite: int  # These are the places where only one side is finite, or where the two fail in different ways.
    before_squares: float
    after_squares: float
    products: float
    gap_squares: float


def measure_differences(pairs: Mapping[str, Pair]) -> dict[str, Difference]:
    """Measures small tensors in batches, and large ones on all cores."""
    small = [name for name, (before, after) in pairs.items() if _is_small(before) and _is_small(after)]
    differences: dict[str, Difference] = {}
    for start in range(0, len(small), BATCH):
        report("Comparing", start, len(pairs))
        differences.update(_of_small({name: pairs[name] for name in small[start : start + BATCH]}))
    others = [name for name in pairs if name not in differences]
    report("Comparing", len(differences), len(pairs))
    results = in_threads(lambda name: measure_difference(*pairs[name]), others)
    for name, difference in zip(others, results, strict=True):
        differences[name] = difference
        report("Comparing", len(differences), len(pairs))
    return differences


def _is_small(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "float" and tensor.dtype.size <= 4 and 0 < tensor.data.size < SMALL_BYTES


def _of_small(pairs: Mapping[str, Pair]) -> Iterator[tuple[str, Difference]]:
    """Measures tensors of one size and type together, as rows of a matrix. It leaves out those that are not finite."""
    alike: defaultdict[tuple[Any, ...], list[str]] = defaultdict(list)
    for name, (before, after) in pairs.items():
        alike[before.dtype, after.dtype, before.data.size].append(name)
    for names in alike.values():
        with np.errstate(all="ignore"):
            x = as_rows([pairs[name][0] for name in names]).astype(np.float64)
            y = as_rows([pairs[name][1] for name in names]).astype(np.float64)
            gap = x - y
            sums = [(p * q).sum(axis=1) for p, q in ((x, x), (y, y), (x, y), (gap, gap))]
            figures = np.stack([np.abs(gap).max(axis=1), *sums], axis=1)
        are_finite = np.isfinite(figures).all(axis=1)
        for name, is_finite, (largest, *totals) in zip(names, are_finite.tolist(), figures.tolist(), strict=True):
            if is_finite:
                yield name, Difference(largest > 0, largest, 0, *totals)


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
