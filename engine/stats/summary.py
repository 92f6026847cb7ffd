"""Defines the statistics of one tensor."""

import math
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

BINS = 64
QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)
FIGURES = ("nan", "inf", "zeros", "min", "max", "mean", "std", "norm")
_QUANTILE_NAMES = tuple(map(str, QUANTILES))


@dataclass(slots=True)
class Summary:
    """Counts and moments are exact. All but the counts cover the finite values; for complex ones, their magnitudes."""

    nan: int = 0
    inf: int = 0
    zeros: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    norm: float | None = None
    quantiles: tuple[float, ...] = ()
    histogram: NDArray[Any] = field(default_factory=lambda: np.zeros(0, int))  # equal bins from min to max
    approximate: bool = False  # of the quantiles, the histogram and the bulk alone
    first_non_finite: int | None = None  # a flat index
    zero_run: tuple[int, int] = (0, 0)  # the longest stretch of zeros, where it is long
    bulk: float | None = None  # the magnitude that all but the few largest values stay within

    @property
    def largest(self) -> float | None:
        """Gives the largest finite magnitude."""
        if self.min is None or self.max is None:
            return None
        return max(abs(self.min), abs(self.max))

    def to_json(self) -> dict[str, Any]:
        result = {name: getattr(self, name) for name in FIGURES}
        for name in ("mean", "std", "norm"):  # of huge doubles, these can overflow
            if result[name] is not None and not math.isfinite(result[name]):
                result[name] = None
        result["quantiles"] = dict(zip(_QUANTILE_NAMES, self.quantiles, strict=False))
        result["histogram"] = self.histogram.tolist()
        result["approximate"] = ["quantiles", "histogram"] if self.approximate else []
        return result


def unit_for(low: float, high: float) -> float:
    """Returns a power of two to divide by, so that squares of extreme doubles neither overflow nor vanish."""
    size = max(-low, high)
    if not size or 1e-100 < size < 1e100:
        return 1.0
    exponent = math.frexp(size)[1] - 1
    return math.ldexp(1, max(exponent, -1000))


def bin_edges(low: Any, high: Any, bins: int = BINS) -> NDArray[Any]:
    steps = np.arange(bins + 1) / bins
    return np.asarray(low * (1 - steps) + high * steps)


def running_totals(counts: NDArray[Any]) -> NDArray[Any]:
    """Returns how many values come before each one, and lastly how many there are."""
    reached = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=reached[1:])
    return reached


def of_sorted(values: NDArray[Any], counts: NDArray[Any] | None = None) -> Summary:
    """Computes every figure exactly, from sorted values (NaN last) and how often each occurs."""
    if counts is None:
        counts = np.ones(len(values), np.int64)
    reached = running_totals(counts)
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN would give a warning.
        wide = values.astype(np.float64, copy=False)
    first, zero, stop = wide.searchsorted([-sys.float_info.max, 0, np.inf]).tolist()
    after_zero, nan = wide.searchsorted([0, np.inf], "right").tolist()
    summary = Summary(
        nan=int(reached[-1] - reached[nan]),
        inf=int(reached[first] + reached[nan] - reached[stop]),
        zeros=int(reached[after_zero] - reached[zero]),
    )
    if first == stop:
        return summary
    number = int if values.dtype.kind in "iub" else float
    summary.min = number(values[first])
    summary.max = number(values[stop - 1])

    finite = wide[first:stop]
    counts = counts[first:stop]
    reached = reached[first : stop + 1] - reached[first]
    total = int(reached[-1])
    unit = unit_for(finite[0], finite[-1])
    scaled = finite / unit
    weights = counts.astype(np.float64)
    mean = float((scaled * weights).sum()) / total
    set_moments(summary, total, mean, float((np.square(scaled - mean) * weights).sum()), unit)

    ranks = np.multiply(QUANTILES, total - 1)
    low = finite[reached.searchsorted(np.floor(ranks).astype(np.int64), "right") - 1]
    high = finite[reached.searchsorted(np.ceil(ranks).astype(np.int64), "right") - 1]
    summary.quantiles = tuple(interpolated(low, high, ranks % 1).tolist())

    below = np.maximum.accumulate(reached[finite.searchsorted(bin_edges(finite[0], finite[-1]))])
    below[-1] = total
    summary.histogram = below[1:] - below[:-1]
    summary.bulk = bulk_of(finite, reached)
    return summary


def interpolated(low: NDArray[Any], high: NDArray[Any], share: NDArray[Any]) -> NDArray[Any]:
    return np.where(low == high, low, low * (1 - share) + high * share)


def few_of(count: Any) -> Any:
    """Returns how many of so many values count as a few: one in a thousand, and at least three."""
    return np.maximum(count // 1000, 3)


def bulk_of(ascending: NDArray[Any], reached: NDArray[Any]) -> float | None:
    """Takes sorted values and their running totals. Zeros do not count, or a pruned tensor would be all outliers."""
    total = int(reached[-1])
    zeros = int(reached[ascending.searchsorted(0, "right")] - reached[ascending.searchsorted(0)])
    few = int(few_of(total - zeros))
    # The largest magnitudes lie at the two ends, so the values between those need no sorting.
    low_end = min(int(reached.searchsorted(few, "right")), len(ascending))
    high_end = max(int(reached.searchsorted(total - few)) - 1, low_end)
    ends = np.concatenate([np.arange(low_end), np.arange(high_end, len(ascending))])
    magnitudes = np.abs(ascending[ends])
    order = (-magnitudes).argsort(kind="stable")
    counts = reached[ends + 1] - reached[ends]
    place = counts[order].cumsum().searchsorted(few, "right")
    if place == len(order):
        return None
    return float(magnitudes[order[place]]) or None


def set_moments(summary: Summary, count: int, mean: float, squares: float, unit: float) -> None:
    summary.mean = mean * unit
    summary.std = math.sqrt(squares / count) * unit
    summary.norm = math.sqrt(squares + count * mean * mean) * unit
