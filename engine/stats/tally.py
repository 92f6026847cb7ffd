"""Streams a range of one tensor into running totals, and turns a tensor's totals into its summary.

For 8- and 16-bit types, a count of each bit pattern gives every figure exactly. Wider types get exact moments,
and a count of each value's leading 16 bits as float32, from which quantiles and the histogram are interpolated.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.dtypes import DTYPES, DType
from ..core.kernels.counting import count_patterns
from ..core.kernels.moments import Sums, finite_sums
from ..core.tensor import Tensor, decode
from .reads import read_ranges
from .summary import QUANTILES, Summary, bin_edges, bulk_of, of_sorted, running_totals, set_moments, unit_for

ZERO_BLOCK = 4096  # bytes


class Moments(NamedTuple):
    """Of one chunk. The mean and the squared deviations are in the unit."""

    size: int
    mean: float
    squares: float
    unit: float
    low: float
    high: float

    @classmethod
    def of(cls, sums: Sums) -> "Moments":
        return cls(sums.size, sums.mean, sums.squares, 1.0, sums.low, sums.high)


@dataclass
class Tally:
    counts: NDArray[Any] = field(default_factory=lambda: np.zeros(1 << 16, np.uint32))
    moments: list[Moments] = field(default_factory=list)
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    zero_blocks: list[NDArray[Any]] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.counts = self.counts.astype(np.int64, copy=False) + other.counts
        self.moments += other.moments
        self.zero_blocks += other.zero_blocks
        self.nan += other.nan
        self.inf += other.inf
        self.zeros += other.zeros


def real(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "c":
        return values
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN would give a warning.
        magnitudes: NDArray[Any] = np.abs(values.astype(np.complex128))
    return magnitudes


def tally(tensor: Tensor, start: int, stop: int) -> Tally:
    """Returns the totals of the tensor's bytes from `start` to `stop`."""
    result = Tally()
    for offset, length in read_ranges(tensor, start, stop):
        _add_chunk(result, tensor.data.read(offset, length), tensor.dtype, offset)
    return result


def _add_chunk(result: Tally, data: bytes, dtype: DType, offset: int) -> None:
    """Adds one chunk to the totals. The chunk is freed on return, so that the next can reuse its pages."""
    zeros_before = int(result.counts[0])
    if _is_narrow(dtype):
        count_patterns(data, dtype.size, result.counts)
    elif dtype.name == "float32" and (sums := finite_sums(data, dtype)):
        result.zeros += sums.zeros
        result.moments.append(Moments.of(sums))
        count_patterns(data, dtype.size, result.counts)
    else:
        _add_wide(result, real(decode(data, dtype)))
    zero_bytes = (int(result.counts[0]) - zeros_before) * dtype.size
    if zero_bytes >= ZERO_BLOCK and dtype.kind == "float" and not offset % ZERO_BLOCK:
        words = ZERO_BLOCK // 8
        blocks = np.frombuffer(data, np.uint64, len(data) // ZERO_BLOCK * words).reshape(-1, words)
        result.zero_blocks.append(np.flatnonzero(~blocks.any(1)) + offset // ZERO_BLOCK)


def _add_wide(result: Tally, values: NDArray[Any]) -> None:
    low = values.min().item()
    high = values.max().item()
    if not math.isfinite(low) or not math.isfinite(high):
        nan = int(np.isnan(values).sum())
        finite = values[np.isfinite(values)]
        result.nan += nan
        result.inf += len(values) - len(finite) - nan
        if len(finite):
            _add_wide(result, finite)
        return
    result.zeros += int(np.count_nonzero(values == 0))
    # Two passes, so that a large mean cannot swamp a small spread.
    unit = unit_for(low, high)
    deviations = values.astype(np.float64)
    if unit != 1:
        deviations /= unit
    mean = float(deviations.mean())
    deviations -= mean
    squares = float(np.einsum("i,i", deviations, deviations))
    result.moments.append(Moments(len(values), mean, squares, unit, low, high))
    with np.errstate(over="ignore"):
        count_patterns(np.ascontiguousarray(values, np.float32), 4, result.counts)


def finish(tensor: Tensor, totals: Tally) -> Summary:
    patterns = np.flatnonzero(totals.counts != 0)
    values = _values_of(patterns, tensor.dtype if _is_narrow(tensor.dtype) else DTYPES["bfloat16"])
    order = np.argsort(values, kind="stable")
    patterns = patterns[order]
    values = values[order]
    counts = totals.counts[patterns].astype(np.int64)
    if _is_narrow(tensor.dtype):
        summary = of_sorted(values, counts)
    else:
        summary = _of_moments(totals, patterns, counts)
        if summary.min is not None:
            summary.bulk = bulk_of(values, running_totals(counts))
    if summary.nan or summary.inf:
        summary.first_non_finite = _first_non_finite(tensor)
    if any(len(blocks) for blocks in totals.zero_blocks):
        summary.zero_run = _exact_run(tensor, *longest_run(np.concatenate(totals.zero_blocks)))
    return summary


def join_moments(summary: Summary, chunks: list[Moments]) -> tuple[float, float]:
    """Sets the summary's range and moments from those of its chunks, and returns the range."""
    summary.min = low = min(chunk.low for chunk in chunks)
    summary.max = high = max(chunk.high for chunk in chunks)
    unit = unit_for(low, high)
    sizes, means, squares, units, _, _ = np.array(chunks, float).T
    means = means * (units / unit)
    squares = squares * np.square(units / unit)
    mean = float(np.average(means, weights=sizes))
    set_moments(summary, int(sizes.sum()), mean, float((squares + sizes * np.square(means - mean)).sum()), unit)
    return low, high


def _of_moments(totals: Tally, patterns: NDArray[Any], counts: NDArray[Any]) -> Summary:
    summary = Summary(totals.nan, totals.inf, totals.zeros, approximate=True)
    if not totals.moments:
        return summary
    low, high = join_moments(summary, totals.moments)
    unit = unit_for(low, high)

    # Each pattern stands for the values from itself to the next one away from zero.
    leading = patterns.astype(np.uint32) << 16
    with np.errstate(invalid="ignore"):
        ends = np.array([leading.view(np.float32), (leading | 0xFFFF).view(np.float32)], float)
    ends = np.clip(np.where(np.isnan(ends), ends[0], ends), low, high)
    places = np.sort(ends, axis=0).T.ravel() / unit
    reached = np.repeat(running_totals(counts), 2)[1:-1]
    quantiles = np.interp(np.multiply(QUANTILES, reached[-1]), reached, places) * unit
    summary.quantiles = tuple(quantiles.tolist())
    below = np.interp(bin_edges(low, high) / unit, places, reached).round().astype(np.int64)
    summary.histogram = np.diff(np.r_[0, np.maximum.accumulate(below[1:-1]), int(reached[-1])])
    return summary


def _is_narrow(dtype: DType) -> bool:
    return dtype.size <= 2 and dtype.kind != "packed"


def _values_of(patterns: NDArray[Any], dtype: DType) -> NDArray[Any]:
    stored = patterns.astype(f"u{dtype.size}")
    if dtype.kind == "bool":
        return stored.clip(max=1)
    values = decode(stored.tobytes(), dtype)
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN would give a warning.
        return values.astype(np.float64) if dtype.kind == "float" else values


def _first_non_finite(tensor: Tensor) -> int | None:
    position = 0
    for values in tensor.runs():
        finite = np.isfinite(values)
        if not finite.all():
            return position + int(finite.argmin())
        position += len(values)
    return None


def longest_run(indices: NDArray[Any]) -> tuple[int, int]:
    """Returns the start and the stop of the longest run of consecutive numbers."""
    breaks = np.r_[0, np.flatnonzero(np.diff(indices) != 1) + 1, len(indices)]
    best = int(np.diff(breaks).argmax())
    return int(indices[breaks[best]]), int(indices[breaks[best + 1] - 1]) + 1


def _exact_run(tensor: Tensor, first_block: int, stop_block: int) -> tuple[int, int]:
    """Widens a run of whole blocks by the zeros on either side."""
    per_block = ZERO_BLOCK // tensor.dtype.size
    start = first_block * per_block
    stop = stop_block * per_block
    before = tensor.values(max(start - per_block, 0), start)
    after = tensor.values(stop, stop + per_block)
    zeros_before = len(before) - len(np.trim_zeros(before, "b"))
    zeros_after = len(after) - len(np.trim_zeros(after, "f"))
    return start - zeros_before, stop + zeros_after
