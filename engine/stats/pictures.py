"""Makes a picture of a tensor's slice, or a histogram of a range. Neither holds the whole tensor in memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.frozen import frozen
from ..base.progress import report
from ..core.strides import boxed, row_major, view
from ..core.tensor import Tensor
from .outliers import FEWEST_VALUES, find_largest, find_trouble
from .slices import unpacked
from .summary import bin_edges
from .tally import real

PIXELS = 512
BLOCK = 1 << 20  # So many values are read at a time.


@frozen()
class Picture:
    """Each cell shows the value furthest from zero among those that it covers, so one NaN shows at any zoom."""

    cells: NDArray[Any]
    rows: range  # The step says how many rows a cell covers.
    columns: range
    scale: float  # All but the largest cells stay within this magnitude.

    def cell_at(self, row: float, column: float) -> tuple[int, int] | None:
        if self.rows.start <= row < self.rows.stop and self.columns.start <= column < self.columns.stop:
            return int(row - self.rows.start) // self.rows.step, int(column - self.columns.start) // self.columns.step
        return None


def plane(tensor: Tensor, axes: tuple[int, int], index: Sequence[int]) -> Tensor:
    """Returns the matrix along two axes, with the others held at `index`. A vector becomes one row."""
    tensor = unpacked(tensor)
    if len(tensor.shape) < 2:
        return replace(tensor, shape=(1, tensor.count))
    strides = row_major(tensor.shape)
    offset = sum(index[axis] * stride for axis, stride in enumerate(strides) if axis not in axes)
    shape = tuple(tensor.shape[axis] for axis in axes)
    steps = tuple(strides[axis] for axis in axes)
    return replace(tensor, shape=shape, data=view(tensor.data, tensor.dtype.size, offset, shape, steps))


def picture(matrix: Tensor, rows: range, columns: range, pixels: tuple[int, int] = (PIXELS, PIXELS)) -> Picture:
    """Returns a picture with no more cells than there are pixels, so that no cell is lost on the screen."""
    rows = range(rows.start, rows.stop, math.ceil(len(rows) / pixels[0]))
    columns = range(columns.start, columns.stop, math.ceil(len(columns) / pixels[1]))
    high = np.full((len(rows), len(columns)), -np.inf)
    low = -high
    width = min(columns.stop - columns.start, BLOCK)
    height = max(BLOCK // width, 1)
    for top in range(rows.start, rows.stop, height):
        for left in range(columns.start, columns.stop, width):
            report("Drawing", top - rows.start, rows.stop - rows.start)
            shape = min(height, rows.stop - top), min(width, columns.stop - left)
            block = real(boxed(matrix, (top, left), shape).values()).reshape(shape)
            if block.dtype.itemsize < 4:
                block = block.astype(np.float32)
            down, row_cuts = _cuts(rows, top, shape[0])
            across, column_cuts = _cuts(columns, left, shape[1])
            for extreme, cells in ((np.maximum, high), (np.minimum, low)):  # Both functions pass NaN on.
                with np.errstate(invalid="ignore"):
                    bands = np.stack([extreme.reduce(band) for band in np.split(block, row_cuts[1:])])
                    extreme(cells[down, across], extreme.reduceat(bands, column_cuts, 1), out=cells[down, across])
    cells = np.where(-low > high, low, high)
    return Picture(cells, rows, columns, _scale(cells))


def _scale(cells: NDArray[Any]) -> float:
    """Returns the end of the colour scale. With the largest magnitude, one outlier would leave the rest white."""
    magnitudes = np.abs(cells[np.isfinite(cells) & (cells != 0)])
    if len(magnitudes) < FEWEST_VALUES:
        return float(magnitudes.max(initial=0)) or 1.0
    return float(np.quantile(magnitudes, 0.99, method="lower"))


def shown_by_cell(matrix: Tensor, made: Picture, cell: tuple[int, int]) -> tuple[int, int]:
    """Returns the row and the column of the value that a cell shows."""
    top = made.rows[cell[0]]
    left = made.columns[cell[1]]
    shape = min(made.rows.step, made.rows.stop - top), min(made.columns.step, made.columns.stop - left)
    block = boxed(matrix, (top, left), shape)
    largest = find_largest(block) if np.isfinite(made.cells[cell]) else None
    row, column = largest.position if largest else find_trouble(block) or (0, 0)
    return top + row, left + column


def _cuts(grid: range, start: int, length: int) -> tuple[slice, NDArray[Any]]:
    """Returns the cells that a stretch touches, and where in the stretch each begins."""
    first = (start - grid.start) // grid.step
    last = (start + length - 1 - grid.start) // grid.step
    beginnings = np.arange(first, last + 1) * grid.step + grid.start - start
    return slice(first, last + 1), np.maximum(beginnings, 0)


def histogram(tensor: Tensor, low: float, high: float, bins: int = 128) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the bins' edges, and the exact count in each bin."""
    edges = np.maximum.accumulate(bin_edges(low, high, bins))
    counts = np.zeros(bins, np.int64)
    done = 0
    for run in tensor.runs():
        done += len(run)
        report("Counting", done, tensor.count)
        values = real(run)
        counts += np.histogram(values.astype(np.promote_types(values.dtype, np.float32), copy=False), edges)[0]
    return edges, counts
