"""Draws one tensor's histogram, and counts it again exactly for whatever range the user zooms to."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QCheckBox, QWidget

from ....engine.base.wording import figure
from ....engine.core.tensor import Tensor
from ....engine.stats.outliers import outlier_bound
from ....engine.stats.pictures import histogram
from ....engine.stats.scan import is_measurable, summarise_one
from ....engine.stats.summary import Summary
from ...common.controls import Background, column, label, row
from ...common.plot import Plot

Bars = tuple[NDArray[Any], NDArray[Any]]


class HistogramPanel(QWidget):
    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.tensors: list[Tensor] = []  # It holds the tensor as it is, and perhaps as it was before a change.
        self.bars: list[Bars] = []
        self._whole: list[Bars] = []
        self.plot = Plot("Histogram")
        self.log = QCheckBox("Log scale")
        self.caption = label(muted=True)
        controls = row(self.caption, self.log)
        controls.setStretch(0, 1)
        column(self.plot, controls, on=self, margin=0).setStretch(0, 1)
        self.log.toggled.connect(lambda: self._draw(self.bars, fit=True))
        self.plot.zoomed.connect(self._zoom)
        self.plot.zoom_reset.connect(lambda: self._draw(self._whole, fit=True))
        self.plot.restyled.connect(lambda: self._draw(self.bars))

    def show_tensor(self, tensor: Tensor | None, before: Tensor | None = None, known: Summary | None = None) -> None:
        self.tensors = []
        self.bars = []
        self._whole = []
        self.plot.clear()
        self.caption.setText("")
        if not tensor:
            return
        if not is_measurable(tensor):
            self.caption.setText("Its values are lost." if tensor.is_absent else "Its values cannot be decoded.")
            return
        self.tensors = [tensor, before] if before and is_measurable(before) else [tensor]
        self.background("histogram", partial(_count, self.tensors, known), partial(self._show, self.tensors))

    def _show(self, tensors: list[Tensor], result: tuple[list[Summary], list[Bars]]) -> None:
        if tensors is not self.tensors:
            return
        summaries, self._whole = result
        summary = summaries[0]
        sign = "≈" if summary.approximate else "="
        quantiles = zip(("1 %", "median", "99 %"), summary.quantiles[::2], strict=False)
        parts = [f"{name} {sign} {figure(value)}" for name, value in quantiles] or ["It has no finite values"]
        for earlier in summaries[1:]:
            parts.append(f"outline: before the change (std {figure(earlier.std)} → {figure(summary.std)})")
        self.caption.setText(" · ".join(parts))
        if outlier_bound(tensors[0], summary):  # An outlier's bar would be too low to see.
            self.log.setChecked(True)
        self._draw(self._whole, fit=True)

    def _zoom(self, area: QRectF) -> None:
        tensors = self.tensors

        def show(bars: list[Bars]) -> None:
            if tensors is self.tensors:
                self._draw(bars)

        if self._whole and np.isfinite(area.width()) and area.width() > 0:
            self.background("histogram", lambda: [histogram(t, area.left(), area.right()) for t in tensors], show)

    def _draw(self, bars: list[Bars], fit: bool = False) -> None:
        self.bars = bars
        if not bars:
            return
        self.plot.start("value", "count", self.log.isChecked(), fit)
        self.plot.bars(*bars[0])
        for earlier in bars[1:]:
            self.plot.bars(*earlier, "warning", filled=False)
        self.plot.view.enableAutoRange(y=True)


def _count(tensors: list[Tensor], known: Summary | None) -> tuple[list[Summary], list[Bars]]:
    """Counts the tensors over one range, so that they can be compared. `known` is the first one's summary."""
    summaries = [known or summarise_one(tensors[0]), *map(summarise_one, tensors[1:])]
    ends = [end for summary in summaries for end in (summary.min, summary.max) if end is not None]
    if not ends:
        return summaries, []
    margin = 0.5 if min(ends) == max(ends) else 0
    return summaries, [histogram(tensor, min(ends) - margin, max(ends) + margin) for tensor in tensors]
