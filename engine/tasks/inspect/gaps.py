"""Takes a closer look at one changed tensor: the difference of its values, and the rows that changed most."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base.progress import allow_cancel
from ...base.wording import counted, figure, in_words
from ...core.dtypes import DTYPES
from ...core.tensor import Tensor, computed
from ...stats.slices import index_of, unpacked
from ...stats.tally import real
from .diff import Outcome, TensorPair

RUN = 1 << 18
MOST_ROWS = 4
STANDING_OUT = 3  # A row stands out if its change is so many times the median row's.


def as_matrix(tensor: Tensor) -> Tensor:
    """Gives each output of a convolution one row, so that a single picture shows the whole tensor."""
    if len(tensor.shape) <= 2 or not tensor.count:
        return tensor
    return replace(unpacked(tensor), shape=(tensor.shape[0], tensor.count // tensor.shape[0]))


def gap_of(before: Tensor, after: Tensor) -> Tensor:
    """Returns `after - before`, which is computed as it is read. An infinity that both have gives zero."""

    def subtract(start: int, stop: int) -> NDArray[Any]:
        old, new = (real(tensor.values(start, stop)).astype(np.float64) for tensor in (before, after))
        with np.errstate(all="ignore"):
            return np.where(old == new, 0, new - old)

    dtype = DTYPES["float32"]
    return Tensor(dtype, before.shape, computed(dtype, before.shape, subtract))


def describe_gap(pair: TensorPair) -> str:
    """Says where a tensor changed. It reads both sides once."""
    if pair.outcome is not Outcome.CHANGED or not pair.before or not pair.after:
        return _OUTCOMES[pair.outcome]
    if pair.non_finite:
        return f"NaN or infinity sets {counted(pair.non_finite, 'value')} apart."
    gap = gap_of(pair.before, pair.after)
    rows = gap.shape[0] if len(gap.shape) > 1 else 1
    squares = np.zeros(rows)
    largest, place = 0.0, 0
    for start in range(0, gap.count, RUN):
        allow_cancel()
        values = np.nan_to_num(gap.values(start, start + RUN)).astype(np.float64)
        owners = np.arange(start, start + len(values)) // (gap.count // rows)
        squares[owners[0] : owners[-1] + 1] += np.bincount(owners - owners[0], values**2)
        here = int(np.abs(values).argmax())
        if abs(values[here]) > abs(largest):
            largest, place = float(values[here]), start + here
    where = f" at {list(index_of(place, gap.shape))}" if gap.shape else ""
    return f"{_rows_sentence(np.sqrt(squares))}The largest difference is {figure(largest)}{where}."


def _rows_sentence(norms: NDArray[Any]) -> str:
    outstanding = np.flatnonzero(norms > STANDING_OUT * np.median(norms))
    if not len(outstanding):
        return ""
    verb = "changed far more than the rest" if np.count_nonzero(norms) > len(outstanding) else "alone changed"
    if len(outstanding) > MOST_ROWS:
        return f"{len(outstanding):,} of {len(norms):,} rows {verb}. "
    return f"Row{'s' if len(outstanding) > 1 else ''} {in_words([str(row) for row in outstanding])} {verb}. "


_OUTCOMES = {
    Outcome.IDENTICAL: "Its values are the same in both files.",
    Outcome.ADDED: "Only the second file has this tensor.",
    Outcome.REMOVED: "Only the first file has this tensor.",
    Outcome.RESHAPED: "Its shape differs, so its values were not compared.",
    Outcome.UNREADABLE: "Its values cannot be read in one of the files.",
}
