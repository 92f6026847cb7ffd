"""Provides a plain table for short lists of files."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from ...engine.base.wording import printable
from .controls import tooltip


class Table(QTreeWidget):
    """A plain table of text."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setHeaderLabels(list(columns))
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setMaximumSectionSize(460)

    def set_rows(self, rows: Sequence[Sequence[str]]) -> list[QTreeWidgetItem]:
        """Rows are changed in place, so that the selection stays."""
        while self.topLevelItemCount() > len(rows):
            self.takeTopLevelItem(self.topLevelItemCount() - 1)
        items = [self.topLevelItem(number) or QTreeWidgetItem(self) for number in range(len(rows))]
        for item, cells in zip(items, rows, strict=True):
            for place, text in enumerate(cells[: self.columnCount()]):
                if item.text(place) != printable(text):
                    item.setText(place, printable(text))
                    item.setToolTip(place, tooltip(text))
        return items
