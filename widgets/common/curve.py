"""Draws one metric over a training run. It does not use pyqtgraph, whose import would delay the first page."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QSizePolicy, QToolTip, QWidget

from ...engine.base.wording import figure, printable
from .controls import tooltip
from .icons import paint_icon
from .theme import tint, tone

MOST_DOTS = 60  # A curve with more points than this is drawn as a plain line.
_Align = Qt.AlignmentFlag


class Marker(NamedTuple):
    """A labelled point. It is drawn as a dot, or as the icon of this name."""

    x: float
    y: float
    text: str
    colour: str = "accent"
    icon: str = ""


class Band(NamedTuple):
    """A shaded stretch of the x axis, such as the epochs that hold NaN."""

    start: float
    end: float
    text: str
    colour: str = "error"


class Curve(NamedTuple):
    """The points are (x, y), in the order of x. A y that is not finite leaves a gap."""

    points: Sequence[tuple[float, float]]
    x_name: str = ""
    markers: Sequence[Marker] = ()
    bands: Sequence[Band] = ()
    y_text: Callable[[float], str] = figure


class CurveChart(QWidget):
    clicked = Signal(int)  # It carries the place in `points` of the point nearest to the click.

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setMinimumSize(160, 7 * self.fontMetrics().height())
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMouseTracking(True)
        self.show_curve(Curve(()))

    def show_curve(self, curve: Curve) -> None:
        self.curve = curve
        xs = [x for x, _ in curve.points] + [x for band in curve.bands for x in (band.start, band.end)]
        self._x_range = _span(xs, margin=0.03)
        self._y_range = _span([y for _, y in curve.points if _is_drawable(y)], margin=0.14)
        texts = [marker.text for marker in curve.markers] + [band.text for band in curve.bands]
        self.setAccessibleDescription(". ".join(texts))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.curve.points:
            return
        area = self._area()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self._paint_axes(painter, area)
            font = painter.font()
            font.setBold(True)
            font.setPointSizeF(font.pointSizeF() * 0.92)
            painter.setFont(font)
            for band in self.curve.bands:
                self._paint_band(painter, area, band)
            self._paint_line(painter, area)
            for place, marker in enumerate(self.curve.markers):
                if _is_drawable(marker.y):
                    self._paint_marker(painter, area, marker, is_above=place % 2 == 0)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.curve.points:
            x, y = self.curve.points[self._nearest(event.position().x())]
            text = f"{self.curve.x_name} {x:,.10g}: {self.curve.y_text(y)}".strip()
            QToolTip.showText(event.globalPosition().toPoint(), tooltip(text), self)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.curve.points:
            self.clicked.emit(self._nearest(event.position().x()))

    def _nearest(self, pixel: float) -> int:
        area = self._area()
        distances = [abs(self._at(area, x, 0).x() - pixel) for x, _ in self.curve.points]
        return distances.index(min(distances))

    def _y_ticks(self) -> list[float]:
        return _ticks(*self._y_range, most=max(4, self.height() // 26))

    def _area(self) -> QRectF:
        """Returns the rectangle inside the axes."""
        metrics = self.fontMetrics()
        widths = [metrics.horizontalAdvance(self.curve.y_text(tick)) for tick in self._y_ticks()]
        return QRectF(self.rect()).adjusted(max(widths, default=0) + 8, 6, -6, -metrics.height() - 4)

    def _at(self, area: QRectF, x: float, y: float) -> QPointF:
        left, right = self._x_range
        low, high = self._y_range
        across = (x - left) / (right - left)
        up = (y - low) / (high - low)
        return QPointF(area.left() + across * area.width(), area.bottom() - up * area.height())

    def _paint_axes(self, painter: QPainter, area: QRectF) -> None:
        line = self.fontMetrics().height()
        for tick in self._y_ticks():
            y = self._at(area, 0, tick).y()
            painter.setPen(tone("muted_tint"))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            painter.setPen(tone("muted"))
            painter.drawText(QRectF(0, y - line / 2, area.left() - 6, line), _Align.AlignRight, self.curve.y_text(tick))
        painter.setPen(tone("outline"))
        painter.drawLine(area.bottomLeft(), area.bottomRight())
        painter.setPen(tone("muted"))
        name = printable(self.curve.x_name)
        painter.drawText(QRectF(0, area.bottom() + 3, self.width(), line), _Align.AlignLeft, name)
        name_end = self.fontMetrics().horizontalAdvance(name) + 8
        for tick in _ticks(*self._x_range, most=max(2, int(area.width()) // 70), smallest=1):
            text = f"{tick:,.0f}"
            width = self.fontMetrics().horizontalAdvance(text) + 2
            box = QRectF(self._at(area, tick, 0).x() - width / 2, area.bottom() + 3, width, line)
            if box.left() >= name_end and box.right() <= self.width():
                painter.drawText(box, _Align.AlignCenter, text)

    def _paint_band(self, painter: QPainter, area: QRectF, band: Band) -> None:
        left = self._at(area, band.start, 0).x() - 4
        right = self._at(area, band.end, 0).x() + 4
        shaded = QRectF(left, area.top(), right - left, area.height())
        painter.fillRect(shaded, tint(band.colour))
        widest_word = max(map(painter.fontMetrics().horizontalAdvance, band.text.split()), default=0)
        if widest_word < shaded.width():
            painter.setPen(tone(band.colour))
            painter.drawText(shaded, _Align.AlignCenter | Qt.TextFlag.TextWordWrap, printable(band.text))

    def _paint_line(self, painter: QPainter, area: QRectF) -> None:
        stretches: list[list[QPointF]] = [[]]
        for x, y in self.curve.points:
            if _is_drawable(y):
                stretches[-1].append(self._at(area, x, y))
            elif stretches[-1]:
                stretches.append([])
        has_dots = len(self.curve.points) <= MOST_DOTS
        # Qt takes a long time over a wide line with many corners.
        painter.setPen(QPen(tone("accent"), 2 if has_dots else 1))
        painter.setBrush(tone("accent"))
        for stretch in stretches:
            painter.drawPolyline(stretch)
            if has_dots or len(stretch) == 1:
                for point in stretch:
                    painter.drawEllipse(point, 1.3, 1.3)

    def _paint_marker(self, painter: QPainter, area: QRectF, marker: Marker, *, is_above: bool) -> None:
        point = self._at(area, marker.x, marker.y)
        painter.setPen(QPen(tone("surface"), 2))
        painter.setBrush(tone("surface" if marker.icon else marker.colour))
        painter.drawEllipse(point, 5.5, 5.5)
        if marker.icon:
            paint_icon(painter, QRectF(point.x() - 9, point.y() - 9, 18, 18), marker.icon, marker.colour)
        text = printable(marker.text)
        box = QRectF(0, 0, painter.fontMetrics().horizontalAdvance(text) + 4, painter.fontMetrics().height())
        box.moveCenter(point + QPointF(0, -17 if is_above else 17))
        bands = [self._at(area, band.start, 0).x() - 6 for band in self.curve.bands if band.start > marker.x]
        box.moveLeft(max(area.left(), min(box.left(), min([area.right(), *bands]) - box.width())))
        box.moveTop(max(0, min(box.top(), area.bottom() - box.height())))
        painter.setPen(tone(marker.colour))
        painter.drawText(box, _Align.AlignCenter, text)


def _is_drawable(value: float) -> bool:
    """Excludes NaN, infinity, and numbers so large that the arithmetic of the axes would overflow."""
    return abs(value) < 1e300


def _span(values: Sequence[float], margin: float) -> tuple[float, float]:
    low = min(values, default=0.0)
    high = max(values, default=1.0)
    room = max((high - low) * margin, abs(high) * 1e-6, 1e-30) if high > low else max(abs(high) * margin, 1e-3)
    return low - room, high + room


def _ticks(low: float, high: float, most: int, smallest: float = 0) -> list[float]:
    """Returns about `most` round numbers between the two ends, at least `smallest` apart."""
    rough = max((high - low) / most, smallest)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
