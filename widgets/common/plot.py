"""Wraps pyqtgraph in one typed widget. It is slow to import, so it is imported when a plot is first shown."""

import html
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QBuffer, QEvent, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QKeyEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from .controls import column
from .theme import tone

_ZOOM_KEYS = {Qt.Key.Key_Plus: 0.5, Qt.Key.Key_Equal: 0.5, Qt.Key.Key_Minus: 2.0}
_PAN_KEYS = {Qt.Key.Key_Left: (-1, 0), Qt.Key.Key_Right: (1, 0), Qt.Key.Key_Up: (0, 1), Qt.Key.Key_Down: (0, -1)}


def load_plotting() -> None:
    """Imports pyqtgraph. A worker calls this ahead of time, so that the window does not stall."""
    importlib.import_module("pyqtgraph")


def png_of(widget: QWidget) -> bytes:
    buffer = QBuffer()
    buffer.open(QBuffer.OpenModeFlag.WriteOnly)
    widget.grab().save(buffer, "PNG")
    return bytes(buffer.data().data())


class Plot(QWidget):
    zoomed = Signal(QRectF)  # It is emitted when the user pauses in zooming.
    zoom_reset = Signal()
    resized = Signal()  # It is emitted once the size has settled.
    restyled = Signal()  # The theme has changed, so the plot must be drawn again.
    hovered = Signal(float, float)
    clicked = Signal(float, float)
    picked = Signal(int)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setAccessibleDescription("Plus and minus zoom, the arrow keys pan, and 0 shows all of it.")
        self.setMinimumHeight(120)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._layout = column(on=self, margin=1)
        self._log = False
        self._widget: Any = None
        self._cursor: Any = None
        self._pause = QTimer(self, singleShot=True, interval=200)
        self._pause.timeout.connect(lambda: self.zoomed.emit(self.view.viewRect()))
        self._settling = QTimer(self, singleShot=True, interval=200)
        self._settling.timeout.connect(self.resized)

    @property
    def view(self) -> Any:
        if self._widget is None:
            import pyqtgraph

            self._pg = pyqtgraph
            self._widget = pyqtgraph.PlotWidget(enableMenu=False)
            self._layout.addWidget(self._widget)
            self._widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self._widget.hideButtons()
            # The margins leave room for the outermost labels.
            self._widget.getPlotItem().layout.setContentsMargins(1, 8, 4, 1)
            self._widget.getViewBox().sigRangeChangedManually.connect(lambda *_: self._pause.start())
            self._widget.getViewBox().sigResized.connect(lambda *_: self._settling.start())
            self._widget.scene().sigMouseMoved.connect(self._on_move)
            self._widget.scene().sigMouseClicked.connect(self._on_click)
            self._recolour()
        return self._widget

    @property
    def pixels(self) -> tuple[int, int]:
        """Returns the height and the width inside the axes, or a little less."""
        return max(self.height() - 50, 50), max(self.width() - 80, 50)

    def clear(self) -> None:
        self._cursor = None
        if self._widget is not None:
            self._widget.clear()

    def start(self, x: str = "", y: str = "", log: bool = False, fit: bool = True) -> None:
        self.clear()
        for side, text in (("bottom", x), ("left", y)):
            self.view.getAxis(side).enableAutoSIPrefix(False)
            self.view.setLabel(side, html.escape(text[:80]))
        self.view.getAxis("left").setLogMode(log)
        self._log = log
        if fit:
            self.view.enableAutoRange()

    def bars(self, edges: NDArray[Any], counts: NDArray[Any], colour: str = "accent", filled: bool = True) -> None:
        heights = np.log10(np.maximum(counts, 0.5)) if self._log else counts
        curve = self._pg.PlotCurveItem(edges, heights, stepMode="center")
        curve.setPen(tone(colour), width=1 if filled else 2)
        if filled:
            fill = QColor(tone(colour))
            fill.setAlpha(110)
            curve.setFillLevel(np.log10(0.5) if self._log else 0)
            curve.setBrush(fill)
        self.view.setMouseEnabled(y=False)
        self.view.addItem(curve)

    def line(self, values: Sequence[float] | NDArray[Any]) -> None:
        heights = self._heights(values)
        self.view.plot(heights, pen=self._pg.mkPen(tone("accent"), width=1), connect="finite", autoDownsample=True)

    def level(self, value: float, text: str) -> None:
        """Draws a dashed line across the plot."""
        pen = self._pg.mkPen(tone("warning"), style=Qt.PenStyle.DashLine)
        caption = {"color": tone("warning"), "position": 0.98, "anchors": [(1, 0), (1, 0)]}
        height = self._heights([value])[0]
        self.view.addItem(self._pg.InfiniteLine(height, angle=0, pen=pen, label=text, labelOpts=caption))

    def points(self, places: NDArray[Any], values: NDArray[Any], colour: str = "accent") -> None:
        """Draws points, each of which emits `picked` when clicked. Another colour has another shape too."""
        look = {"size": 7, "symbol": "o"} if colour == "accent" else {"size": 12, "symbol": "t1"}
        dots = self._pg.ScatterPlotItem(places, self._heights(values), pen=None, brush=tone(colour), **look)
        dots.sigClicked.connect(lambda _, points, *__: self.picked.emit(round(points[0].pos().x())))
        self.view.addItem(dots)
        self.view.getAxis("bottom").tickStrings = _whole_numbers

    def image(self, colours: NDArray[Any], area: QRectF, whole: QRectF) -> None:
        self.view.invertY(True)
        self.view.addItem(self._pg.ImageItem(colours, axisOrder="row-major", levels=(0, 255), rect=area))
        self.view.setLimits(xMin=0, xMax=whole.width(), yMin=0, yMax=whole.height(), minXRange=1, minYRange=1)
        for side in ("left", "bottom"):  # An index is a whole number.
            self.view.getAxis(side).tickStrings = _whole_numbers

    def rings(self, x: NDArray[Any], y: NDArray[Any], colour: QColor) -> None:
        """Draws rings with a dark edge, so that they show on any colour."""
        for pen in (self._pg.mkPen("black", width=5), self._pg.mkPen(colour, width=3)):
            self.view.addItem(self._pg.ScatterPlotItem(x, y, size=20, pen=pen, brush=None))

    def show_cursor(self, x: float, y: float) -> None:
        if self._cursor is None:
            self._cursor = self._pg.ScatterPlotItem(symbol="s", size=8, pen=self._pg.mkPen("black"), brush=None)
            self.view.addItem(self._cursor)
        self._cursor.setData([x], [y])

    def show_area(self, area: QRectF) -> None:
        self.view.setRange(area, padding=0)

    def png(self) -> bytes:
        return png_of(self)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        if self._widget is None or key not in (*_ZOOM_KEYS, *_PAN_KEYS, Qt.Key.Key_0):
            super().keyPressEvent(event)
            return
        if key == Qt.Key.Key_0:
            self.zoom_reset.emit()
            return
        box = self.view.getViewBox()
        if key in _ZOOM_KEYS:
            box.scaleBy((_ZOOM_KEYS[key], _ZOOM_KEYS[key]))
        else:
            across, up = _PAN_KEYS[key]
            if box.yInverted():
                up = -up
            box.translateBy((across * box.viewRect().width() / 4, up * box.viewRect().height() / 4))
        self._pause.start()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.hasFocus():
            with QPainter(self) as painter:
                painter.setPen(tone("accent"))
                painter.drawRect(self.rect().adjusted(0, 0, -1, -1))

    def changeEvent(self, event: QEvent) -> None:
        if event.type() in (QEvent.Type.PaletteChange, QEvent.Type.StyleChange) and self._widget is not None:
            self._recolour()
            self.restyled.emit()

    def _heights(self, values: Sequence[float] | NDArray[Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return np.log10(np.asarray(values, float)) if self._log else np.asarray(values, float)

    def _recolour(self) -> None:
        self.view.setBackground(tone("surface"))
        for side in ("left", "bottom"):
            self.view.getAxis(side).setPen(tone("outline"))
            self.view.getAxis(side).setTextPen(tone("muted"))

    def _on_move(self, position: QPointF) -> None:
        point = self.view.getViewBox().mapSceneToView(position)
        self.hovered.emit(point.x(), point.y())

    def _on_click(self, event: Any) -> None:
        if event.double():
            self.zoom_reset.emit()
        else:
            point = self.view.getViewBox().mapSceneToView(event.scenePos())
            self.clicked.emit(point.x(), point.y())


def _whole_numbers(values: Sequence[float], *_: float) -> list[str]:
    return [f"{value:,.0f}" if value == int(value) else "" for value in values]
