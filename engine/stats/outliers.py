"""Finds values that lie far beyond the rest of their tensor, as a flipped bit or a stray write leaves them."""

from typing import NamedTuple

import numpy as np

from ..base.progress import report
from ..core.tensor import Tensor
from .scan import summarise_one
from .slices import index_of
from .summary import Summary
from .tally import real

FAR = 200  # times the bulk; sound published models reach about 50
SMALLEST = 10  # weight decay can shrink all but a few values to nothing, which leaves those few ordinary
FEWEST_VALUES = 32  # with fewer there is no rest to compare with


class Extreme(NamedTuple):
    position: tuple[int, ...]
    value: float


def outlier_bound(tensor: Tensor, summary: Summary) -> float | None:
    """Returns the magnitude beyond which this tensor's values are outliers, or None if it has no such values."""
    if tensor.dtype.kind not in ("float", "packed") or not summary.bulk or not summary.largest:
        return None
    if tensor.count - summary.zeros < FEWEST_VALUES:
        return None
    bound = max(FAR * summary.bulk, SMALLEST)
    return bound if summary.largest > bound else None


def find_largest(tensor: Tensor) -> Extreme | None:
    """Finds the finite value of the largest magnitude."""
    best: Extreme | None = None
    position = 0
    for run in tensor.runs():
        report("Searching", position, tensor.count)
        with np.errstate(invalid="ignore"):
            values = real(run).astype(np.float64)
        magnitudes = np.where(np.isfinite(values), np.abs(values), -1)
        place = int(magnitudes.argmax())
        if magnitudes[place] > (abs(best.value) if best else -1):
            best = Extreme(index_of(position + place, tensor.shape), float(values[place]))
        position += len(values)
    return best


def find_trouble(tensor: Tensor, summary: Summary | None = None) -> tuple[int, ...] | None:
    """Returns where the tensor's first NaN or infinity is, or else its worst outlier."""
    summary = summary or summarise_one(tensor)
    if summary.first_non_finite is not None:
        return index_of(summary.first_non_finite, tensor.shape)
    largest = find_largest(tensor) if outlier_bound(tensor, summary) else None
    return largest.position if largest else None
