"""pyqtgraph behind one typed widget. It is slow to import, so nothing imports it until a plot is first shown."""

import html
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QBuffer, QEvent, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QGuiApplication
from PySide6.QtWidgets import QWidget

from .controls import column
from .theme import tone

ODD_COLOUR = (255, 0, 255)  # in neither half of the heatmap's scale
_SCALE = np.array([(33, 102, 172), (146, 197, 222), (247, 247, 247), (244, 165, 130), (178, 24, 43)])


def load_plotting() -> None:
    """For a worker to call ahead of time."""
    importlib.import_module("pyqtgraph")


class Plot(QWidget):
    zoomed = Signal(QRectF)  # by the user, once they pause
    hovered = Signal(float, float)
    picked = Signal(int)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setMinimumHeight(120)
        self._layout, self._log = column(on=self, margin=0), False
        self._widget: Any = None
        self._pause = QTimer(self, singleShot=True, interval=200)
        self._pause.timeout.connect(lambda: self.zoomed.emit(self.view.viewRect()))

    @property
    def view(self) -> Any:
        if self._widget is None:
            import pyqtgraph

            self._pg, self._widget = pyqtgraph, pyqtgraph.PlotWidget(enableMenu=False)
            self._layout.addWidget(self._widget)
            self._widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self._widget.getViewBox().sigRangeChangedManually.connect(lambda *_: self._pause.start())
            self._widget.scene().sigMouseMoved.connect(self._on_move)
            self._recolour()
        return self._widget

    def clear(self) -> None:
        if self._widget is not None:
            self._widget.clear()

    def start(self, x: str = "", y: str = "", log: bool = False, fit: bool = True) -> None:
        self.view.clear()
        for side, text in (("bottom", x), ("left", y)):
            self.view.getAxis(side).enableAutoSIPrefix(False)
            self.view.setLabel(side, html.escape(text[:80]))
        self.view.getAxis("left").setLogMode(log)
        self._log = log
        if fit:
            self.view.enableAutoRange()

    def bars(self, edges: NDArray[Any], counts: NDArray[Any], colour: str = "accent", filled: bool = True) -> None:
        heights, floor = (np.log10(np.maximum(counts, 0.5)), np.log10(0.5)) if self._log else (counts, 0)
        fill = QColor(tone(colour))
        fill.setAlpha(110)
        shading = {"fillLevel": floor, "brush": fill} if filled else {}
        pen = self._pg.mkPen(tone(colour), width=1 if filled else 2)
        self.view.setMouseEnabled(y=False)
        self.view.addItem(self._pg.PlotCurveItem(edges, heights, stepMode="center", pen=pen, **shading))

    def line(self, values: Sequence[float] | NDArray[Any]) -> None:
        heights = self._heights(values)
        self.view.plot(heights, pen=self._pg.mkPen(tone("accent"), width=1), connect="finite", autoDownsample=True)

    def points(self, places: NDArray[Any], values: NDArray[Any], colour: str = "accent") -> None:
        """Clicking one emits its place."""
        odd = colour != "accent"
        dots = self._pg.ScatterPlotItem(
            places,
            self._heights(values),
            size=12 if odd else 7,
            symbol="t1" if odd else "o",
            pen=None,
            brush=tone(colour),
        )
        dots.sigClicked.connect(lambda _, points, *__: self.picked.emit(round(points[0].pos().x())))
        self.view.addItem(dots)

    def image(self, cells: NDArray[Any], area: QRectF, limit: float, whole: QRectF) -> None:
        """Blue through white to red, from -limit to limit. What is not finite gets a ring as well as a colour."""
        finite = np.isfinite(cells)
        shade = np.clip(np.where(finite, cells, 0) / limit, -1, 1) * 127 + 127
        table = np.stack([np.interp(np.arange(255), np.linspace(0, 254, 5), channel) for channel in _SCALE.T], 1)
        colours = table.astype(np.uint8)[shade.astype(np.uint8)]
        colours[~finite] = ODD_COLOUR
        self.view.invertY(True)
        self.view.addItem(self._pg.ImageItem(colours, axisOrder="row-major", levels=(0, 255), rect=area))
        self.view.setLimits(xMin=0, xMax=whole.width(), yMin=0, yMax=whole.height())
        rows, columns = (places[:: len(places) // 300 + 1] + 0.5 for places in np.nonzero(~finite))
        x, y = area.left() + columns * area.width() / cells.shape[1], area.top() + rows * area.height() / len(cells)
        self.view.addItem(self._pg.ScatterPlotItem(x, y, size=14, pen=self._pg.mkPen(ODD_COLOUR, width=2), brush=None))

    def show_area(self, area: QRectF) -> None:
        self.view.setRange(area, padding=0)

    def png(self) -> bytes:
        buffer = QBuffer()
        buffer.open(QBuffer.OpenModeFlag.WriteOnly)
        self.grab().save(buffer, "PNG")
        return bytes(buffer.data().data())

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and self._widget is not None:
            self._recolour()

    def _heights(self, values: Sequence[float] | NDArray[Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return np.log10(np.asarray(values, float)) if self._log else np.asarray(values, float)

    def _recolour(self) -> None:
        palette = QGuiApplication.palette()
        self.view.setBackground(palette.base().color())
        for side in ("left", "bottom"):
            self.view.getAxis(side).setPen(palette.placeholderText().color())
            self.view.getAxis(side).setTextPen(palette.text().color())

    def _on_move(self, position: QPointF) -> None:
        point = self.view.getViewBox().mapSceneToView(position)
        self.hovered.emit(point.x(), point.y())
