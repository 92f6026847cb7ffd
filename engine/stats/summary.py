"""The statistics of one tensor."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

BINS = 64
QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)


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
    approximate: bool = False  # of the quantiles and the histogram alone
    first_odd: int | None = None  # flat index of the first value that is not finite
    zero_run: tuple[int, int] = (0, 0)  # the longest stretch of zeros, where it is long

    def to_json(self) -> dict[str, Any]:
        names = ("nan", "inf", "zeros", "min", "max", "mean", "std", "norm")
        return {
            **{
                name: value if (value := getattr(self, name)) is None or math.isfinite(value) else None
                for name in names
            },
            "quantiles": dict(zip(map(str, QUANTILES), self.quantiles, strict=False)),
            "histogram": self.histogram.tolist(),
            "approximate": ["quantiles", "histogram"] if self.approximate else [],
        }


def unit_for(low: float, high: float) -> float:
    """A power of two to divide by, so that squares of extreme doubles neither overflow nor vanish."""
    size = max(-low, high)
    return 1.0 if not size or 1e-100 < size < 1e100 else math.ldexp(1, max(math.frexp(size)[1] - 1, -1000))


def bin_edges(low: float, high: float, bins: int = BINS) -> NDArray[Any]:
    steps = np.arange(bins + 1) / bins
    return np.asarray(low * (1 - steps) + high * steps)


def of_sorted(values: NDArray[Any], counts: NDArray[Any] | None = None) -> Summary:
    """Everything exactly, from sorted values (NaN last) and how often each occurs."""
    reached = np.arange(len(values) + 1) if counts is None else np.concatenate([[0], np.cumsum(counts)])
    wide = values.astype(np.float64, copy=False)
    first, zero, stop = np.searchsorted(wide, [-np.finfo(float).max, 0, np.inf]).tolist()
    after_zero, nan = np.searchsorted(wide, [0, np.inf], "right").tolist()
    summary = Summary(
        nan=int(reached[-1] - reached[nan]),
        inf=int(reached[first] + reached[nan] - reached[stop]),
        zeros=int(reached[after_zero] - reached[zero]),
    )
    if first == stop:
        return summary
    finite, reached = wide[first:stop], reached[first : stop + 1] - reached[first]
    weights, total = 1 if counts is None else counts[first:stop], int(reached[-1])
    summary.min, summary.max = (int(v) if values.dtype.kind in "iub" else float(v) for v in values[[first, stop - 1]])
    unit = unit_for(finite[0], finite[-1])
    scaled = finite / unit
    mean = float((scaled * weights).sum()) / total
    set_moments(summary, total, mean, float((np.square(scaled - mean) * weights).sum()), unit)
    ranks = np.multiply(QUANTILES, total - 1)
    low, high = (finite[np.searchsorted(reached, rank, "right") - 1] for rank in (np.floor(ranks), np.ceil(ranks)))
    summary.quantiles = tuple(np.where(low == high, low, low * (1 - ranks % 1) + high * (ranks % 1)).tolist())
    below = np.maximum.accumulate(reached[np.searchsorted(finite, bin_edges(finite[0], finite[-1]))])
    below[-1] = total
    summary.histogram = below[1:] - below[:-1]
    return summary


def set_moments(summary: Summary, count: int, mean: float, squares: float, unit: float) -> None:
    summary.mean, summary.std = mean * unit, math.sqrt(squares / count) * unit
    summary.norm = math.sqrt(squares + count * mean * mean) * unit
