"""Plots one figure across the layers. Clicking a point goes to its tensor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QWidget

from ....engine.base.wording import figure, printable, short_list
from ...common.controls import STRETCH, ShortLabel, column, named, row
from ...common.plot import Plot

MOST_POINTS = 1500  # With more points than this, the ordinary layers are drawn as a line.


class ProfilePanel(QWidget):
    figure_changed = Signal()
    chosen = Signal(str)

    def __init__(self, figures: tuple[str, ...], axis: str = "tensor, in the file's order") -> None:
        super().__init__()
        self.axis = axis
        self.names: list[str] = []
        self.values: NDArray[Any] = np.zeros(0)
        self.odd: NDArray[Any] = np.zeros(0, bool)
        self.level: tuple[float, str] | None = None  # It is a limit to draw, and that limit's name.
        self.odd_text = "Unlike the rest"
        self.quiet_text = "No tensor stands out from the others of its kind."
        self.plot = Plot("Profile across layers")
        self.caption = ShortLabel(muted=True)
        self.figure = named(QComboBox(), "Figure to plot")
        self.figure.addItems(figures)
        self.log = QCheckBox("Log scale")
        self.log.setChecked(True)
        self.controls = row(self.figure, self.log, STRETCH)
        column(self.controls, self.plot, self.caption, on=self, margin=0).setStretch(1, 1)
        self.figure.currentIndexChanged.connect(self.figure_changed)
        for signal in (self.log.toggled, self.plot.zoom_reset, self.plot.restyled):
            signal.connect(self._draw)
        self.plot.picked.connect(lambda place: self.chosen.emit(self.names[place]))
        self.plot.hovered.connect(self._describe)

    def show_profile(self, profile: tuple[list[str], NDArray[Any], NDArray[Any]]) -> None:
        self.names, self.values, self.odd = profile
        self._draw()

    def _draw(self) -> None:
        usable = np.isfinite(self.values)
        self.log.setEnabled(not (self.values[usable] < 0).any())
        log = self.log.isChecked() and self.log.isEnabled()
        if log:
            usable &= self.values > 0
        # What has no place on the scale is drawn at its foot, so that a dead layer is not simply absent.
        floor = self.values[usable].min() if usable.any() else 1
        heights = np.where(usable, self.values, floor / 2 if log else floor)
        self.plot.start(self.axis, self.figure.currentText(), log)
        if len(heights) > MOST_POINTS:
            self.plot.line(heights)
        else:
            self.plot.points(np.flatnonzero(usable), heights[usable])
        odd = np.flatnonzero(self.odd)[:MOST_POINTS]
        self.plot.points(odd, heights[odd], "error")
        if self.level:
            self.plot.level(*self.level)
        self._describe(-1, 0)

    def _describe(self, x: float, _: float) -> None:
        odd = np.flatnonzero(self.odd)
        if 0 <= round(x) < len(self.names):
            text = f"{self.names[round(x)]}: {figure(float(self.values[round(x)]))}"
        elif len(odd):
            text = f"▲ {self.odd_text}: {short_list([self.names[place] for place in odd], 2)}"
        else:
            text = self.quiet_text
        self.caption.setText(printable(text))
