"""The All files page: a sortable table of the open files, with the jobs that take several."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from PySide6.QtCore import QItemSelectionModel, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QAbstractItemView, QTreeWidgetItem, QWidget

from ....engine.base.wording import counted, figure, in_bytes
from ....engine.core.names import natural_order
from ....engine.stats.training import MOST_METRICS, Training, lower_is_better
from ...common.controls import ShortLabel, button, column, row, tooltip
from ...common.files_table import Table
from ...common.icons import icon
from ...common.marks import STATES
from ...common.sort_box import ASCENDING, DESCENDING, SortBox

_WORST_FIRST = ("error", "salvaged", "warning", "unproved", "pending", "unchecked", "info", "sound", "good")
_ICON = Qt.ItemDataRole.DecorationRole
_JOBS = {"compare": "Compare", "average": "Average…", "evaluate": "Evaluate…", "repair": "Repair…"}


class FileRow(NamedTuple):
    name: str
    path: str
    state: str  # a key of marks.STATES
    headline: str
    note: str = ""
    size: int | None = None
    training: Training | None = None

    def value(self, title: str) -> Any:
        """What a column is sorted by; None if the file does not say."""
        training = self.training or Training()
        fixed = {
            "File": natural_order(self.name),
            "Epoch": training.epoch,
            "Step": training.step,
            "Size": self.size,
            "Health": _WORST_FIRST.index(self.state),
        }
        return fixed[title] if title in fixed else training.metrics.get(title)

    def text(self, title: str) -> str:
        if title == "File":
            return self.name
        if title == "Health":
            return f"{self.headline} · {self.note}" if self.note else self.headline
        if title == "Size" and self.size is not None:
            return in_bytes(self.size)
        return figure(self.value(title))


class AllFilesView(QWidget):
    job_wanted = Signal(str)  # repair, average, compare or evaluate
    opened = Signal(int)  # files go by their number in the rows that were given

    def __init__(self) -> None:
        super().__init__()
        self.files: Sequence[FileRow] = ()
        self.order: list[int] = []  # the file in each row of the table
        self.columns: list[str] = []
        self.table = Table("All open files", [])
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.sort = SortBox(self.table.header(), "In the order opened")
        self.sort.setMinimumContentsLength(20)
        self.hint = ShortLabel(muted=True)
        self.jobs = {job: button(title, partial(self.job_wanted.emit, job)) for job, title in _JOBS.items()}
        top = row(self.sort, self.hint, *self.jobs.values())
        top.setStretch(1, 1)
        column(top, self.table, on=self, margin=0)
        self.table.header().sortIndicatorChanged.connect(lambda: self.show_files(self.files))
        self.table.itemSelectionChanged.connect(self._follow_selection)
        self.table.activated.connect(lambda index: self.opened.emit(self.order[index.row()]))

    def selected(self) -> list[int]:
        """In the order of the table."""
        return [self.order[place] for place in sorted(i.row() for i in self.table.selectionModel().selectedRows())]

    def show_files(self, files: Sequence[FileRow]) -> None:
        """The selection stays with its files, wherever they move."""
        chosen = {self.files[number].path for number in self.selected()}
        place = self.table.currentIndex().row()
        current = self.files[self.order[place]].path if place >= 0 else None
        self.files = files
        self._set_columns(_columns(files))
        self.order = self._sorted()
        shown = [files[number] for number in self.order]
        with QSignalBlocker(self.table):
            items = self.table.set_rows([[file.text(title) for title in self.columns] for file in shown])
            for item, file in zip(items, shown, strict=True):
                if item.isSelected() != (file.path in chosen):
                    item.setSelected(file.path in chosen)
                if file.path == current and item is not self.table.currentItem():
                    self.table.setCurrentItem(item, 0, QItemSelectionModel.SelectionFlag.NoUpdate)
        self._mark(items, shown)
        self._follow_selection()

    def _set_columns(self, columns: list[str]) -> None:
        """A file that is opened later may bring a new column. The sort stays with its title."""
        if columns == self.columns:
            return
        header = self.table.header()
        section = header.sortIndicatorSection()
        title = self.columns[section] if 0 <= section < len(self.columns) else None
        if self.columns:  # their icons would stay behind in the column that Health had
            for place in range(self.table.topLevelItemCount()):
                self.table.model().setData(self.table.model().index(place, len(self.columns) - 1), None, _ICON)
        self.columns = columns
        self.table.setColumnCount(len(columns))
        self.table.setHeaderLabels(columns)
        with QSignalBlocker(header):
            header.setSortIndicator(columns.index(title) if title in columns else -1, header.sortIndicatorOrder())
        self.sort.set_columns({title: DESCENDING if _higher_first(title) else ASCENDING for title in columns})

    def _sorted(self) -> list[int]:
        """Files that do not say, and NaN, come last in either direction."""
        header = self.table.header()
        numbers = range(len(self.files))
        if not 0 <= header.sortIndicatorSection() < len(self.columns):
            return list(numbers)
        values = [file.value(self.columns[header.sortIndicatorSection()]) for file in self.files]
        known = [number for number in numbers if _is_known(values[number])]
        known.sort(key=values.__getitem__, reverse=header.sortIndicatorOrder() == DESCENDING)
        return known + [number for number in numbers if not _is_known(values[number])]

    def _mark(self, items: Sequence[QTreeWidgetItem], shown: Sequence[FileRow]) -> None:
        icons = {state: _state_icon(state) for state in {file.state for file in shown}}
        health = self.columns.index("Health")
        for item, file in zip(items, shown, strict=True):
            item.setIcon(health, icons[file.state])
            item.setToolTip(0, tooltip(file.path))

    def _follow_selection(self) -> None:
        chosen = len(self.selected())
        count = chosen or len(self.files)
        self.jobs["compare"].setEnabled(count == 2)
        self.jobs["average"].setEnabled(count > 1)
        if chosen:
            self.hint.setText(f"{chosen:,} of {counted(len(self.files), 'file')} selected")
        else:
            self.hint.setText(f"All {counted(count, 'file')}; Ctrl or Shift selects some")


def _state_icon(state: str) -> QIcon:
    """It keeps its colour in a selected row, where the accent would pass for good news."""
    made = icon(*STATES[state])
    for size in made.availableSizes():
        made.addPixmap(made.pixmap(size, 1.0), QIcon.Mode.Selected)
    return made


def _columns(files: Sequence[FileRow]) -> list[str]:
    records = [file.training for file in files if file.training]
    columns = ["File"]
    if any(record.epoch is not None for record in records):
        columns.append("Epoch")
    if any(record.step is not None for record in records):
        columns.append("Step")
    metrics = dict.fromkeys(name for record in records for name in record.metrics)
    return [*columns, *list(metrics)[:MOST_METRICS], "Size", "Health"]


def _higher_first(title: str) -> bool:
    """A metric is sorted with the best first."""
    return title not in ("File", "Epoch", "Step", "Health") and not lower_is_better(title)


def _is_known(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))
