"""Runs the original model beside the target, under the keys, and shows how far their layers lie apart."""

import math
from collections.abc import Sequence

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QToolTip, QWidget

from ....engine.base.wording import figure, printable
from ....engine.tasks.fixing.run_results import LayerDifference, OutputComparison
from ...common.controls import button, column, field, label, literal, named, row, tooltip
from ...common.marks import Mark, State
from ...common.theme import tone

DECADES = 8  # the axis runs from 1e-8 to 1
UNPROVED = "Names and shapes cannot show that both models compute the same. A run can."
_TONES = {"same": "accent", "different": "error", "new": "warning", "unknown": "faint"}
VERDICT_STATES: dict[str, State] = {"same": "good", "different": "error", "not-proved": "unproved"}


class DifferenceBars(QWidget):
    picked = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.layers: Sequence[LayerDifference] = ()
        self.setAccessibleName("Difference between the two models, layer by layer")
        self.setFixedHeight(self.fontMetrics().height() * 7)

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self._area()
        line = self.fontMetrics().height()
        with QPainter(self) as painter:
            painter.setPen(tone("muted"))
            for share, text in ((0, "1e-8"), (0.5, "1e-4"), (1, "1")):
                y = area.bottom() - share * area.height()
                painter.fillRect(QRectF(area.left(), y, area.width(), 1), tone("line"))
                painter.drawText(QRectF(0, y - line / 2, area.left() - 6, line), Qt.AlignmentFlag.AlignRight, text)
            if not self.layers:
                return
            width = area.width() / len(self.layers)
            for place, layer in enumerate(self.layers):
                height = max(_share(layer) * area.height(), 2)
                bar = QRectF(area.left() + place * width, area.bottom() - height, max(width * 0.75, 1), height)
                painter.fillRect(bar, tone(_TONES[layer.state]))
            caption = QRectF(area.left(), area.bottom() + 3, area.width(), line)
            painter.drawText(caption, Qt.AlignmentFlag.AlignLeft, printable(self.layers[0].name[:40]))
            painter.drawText(caption, Qt.AlignmentFlag.AlignRight, printable(self.layers[-1].name[:40]))
            painter.drawText(caption, Qt.AlignmentFlag.AlignHCenter, "Difference at each layer; click a bar to see it")

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            if layer := self._layer_at(event.pos().x()):
                text = f"{layer.name}: {layer.state} {figure(layer.difference)}"
                QToolTip.showText(event.globalPos(), tooltip(text), self)
            return True
        return super().event(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if layer := self._layer_at(event.position().x()):
            self.picked.emit(layer.name)

    def _area(self) -> QRectF:
        line = self.fontMetrics().height()
        return QRectF(self.rect()).adjusted(3 * line, line / 2, 0, -line - 3)

    def _layer_at(self, x: float) -> LayerDifference | None:
        area = self._area()
        place = math.floor((x - area.left()) / area.width() * len(self.layers))
        return self.layers[place] if 0 <= place < len(self.layers) else None


def _share(layer: LayerDifference) -> float:
    """Returns the bar's share of the axis. A layer with nothing to compare it with is as far off as can be."""
    if layer.difference is None or not math.isfinite(layer.difference):
        return 0 if layer.state in ("unknown", "same") else 1
    return min(max(1 + math.log10(max(layer.difference, 1e-30)) / DECADES, 0), 1)


class DifferencePanel(QFrame):
    source_wanted = Signal()
    run_wanted = Signal(bool)  # whether to search for a repair too

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("card")
        self.mark = Mark("unchecked", 1.2)
        self.verdict = label(UNPROVED)
        tip = "The model that these weights were made for"
        self.source = named(button("", self.source_wanted.emit, tip, icon_name="down"), "Original model")
        self.source.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
        self.input = field("Input", "Input: inferred; or 1x3x224x224, or an .npz")
        self.compare = button("Compare outputs", lambda: self.run_wanted.emit(False))
        tip = "Tries swaps, transposes and regroupings until the outputs agree"
        self.search = button("Repair by running", lambda: self.run_wanted.emit(True), tip)
        self.bars = DifferenceBars()
        self.bars.hide()
        tools = row(label("Original model", wrap=False, muted=True), self.source, self.input, self.compare, self.search)
        title = row(self.mark, self.verdict)
        title.setStretch(1, 1)
        column(title, self.bars, tools, on=self, margin=10)
        self.input.returnPressed.connect(self.compare.click)

    def show_comparison(self, comparison: OutputComparison | None, source: str, is_running: bool) -> None:
        name = printable(source or (comparison.source if comparison else "") or "Automatic")
        self.source.setText(literal(self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideLeft, 180)))
        self.mark.set_state(VERDICT_STATES[comparison.verdict] if comparison and not is_running else "unchecked")
        if is_running:
            self.verdict.setText("Running both models…")
        else:
            self.verdict.setText(printable(comparison.text[:600]) if comparison else UNPROVED)
        self.bars.layers = comparison.layers if comparison else ()
        self.bars.setVisible(bool(self.bars.layers))
        self.bars.update()
