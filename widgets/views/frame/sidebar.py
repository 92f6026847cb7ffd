"""The sidebar shows the file in view, its pages, the list of changes, and Export."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QEvent, QSize, Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractScrollArea,
    QFrame,
    QLayout,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QSizePolicy,
    QWidget,
)

from ....engine.base.wording import printable
from ...common.controls import (
    STRETCH,
    ShortLabel,
    Tile,
    button,
    column,
    heading,
    label,
    named,
    panel,
    refill,
    row,
    scrolling,
)
from ...common.icons import icon
from ...common.marks import STATES, Glyph, State
from ..files.file_names import Stretch, paint_name, split_names

WIDTH = 16  # The sidebar is so many lines of text wide.


class Entry(NamedTuple):
    text: str
    icon: str
    colour: str = "muted"

    @classmethod
    def of_state(cls, text: str, state: State) -> "Entry":
        return cls(text, *STATES[state])


class ChangeRow(NamedTuple):
    title: str
    is_lossless: bool


class EntryList(QListWidget):
    """A list that is as high as its rows, for as long as there is room."""

    chosen = Signal(int)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setObjectName("pages")
        self.setAccessibleName(name)
        self.setIconSize(QSize(18, 18))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizeAdjustPolicy(QAbstractScrollArea.SizeAdjustPolicy.AdjustToContents)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Maximum)
        self.entries: list[Entry] = []
        self.currentRowChanged.connect(self.chosen)

    def show_entries(self, entries: Sequence[Entry], current: int) -> None:
        self.blockSignals(True)
        if self.entries != list(entries):
            self.entries = list(entries)
            self.clear()
            for entry in entries:
                QListWidgetItem(icon(entry.icon, entry.colour), f" {printable(entry.text)}", self)
            self.updateGeometry()
        self.setCurrentRow(current)
        self.blockSignals(False)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, 2 * self.fontMetrics().height())

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self.count():
            for place, entry in enumerate(self.entries):
                self.item(place).setIcon(icon(entry.icon, entry.colour))
        super().changeEvent(event)


class NameLabel(ShortLabel):
    """A file's name. Where it must be shortened, the words that tell it from the other open files stay."""

    def __init__(self) -> None:
        super().__init__(bold=True)
        self.elide = Qt.TextElideMode.ElideMiddle
        self.stretches: list[Stretch] = []
        self._names: list[str] = []

    def show_name(self, name: str, others: Sequence[str]) -> None:
        if self._names != [name, *others]:
            self._names = [name, *others]
            self.stretches = split_names(self._names)[name]
            self.setText(printable(name))
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if any(stretch.differs for stretch in self.stretches):
            with QPainter(self) as painter:
                paint_name(painter, self.rect(), self.stretches)
        else:
            super().paintEvent(event)


class Sidebar(QFrame):
    change_removed = Signal(int)
    export_wanted = Signal()

    def __init__(self, undo: Callable[[], object], redo: Callable[[], object]) -> None:
        super().__init__()
        self.setObjectName("sidebar")
        self.setFixedWidth(self.fontMetrics().height() * WIDTH)
        self.name = NameLabel()
        self.facts = ShortLabel(scale=0.88, muted=True)
        words = column(self.name, self.facts)
        words.setSpacing(0)
        self.glyph = Glyph("file", "accent", 1.3)
        self.file = Tile("Open files", row(self.glyph, words, Glyph("down")))
        self.files = QMenu(self.file)
        self.file.setMenu(self.files)
        self.parts = EntryList("Parts of the folder")
        self.pages = EntryList("Pages")
        self.undo = named(button("", undo, "Undo (Ctrl+Z)", kind="flat", icon_name="undo"), "Undo")
        self.redo = named(button("", redo, "Redo (Ctrl+Shift+Z)", kind="flat", icon_name="redo"), "Redo")
        self.changes = scrolling("Changes")
        self.changes.setMinimumHeight(self.fontMetrics().height() * 2)
        self.changes.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.rows: list[ChangeRow] | None = None
        self.removers: list[QWidget] = []
        self.note = ShortLabel(scale=0.88, muted=True)
        self.export = button("Export…", self.export_wanted.emit, "Ctrl+E", icon_name="export")
        self.export.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        title = row(heading("Changes"), STRETCH, self.undo, self.redo)
        title.setContentsMargins(8, 6, 0, 0)
        title.setSpacing(0)
        layout = column(
            self.file, self.parts, self.pages, title, self.changes, self.note, self.export, on=self, margin=11
        )
        layout.setStretchFactor(self.changes, 1)

    def show_file(self, name: str, facts: str, icon_name: str, others: Sequence[str]) -> None:
        """Shows the file in view. `others` names the open files that it must be told from."""
        self.name.show_name(name, others)
        self.glyph.name = icon_name
        self.glyph.update()
        self.facts.setText(facts)
        self.file.setAccessibleDescription(printable(name))

    def show_changes(self, rows: Sequence[ChangeRow], note: str) -> None:
        self.note.setText(note)
        if self.rows == list(rows):
            return
        self.rows = list(rows)
        self.removers = []
        lines: list[QWidget | QLayout] = []
        for place, change in enumerate(rows):
            remove = button("", partial(self.change_removed.emit, place), "Remove", kind="flat", icon_name="close")
            self.removers.append(named(remove, f"Remove: {change.title}"))
            mark = Glyph("check", "accent") if change.is_lossless else Glyph("warning", "warning")
            line = row(mark, ShortLabel(printable(change.title)), remove)
            line.setSpacing(6)
            lines.append(line)
        content = panel(*(lines or [label("None yet", muted=True)]), STRETCH)
        content.setContentsMargins(8, 0, 0, 0)
        layout = content.layout()
        assert layout
        layout.setSpacing(2)
        refill(self.changes, content)
