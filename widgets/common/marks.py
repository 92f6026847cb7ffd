"""Draws the small signs of a state. Each has a shape or a word as well as a colour."""

from typing import Literal

from PySide6.QtCore import QRect, QRectF, QSize, Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter, QPaintEvent
from PySide6.QtWidgets import QBoxLayout, QSizePolicy, QWidget

from .controls import label, row
from .icons import paint_icon
from .theme import tint, tone

State = Literal["error", "warning", "info", "unchecked", "sound", "pending", "salvaged", "unproved", "good"]
# Each state has an icon and a colour. Green is kept for what was shown to be right.
STATES: dict[State, tuple[str, str]] = {
    "error": ("error", "error"),
    "warning": ("warning", "warning"),
    "info": ("info", "muted"),
    "unchecked": ("unchecked", "muted"),
    "sound": ("check", "info"),
    "pending": ("pending", "info"),
    "salvaged": ("salvaged", "warning"),
    "unproved": ("unproved", "warning"),
    "good": ("good", "good"),
}


class Glyph(QWidget):
    """An icon that is `scale` lines of text high."""

    def __init__(self, name: str, colour: str = "muted", scale: float = 1) -> None:
        super().__init__()
        self.name = name
        self.colour = colour
        side = round(self.fontMetrics().height() * scale)
        self.setFixedSize(side, side)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            paint_icon(painter, QRectF(self.rect()), self.name, self.colour)


class Mark(Glyph):
    """The icon of a state, in that state's colour."""

    def __init__(self, state: State, scale: float = 1) -> None:
        super().__init__(*STATES[state], scale)
        self.set_state(state)

    def set_state(self, state: State) -> None:
        self.state = state
        self.name, self.colour = STATES[state]
        self.setAccessibleName(state)
        self.update()


def marked(state: State, text: str, *after: QWidget) -> QBoxLayout:
    """Returns a line of a check list: a mark, a text, and any widgets after it."""
    mark = Mark(state, 1.1)
    line = row(mark, label(text, muted=state in ("info", "unchecked")), *after)
    line.setStretch(1, 1)
    line.setSpacing(8)
    if not after:
        line.setAlignment(mark, Qt.AlignmentFlag.AlignTop)
    return line


def _pill_font(font: QFont) -> QFont:
    small = QFont(font)
    small.setPointSizeF(font.pointSizeF() * 0.85)
    small.setBold(True)
    return small


def _pill_size(font: QFont, text: str) -> QSize:
    metrics = QFontMetrics(_pill_font(font))
    return QSize(metrics.horizontalAdvance(text) + 20, metrics.height() + 6)


def paint_pill(painter: QPainter, area: QRect, text: str, colour: str) -> None:
    """Paints a badge at the left of the area."""
    size = _pill_size(painter.font(), text).boundedTo(area.size())
    pill = QRectF(area.left(), area.top() + (area.height() - size.height()) // 2, size.width(), size.height())
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(tint(colour))
    painter.drawRoundedRect(pill, pill.height() / 2, pill.height() / 2)
    painter.setFont(_pill_font(painter.font()))
    painter.setPen(tone(colour))
    shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, size.width() - 12)
    painter.drawText(pill, Qt.AlignmentFlag.AlignCenter, shown)
    painter.restore()


class Pill(QWidget):
    """A badge, which is a word or two on a tinted ground."""

    def __init__(self, text: str, colour: str) -> None:
        super().__init__()
        self.text = text
        self.colour = colour
        self.setAccessibleName(text)
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    def sizeHint(self) -> QSize:
        return _pill_size(self.font(), self.text)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            paint_pill(painter, self.rect(), self.text, self.colour)
