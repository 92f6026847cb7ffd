"""Provides the pieces that a page of cards is made of: titled cards, tabs, check lines and shares of a whole."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QRect, QRectF, Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QBoxLayout, QFrame, QLayout, QSizePolicy, QTabBar, QWidget

from ...engine.base.wording import printable
from .controls import STRETCH, Action, ShortLabel, button, column, heading, label, literal, named, row
from .marks import Mark, State
from .theme import tone

GAP = 12  # This is the room between two cards, in pixels.
Item = QWidget | QLayout | None


class Slot(QWidget):
    """A place whose content is replaced as a whole. The focus goes to the new control of the same accessible name."""

    def __init__(self, spacing: int = 6) -> None:
        super().__init__()
        self._spacing = spacing
        self._layout = column(on=self, margin=0)
        self._content: QWidget | None = None

    def fill(self, *items: Item) -> None:
        focused = self.window().focusWidget()
        focused_name = focused.accessibleName() if focused and self.isAncestorOf(focused) else ""
        if self._content:
            self._layout.removeWidget(self._content)
            self._content.hide()
            self._content.deleteLater()  # One of its buttons may be in the middle of a click.
        self._content = QWidget()
        column(*items, on=self._content, margin=0).setSpacing(self._spacing)
        self._layout.addWidget(self._content)
        self._content.show()  # If Qt showed it later, one frame would be blank.
        if focused_name:
            heirs = [child for child in self._content.findChildren(QWidget) if child.accessibleName() == focused_name]
            if heirs:
                heirs[0].setFocus()


class Section(QFrame):
    """A card with a small title. The widgets in `corner` stand at the right of the title."""

    def __init__(self, title: str, *items: Item, corner: Sequence[QWidget] = ()) -> None:
        super().__init__()
        self.setObjectName("card")
        self.title = heading(title)
        self.title.setMinimumHeight(self.fontMetrics().height() + 8)
        self.setAccessibleName(title)
        self.body = column(row(self.title, STRETCH, *corner), *items, on=self)
        self.body.setContentsMargins(15, 9, 15, 12)
        self.body.setSpacing(6)

    def set_title(self, title: str) -> None:
        self.title.setText(printable(title).upper())
        self.setAccessibleName(title)


def side_by_side(*cards: tuple[QWidget | QLayout, int]) -> QBoxLayout:
    """Lays cards out in a row. The number beside each card is its share of the width."""
    return _shared(row(*(card for card, _ in cards)), cards)


def stacked(*cards: tuple[QWidget | QLayout, int]) -> QBoxLayout:
    """Lays cards out in a column. The number beside each is its share of the height, or 0 for only what it needs."""
    return _shared(column(*(card for card, _ in cards)), cards)


def _shared(layout: QBoxLayout, cards: Sequence[tuple[QWidget | QLayout, int]]) -> QBoxLayout:
    layout.setSpacing(GAP)
    layout.setContentsMargins(0, 0, 0, 0)
    for place, (_, share) in enumerate(cards):
        layout.setStretch(place, share)
    return layout


class Tabs(QTabBar):
    """A row of choices of which one is on, such as Accuracy and Loss. Only a change of choice emits `chosen`."""

    chosen = Signal(int)

    def __init__(self, name: str, texts: Sequence[str] = ()) -> None:
        super().__init__()
        self.setObjectName("choices")
        self.setAccessibleName(name)
        self.setExpanding(False)
        self.setUsesScrollButtons(False)
        self.set_texts(texts)
        self.currentChanged.connect(self.chosen)

    def set_texts(self, texts: Sequence[str]) -> None:
        """Replaces the choices, and keeps the place of the one that is on."""
        self.blockSignals(True)
        while self.count() > len(texts):
            self.removeTab(self.count() - 1)
        while self.count() < len(texts):
            self.addTab("")
        for place, text in enumerate(texts):
            self.setTabText(place, literal(printable(text)))
        self.blockSignals(False)


def link(action: Action, about: str = "") -> QWidget:
    """Returns a button that looks like a link. `about` tells a screen reader which line the link belongs to."""
    made = button(literal(printable(action.text)), action.run, kind="link")
    return named(made, f"{action.text}: {about}" if about else action.text)


def wide_button(action: Action) -> QWidget:
    """Returns a plain button that is as wide as its card."""
    made = button(literal(printable(action.text)), action.run)
    made.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return made


def check_line(state: State, text: str, detail: str = "", action: Action | None = None) -> QBoxLayout:
    """Returns a mark and a sentence, with a small explanation below and a link at the right."""
    words = column(label(printable(text), muted=state == "unchecked"))
    words.setSpacing(1)
    if detail:
        words.addWidget(label(printable(detail), scale=0.9, muted=True))
    mark = Mark(state, 1.1)
    line = row(mark, words)
    line.setStretch(1, 1)
    line.setSpacing(8)
    line.setAlignment(mark, Qt.AlignmentFlag.AlignTop)
    if action:
        action_link = link(action, text)
        action_link.setProperty("kind", "inline")
        line.addWidget(action_link, alignment=Qt.AlignmentFlag.AlignTop)
    return line


def figure_row(name: str, value: str, *, muted: bool = True) -> QBoxLayout:
    """Returns a name at the left and its value at the right."""
    shown = value if len(value) <= 28 else value[:27] + "…"
    line = row(ShortLabel(printable(name), muted=muted), label(printable(shown), wrap=False))
    line.setStretch(0, 1)
    return line


def divider() -> QFrame:
    line = QFrame()
    line.setObjectName("divider")
    line.setFixedHeight(1)
    return line


class Share(NamedTuple):
    """One part of a whole. `colour` names a colour of the theme, such as accent, accent_soft, neutral or error_soft."""

    name: str
    size: int
    figure: str
    note: str = ""
    colour: str = "accent"


class ShareBar(QWidget):
    """A bar that is divided among the shares."""

    def __init__(self, shares: Sequence[Share], height: int = 16) -> None:
        super().__init__()
        self.shares = shares
        self.setFixedHeight(height)

    def paintEvent(self, event: QPaintEvent) -> None:
        total = max(sum(share.size for share in self.shares), 1)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            left = 0.0
            for share in self.shares:
                width = (self.width() + 2) * share.size / total
                painter.setBrush(tone(share.colour))
                painter.drawRoundedRect(QRectF(left, 0, max(width - 2, 1), self.height()), 3, 3)
                left += width


def share_list(total: str, remark: str, shares: Sequence[Share]) -> QBoxLayout:
    """Returns a large total with a remark, a divided bar, and a legend of the shares."""
    top = row(label(total, scale=1.25, bold=True, wrap=False), ShortLabel(remark, muted=True))
    top.setStretch(1, 1)
    layout = column(top, ShareBar(shares))
    layout.setSpacing(10)
    for share in shares:
        swatch = ShareBar([share._replace(size=1)], 10)
        swatch.setFixedWidth(10)
        line = row(swatch, figure_row(share.name, share.figure, muted=False))
        line.setSpacing(9)
        entry = column(line)
        entry.setSpacing(1)
        if share.note:
            note = row(ShortLabel(printable(share.note), scale=0.9, muted=True))
            note.setContentsMargins(19, 0, 0, 0)
            entry.addLayout(note)
        layout.addLayout(entry)
    return layout


def paint_meter(painter: QPainter, area: QRect, fraction: float, colour: str = "accent") -> None:
    """Paints a thin bar in a table's cell, filled to `fraction` of its width."""
    track = QRectF(area.left(), area.center().y() - 3, area.width(), 8)
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(tone("muted_tint"))
    painter.drawRoundedRect(track, 4, 4)
    if fraction * track.width() >= 1:
        painter.setBrush(tone(colour))
        track.setWidth(min(fraction, 1) * track.width())
        painter.drawRoundedRect(track, 4, 4)
    painter.restore()
