"""A closer look at one tensor: a picture of a slice, or a histogram of a range. Both stream."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.progress import report
from ..core.dtypes import DTYPES
from ..core.strides import boxed, row_major, view
from ..core.tensor import Tensor
from .summary import bin_edges
from .tally import SMALL, real

PIXELS = 512
BLOCK = 1 << 20  # values read at a time


@dataclass(frozen=True)
class Picture:
    """Each cell shows the value furthest from zero among those that it covers, so one NaN shows at any zoom."""

    cells: NDArray[Any]
    rows: range  # the step is how many rows a cell covers
    columns: range


def plane(tensor: Tensor, axes: tuple[int, int], index: Sequence[int]) -> Tensor:
    """The matrix along two axes, with the others held at `index`. A vector is one row."""
    if tensor.dtype.kind == "packed":
        tensor = tensor.mapped(lambda values: values, DTYPES["float32"])
    if len(tensor.shape) < 2:
        return replace(tensor, shape=(1, tensor.count))
    strides = row_major(tensor.shape)
    offset = sum(index[axis] * stride for axis, stride in enumerate(strides) if axis not in axes)
    shape, steps = (tuple(sizes[axis] for axis in axes) for sizes in (tensor.shape, strides))
    return replace(tensor, shape=shape, data=view(tensor.data, tensor.dtype.size, offset, shape, steps))


def picture(matrix: Tensor, rows: range, columns: range) -> Picture:
    rows, columns = (range(r.start, r.stop, -(-len(r) // PIXELS)) for r in (rows, columns))
    high = np.full((len(rows), len(columns)), -np.inf)
    low = -high
    wide = min(columns.stop - columns.start, BLOCK)
    tall = max(BLOCK // wide, 1)
    for top in range(rows.start, rows.stop, tall):
        for left in range(columns.start, columns.stop, wide):
            report("Drawing", top - rows.start, rows.stop - rows.start)
            shape = min(tall, rows.stop - top), min(wide, columns.stop - left)
            block = real(boxed(matrix, (top, left), shape).values()).reshape(shape)
            block = block.astype(np.float32) if block.dtype.itemsize < 4 else block
            (down, row_cuts), (across, column_cuts) = _cuts(rows, top, shape[0]), _cuts(columns, left, shape[1])
            for extreme, cells in ((np.maximum, high), (np.minimum, low)):  # both pass NaN on
                with np.errstate(invalid="ignore"):
                    bands = np.stack([extreme.reduce(band) for band in np.split(block, row_cuts[1:])])
                    extreme(cells[down, across], extreme.reduceat(bands, column_cuts, 1), out=cells[down, across])
    return Picture(np.where(-low > high, low, high), rows, columns)


def _cuts(grid: range, start: int, length: int) -> tuple[slice, NDArray[Any]]:
    """The cells that a stretch touches, and where in the stretch each begins."""
    first, last = (start - grid.start) // grid.step, (start + length - 1 - grid.start) // grid.step
    return slice(first, last + 1), np.maximum(np.arange(first, last + 1) * grid.step + grid.start - start, 0)


def histogram(tensor: Tensor, low: float, high: float, bins: int = 128) -> tuple[NDArray[Any], NDArray[Any]]:
    """Edges and exact counts."""
    edges, counts, done = np.maximum.accumulate(bin_edges(low, high, bins)), np.zeros(bins, np.int64), 0
    for values in tensor.runs():
        report("Counting", done := done + len(values), tensor.count)
        values = real(values)
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        if tensor.count > SMALL and edges[-1] - edges[0] > 1e-300:
            from .kernels import count_bins

            count_bins(values, edges, counts)
        else:
            counts += np.histogram(values, edges)[0]
    return edges, counts
