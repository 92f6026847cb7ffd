"""One tensor's histogram, counted again exactly for whatever range is zoomed to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QCheckBox, QWidget

from ...engine.base.wording import figure
from ...engine.core.tensor import Tensor
from ...engine.stats.pictures import histogram
from ...engine.stats.scan import is_measurable, summarise_all
from ...engine.stats.summary import Summary
from ..common.controls import Background, column, label, row
from ..common.plot import Plot

Bars = tuple[NDArray[Any], NDArray[Any]]


class HistogramPanel(QWidget):
    def __init__(self, background: Background) -> None:
        super().__init__()
        self.background = background
        self.tensors: list[Tensor] = []  # as it is, and perhaps as it was
        self.bars: list[Bars] = []
        self.plot, self.log, self.caption = Plot("Histogram"), QCheckBox("&Log scale"), label()
        controls = row(self.caption, self.log)
        controls.setStretch(0, 1)
        column(self.plot, controls, on=self, margin=4).setStretch(0, 1)
        self.log.toggled.connect(lambda: self._draw(True))
        self.plot.zoomed.connect(self._zoom)

    def show_tensor(self, tensor: Tensor, before: Tensor | None, known: Summary | None) -> None:
        self.tensors = tensors = [t for t in (tensor, before) if t and is_measurable(t)]
        self.plot.clear()
        if not is_measurable(tensor):
            self.caption.setText("Its values are lost." if tensor.is_absent else "Its values cannot be decoded.")
            return

        def work() -> tuple[list[Summary], list[Bars]]:
            summaries = [known if known and t is tensor else summarise_all({"": t})[""] for t in tensors]
            ends = [end for summary in summaries for end in (summary.min, summary.max) if end is not None]
            pad = 0.5 if len(set(ends)) == 1 else 0
            return summaries, [histogram(t, min(ends) - pad, max(ends) + pad) for t in tensors] if ends else []

        self.background("picture", work, self._show)

    def _show(self, result: tuple[list[Summary], list[Bars]]) -> None:
        (summary, *earlier), self.bars = result
        about = "≈" if summary.approximate else "="
        quantiles = (
            f"{n} {about} {figure(q)}" for n, q in zip(("1 %", "median", "99 %"), summary.quantiles[::2], strict=False)
        )
        was = f"    Outline: before the fix (std {figure(earlier[0].std)} → {figure(summary.std)})" if earlier else ""
        self.caption.setText(("    ".join(quantiles) or "It has no finite values.") + was)
        self._draw(True)

    def _zoom(self, area: QRectF) -> None:
        def show(bars: list[Bars]) -> None:
            self.bars = bars
            self._draw(False)

        tensors = self.tensors
        if np.isfinite(area.width()) and area.width() > 0:
            self.background("picture", lambda: [histogram(t, area.left(), area.right()) for t in tensors], show)

    def _draw(self, fit: bool) -> None:
        self.plot.start("value", "count", self.log.isChecked(), fit)
        for number, (edges, counts) in enumerate(self.bars):
            self.plot.bars(edges, counts, "warning" if number else "accent", filled=not number)
        self.plot.view.enableAutoRange(y=True)
