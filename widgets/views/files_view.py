"""The open files: a short list for the side, and a table of verdicts with the jobs that take several."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QTreeWidget, QTreeWidgetItem, QWidget

from ...engine.base.findings import Severity
from ...engine.base.verdict import MARKS
from ...engine.base.wording import printable
from ..common.controls import STRETCH, button, column, label, row, tooltip
from ..common.theme import tone


class FileRow(NamedTuple):
    name: str
    path: str
    severity: Severity | None
    verdict: str
    facts: str
    note: str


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


class FileTable(Table):
    def show_files(self, files: Sequence[FileRow]) -> None:
        rows = [[f"{MARKS[f.severity]} {f.name}{' ★' * ('★' in f.note)}", f.verdict, f.note, f.facts] for f in files]
        for item, file in zip(self.set_rows(rows), files, strict=True):
            item.setForeground(0, tone(file.severity))
            item.setToolTip(0, tooltip(f"{file.path}\n{file.verdict}"))


class FilesView(QWidget):
    job_wanted = Signal(str)  # repair, average, compare or evaluate

    def __init__(self) -> None:
        super().__init__()
        self.table = FileTable("All open files", ["File", "Verdict", "", "Contents"])
        self.table.setAlternatingRowColors(True)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        titles = {"repair": "Repair all…", "average": "Average…", "compare": "Compare", "evaluate": "Evaluate…"}
        jobs = [button(title, partial(self.job_wanted.emit, job)) for job, title in titles.items()]
        hint = label("These act on the selected files, or on all if fewer than two are selected.", wrap=False)
        column(self.table, row(hint, STRETCH, *jobs), on=self)

    def selected(self) -> list[int]:
        return sorted(self.table.indexOfTopLevelItem(item) for item in self.table.selectedItems())
