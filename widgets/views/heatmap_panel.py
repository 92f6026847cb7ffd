"""A slice of one tensor as a picture, drawn again in more detail as it is zoomed."""

import math

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QCheckBox, QComboBox, QSpinBox, QWidget

from ...engine.base.wording import figure
from ...engine.core.tensor import Tensor
from ...engine.stats.pictures import Picture, picture, plane
from ...engine.stats.scan import is_measurable
from ...engine.stats.summary import Summary
from ..common.controls import STRETCH, Background, button, column, label, named, panel, row
from ..common.plot import Plot


class HeatmapPanel(QWidget):
    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.tensor: Tensor | None = None
        self.before: Tensor | None = None
        self.picture: Picture | None = None
        self.limit = 0.0
        self.axes: list[QComboBox] = []
        self.indices: list[QSpinBox] = []
        self.plot, self.caption, self.as_before = Plot("Heatmap"), label(), QCheckBox("&Before the fix")
        self.picker = panel()
        self.controls = row(self.picker, STRETCH, self.as_before, button("Whole", self._start, "Zoom out"))
        column(self.controls, self.plot, self.caption, on=self, margin=4).setStretch(1, 1)
        self.as_before.clicked.connect(lambda: self._build_picker(None))
        self.plot.zoomed.connect(self._draw)
        self.plot.hovered.connect(self._describe)

    def show_tensor(self, tensor: Tensor, before: Tensor | None, known: Summary | None) -> None:
        self.tensor, self.before = tensor, before
        self.as_before.setChecked(False)
        self.as_before.setVisible(before is not None)
        self._build_picker(known.first_non_finite if known else None)

    @property
    def shown(self) -> Tensor:
        tensor = self.before if self.as_before.isChecked() else self.tensor
        assert tensor
        return tensor

    def _build_picker(self, first_odd: int | None) -> None:
        """It opens on the slice that holds the first NaN, if there is one."""
        shape = self.shown.shape if len(self.shown.shape) > 2 else ()
        start = [*map(int, np.unravel_index(first_odd, shape))] if first_odd and shape else [0] * len(shape)
        self.axes = [named(QComboBox(), name) for name in ("Axis for rows", "Axis for columns") if shape]
        longest = sorted(sorted(range(len(shape)), key=lambda axis: -shape[axis])[:2])
        for box, axis in zip(self.axes, longest, strict=True):
            box.addItems([f"{box.accessibleName()[9:]}: axis {n} ({size})" for n, size in enumerate(shape)])
            box.setCurrentIndex(axis)
            box.currentIndexChanged.connect(self._start)
        self.indices = [named(QSpinBox(prefix=f"axis {n} = "), f"Index on axis {n}") for n in range(len(shape))]
        for spin, size, index in zip(self.indices, shape, start, strict=True):
            spin.setRange(0, min(size - 1, 2**31 - 1))
            spin.setValue(index)
            spin.valueChanged.connect(self._start)
        old, self.picker = self.picker, panel(row(*self.axes, *self.indices))
        self.controls.replaceWidget(old, self.picker)
        old.hide()
        old.deleteLater()
        self._start()

    def _matrix(self) -> Tensor | None:
        if not self.tensor or not is_measurable(self.shown) or not self.shown.count:
            return None
        rows, columns = [box.currentIndex() for box in self.axes] or [0, 1]
        for axis, spin in enumerate(self.indices):
            spin.setVisible(axis not in (rows, columns))
        return plane(self.shown, (rows, columns), [spin.value() for spin in self.indices]) if rows != columns else None

    def _start(self) -> None:
        self.limit, self.picture = 0.0, None
        self.plot.clear()
        matrix = self._matrix()
        self.caption.setText("" if matrix else "There is nothing to draw: choose two different axes of a whole tensor.")
        if matrix:
            self._draw(QRectF(0, 0, matrix.shape[1], matrix.shape[0]))

    def _draw(self, area: QRectF) -> None:
        if not (matrix := self._matrix()):
            return
        rows = range(max(math.floor(area.top()), 0), min(math.ceil(area.bottom()), matrix.shape[0]))
        columns = range(max(math.floor(area.left()), 0), min(math.ceil(area.right()), matrix.shape[1]))
        whole = QRectF(0, 0, matrix.shape[1], matrix.shape[0])
        if rows and columns:
            self.background("picture", lambda: picture(matrix, rows, columns), lambda made: self._show(made, whole))

    def _show(self, made: Picture, whole: QRectF) -> None:
        self.picture, is_new = made, not self.limit
        self.limit = self.limit or float(np.abs(made.cells[np.isfinite(made.cells)]).max(initial=0)) or 1.0
        rows, columns = made.rows, made.columns
        area = QRectF(columns.start, rows.start, len(columns) * columns.step, len(rows) * rows.step)
        self.plot.start("column", "row", fit=False)
        self.plot.image(made.cells, area, self.limit, whole)
        if is_new:
            self.plot.show_area(whole)
        self._describe(-1, -1)

    def _describe(self, x: float, y: float) -> None:
        if not self.picture:
            return
        rows, columns = self.picture.rows, self.picture.columns
        line, place = math.floor((y - rows.start) / rows.step), math.floor((x - columns.start) / columns.step)
        text = f"Blue {figure(-self.limit)} to red {figure(self.limit)}; a magenta ring marks NaN or infinity."
        if 0 <= line < len(rows) and 0 <= place < len(columns):
            block = f" (the extreme of {rows.step} × {columns.step}; zoom in)" * (rows.step * columns.step > 1)
            text = f"[{rows[line]}, {columns[place]}] = {self.picture.cells[line, place]:.7g}{block}"
        self.caption.setText(text)
