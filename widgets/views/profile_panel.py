"""A figure plotted across the layers. Clicking a point goes to its tensor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QWidget

from ...engine.base.wording import figure, printable, short_list
from ..common.controls import column, label, named, row
from ..common.plot import Plot

MOST_POINTS = 3000  # past this, ordinary layers are a line


class ProfilePanel(QWidget):
    figure_changed = Signal()
    chosen = Signal(str)

    def __init__(self, figures: tuple[str, ...]) -> None:
        super().__init__()
        self.names: list[str] = []
        self.values = self.odd = np.zeros(0)
        self.plot, self.caption = Plot("Profile across layers"), label()
        self.figure, self.log = named(QComboBox(), "Figure to plot"), QCheckBox("Log scale")
        self.figure.addItems(figures)
        self.log.setChecked(True)
        controls = row(self.caption, self.figure, self.log)
        controls.setStretch(0, 1)
        column(self.plot, controls, on=self, margin=4).setStretch(0, 1)
        self.figure.currentIndexChanged.connect(self.figure_changed)
        self.log.toggled.connect(self._draw)
        self.plot.picked.connect(lambda place: self.chosen.emit(self.names[place]))
        self.plot.hovered.connect(self._describe)

    def show_profile(self, profile: tuple[list[str], NDArray[Any], NDArray[Any]]) -> None:
        self.names, self.values, self.odd = profile
        self._draw()

    def _draw(self) -> None:
        usable = np.isfinite(self.values)
        self.log.setEnabled(not (self.values[usable] < 0).any())
        log = self.log.isChecked() and self.log.isEnabled()
        usable &= (self.values > 0) | (not log)
        # What has no place on the scale is drawn at its foot, so that a dead layer is not simply absent.
        floor = self.values[usable].min() / (2 if log else 1) if usable.any() else 1
        heights, odd = np.where(usable, self.values, floor), np.flatnonzero(self.odd)
        self.plot.start("tensor, in the file's order", self.figure.currentText(), log)
        if len(heights) > MOST_POINTS:
            self.plot.line(heights)
        else:
            self.plot.points(np.flatnonzero(usable), heights[usable])
        self.plot.points(odd[:MOST_POINTS], heights[odd[:MOST_POINTS]], "error")
        self._describe(-1, 0)

    def _describe(self, x: float, _: float) -> None:
        if 0 <= round(x) < len(self.names):
            text = f"{self.names[round(x)]}: {figure(float(self.values[round(x)]))}"
        elif len(odd := np.flatnonzero(self.odd)):
            text = f"▲ Unlike the rest: {short_list([self.names[place] for place in odd], 2)}"
        else:
            text = "No tensor stands out from the others of its kind."
        self.caption.setText(printable(text))
