"""Draws a bar for each block of a model, as high as the block's change."""

import math
from collections.abc import Sequence

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from ....engine.base.wording import counted, printable
from ....engine.tasks.inspect.blocks import Block
from ...common.controls import tooltip
from ...common.theme import tone

WIDEST_BAR = 88
_CENTRE = Qt.AlignmentFlag.AlignCenter


def in_share(change: float | None) -> str:
    """Spells a relative change as a percentage. A small one keeps its digits, so that it never reads as zero."""
    if change is None:
        return ""
    percent = change * 100
    return (
        f"{percent:,.0f} %"
        if 100 <= percent < 1e6
        else f"{percent:.1f} %"
        if 1 <= percent < 100
        else f"{percent:.2g} %"
    )


class BlockBars(QWidget):
    chosen = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.blocks: Sequence[Block] = ()
        self.place: int | None = None  # The table lists only the block at this place.
        self.setAccessibleName("How much each block changed")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setFixedHeight(self.fontMetrics().height() * 8)

    @property
    def block(self) -> Block | None:
        return None if self.place is None else self.blocks[self.place]

    def show_blocks(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.place = None
        self.setAccessibleDescription("The arrow keys choose a block. " + " ".join(map(_described, blocks)))
        self.update()

    def choose(self, place: int | None) -> None:
        self.place = place
        self.update()
        self.chosen.emit()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.blocks:
            return
        line = self.fontMetrics().height()
        floor = self.height() - 2 * line - 6
        width = self.width() / len(self.blocks)
        most = max(self.blocks, key=lambda block: block.change or 0)
        highest = most.change or 1
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self.place is not None:
                painter.fillRect(QRectF(self.place * width, 0, width, self.height()), tone("accent_tint"))
            painter.fillRect(QRectF(0, floor, self.width(), 1), tone("accent" if self.hasFocus() else "outline"))
            for place, block in enumerate(self.blocks):
                height = max((block.change or 0) / highest * (floor - line - 2), 2)
                bar = QRectF(0, floor - height, min(width * 0.7, WIDEST_BAR), height)
                bar.moveLeft((place + 0.5) * width - bar.width() / 2)
                painter.fillRect(bar, tone(_colour(block)))
                caption = block.note or in_share(block.change)
                if block is most or painter.fontMetrics().horizontalAdvance(caption) < width:
                    self._write(painter, bar.center().x(), bar.top() - line - 1, caption, is_strong=block.has_learned)
            self._paint_names(painter, floor + 4, width)

    def _paint_names(self, painter: QPainter, top: float, width: float) -> None:
        """Names that are wider than their bars take turns on two lines. Those that still find no room are skipped."""
        metrics = painter.fontMetrics()
        names = [metrics.elidedText(printable(block.name), Qt.TextElideMode.ElideLeft, 130) for block in self.blocks]
        if max(map(metrics.horizontalAdvance, names)) + 6 < width:
            for place, block in enumerate(self.blocks):
                middle = (place + 0.5) * width
                self._write(painter, middle, top, names[place], is_strong=block.has_learned)
                if metrics.horizontalAdvance(count := counted(len(block.pairs), "tensor")) < width:
                    self._write(painter, middle, top + metrics.height(), count, is_strong=False)
            return
        ends = [-math.inf, -math.inf]
        for place, block in enumerate(self.blocks):
            room = metrics.horizontalAdvance(names[place])
            left = max(0, min((place + 0.5) * width - room / 2, self.width() - room))
            level = next((level for level, end in enumerate(ends) if left > end + 8), None)
            if level is not None:
                ends[level] = left + room
                self._write(
                    painter, left + room / 2, top + level * metrics.height(), names[place], is_strong=block.has_learned
                )

    def _write(self, painter: QPainter, middle: float, top: float, text: str, *, is_strong: bool) -> None:
        room = painter.fontMetrics().horizontalAdvance(text) + 2
        left = max(0, min(middle - room / 2, self.width() - room))
        painter.setPen(tone("text" if is_strong else "muted"))
        painter.drawText(QRectF(left, top, room, painter.fontMetrics().height()), _CENTRE, text)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self.blocks:
            QToolTip.showText(event.globalPos(), tooltip(_described(self.blocks[self._at(event.pos().x())])), self)
            return True
        return super().event(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.blocks:
            place = self._at(event.position().x())
            self.choose(None if place == self.place else place)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        step = {Qt.Key.Key_Left.value: -1, Qt.Key.Key_Right.value: 1}.get(event.key())
        if not step:
            super().keyPressEvent(event)
            return
        places = [None, *range(len(self.blocks))]
        self.choose(places[(places.index(self.place) + step) % len(places)])

    def _at(self, x: float) -> int:
        return max(0, min(int(x / self.width() * len(self.blocks)), len(self.blocks) - 1))


def _colour(block: Block) -> str:
    if block.has_non_finite:
        return "error"
    if not block.has_learned:
        return "neutral"
    return "warning" if block.note else "accent"


def _described(block: Block) -> str:
    differing = f"{len(block.differing):,} of {counted(len(block.pairs), 'tensor')}"
    return f"{block.name}: {block.note or in_share(block.change)}. The files differ in {differing}."
