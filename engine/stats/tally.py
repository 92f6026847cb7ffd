"""Streams a range of one tensor into running totals, and turns a tensor's totals into its summary.

For 8- and 16-bit types, a count of each bit pattern gives every figure exactly. Wider types get exact moments,
and a count of each value's leading 16 bits as float32, from which quantiles and the histogram are interpolated.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.progress import allow_cancel
from ..core.dtypes import DTYPES, DType
from ..core.tensor import Tensor, decode
from .summary import QUANTILES, Summary, bin_edges, of_sorted, set_moments, unit_for

SMALL = 1 << 16  # up to this many values are simply sorted
STEP = 2 << 20  # bytes; with less, the threads spend their time handing over the GIL
ZERO_BLOCK = 4096  # bytes


@dataclass
class Tally:
    counts: NDArray[Any] = field(default_factory=lambda: np.zeros(1 << 16, np.uint32))
    # For each chunk: count, mean, squared deviations (both in the unit), unit, min and max.
    moments: list[tuple[Any, ...]] = field(default_factory=list)
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    zero_blocks: list[NDArray[Any]] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.counts = self.counts.astype(np.int64, copy=False) + other.counts
        self.moments += other.moments
        self.zero_blocks += other.zero_blocks
        self.nan, self.inf, self.zeros = self.nan + other.nan, self.inf + other.inf, self.zeros + other.zeros


def real(values: NDArray[Any]) -> NDArray[Any]:
    return np.abs(values.astype(np.complex128)) if values.dtype.kind == "c" else values


def summarise_small(tensor: Tensor) -> Summary:
    values = real(tensor.values())
    summary = of_sorted(np.sort(values.astype(np.float32) if values.dtype == np.float16 else values))
    if summary.nan or summary.inf:
        summary.first_odd = int(np.isfinite(values).argmin())
    if summary.zeros * tensor.dtype.size >= ZERO_BLOCK:
        summary.zero_run = _longest_run(np.flatnonzero(values == 0))
    return summary


def tally(tensor: Tensor, start: int, stop: int) -> Tally:
    """Of the bytes from `start` to `stop`."""
    from . import kernels

    result, size = Tally(), tensor.dtype.size
    step = max(tensor.data.chunk_size, STEP) // size * size
    for offset in range(start, stop, step):
        allow_cancel()
        data = tensor.data.read(offset, min(step, stop - offset))
        if _is_narrow(tensor.dtype):
            kernels.count_patterns(np.frombuffer(data, f"u{size}"), result.counts)
        else:
            _add_wide(result, real(decode(data, tensor.dtype)), kernels)
        if tensor.dtype.kind == "float" and not offset % ZERO_BLOCK:
            blocks = np.frombuffer(data, np.uint64, len(data) // ZERO_BLOCK * 512).reshape(-1, 512)
            if not blocks[:, 0].all():
                result.zero_blocks.append(np.flatnonzero(~blocks.any(1)) + offset // ZERO_BLOCK)
    return result


def _add_wide(result: Tally, values: NDArray[Any], kernels: Any) -> None:
    low, high = values.min().item(), values.max().item()
    if not math.isfinite(low) or not math.isfinite(high):
        nan, finite = int(np.isnan(values).sum()), values[np.isfinite(values)]
        result.nan, result.inf = result.nan + nan, result.inf + len(values) - len(finite) - nan
        if len(finite):
            _add_wide(result, finite, kernels)
        return
    unit = unit_for(low, high)
    wide = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    mean, squares, zeros = kernels.moments(wide if unit == 1 else wide / unit)
    result.zeros += zeros if unit == 1 else len(values) - int(np.count_nonzero(values))
    result.moments.append((len(values), mean, squares, unit, low, high))
    with np.errstate(over="ignore"):
        kernels.count_leading_bits(wide.astype(np.float32, copy=False).view(np.uint32), result.counts)


def finish(tensor: Tensor, totals: Tally) -> Summary:
    values, order = _patterns(tensor.dtype if _is_narrow(tensor.dtype) else DTYPES["bfloat16"])
    counts = totals.counts[order]
    used = np.flatnonzero(counts)
    if _is_narrow(tensor.dtype):
        summary = of_sorted(values[used], counts[used].astype(np.int64))
    else:
        summary = _of_moments(totals, order[used], counts[used])
    if summary.nan or summary.inf:
        summary.first_odd = _first_odd(tensor)
    if totals.zero_blocks and len(blocks := np.concatenate(totals.zero_blocks)):
        summary.zero_run = _exact_run(tensor, *_longest_run(blocks))
    return summary


def _of_moments(totals: Tally, patterns: NDArray[Any], counts: NDArray[Any]) -> Summary:
    summary = Summary(totals.nan, totals.inf, totals.zeros, approximate=True)
    if not totals.moments:
        return summary
    summary.min, summary.max = low, high = min(m[4] for m in totals.moments), max(m[5] for m in totals.moments)
    sizes, means, squares, units = np.array([moment[:4] for moment in totals.moments], float).T
    unit = unit_for(low, high)
    means, squares = means * (units / unit), squares * np.square(units / unit)
    mean = float(np.average(means, weights=sizes))
    set_moments(summary, int(sizes.sum()), mean, float((squares + sizes * np.square(means - mean)).sum()), unit)
    # Each pattern stands for the values from itself to the next one away from zero.
    with np.errstate(invalid="ignore"):
        ends = np.array([(patterns.astype(np.uint32) << 16 | bits).view(np.float32) for bits in (0, 0xFFFF)], float)
    ends = np.clip(np.where(np.isnan(ends), ends[0], ends), low, high)
    places, reached = np.sort(ends, axis=0).T.ravel(), np.repeat(np.r_[0, np.cumsum(counts)], 2)[1:-1]
    summary.quantiles = tuple((np.interp(np.multiply(QUANTILES, reached[-1]), reached, places / unit) * unit).tolist())
    below = np.interp(bin_edges(low, high) / unit, places / unit, reached).round().astype(np.int64)
    summary.histogram = np.diff(np.r_[0, np.maximum.accumulate(below[1:-1]), int(reached[-1])])
    return summary


def _is_narrow(dtype: DType) -> bool:
    return dtype.size <= 2 and dtype.kind != "packed"


@cache
def _patterns(dtype: DType) -> tuple[NDArray[Any], NDArray[Any]]:
    """The value of every bit pattern, sorted, and the patterns in that order."""
    patterns = np.arange(1 << 8 * dtype.size).astype(f"u{dtype.size}")
    values = np.minimum(patterns, 1) if dtype.kind == "bool" else decode(patterns.tobytes(), dtype)
    with np.errstate(invalid="ignore"):
        values = values.astype(np.float64) if dtype.kind == "float" else values
    order = np.argsort(values, kind="stable")
    return values[order], order


def _first_odd(tensor: Tensor) -> int | None:
    position = 0
    for values in tensor.runs():
        if not (finite := np.isfinite(values)).all():
            return position + int(finite.argmin())
        position += len(values)
    return None


def _longest_run(indices: NDArray[Any]) -> tuple[int, int]:
    breaks = np.r_[0, np.flatnonzero(np.diff(indices) != 1) + 1, len(indices)]
    best = int(np.diff(breaks).argmax())
    return int(indices[breaks[best]]), int(indices[breaks[best + 1] - 1]) + 1


def _exact_run(tensor: Tensor, first_block: int, last_block: int) -> tuple[int, int]:
    per_block = ZERO_BLOCK // tensor.dtype.size
    start, stop = first_block * per_block, last_block * per_block
    before, after = tensor.values(max(start - per_block, 0), start), tensor.values(stop, stop + per_block)
    return start - len(before) + len(np.trim_zeros(before, "b")), stop + len(after) - len(np.trim_zeros(after, "f"))
