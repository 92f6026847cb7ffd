"""The empty window: a drop target with Open, recent files and an example."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QIcon, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QLabel, QListWidget, QListWidgetItem, QWidget

from ..common.controls import STRETCH, button, column, label, named, row, tooltip
from ..common.theme import tone


class Welcome(QWidget):
    open_wanted = Signal()
    example_wanted = Signal()
    recent_chosen = Signal(object)

    def __init__(self, icon: QIcon) -> None:
        super().__init__()
        picture = QLabel()
        picture.setPixmap(icon.pixmap(72))
        texts = (
            picture,
            label("Drop a checkpoint here", scale=1.9, bold=True),
            label("A file, several files, or a model's or a training run's folder. It is only ever read, never run."),
        )
        self.recent_title = label("Recent", bold=True, wrap=False)
        for text in (*texts, self.recent_title):
            text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.recent = named(QListWidget(), "Recent files")
        self.recent.setFixedSize(520, 130)
        self.recent.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.recent.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.recent.itemActivated.connect(lambda item: self.recent_chosen.emit(Path(item.text())))
        self.example = button("Try an e&xample", self.example_wanted.emit)
        actions = row(STRETCH, button("&Open…", self.open_wanted.emit), self.example, STRETCH)
        layout = column(STRETCH, *texts, actions, self.recent_title, row(self.recent), STRETCH, on=self, margin=40)
        layout.setSpacing(14)

    def set_recent(self, paths: Sequence[str]) -> None:
        self.recent.clear()
        for path in paths:
            QListWidgetItem(path, self.recent).setToolTip(tooltip(path))
        self.recent.setVisible(bool(paths))
        self.recent_title.setVisible(bool(paths))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(tone("accent"), 1.5, Qt.PenStyle.DashLine))
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(20, 20, -20, -20), 14, 14)
