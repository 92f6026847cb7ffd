"""Draws a plane of one tensor above a grid of its values. Zooming draws it again in more detail."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QCheckBox, QSplitter, QWidget

from ....engine.base.wording import shape_text
from ....engine.core.tensor import Tensor
from ....engine.stats.outliers import find_largest, find_trouble
from ....engine.stats.pictures import Picture, picture, plane, shown_by_cell
from ....engine.stats.scan import is_measurable
from ....engine.stats.summary import Summary
from ...common.controls import Background, ShortLabel, column, field, panel, row
from ...common.plot import Plot, png_of
from .colour_bar import NON_FINITE, OUTLIER, ColourBar, coloured
from .plane_picker import PlanePicker
from .value_grid import ValueGrid

MOST_RINGS = 100
RINGED = 20  # A value gets a ring if it is so many times the end of the colour bar.


class HeatmapPanel(QWidget):
    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.tensor: Tensor | None = None
        self.before: Tensor | None = None
        self.matrix: Tensor | None = None
        self.picture: Picture | None = None
        self.picker = PlanePicker()
        self.plot = Plot("Heatmap")
        self.bar = ColourBar()
        self.grid = ValueGrid(background)
        self.caption = ShortLabel(muted=True)
        self.as_before = QCheckBox("Before the change")
        self.index = field("Go to index", "Go to index (Ctrl+G)")
        self.index.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * 23))
        self._figure = panel(row(self.plot, self.bar))
        splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        splitter.addWidget(self._figure)
        splitter.addWidget(self.grid)
        splitter.setStretchFactor(0, 1)
        splitter.setSizes([300, 150])
        footer = row(self.caption, self.as_before, self.index)
        footer.setStretch(0, 1)
        column(self.picker, splitter, footer, on=self, margin=0).setStretch(1, 1)
        self.picker.hide()
        self.as_before.hide()

        self.as_before.clicked.connect(self._switch)
        self.picker.changed.connect(lambda: self._show_plane(*(self.grid.position or (0, 0))))
        self.plot.zoomed.connect(self._draw)
        self.plot.zoom_reset.connect(self._draw_whole)
        self.plot.resized.connect(self._refit)
        self.plot.hovered.connect(self._describe_cell)
        self.plot.clicked.connect(self._go_to_cell)
        self.grid.moved.connect(self._follow_grid)
        self.index.returnPressed.connect(self._go_to_typed)

    @property
    def shown(self) -> Tensor | None:
        tensor = self.before if self.as_before.isChecked() else self.tensor
        return tensor if tensor and tensor.count and is_measurable(tensor) else None

    def show_tensor(self, tensor: Tensor | None, before: Tensor | None = None, known: Summary | None = None) -> None:
        """Shows a tensor, starting at its first NaN or at an outlier if it has one."""
        self.tensor = tensor
        self.before = before
        self.as_before.setChecked(False)
        self.as_before.setVisible(before is not None)
        self._clear()
        if shown := self.shown:
            self.background("picture", partial(find_trouble, shown, known), partial(self._arrive, shown))

    def go_to(self, position: Sequence[int]) -> None:
        self._show_plane(*self.picker.move_to(position))

    def go_to_largest(self) -> None:
        if shown := self.shown:
            self.background("picture", partial(find_largest, shown), lambda at: self._arrive(shown, at and at.position))

    def png(self) -> bytes:
        return png_of(self._figure)

    def _arrive(self, tensor: Tensor, position: Sequence[int] | None) -> None:
        if tensor is self.shown:
            self.go_to(position or [0] * len(tensor.shape))

    def _switch(self) -> None:
        """Shows the same place in the other version of the tensor, so that the two can be compared."""
        assert self.tensor and self.before
        place = self.grid.position or (0, 0)
        if self.tensor.shape != self.before.shape or not self.shown:
            self._clear()
        self._show_plane(*place)

    def _clear(self) -> None:
        self.matrix = None
        self.picture = None
        self.plot.clear()
        self.bar.set_limit(0)
        self.grid.show_matrix(None)
        self.picker.set_shape(self.shown.shape if self.shown else ())
        self.caption.setText("It has no values that can be read." if self.tensor and not self.shown else "")

    def _show_plane(self, line: int, place: int) -> None:
        if shown := self.shown:
            self.matrix = matrix = plane(shown, self.picker.axes, self.picker.index)
            self.picture = None
            self.grid.show_matrix(matrix, min(line, matrix.shape[0] - 1), min(place, matrix.shape[1] - 1))
            self._draw_whole()

    def _draw_whole(self) -> None:
        if self.matrix:
            self._draw(_area_of(self.matrix), whole=True)

    def _refit(self) -> None:
        """Draws the picture again if it has more cells than pixels, because the screen would drop some."""
        if self.picture and self.isVisible() and np.greater(self.picture.cells.shape, self.plot.pixels).any():
            self._draw(self.plot.view.viewRect())

    def _draw(self, area: QRectF, whole: bool = False) -> None:
        matrix = self.matrix
        if not matrix:
            return
        rows = range(max(math.floor(area.top()), 0), min(math.ceil(area.bottom()), matrix.shape[0]))
        columns = range(max(math.floor(area.left()), 0), min(math.ceil(area.right()), matrix.shape[1]))
        if rows and columns:
            work = partial(picture, matrix, rows, columns, self.plot.pixels)
            self.background("picture", work, partial(self._show, matrix, whole))

    def _show(self, matrix: Tensor, whole: bool, made: Picture) -> None:
        if matrix is not self.matrix:
            return
        if whole or not self.picture:
            self.bar.set_limit(made.scale)
        self.picture = made
        rows = made.rows
        columns = made.columns
        area = QRectF(columns.start, rows.start, len(columns) * columns.step, len(rows) * rows.step)
        self.plot.start(fit=False)
        self.plot.image(coloured(made.cells, self.bar.limit), area, _area_of(matrix))
        finite = np.isfinite(made.cells)
        self._ring(made, finite & (np.abs(made.cells) / RINGED > self.bar.limit), OUTLIER)
        self._ring(made, ~finite, NON_FINITE)
        if whole:
            self.plot.show_area(_area_of(matrix))
        self._follow_grid()

    def _ring(self, made: Picture, marked: NDArray[Any], colour: tuple[int, int, int]) -> None:
        """Rings the marked cells, unless there are so many that their colour alone shows them."""
        lines, places = np.nonzero(marked)
        if 0 < len(lines) <= MOST_RINGS:
            x = made.columns.start + (places + 0.5) * made.columns.step
            y = made.rows.start + (lines + 0.5) * made.rows.step
            self.plot.rings(x, y, QColor(*colour))

    def _follow_grid(self) -> None:
        if not self.grid.position:
            return
        line, place = self.grid.position
        value = self.grid.cells.value(line, place)
        if value is not None:
            self.caption.setText(f"{self.picker.position_of(line, place)} = {value!s}")
        if self.picture:
            self.plot.show_cursor(place + 0.5, line + 0.5)

    def _describe_cell(self, x: float, y: float) -> None:
        made = self.picture
        cell = made.cell_at(y, x) if made else None
        if not made or not cell:
            self._follow_grid()
            return
        position = self.picker.position_of(made.rows[cell[0]], made.columns[cell[1]])
        if made.rows.step == made.columns.step == 1:
            self.caption.setText(f"{position} = {made.cells[cell]:.7g}")
        else:
            block = f"{made.rows.step} × {made.columns.step}"
            self.caption.setText(f"{made.cells[cell]:.7g}, the largest of {block} values from {position}")

    def _go_to_cell(self, x: float, y: float) -> None:
        made = self.picture
        matrix = self.matrix

        def go(place: tuple[int, int]) -> None:
            if matrix is self.matrix:
                self.grid.go_to(*place)

        if made and matrix and (cell := made.cell_at(y, x)):
            self.background("locate", partial(shown_by_cell, matrix, made, cell), go)

    def _go_to_typed(self) -> None:
        shown = self.shown
        if not shown:
            return
        typed = [int(number) for number in re.findall(r"-?\d{1,19}", self.index.text())]
        fits = [-size <= index < size for index, size in zip(typed, shown.shape, strict=False)]
        if len(typed) != len(shown.shape) or not all(fits):
            self.caption.setText(f"Give one index for each axis of {shape_text(shown.shape)}.")
            return
        self.go_to([index % size for index, size in zip(typed, shown.shape, strict=True)])
        self.grid.setFocus()


def _area_of(matrix: Tensor) -> QRectF:
    return QRectF(0, 0, matrix.shape[1], matrix.shape[0])
